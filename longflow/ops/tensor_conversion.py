"""Conversion between arrays (H, W, C) and tensors (1, C, H, W). Integers cross the bus as integers."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.images import to_rgb_float, to_rgb_uint8

CPU_STRIP_PIXELS = 2**18
_STRIP_ROW_MULTIPLE = 4  # the largest vertical chroma subsampling
_TIE_GRID = 64  # steps per level: coarser than float32's error in a 12-bit sample


def array_to_batch(array: NDArray[Any]) -> Tensor:
    """Return a channels-last view (1, C, H, W) of `array` (H, W, C)."""
    return torch.from_numpy(array)[None].permute(0, 3, 1, 2)


def batch_to_array(batch: Tensor) -> NDArray[Any]:
    """Return the first item of `batch` (B, C, H, W) as an array (H, W, C)."""
    return batch[0].permute(1, 2, 0).contiguous().cpu().numpy()


def image_to_batch(pixels: NDArray[Any], device: torch.device) -> Tensor:
    """Copy any image that `to_rgb_float` accepts to `device`, as RGB (1, 3, H, W) in [0, 1]."""
    return upload_pixels(to_rgb_samples(pixels), device)[None].permute(0, 3, 1, 2)


def to_rgb_samples(pixels: NDArray[Any]) -> NDArray[Any]:
    """Convert any image that `to_rgb_float` accepts to (H, W, 3) of uint8, uint16 or float32."""
    if pixels.dtype == np.uint8:
        return to_rgb_uint8(pixels)
    is_uint16_rgb = pixels.dtype == np.uint16 and pixels.shape[2:] == (3,) and pixels.size
    return pixels if is_uint16_rgb else to_rgb_float(pixels)


def upload_samples(samples: NDArray[Any], device: torch.device) -> Tensor:
    """Copy `samples` to `device` in their own type, and return a new float32 tensor of the same values."""
    return (
        torch.from_numpy(np.require(samples, requirements=["C", "W"])).to(device).to(torch.float32, copy=True)
    )


def upload_pixels(pixels: NDArray[Any], device: torch.device) -> Tensor:
    """Like `upload_samples`, with the range of an integer type scaled to [0, 1]."""
    values = upload_samples(pixels, device)
    return values.div_(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else values


def download_samples(samples: Tensor) -> NDArray[Any]:
    """Return `samples` as a contiguous array. From a GPU it is in pinned memory, so do not retain it."""
    samples = samples.contiguous()
    if not samples.is_cuda:
        return samples.cpu().numpy()
    return torch.empty(samples.shape, dtype=samples.dtype, pin_memory=True).copy_(samples).numpy()


def split_into_strips(height: int, width: int, device: torch.device) -> list[slice]:
    """Return row ranges for elementwise work: on a CPU, strips whose intermediates stay in the cache."""
    if device.type != "cpu":
        return [slice(0, height)]
    row_count = max(CPU_STRIP_PIXELS // width // _STRIP_ROW_MULTIPLE, 1) * _STRIP_ROW_MULTIPLE
    return [slice(top, min(top + row_count, height)) for top in range(0, height, row_count)]


def quantize_tensor(values: Tensor, bit_depth: int) -> Tensor:
    """Round `values`, clipped to [0, 1], to `bit_depth` bits in uint8 or uint16. Ties go to the even level.

    Half of the samples of a cross-fade are ties. Rounding to a finer grid first keeps floating-point error
    from deciding them, which would be biased and differ between devices.
    """
    max_level = (1 << bit_depth) - 1
    levels = (values * (max_level * _TIE_GRID)).round_().mul_(1 / _TIE_GRID).round_().clamp_(0, max_level)
    return levels.to(torch.uint8 if bit_depth <= 8 else torch.uint16)
