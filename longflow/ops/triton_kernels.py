"""Triton kernels for warping, PReLU and concatenation in GPU inference.

PyTorch's equivalents take a slow path for channels-last tensors. Sizes are not specialized, so few variants
are compiled. Tensors are (B, C, H, W), float32 or bfloat16, and outputs are channels-last.
"""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK_ELEMENTS = 1024


def warp(image: Tensor, flow: Tensor, top: int = 0) -> Tensor:
    """Compute `longflow.ops.warping.warp`."""
    batch_size, channels, height, width = image.shape
    output = image.new_empty(batch_size, *flow.shape[2:], channels)
    grid, block_shape = _plan_launch(flow[0, 0].numel(), channels)
    sizes = top, *flow.shape[2:], height, width, channels
    with torch.cuda.device_of(image):
        _warp_kernel[(*grid, batch_size)](
            _to_nhwc(image), _to_nhwc(flow.float()), output, *sizes, *block_shape
        )
    return output.permute(0, 3, 1, 2)


def prelu(image: Tensor, slopes: Tensor, bias: Tensor) -> Tensor:
    """Return the PReLU of `image` plus `bias` (C,), with `slopes` (C,). May overwrite `image`."""
    pixels, pixel_count = _to_nhwc(image), image[:, 0].numel()
    grid, block_shape = _plan_launch(pixel_count, len(slopes))
    with torch.cuda.device_of(image):
        _prelu_kernel[grid](pixels, slopes, bias, pixel_count, len(slopes), *block_shape)
    return pixels.permute(0, 3, 1, 2)


def concatenate(images: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
    """Concatenate `images` along the channels, converting them to `dtype`."""
    batch_size, _, height, width = images[0].shape
    channel_counts, pixel_count = [image.shape[1] for image in images], batch_size * height * width
    output = images[0].new_empty(batch_size, height, width, sum(channel_counts), dtype=dtype)
    with torch.cuda.device_of(output):
        for image, target in zip(images, output.split(channel_counts, dim=3), strict=True):
            grid, block_shape = _plan_launch(pixel_count, image.shape[1])
            sizes = pixel_count, image.shape[1], sum(channel_counts)
            _copy_channels_kernel[grid](_to_nhwc(image), target, *sizes, *block_shape)
    return output.permute(0, 3, 1, 2)


def _to_nhwc(image: Tensor) -> Tensor:
    return image.permute(0, 2, 3, 1).contiguous()


def _plan_launch(pixel_count: int, channels: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the launch grid and the block shape, both as (pixels, channels)."""
    block_channels = 4 if channels <= 4 else 16 if channels <= 16 else 32
    block_pixels = BLOCK_ELEMENTS // block_channels
    return (-(-pixel_count // block_pixels), -(-channels // block_channels)), (block_pixels, block_channels)


@triton.jit  # type: ignore[untyped-decorator]
def _get_block_indices(
    pixel_count: tl.tensor, channels: tl.tensor, block_pixels: tl.constexpr, block_channels: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Return this program's pixel indices, channel indices and bounds mask."""
    pixel = tl.program_id(0).to(tl.int64) * block_pixels + tl.arange(0, block_pixels)[:, None]
    channel = tl.program_id(1) * block_channels + tl.arange(0, block_channels)[None, :]
    return pixel, channel, (pixel < pixel_count) & (channel < channels)


@triton.jit(do_not_specialize=["row_offset", "flow_height", "flow_width", "height", "width"])  # type: ignore[untyped-decorator]
def _warp_kernel(
    image: tl.tensor,
    flow: tl.tensor,
    output: tl.tensor,
    row_offset: tl.tensor,
    flow_height: tl.tensor,
    flow_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    channels: tl.tensor,
    block_pixels: tl.constexpr,
    block_channels: tl.constexpr,
) -> None:
    pixel, channel, mask = _get_block_indices(
        flow_height * flow_width, channels, block_pixels, block_channels
    )
    batch_index, row = tl.program_id(2).to(tl.int64), pixel.to(tl.int32) // flow_width
    index = batch_index * flow_height * flow_width + pixel
    x = tl.load(flow + 2 * index, row < flow_height, 0.0) + (pixel - row * flow_width).to(tl.float32)
    y = tl.load(flow + 2 * index + 1, row < flow_height, 0.0) + (row + row_offset).to(tl.float32)
    x = tl.where(x > 0, tl.minimum(x, width - 1.0), 0.0)  # NaN also becomes 0
    y = tl.where(y > 0, tl.minimum(y, height - 1.0), 0.0)
    left, top = x.to(tl.int32), y.to(tl.int32)
    pointer = image + ((batch_index * height + top) * width + left) * channels + channel
    stride_x, stride_y = (left < width - 1) * channels, (top < height - 1) * width * channels
    upper = tl.load(pointer, mask) * (1 - (x - left)) + tl.load(pointer + stride_x, mask) * (x - left)
    pointer += stride_y
    lower = tl.load(pointer, mask) * (1 - (x - left)) + tl.load(pointer + stride_x, mask) * (x - left)
    tl.store(output + index * channels + channel, upper + (lower - upper) * (y - top), mask)


@triton.jit(do_not_specialize=["pixel_count"])  # type: ignore[untyped-decorator]
def _prelu_kernel(
    image: tl.tensor,
    slopes: tl.tensor,
    bias: tl.tensor,
    pixel_count: tl.tensor,
    channels: tl.tensor,
    block_pixels: tl.constexpr,
    block_channels: tl.constexpr,
) -> None:
    pixel, channel, mask = _get_block_indices(pixel_count, channels, block_pixels, block_channels)
    value = tl.load(image + pixel * channels + channel, mask) + tl.load(bias + channel, channel < channels)
    slope = tl.load(slopes + channel, channel < channels)
    tl.store(image + pixel * channels + channel, tl.where(value > 0, value, value * slope), mask)


@triton.jit(do_not_specialize=["pixel_count"])  # type: ignore[untyped-decorator]
def _copy_channels_kernel(
    source: tl.tensor,
    target: tl.tensor,
    pixel_count: tl.tensor,
    channels: tl.tensor,
    target_channels: tl.tensor,
    block_pixels: tl.constexpr,
    block_channels: tl.constexpr,
) -> None:
    pixel, channel, mask = _get_block_indices(pixel_count, channels, block_pixels, block_channels)
    values = tl.load(source + pixel * channels + channel, mask)
    tl.store(target + pixel * target_channels + channel, values, mask)
