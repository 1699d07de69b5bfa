"""What a compact network derives from a pair of frames once, for all times between them."""

from typing import NamedTuple

import torch
from torch import Tensor

from longflow.flowtrain.network.photometric import resize_images
from longflow.vfi.network.blending import BlendSources, compute_similarity
from longflow.vfi.network.exposure import Exposure
from longflow.vfi.network.flow_prior import PriorFlows
from longflow.vfi.network.foreground import Foreground
from longflow.vfi.network.layers import (
    sum_windows,
)

_STILL_DIFFERENCE = 1.5 / 255  # as the mean over 5x5 working pixels


class CompositorInput(NamedTuple):
    """The inputs of `Compositor` that do not depend on t."""

    sources: BlendSources
    exposure: Exposure
    frames: tuple[Tensor, Tensor]
    """(B, 4, h, w) at the working size: equalized RGB, and `foreground.hidden`."""
    gray_frames: list[tuple[Tensor, Tensor]]
    """(B, 1, h, w), equalized, and the same at half that size."""
    similarity: Tensor
    """(B, 1, h, w): that of `sources`."""
    constancy: Tensor
    """(B, 1, h, w): near 1 where the equalized frames are locally equal."""
    foreground: Foreground
    prior: PriorFlows
    """Of the background, at half the working size."""

    @staticmethod
    @torch.no_grad()
    def from_frames(
        frames: tuple[Tensor, Tensor],
        working_frames: tuple[Tensor, Tensor],
        flows: tuple[Tensor, Tensor],
        coarse: PriorFlows,
    ) -> "CompositorInput":
        """Prepare a pair. `flows` are the forward and backward flow between `working_frames`.

        `coarse` has the same frames and flows at the coarse head's resolution.
        """
        exposure = Exposure.from_frames(coarse.frames, coarse.flows[0], coarse.weights[0])
        equalized = exposure.equalize_frames(working_frames)
        foreground = Foreground.from_frames(working_frames, equalized, flows)
        background_flows = foreground.inpaint_flow(flows[0]), foreground.inpaint_flow(flows[1])
        prior = PriorFlows.from_flows(equalized, background_flows, stride=2).favor_occluders()
        sources = BlendSources(frames, compute_similarity(frames[0] - frames[1]))
        similarity = resize_images(sources.similarity, (flows[0].shape[2], flows[0].shape[3]))
        difference = sum_windows((equalized[0] - equalized[1]).abs().mean(dim=1, keepdim=True), 5) / 25
        constancy = 1 / (1 + (difference / _STILL_DIFFERENCE) ** 4)
        first, second = (torch.cat(parts, dim=1) for parts in zip(equalized, foreground.hidden, strict=True))
        gray_frames = [
            (a.mean(1, keepdim=True), b.mean(1, keepdim=True)) for a, b in (equalized, prior.frames)
        ]
        return CompositorInput(
            sources, exposure, (first, second), gray_frames, similarity, constancy, foreground, prior
        )
