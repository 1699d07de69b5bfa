"""The global change of brightness and contrast between two frames, as in a fade or a flash."""

from typing import NamedTuple

import torch
from torch import Tensor

from longflow.ops.warping import warp

_MIN_VARIANCE = 1e-4  # bounds the gain of a frame that has faded to a flat color


class Exposure(NamedTuple):
    """The statistics of each frame over the surfaces that both show, as (2, B, 3, 1, 1)."""

    mean: Tensor
    deviation: Tensor

    @staticmethod
    def from_frames(frames: tuple[Tensor, Tensor], flow: Tensor, weight: Tensor) -> "Exposure":
        """Compare `frames` (B, 3, H, W) along the forward `flow`, whose reliability is `weight` (B, 1, H, W).

        Each frame is sampled half a flow vector away, so that interpolation lowers both contrasts alike.
        """
        half_flow = flow.frac() / 2
        aligned = torch.stack([warp(frames[0], -half_flow), warp(frames[1], flow - half_flow)])
        weight = weight / weight.sum(dim=(2, 3), keepdim=True)
        mean = (aligned * weight).sum(dim=(3, 4), keepdim=True)
        variance = ((aligned - mean).square() * weight).sum(dim=(3, 4), keepdim=True)
        return Exposure(mean, (variance + _MIN_VARIANCE).sqrt())

    def equalize_frames(self, frames: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        """Map both `frames` (B, 3, H, W) to the exposure halfway between them."""
        gain = self.deviation.mean(dim=0) / self.deviation
        bias = self.mean.mean(dim=0) - gain * self.mean
        return torch.addcmul(bias[0], gain[0], frames[0]), torch.addcmul(bias[1], gain[1], frames[1])

    def predict_change(self, equalized: Tensor) -> Tensor:
        """Return how much brighter each color of `equalized` (B, 3, H, W) is in the second frame."""
        normalized = (equalized - self.mean.mean(dim=0)) / self.deviation.mean(dim=0)
        return self.mean[1] - self.mean[0] + (self.deviation[1] - self.deviation[0]) * normalized
