"""The only step of a compact network at the frame's resolution: warping and blending the two inputs."""

from typing import NamedTuple

import torch
from torch import Tensor

from longflow.ops.warping import warp_cubic
from longflow.vfi.network.layers import resize_to
from longflow.vfi.network.motion import Layer, Motion

SIMILARITY_LEVELS = 4.0  # a mean difference of one less than this many 8-bit levels has similarity 0


class BlendSources(NamedTuple):
    """A pair of frames, and where they are equal."""

    frames: tuple[Tensor, Tensor]
    """(B, 3, H, W)"""
    similarity: Tensor
    """(B, 1, H, W), from `compute_similarity`."""


class BlendFields(NamedTuple):
    """Smooth fields (B, C, h, w) that `blend_frames` upsamples and combines with per-pixel evidence."""

    motion: Motion
    detail: Tensor
    """1 channel: the gain of the warped frames. Below 1, `offset` has the rest, without the finest detail."""
    offset: Tensor
    """3 channels: the color that is added."""
    static: Tensor
    """3 channels: the logit of the unwarped cross-fade, as a bias and two gains.

    The gains apply to the similarity of the unwarped inputs, and to that of the warped inputs.
    """
    objects: Layer
    """The small objects, whose colors are already in `offset`."""

    def list_color_fields(self) -> list[Tensor]:
        """Return `detail`, `offset` and `static`."""
        return [self.detail, self.offset, self.static]


class BlendResult(NamedTuple):
    """The result of `blend_frames`, at the frame's resolution."""

    frame: Tensor
    motion: Motion
    static_weight: Tensor


def compute_similarity(difference: Tensor) -> Tensor:
    """Return (B, 1, H, W) from a color `difference` (B, 3, H, W): 1.4 for equal colors, down to -4.2."""
    red, green, blue = difference.abs().split(1, dim=1)  # faster than a reduction over three channels
    levels: Tensor = (red + green).add_(blue).mul_(255 / 3)
    return levels.add_(1).div_(SIMILARITY_LEVELS).log_().neg_()


def blend_frames(sources: BlendSources, fields: BlendFields, t: Tensor) -> BlendResult:
    """Return the frame (B, 3, H, W) at `t` (B, 1, 1, 1), not clamped."""
    size = sources.similarity.shape[2], sources.similarity.shape[3]
    motion = fields.motion.resize_to(size)
    detail, offset, static = (resize_to(field, size) for field in fields.list_color_fields())
    first, second = map(warp_cubic, sources.frames, motion.flow.chunk(2, dim=1))
    frame = torch.addcmul(offset, detail, motion.blend((first, second)))
    static_weight = torch.sigmoid(
        static[:, :1]
        + static[:, 1:2] * sources.similarity
        - static[:, 2:] * compute_similarity((first - second).detach())
    )
    cross_fade = torch.lerp(*sources.frames, t)
    return BlendResult(torch.lerp(frame, cross_fade, static_weight), motion, static_weight)
