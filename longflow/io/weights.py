"""Weights files: safetensors with the network's config in the metadata, and third-party checkpoints."""

import hashlib
import json
import warnings
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.checksums import check_zip_checksums, compute_tensor_checksum
from longflow.io.paths import StrPath

FORMAT_VERSION = 1
MAX_BYTES = 2**31  # of a file and of its unpacked tensors; the largest official network has 2**28
MAX_REPORTED_MISMATCHES = 3


@dataclass(frozen=True)
class Weights:
    """The contents of a weights file."""

    tensors: dict[str, Tensor]
    config: dict[str, Any] | None
    """The network's config; None for a third-party checkpoint, where it is inferred from the tensors."""
    notes: dict[str, Any] = field(default_factory=dict)
    """The training settings and the validation metrics."""


def save_weights(
    path: StrPath, network: nn.Module, kind: str, config: Mapping[str, Any], notes: Mapping[str, Any]
) -> None:
    """Write the state of `network`. `kind` names the task, which `read_weights` checks."""
    tensors = {
        name: tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in network.state_dict().items()
    }
    check_finite(tensors, f"Nothing was written to {path}")
    _write_safetensors(
        path, tensors, {"version": FORMAT_VERSION, "kind": kind, "config": config, "notes": notes}
    )


def convert_weights_to_float16(source: StrPath, target: StrPath) -> None:
    """Write a float16 copy of a longflow weights file. Networks load it as float32."""
    with _open_safetensors(source) as file:
        tensors = {name: tensor.half() for name, tensor in _read_verified_tensors(file, source).items()}
        header = _parse_header(file)
    check_finite(tensors, f"{source} does not fit float16")
    _write_safetensors(target, tensors, header)


def read_weights(path: StrPath, kind: str) -> Weights:
    """Read a longflow weights file or a PyTorch checkpoint, without executing any code in it."""
    _check_byte_count(Path(path).stat().st_size, path)
    with Path(path).open("rb") as file:
        is_safetensors = file.read(9)[8:] == b"{"
    weights = _read_safetensors(path, kind) if is_safetensors else Weights(_read_checkpoint(path), None)
    check_finite(weights.tensors, f"{path} cannot be used")
    return weights


def read_weights_notes(path: StrPath, kind: str) -> dict[str, Any]:
    """Return `Weights.notes` of a safetensors file, without loading its tensors."""
    with _open_safetensors(path) as file:
        return _read_header(file, path, kind)[1]


def compute_weights_digest(network: nn.Module, prefix: str = "") -> str:
    """Return the SHA-256 digest of `prefix` and the network's tensors, for resume records."""
    digest = hashlib.sha256(prefix.encode())
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.hexdigest()


def load_tensors(network: nn.Module, tensors: Mapping[str, Tensor], origin: StrPath) -> None:
    """Load `tensors` strictly. The error starts with `origin` and names the mismatched tensors."""
    expected = network.state_dict()
    mismatches = [f"{name} is missing" for name in expected if name not in tensors]
    for name, tensor in tensors.items():
        if name not in expected:
            mismatches.append(f"{name} is unexpected")
        elif tensor.shape != expected[name].shape:
            mismatches.append(f"{name} is {tuple(tensor.shape)}, not {tuple(expected[name].shape)}")
    if mismatches:
        summary = "; ".join(mismatches[:MAX_REPORTED_MISMATCHES])
        if (omitted_count := len(mismatches) - MAX_REPORTED_MISMATCHES) > 0:
            summary += f" and {omitted_count} more"
        raise LongflowError(f"{origin} does not fit the network: {summary}.")
    network.load_state_dict(tensors)


def check_finite(tensors: Mapping[str, Tensor], consequence: str) -> None:
    """Raise an error that starts with `consequence` if a tensor holds NaN or infinity."""
    for name, tensor in tensors.items():
        if not tensor.isfinite().all():
            raise LongflowError(f"{consequence}: {name} holds NaN or infinity, so its training diverged.")


def _write_safetensors(path: StrPath, tensors: dict[str, Tensor], header: Mapping[str, Any]) -> None:
    header = json.loads(json.dumps(header))  # the checksum covers the form that a reader gets
    header_json = json.dumps({**header, "sha256": compute_tensor_checksum(header, tensors)})
    with write_atomically(path) as partial_path:
        # A single metadata key: safetensors orders several randomly, and equal weights should be equal bytes.
        partial_path.write_bytes(save(tensors, {"longflow": header_json}))


@contextmanager
def _open_safetensors(path: StrPath) -> Iterator[Any]:
    try:
        with safe_open(path, "pt") as file:
            yield file
    except (SafetensorError, ValueError, KeyError, TypeError, RuntimeError) as error:
        raise LongflowError(f"{path} is corrupt ({error}); copy it again.") from error


def _parse_header(file: Any) -> dict[str, Any]:
    return dict(json.loads((file.metadata() or {}).get("longflow", "{}")))


def _read_verified_tensors(file: Any, path: StrPath) -> dict[str, Tensor]:
    tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a mapping)
    header = _parse_header(file)
    # Third-party files, and some of format version 1, have no checksum.
    if "sha256" in header and header["sha256"] != (checksum := compute_tensor_checksum(header, tensors)):
        raise LongflowError(
            f"{path} is corrupt (SHA-256 mismatch: stored {header['sha256']:.12}, computed {checksum:.12}); "
            "copy it again."
        )
    return tensors


def _read_header(file: Any, path: StrPath, kind: str) -> tuple[dict[str, Any] | None, dict[str, Any]]:
    """Return the config and the notes; the config is None for a third-party file."""
    if not (header := _parse_header(file)):
        return None, {}
    if header["version"] > FORMAT_VERSION:
        raise LongflowError(
            f"{path} has format version {header['version']}, and this longflow reads up to "
            f"{FORMAT_VERSION}; upgrade longflow."
        )
    if header["kind"] != kind:
        raise LongflowError(f"{path} holds {header['kind']} weights; expected {kind} weights.")
    return dict(header["config"]), dict(header["notes"])


def _read_safetensors(path: StrPath, kind: str) -> Weights:
    with _open_safetensors(path) as file:
        config, notes = _read_header(file, path, kind)
        tensors = _read_verified_tensors(file, path)
    return Weights(_strip_module_prefix(tensors) if config is None else tensors, config, notes)


def _read_checkpoint(path: StrPath) -> dict[str, Tensor]:
    message = (
        f"{path} is not a weights file; expected .safetensors, or a PyTorch checkpoint of dense tensors."
    )
    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_byte_count(sum(entry.file_size for entry in archive.infolist()), path)
            check_zip_checksums(path)
        with warnings.catch_warnings(action="ignore"):
            state = torch.load(path, map_location="cpu", weights_only=True)
    except LongflowError:
        raise
    except Exception as error:  # unpickling arbitrary bytes raises arbitrary exceptions
        raise LongflowError(message) from error
    for key in ("state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(key), dict):
            state = state[key]
    if not isinstance(state, dict) or not state:
        raise LongflowError(message)
    if not all(isinstance(name, str) and _is_dense_tensor(value) for name, value in state.items()):
        raise LongflowError(message)
    # With a stride of 0, a small file describes a tensor of any size.
    _check_byte_count(sum(tensor.nbytes for tensor in state.values()), path)
    return _strip_module_prefix(state)


def _is_dense_tensor(value: object) -> bool:
    return (
        isinstance(value, Tensor)
        and value.layout == torch.strided
        and value.is_cpu
        and not value.is_quantized
    )


def _check_byte_count(byte_count: int, path: StrPath) -> None:
    if byte_count > MAX_BYTES:
        raise LongflowError(
            f"{path} holds {byte_count:,} bytes; expected at most {MAX_BYTES:,} for weights. Check the file."
        )


def _strip_module_prefix(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Remove the `module.` that DataParallel puts before every name."""
    return {name.removeprefix("module."): tensor for name, tensor in tensors.items()}
