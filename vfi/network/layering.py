"""The rules by which a compact network combines the background, small objects and static overlays."""

import torch
from torch import Tensor

from longflow.vfi.network.blending import BlendFields
from longflow.vfi.network.compositor_input import CompositorInput
from longflow.vfi.network.foreground import RenderedObjects, inpaint_holes
from longflow.vfi.network.motion import (
    Layer,
    Motion,
    warp_pair,
)

# The logits to which the compositor's outputs are added.
_HIDDEN_LOGIT, _OBJECT_LOGIT, _DETAIL_LOGIT, _STATIC_LOGIT, _OVERLAY_LOGIT = 8.0, 3.0, 6.0, -3.0, 6.0
_SIMILARITY_GAIN = 0.7
_EDGE_WEIGHT = 0.25  # of an overlay's antialiased edge, relative to its interior
_STILL_SPEED = 0.3  # in working pixels between the frames
_MIN_MASK = 1e-3


def build_blend_fields(
    pair: CompositorInput, motion: Motion, objects: RenderedObjects, controls: Tensor, t: Tensor
) -> BlendFields:
    """Combine the background, the `objects` and the overlays, as `controls` (B, 9, h, w) adjust them."""
    residual = controls[:, :3]
    detail, hiding, opacity, static, static_gain, warped_gain = controls[:, 3:].split(1, dim=1)
    first, second = warp_pair(pair.frames, motion.flow)
    first_hidden, second_hidden = first[:, 3:].detach(), second[:, 3:].detach()
    motion = Motion(motion.flow, motion.logit + (_HIDDEN_LOGIT + hiding) * (second_hidden - first_hidden))
    smooth = motion.blend((first[:, :3], second[:, :3]))
    change, detail = pair.exposure.predict_change(smooth), torch.sigmoid(_DETAIL_LOGIT + detail)
    # Where one frame outweighs a cross-fade, as in an occlusion, its exposure is moved to time t.
    exposure_shift = (t - 0.5 + detail * (motion.logit.sigmoid() - 0.5)) * change
    offset = residual + exposure_shift + (1 - detail) * smooth

    first_mask, second_mask = objects.first[:, 3:], objects.second[:, 3:]
    object_motion = Motion(objects.flow, ((first_mask + _MIN_MASK) / (second_mask + _MIN_MASK)).log())
    color = object_motion.blend((objects.first[:, :3], objects.second[:, :3]))
    opacity = torch.maximum(first_mask, second_mask) * torch.sigmoid(_OBJECT_LOGIT + opacity)
    offset = torch.lerp(offset, color + (t - 0.5) * change, opacity)

    # Between the letters of a subtitle, the background may be hidden in both frames, and is inpainted.
    unseen, covered = first_hidden * second_hidden, pair.frames[0][:, 3:] * pair.frames[1][:, 3:]
    gap, overlay = unseen * (1 - covered) * (1 - opacity), pair.foreground.overlay
    offset = torch.lerp(offset, inpaint_holes(smooth.detach(), unseen, stride=2), gap)
    static_evidence = (
        overlay.lerp(covered, _EDGE_WEIGHT)
        + unseen
        + 2 * (_detect_stillness(pair, motion) * (1 - opacity) - gap)
        - opacity
    )
    static = static + _STATIC_LOGIT + _OVERLAY_LOGIT * static_evidence
    static_fields = torch.cat([static, _SIMILARITY_GAIN + static_gain, _SIMILARITY_GAIN + warped_gain], dim=1)
    return BlendFields(
        motion, detail * (1 - opacity) * (1 - gap), offset, static_fields, Layer(object_motion, opacity)
    )


@torch.no_grad()
def _detect_stillness(pair: CompositorInput, motion: Motion) -> Tensor:
    """Return (B, 1, h, w): near 1 where nothing moves or changes, so that a cross-fade is exact."""
    velocity_x, velocity_y = (motion.flow[:, 2:] - motion.flow[:, :2]).split(1, dim=1)
    relative_speed = torch.hypot(velocity_x, velocity_y) / _STILL_SPEED
    return pair.constancy / (relative_speed.square().square() + 1)
