"""The residual encoder that maps images to feature or context maps."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from longflow.flowtrain.network.config import NetworkConfig
from longflow.flowtrain.network.norm import apply_instance_norm
from longflow.ops.convolution import make_same_conv
from longflow.runtime.malloc import trim_heap

INPUT_SCALE = 255 / 256  # bf16 represents 8-bit values exactly in steps of 1/256, but not of 1/255
TRIM_HEAP_THRESHOLD_BYTES = 2**28  # exceeded by the first stage at 4K in float32


def _apply_conv_layer(
    conv: Callable[[Tensor], Tensor],
    x: Tensor,
    use_norm: bool,
    relu: bool = True,
    shortcut: Tensor | None = None,
) -> Tensor:
    x = apply_instance_norm(conv(x)) if use_norm else conv(x)
    x = x.relu_() if relu else x
    if shortcut is None:
        return x
    return (x + shortcut if x.requires_grad else x.add_(shortcut)).relu_()


class Stem(nn.Conv2d):
    """The first convolution, which includes the mapping of images to [-1, 1]."""

    def forward(self, images: Tensor) -> Tensor:
        """Convolve `2 * images - 1`, for `images` (B, 3, H, W) in [0, 1]."""
        centered = images.mul(2 * INPUT_SCALE).sub_(INPUT_SCALE)
        return functional.conv2d(centered, self.weight / INPUT_SCALE, self.bias, self.stride, self.padding)


class ResidualBlock(nn.Module):
    """A basic or bottleneck block. With `use_norm` there are no biases, which the norm would cancel."""

    def __init__(
        self, config: NetworkConfig, in_channels: int, out_channels: int, stride: int, use_norm: bool
    ) -> None:
        super().__init__()
        self.use_norm = use_norm
        self._has_residual_relu = not config.resnet_backbone  # unlike ResNet, RAFT has a ReLU before the sum
        mid_channels = out_channels // 4
        if config.bottleneck:
            conv_arguments = [
                (in_channels, mid_channels, 1, 1),
                (mid_channels, mid_channels, 3, stride),
                (mid_channels, out_channels, 1, 1),
            ]
        else:
            conv_arguments = [(in_channels, out_channels, 3, stride), (out_channels, out_channels, 3, 1)]
        bias = not use_norm
        self.convs = nn.ModuleList(make_same_conv(*arguments, bias=bias) for arguments in conv_arguments)
        self.shortcut = (
            make_same_conv(in_channels, out_channels, 1, stride, bias=bias) if stride > 1 else None
        )

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, in_channels, H, W) to (B, out_channels, H / stride, W / stride)."""
        shortcut = x
        if self.shortcut is not None:
            shortcut = _apply_conv_layer(self.shortcut, x, self.use_norm, relu=False)
        for conv in self.convs:
            is_last = conv is self.convs[-1]
            relu = self._has_residual_relu or not is_last
            x = _apply_conv_layer(conv, x, self.use_norm, relu, shortcut if is_last else None)
        return x


class Encoder(nn.Module):
    """The feature encoder (instance norm) or the context encoder (no norm).

    The batch norm of an official context encoder is folded into the weights on loading.
    """

    def __init__(self, config: NetworkConfig, out_channels: int, use_norm: bool) -> None:
        super().__init__()
        self.use_norm = use_norm
        channels = config.encoder_widths[0]
        stem_size = 14 if config.wide_stem else 7
        stem_stride = 2 if config.resnet_backbone else config.stem_stride
        self.stem = Stem(3, channels, stem_size, stem_stride, (stem_size - 1) // 2, bias=not use_norm)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1) if config.resnet_backbone else nn.Identity()
        self.blocks = nn.ModuleList()
        for stage_index, stage_channels in enumerate(config.encoder_widths):
            for block_index in range(config.blocks_per_stage):
                stride = 2 if stage_index > 0 and block_index == 0 else 1
                self.blocks.append(ResidualBlock(config, channels, stage_channels, stride, use_norm))
                channels = stage_channels
        head_size = 3 if config.resnet_backbone else 1  # features and context share all other layers
        self.head = make_same_conv(channels, out_channels, head_size)
        self.fine_head = None
        if config.refinements:
            self.fine_head = make_same_conv(config.encoder_widths[-2], out_channels // 2, head_size)
        self._last_stage_start = len(self.blocks) - config.blocks_per_stage

    def forward(self, images: Tensor) -> list[Tensor]:
        """Encode `images` (B, 3, H, W) in [0, 1].

        Returns the map (B, out_channels, H / scale, W / scale) and, if the network has a refiner, a second
        map with half the channels at twice the resolution.
        """
        x = self.pool(_apply_conv_layer(self.stem, images, self.use_norm))
        fine_maps = []
        for index, block in enumerate(self.blocks):
            if x.is_cpu and x.nbytes > TRIM_HEAP_THRESHOLD_BYTES:
                trim_heap()
            if self.fine_head is not None and index == self._last_stage_start:
                fine_maps.append(self.fine_head(x))
            x = block(x)
        return [self.head(x), *fine_maps]


class SharedEncoder(Encoder):
    """Layers 1 to 3 of ResNet-18, with heads that compute both the features and the context.

    Each backbone convolution has a constant `gain` for each output channel in place of a batch norm. Unlike
    a gain that is folded into the weights, it sets how fast an optimizer changes the pretrained filters.
    """

    def __init__(self, config: NetworkConfig) -> None:
        out_channels = config.feature_width + config.hidden_width + config.context_width
        super().__init__(config, out_channels, use_norm=False)
        self._feature_width = config.feature_width
        for conv in self.stem, *self.blocks.modules():
            if isinstance(conv, nn.Conv2d):
                conv.register_buffer("gain", torch.ones(conv.out_channels))
                conv.register_forward_hook(_apply_gain)

    def forward(self, images: Tensor) -> list[Tensor]:
        """Return the feature maps of `images`, followed by as many context maps; see `Encoder.forward`."""
        splits = [
            output.tensor_split([self._feature_width >> index], dim=1)
            for index, output in enumerate(super().forward(images))
        ]
        return [
            part.contiguous(memory_format=torch.channels_last)
            for parts in zip(*splits, strict=True)
            for part in parts
        ]


def _apply_gain(conv: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output.mul_(conv.get_buffer("gain").to(output.dtype)[:, None, None])
