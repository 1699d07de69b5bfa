"""The cached-window lookup of `correlation_numba` as a Triton kernel, for GPU inference (no gradients)."""

from collections.abc import Callable, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from longflow.flowtrain.network.correlation_numba import (
    MAX_COORDINATE,
    UNINITIALIZED_ORIGIN,
    flatten_pyramid,
    flatten_spatial,
)

CHANNEL_BLOCK_SIZE = 32
WARP_COUNT = 4


def build_triton_lookup(
    source: Tensor, target_pyramid: Sequence[Tensor], radius: int
) -> Callable[[Tensor], Tensor]:
    """Build a `correlation.Lookup` for CUDA tensors."""
    batch_size, channels, height, width = source.shape
    level_count, window_size = len(target_pyramid), 2 * radius + 1
    shape, cached_area = (batch_size, height, width, level_count), (window_size + 1) ** 2
    flat_source, flat_targets = flatten_spatial(source), flatten_pyramid(target_pyramid)
    origins = torch.full((*shape, 2), UNINITIALIZED_ORIGIN, dtype=torch.int32, device=source.device)
    correlations = source.new_empty(*shape, cached_area)
    sizes = flat_targets.shape[1], *target_pyramid[0].shape[2:], height * width
    constants = channels, level_count, window_size, triton.next_power_of_2(cached_area), CHANNEL_BLOCK_SIZE

    def lookup(positions: Tensor) -> Tensor:
        samples = source.new_empty(*shape, window_size**2)
        tensors = flat_source, flat_targets, flatten_spatial(positions), origins, correlations, samples
        with torch.cuda.device_of(source):
            _lookup_kernel[batch_size * height * width, level_count](
                *tensors, *sizes, *constants, MAX_COORDINATE, num_warps=WARP_COUNT
            )
        return samples.flatten(3).permute(0, 3, 1, 2)

    return lookup


@triton.jit(do_not_specialize=["target_pixel_count", "height", "width", "source_pixel_count"])  # type: ignore[untyped-decorator]
def _lookup_kernel(
    source: tl.tensor,
    targets: tl.tensor,
    positions: tl.tensor,
    origins: tl.tensor,
    correlations: tl.tensor,
    samples: tl.tensor,
    target_pixel_count: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    source_pixel_count: tl.tensor,
    channels: tl.constexpr,
    level_count: tl.constexpr,
    size: tl.constexpr,
    lane_count: tl.constexpr,
    channel_block_size: tl.constexpr,
    max_coordinate: tl.constexpr,
) -> None:
    """Update and sample the window of one source feature pixel at one level."""
    pixel, level = tl.program_id(0).to(tl.int64), tl.program_id(1)
    x, y = tl.load(positions + 2 * pixel), tl.load(positions + 2 * pixel + 1)
    is_valid = (tl.abs(x) < max_coordinate) & (tl.abs(y) < max_coordinate)  # false for NaN
    x, y = tl.where(is_valid, x, -max_coordinate), tl.where(is_valid, y, -max_coordinate)
    offset = pixel // source_pixel_count * target_pixel_count
    for _ in range(level):
        offset += height * width
        x, y, height, width = x * 0.5, y * 0.5, tl.maximum(height // 2, 1), tl.maximum(width // 2, 1)
    left, top = tl.floor(x).to(tl.int32) - size // 2, tl.floor(y).to(tl.int32) - size // 2

    index, lane = pixel * level_count + level, tl.arange(0, lane_count)
    window = correlations + index * (size + 1) * (size + 1)
    old_left, old_top = tl.load(origins + 2 * index), tl.load(origins + 2 * index + 1)
    if (left != old_left) | (top != old_top):
        in_window = lane < (size + 1) * (size + 1)
        row, column = top + lane // (size + 1), left + lane % (size + 1)
        is_cached = (
            (row >= old_top) & (row <= old_top + size) & (column >= old_left) & (column <= old_left + size)
        )
        is_new = in_window & ~is_cached & (row >= 0) & (row < height) & (column >= 0) & (column < width)
        target_pointers = targets + (offset + row * width + column)[:, None] * channels
        products = tl.zeros((lane_count, channel_block_size), tl.float32)
        for first_channel in range(0, channels, channel_block_size):
            channel = first_channel + tl.arange(0, channel_block_size)[None, :]
            vector = tl.load(source + pixel * channels + channel, channel < channels, 0.0)
            products += vector * tl.load(
                target_pointers + channel, is_new[:, None] & (channel < channels), 0.0
            )
        cached = tl.load(
            window + (row - old_top) * (size + 1) + column - old_left, in_window & is_cached, 0.0
        )
        new_window = cached + tl.sum(products, 1)
        tl.debug_barrier()  # the window is updated in place
        tl.store(window + lane, new_window, in_window)
        tl.store(origins + 2 * index, left)
        tl.store(origins + 2 * index + 1, top)
        tl.debug_barrier()

    mask, fraction_x, fraction_y = lane < size * size, x - tl.floor(x), y - tl.floor(y)
    top_left = window + lane // size * (size + 1) + lane % size
    upper = tl.load(top_left, mask) * (1 - fraction_x) + tl.load(top_left + 1, mask) * fraction_x
    lower = (
        tl.load(top_left + size + 1, mask) * (1 - fraction_x)
        + tl.load(top_left + size + 2, mask) * fraction_x
    )
    tl.store(samples + index * size * size + lane, upper * (1 - fraction_y) + lower * fraction_y, mask)
