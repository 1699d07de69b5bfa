"""Selection of the device and the precision that a network runs in."""

import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from shutil import which

import torch

from longflow.errors import LongflowError
from longflow.runtime.spin_throttle import start_spin_throttle

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
AMPERE_CAPABILITY = 8, 0  # the first with native bfloat16
# Triton ships with PyTorch's CUDA builds for Linux, and compiles its launchers as Python extensions.
HAS_TRITON = bool(
    find_spec("triton") and which("gcc") and Path(sysconfig.get_path("include"), "Python.h").exists()
)


@dataclass(frozen=True)
class DeviceConfig:
    """A device and its autocast precision."""

    device: torch.device
    precision: str
    """A key of `PRECISIONS`, for convolutions and matrix products; weights, grids and flow stay float32."""

    def autocast(self) -> torch.autocast:
        """Return the autocast context of this precision, which is disabled for fp32."""
        if self.precision == "fp32":
            return torch.autocast(self.device.type, enabled=False)
        return torch.autocast(self.device.type, PRECISIONS[self.precision])

    def __str__(self) -> str:
        return f"{self.device} in {self.precision}"


def select_device_config(precision: str = "auto", device: str = "auto") -> DeviceConfig:
    """Resolve both options. `auto` selects a CUDA GPU if present, and bf16 only where it is native."""
    selected_device = _select_device(device)
    if selected_device.type == "cpu":
        start_spin_throttle()
    if precision == "auto":
        precision = "bf16" if _has_native_bf16(selected_device) else "fp32"
    if precision not in PRECISIONS:
        raise LongflowError(f"precision is {precision!r}; expected one of auto, {', '.join(PRECISIONS)}.")
    return DeviceConfig(selected_device, precision)


def supports_triton(device: torch.device) -> bool:
    """Return whether the Triton kernels can run on `device`."""
    return HAS_TRITON and device.type == "cuda" and _has_native_bf16(device)


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= AMPERE_CAPABILITY
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def _select_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    gpu_names = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    available_names = ["cpu", "cuda", *gpu_names] if gpu_names else ["cpu"]
    available_names += ["mps"] * torch.backends.mps.is_available()
    if name not in available_names:
        raise LongflowError(
            f"This machine has no device {name!r}; expected one of auto, {', '.join(available_names)}."
        )
    return torch.device(name)
