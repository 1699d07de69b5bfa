"""Layers shared by the backbone, the motion heads and the U-Net."""

from functools import reduce
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from longflow.ops.convolution import make_same_conv
from longflow.ops.dispatch import conv_prelu

_FLOW_SCALE = 32.0  # pixels


class ConvPReLU(nn.Sequential):
    """A convolution or transposed convolution followed by a PReLU."""

    def __init__(self, conv: nn.Conv2d | nn.ConvTranspose2d) -> None:
        super().__init__(conv, nn.PReLU(conv.out_channels))

    def forward(self, image: Tensor) -> Tensor:
        """Apply both layers to a (B, C, H, W) image, with a fused kernel where one is available."""
        conv, activation = cast(tuple[nn.Conv2d, nn.PReLU], tuple(self))
        return conv_prelu(image, conv, activation.weight)


def build_conv_prelu(in_channels: int, out_channels: int, stride: int = 1) -> ConvPReLU:
    """Build a padded 3x3 convolution followed by a PReLU."""
    return ConvPReLU(make_same_conv(in_channels, out_channels, 3, stride))


def resize_bilinear(image: Tensor, scale: float) -> Tensor:
    """Resize a (B, C, H, W) image by `scale` without antialiasing, as official weights require."""
    return F.interpolate(image, scale_factor=scale, mode="bilinear")


def resize_to(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize a smooth (B, C, h, w) field to `size`, which is (height, width)."""
    return F.interpolate(image, size, mode="bilinear")


def sum_windows(image: Tensor, size: int) -> Tensor:
    """Sum each zero-padded `size` x `size` window of (B, C, H, W). A CPU pools 8 times more slowly."""
    sums = F.pad(image, (size // 2,) * 4)
    for dim in 2, 3:
        first, second, *others = (sums.narrow(dim, start, image.shape[dim]) for start in range(size))
        sums = reduce(Tensor.add_, others, first + second)
    return sums


def squash_flow(flow: Tensor) -> Tensor:
    """Map flow in pixels to (-1, 1)."""
    return torch.tanh(flow / _FLOW_SCALE)


def run_in_float32(layer: nn.Module, image: Tensor) -> Tensor:
    """Run `layer` without autocast: bfloat16 lacks the precision for flow and color outputs."""
    with torch.autocast(image.device.type, enabled=False):
        output: Tensor = layer(image.float())
    return output


def zero_parameters(layer: nn.Module) -> None:
    """Set every parameter of `layer` to zero."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
