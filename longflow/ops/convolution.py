"""Convolution layers that use Winograd's algorithm for large float32 inputs on a CPU."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from longflow.ops import winograd
from longflow.runtime import openmp

# Below these sizes, Winograd's transforms cost more than the multiplications that they save.
MIN_WINOGRAD_CHANNELS = 48
MIN_WINOGRAD_PIXELS = 512


class Conv2d(nn.Conv2d):
    """A convolution with an optional concatenation, addition and ReLU. Build it with `make_same_conv`."""

    _filter_cache: "_FilterCache | None" = None

    def forward(self, *inputs: Tensor, add: Tensor | None = None, relu: bool = False) -> Tensor:
        """Convolve the channel-wise concatenation of `inputs` (B, C, H, W), add `add`, then apply ReLU."""
        images = inputs[0] if len(inputs) == 1 else torch.cat(inputs, dim=1)
        output: Tensor
        is_supported = self.kernel_size in ((3, 3), (1, 5), (5, 1)) and self.stride == (1, 1)
        if is_supported and _should_use_winograd(images, self.out_channels):
            self._filter_cache = cache = _refresh_filter_cache(self._filter_cache, self.weight)
            output = _WinogradConv.apply(images, self.weight, self.bias, cache)  # type: ignore[no-untyped-call]
        else:
            output = super().forward(images)
        if add is not None:
            output = output.add_(add)
        return output.relu_() if relu else output


class Upsample2x(nn.ConvTranspose2d):
    """A transposed 4x4 convolution of stride 2, which equals a 2x2 convolution and a pixel shuffle."""

    _filter_cache: "_FilterCache | None" = None

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 4, stride=2, padding=1)

    def forward(self, images: Tensor) -> Tensor:  # type: ignore[override]
        """Upsample `images` (B, in_channels, H, W) to (B, out_channels, 2 H, 2 W)."""
        if torch.is_grad_enabled() or not _should_use_winograd(images, 4 * self.out_channels):
            return super().forward(images)
        self._filter_cache = cache = _refresh_filter_cache(self._filter_cache, self.weight)
        batch_size, _, height, width = images.shape
        bias = self.get_parameter("bias").repeat(4)
        blocks = winograd.convolve(_to_nhwc(images), cache.upsampling_filters, (2, 2), bias, output_padding=1)
        # The 2x2 block of input pixel (y, x) starts at output pixel (2 y - 1, 2 x - 1).
        blocks = blocks.view(batch_size, height + 1, width + 1, 2, 2, -1).permute(0, 1, 3, 2, 4, 5)
        output = images.new_empty(batch_size, height, 2, width, 2, self.out_channels)
        for dy, dx in product((0, 1), repeat=2):
            output[:, :, dy, :, dx] = blocks[:, dy : dy + height, 1 - dy, dx : dx + width, 1 - dx]
        return _to_nchw(output.view(batch_size, 2 * height, 2 * width, -1))


def make_same_conv(
    in_channels: int,
    out_channels: int,
    kernel_size: int | tuple[int, int],
    stride: int = 1,
    bias: bool = True,
) -> Conv2d:
    """Return a zero-padded convolution, whose output size depends only on `stride`."""
    height, width = (kernel_size, kernel_size) if isinstance(kernel_size, int) else kernel_size
    return Conv2d(in_channels, out_channels, kernel_size, stride, (height // 2, width // 2), bias=bias)


def _should_use_winograd(images: Tensor, out_channels: int) -> bool:
    return (
        images.is_cpu
        and openmp.HAS_OPENMP
        and not (torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling())
        and images.dtype == torch.float32
        and min(images.shape[1], out_channels) >= MIN_WINOGRAD_CHANNELS
        and images.numel() >= MIN_WINOGRAD_PIXELS * images.shape[1]
    )


@dataclass
class _FilterCache:
    """A copy of a layer's weight, and its Winograd transforms."""

    weight: Tensor

    @cached_property
    def upsampling_filters(self) -> Tensor:
        taps = self.weight.unflatten(3, (2, 2)).unflatten(2, (2, 2)).flip(2, 4)
        return winograd.transform_filters(taps.permute(3, 5, 1, 0, 2, 4).flatten(0, 2))

    @cached_property
    def forward_filters(self) -> Tensor:
        return winograd.transform_filters(self.weight)

    @cached_property
    def backward_filters(self) -> Tensor:
        return winograd.transform_filters(self.weight.flip(2, 3).transpose(0, 1))


def _refresh_filter_cache(cache: _FilterCache | None, weight: Tensor) -> _FilterCache:
    """Compare values, which is cheap: fused optimizers update a weight without incrementing its version."""
    if cache is not None and np.array_equal(cache.weight, weight.detach()):
        return cache
    return _FilterCache(weight.detach().clone())


class _WinogradConv(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, bias: Tensor | None, cache: _FilterCache) -> Tensor:
        ctx.save_for_backward(images)
        ctx.cache = cache
        return _to_nchw(winograd.convolve(_to_nhwc(images), cache.forward_filters, weight.shape[2:], bias))

    @staticmethod
    def backward(ctx: Any, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        (images,), kernel_size = ctx.saved_tensors, ctx.cache.weight.shape[2:]
        grad_output = _to_nhwc(grad_output)
        needs_grad_images, needs_grad_weight, needs_grad_bias, _ = ctx.needs_input_grad
        grad_images = grad_weight = grad_bias = None
        if needs_grad_images:
            grad_images = _to_nchw(winograd.convolve(grad_output, ctx.cache.backward_filters, kernel_size))
        if needs_grad_weight:
            grad_weight = winograd.compute_weight_gradient(_to_nhwc(images), grad_output, kernel_size)
        if needs_grad_bias:
            grad_bias = grad_output.sum(dim=(0, 1, 2))
        return grad_images, grad_weight, grad_bias, None


def _to_nhwc(images: Tensor) -> Tensor:
    return images.permute(0, 2, 3, 1).contiguous()


def _to_nchw(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2).detach()  # autograd forbids in-place changes to a view from a Function
