"""Bilinear warping for CPU inference. With few channels, PyTorch spends most of its time on coordinates."""

from typing import Any

import numpy as np
from torch import Tensor

from longflow.runtime.jit import jit_fastmath_kernel
from longflow.runtime.openmp import run_on_torch_threads
from longflow.runtime.thread_pool import split_rows

MAX_CHANNELS = 4
MIN_PARALLEL_PIXELS = 2**16


def warp(image: Tensor, flow: Tensor, top: int) -> Tensor:
    """Compute `longflow.ops.warping.warp` for float32 tensors of any strides."""
    if flow.shape[:2] != (len(image), 2):  # the kernel checks no bounds
        raise ValueError(f"flow has shape {tuple(flow.shape)}; expected ({len(image)}, 2, H, W).")
    output = image.new_empty(*image.shape[:2], *flow.shape[2:])
    arrays = [tensor.detach().numpy() for tensor in (image, flow, output)]
    if flow[:, 0].numel() < MIN_PARALLEL_PIXELS:
        _warp_rows(0, flow.shape[2], top, *arrays)
    else:
        run_on_torch_threads(lambda rows: _warp_rows(*rows, top, *arrays), split_rows(flow.shape[2]))
    return output


def splat(values: Tensor, flow: Tensor) -> Tensor:
    """Compute `longflow.ops.warping.splat` for float32 tensors."""
    sums, flow = values.new_zeros(values.shape), flow.expand(len(values), 2, *values.shape[2:])
    _splat_pixels(*(tensor.detach().contiguous().numpy() for tensor in (values, flow, sums)))
    return sums


@jit_fastmath_kernel
def _splat_pixels(values: Any, flow: Any, sums: Any) -> None:
    batch_size, channels, height, width = values.shape
    for item, row, column in np.ndindex(batch_size, height, width):
        x, y = column + flow[item, 0, row, column], row + flow[item, 1, row, column]
        if not (-1 < x < width and -1 < y < height):
            continue
        left, top = int(x + 1) - 1, int(y + 1) - 1
        for target_row in range(max(top, 0), min(top + 2, height)):
            for target_column in range(max(left, 0), min(left + 2, width)):
                weight = np.float32((1 - abs(x - target_column)) * (1 - abs(y - target_row)))
                for channel in range(channels):
                    sums[item, channel, target_row, target_column] += (
                        weight * values[item, channel, row, column]
                    )


@jit_fastmath_kernel
def _warp_rows(start: int, stop: int, top: int, image: Any, flow: Any, output: Any) -> None:
    batch_size, channels, height, width = image.shape
    zero, max_x, max_y = np.float32(0), np.float32(width - 1), np.float32(height - 1)
    for item in range(batch_size):
        for row in range(start, stop):
            for column in range(flow.shape[3]):
                x = flow[item, 0, row, column] + np.float32(column)
                y = flow[item, 1, row, column] + np.float32(row + top)
                x, y = min(x, max_x) if x > 0 else zero, min(y, max_y) if y > 0 else zero  # NaN becomes 0
                # Unsigned indices need no check for a negative value.
                left, upper = np.uint32(x), np.uint32(y)
                right, lower = np.uint32(left + (x < max_x)), np.uint32(upper + (y < max_y))
                weight_x, weight_y = x - np.float32(left), y - np.float32(upper)
                for channel in range(channels):
                    above, below = image[item, channel, upper, left], image[item, channel, lower, left]
                    above += weight_x * (image[item, channel, upper, right] - above)
                    below += weight_x * (image[item, channel, lower, right] - below)
                    output[item, channel, row, column] = above + weight_y * (below - above)
