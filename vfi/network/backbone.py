"""The feature extractor: a per-frame encoder and a per-pair encoder."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from longflow.ops.dispatch import concat_channels
from longflow.vfi.network.layers import build_conv_prelu
from longflow.vfi.network.tiling import apply_in_strips
from longflow.vfi.network.transformer import TransformerStage

# (input level, dilation) of each convolution of the cross-scale embedding.
_EMBEDDING_TAPS = (2, 1), (1, 1), (1, 2), (0, 1), (0, 2), (0, 3), (0, 4)


class FrameFeatures(NamedTuple):
    """Output of `FrameEncoder`."""

    frame: Tensor  # (B, 3, H, W)
    levels: list[Tensor]  # appearance features at scales 1, 1/2 and 1/4
    tokens: Tensor  # (B, H/8, W/8, C)


@dataclass(frozen=True)
class PairFeatures:
    """Output of `PairEncoder`. Each tuple holds one tensor per frame."""

    frames: tuple[Tensor, Tensor]
    appearance: list[tuple[Tensor, ...]]  # at scales 1, 1/2, 1/4, 1/8 and 1/16
    motion: list[tuple[Tensor, ...]]  # at scales 1/8 and 1/16; empty unless `with_motion`


class FrameEncoder(nn.Module):
    """Convolutional feature pyramid and cross-scale token embedding."""

    def __init__(self, base_channels: int) -> None:
        super().__init__()
        stem = build_conv_prelu(3, base_channels), build_conv_prelu(base_channels, base_channels)
        self.levels = nn.ModuleList([nn.Sequential(*stem)])
        for channels in 2 * base_channels, 4 * base_channels:
            self.levels.append(
                nn.Sequential(
                    build_conv_prelu(channels // 2, channels, stride=2),
                    build_conv_prelu(channels, channels),
                    build_conv_prelu(channels, channels),
                )
            )
        self.taps = nn.ModuleList(
            nn.Conv2d(
                base_channels << level,
                base_channels,
                3,
                stride=8 >> level,
                padding=dilation,
                dilation=dilation,
            )
            for level, dilation in _EMBEDDING_TAPS
        )
        self.embed = nn.Conv2d(len(_EMBEDDING_TAPS) * base_channels, 8 * base_channels, 1)
        self.norm = nn.LayerNorm(8 * base_channels)

    def forward(self, frame: Tensor) -> FrameFeatures:
        """Encode a (B, 3, H, W) frame."""
        levels: list[Tensor] = []
        for layers in self.levels:
            levels.append(_apply_level(layers, levels[-1] if levels else frame))
        multi_scale = concat_channels(
            *(tap(levels[level]) for tap, (level, _) in zip(self.taps, _EMBEDDING_TAPS, strict=True))
        )
        return FrameFeatures(frame, levels, self.norm(self.embed(multi_scale).permute(0, 2, 3, 1)))


def _apply_level(layers: nn.Module, image: Tensor) -> Tensor:
    return apply_in_strips(lambda rows: layers(image[:, :, rows]), image, 64, margin=6)


class PairEncoder(nn.Module):
    """Inter-frame transformer stages at scales 1/8 and 1/16."""

    def __init__(self, base_channels: int, depth: int) -> None:
        super().__init__()
        self.eighth = TransformerStage(8 * base_channels, depth)
        self.embed = nn.Conv2d(8 * base_channels, 16 * base_channels, 3, stride=2, padding=1)
        self.norm = nn.LayerNorm(16 * base_channels)
        self.sixteenth = TransformerStage(16 * base_channels, depth)

    def forward(self, first: FrameFeatures, second: FrameFeatures, with_motion: bool) -> PairFeatures:
        """Compute the appearance features of both frames, and motion features if `with_motion`."""
        fine, fine_motion = self.eighth(torch.cat([first.tokens, second.tokens]), with_motion)
        coarse, coarse_motion = self.sixteenth(self.norm(self.embed(fine).permute(0, 2, 3, 1)), with_motion)
        return PairFeatures(
            frames=(first.frame, second.frame),
            appearance=[*zip(first.levels, second.levels, strict=True), fine.chunk(2), coarse.chunk(2)],
            motion=[fine_motion.chunk(2), coarse_motion.chunk(2)] if with_motion else [],
        )
