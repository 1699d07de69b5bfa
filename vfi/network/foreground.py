"""A layer in front of the prior's flow: the small objects and static overlays that the prior passes over.

A single flow field would smear them into the background, whose own flow is best left smooth behind them.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from longflow.flowtrain.network.recovery import recover_missed_motion
from longflow.flowtrain.network.residual import compute_local_range
from longflow.ops.warping import splat
from longflow.vfi.network.flow_prior import fill_holes
from longflow.vfi.network.layers import resize_bilinear
from longflow.vfi.network.motion import split_velocity, warp_pair

_SPLAT_STRIDE = 4  # an object's velocity may spread beyond it, since its mask decides what is drawn
_MIN_WEIGHT = 1e-4


class RenderedObjects(NamedTuple):
    """The moving objects at time t."""

    first: Tensor
    """(B, 4, h, w): RGB and mask, from the first frame."""
    second: Tensor
    """The same from the second frame."""
    flow: Tensor
    """(B, 4, h, w), as in `Motion`."""


class Foreground(NamedTuple):
    """The foreground of a pair. Tuples have one tensor for each frame."""

    objects: tuple[Tensor, Tensor]
    """(B, 4, h, w): RGB, and the mask of the moving objects."""
    object_flows: tuple[Tensor, Tensor]
    """(B, 3, h / 4, w / 4): the block means of the masked flow, and of the mask."""
    hidden: tuple[Tensor, Tensor]
    """(B, 1, h, w): where the foreground or its antialiased edge hides the background."""
    overlay: Tensor
    """(B, 1, h, w): the mask of static text, logos and bars."""
    near_overlay: Tensor
    """(B, 1, h / 4, w / 4): that mask, dilated."""

    @staticmethod
    def from_frames(
        frames: tuple[Tensor, Tensor], colors: tuple[Tensor, Tensor], flows: tuple[Tensor, Tensor]
    ) -> "Foreground":
        """Find what the forward and backward `flows` miss in `frames`. Objects get the RGB of `colors`."""
        flow = torch.cat(flows)
        recovered = recover_missed_motion(flow, torch.cat(frames), torch.cat(frames[::-1]))
        is_changed = (recovered != flow).any(dim=1, keepdim=True)
        is_moving = (recovered != 0).any(dim=1, keepdim=True)
        mask = (is_changed & is_moving).float()
        overlay = torch.logical_or(*(is_changed & ~is_moving).chunk(2)).float()
        objects = torch.cat([torch.cat(colors), mask], dim=1)
        object_flows = F.avg_pool2d(torch.cat([recovered * mask, mask], dim=1), _SPLAT_STRIDE)
        _, hidden = compute_local_range(mask + overlay.repeat(2, 1, 1, 1))
        near_overlay = F.max_pool2d(F.avg_pool2d(overlay, _SPLAT_STRIDE), 3, stride=1, padding=1)
        return Foreground(
            _split_pair(objects),
            _split_pair(object_flows),
            _split_pair(hidden.clamp(max=1)),
            overlay,
            (4 * near_overlay).clamp(max=1),
        )

    def inpaint_flow(self, flow: Tensor) -> Tensor:
        """Continue the background's `flow` (B, 2, h, w) behind the overlays, whose edges disturb it."""
        mask = resize_bilinear(self.near_overlay, _SPLAT_STRIDE)
        return flow.lerp(inpaint_holes(flow, mask, _SPLAT_STRIDE), mask)

    def render_objects(self, t: Tensor) -> RenderedObjects:
        """Return each frame's `objects` at their position at `t` (B, 1, 1, 1)."""
        forward, backward = (
            splat(sums, sums[:, :2] / (sums[:, 2:] + _MIN_WEIGHT) * (fraction / _SPLAT_STRIDE))
            for sums, fraction in zip(self.object_flows, (t, 1 - t), strict=True)
        )
        sums = torch.cat([forward[:, :2] - backward[:, :2], forward[:, 2:] + backward[:, 2:]], dim=1)
        flow_sum, weight = resize_bilinear(sums, _SPLAT_STRIDE).split([2, 1], dim=1)
        flow = split_velocity(flow_sum / (weight + _MIN_WEIGHT), t)
        first, second = warp_pair(self.objects, flow)
        is_reached = weight > 100 * _MIN_WEIGHT
        return RenderedObjects(first * is_reached, second * is_reached, flow)


def inpaint_holes(values: Tensor, mask: Tensor, stride: int) -> Tensor:
    """Return `values` (B, C, h, w) smoothed over `stride` pixels, and filled in where `mask` is 1."""
    weight = (1 - mask).square().square()
    sums = F.avg_pool2d(torch.cat([values * weight, weight], dim=1), stride)
    return resize_bilinear(fill_holes(sums[:, :-1], sums[:, -1:]), stride)


def _split_pair(tensor: Tensor) -> tuple[Tensor, Tensor]:
    first, second = tensor.chunk(2)
    return first, second
