"""The compact replacement of EMA-VFI's U-Net, which runs no convolution at the frame's resolution.

A small U-Net predicts `BlendFields` at half the working size, and `blend_frames` applies them to the frames.
"""

import torch
from torch import Tensor, nn

from longflow.ops.convolution import make_same_conv
from longflow.ops.dispatch import concat_channels
from longflow.ops.flow_propagation import encode_relative_flow
from longflow.vfi.network.blending import BlendFields, compute_similarity
from longflow.vfi.network.compositor_input import CompositorInput
from longflow.vfi.network.foreground import RenderedObjects
from longflow.vfi.network.layering import build_blend_fields
from longflow.vfi.network.layers import (
    build_conv_prelu,
    resize_bilinear,
    run_in_float32,
    zero_parameters,
)
from longflow.vfi.network.motion import (
    MOTION_CHANNELS,
    Motion,
    compute_photometric_error,
    compute_residual_gate,
    warp_pair,
)
from longflow.vfi.network.snapping import snap_flow

_IMAGE_CHANNELS, _MOTION_INPUT_CHANNELS = 16, 16
_OUTPUT_SPLIT = MOTION_CHANNELS, 1, 9
_LOGIT_GAIN = 4.0  # most decisions should be near 0 or 1 after few training steps
_RESIDUAL_GAIN = 0.25
_OVERLAY_SELECTION_LOGIT = 6.0  # near an overlay, whose edges mislead the heads, the prior's motion is used
_SNAP_DISTANCE = 4  # in pixels of each of its two passes


class Compositor(nn.Module):
    """Corrects the motion, and adjusts the rules of `build_blend_fields` for each pixel."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.embed_images = nn.Conv2d(_IMAGE_CHANNELS, channels, 4, stride=2, padding=1)
        self.embed_motion = make_same_conv(channels + _MOTION_INPUT_CHANNELS, channels, 1)
        self.activation = nn.PReLU(channels)
        self.unet = _UNetLevel(channels, 2 * channels, 3 * channels)
        self.output = make_same_conv(channels, sum(_OUTPUT_SPLIT), 3)
        zero_parameters(self.output)

    def forward(self, pair: CompositorInput, motion: Motion, hidden: Tensor, t: Tensor) -> BlendFields:
        """Return the fields at the working size, from the fine head's `motion` and `hidden` features."""
        half_motion = motion.resize(0.5)
        with torch.no_grad():
            objects = pair.foreground.render_objects(t)
            image_features = _encode_images(pair, motion, objects)
            candidate, motion_features, candidate_logit, residual_gate = _encode_motion(pair, half_motion, t)
        features = self.embed_images(image_features) + self.embed_motion(
            concat_channels(hidden, *motion_features)
        )
        outputs = run_in_float32(self.output, self.unet(self.activation(features))).contiguous()
        correction, selection, controls = outputs.split(_OUTPUT_SPLIT, dim=1)
        selection = torch.sigmoid(candidate_logit + _LOGIT_GAIN * selection)
        flow_change = selection * (candidate.flow - half_motion.flow) + correction[:, :4]
        logit_change = selection * (candidate.logit - half_motion.logit) + _LOGIT_GAIN * correction[:, 4:]
        half_flow = half_motion.flow + flow_change
        flow_change = flow_change + snap_flow(half_flow, pair.gray_frames[1], _SNAP_DISTANCE) - half_flow
        motion += Motion(flow_change, logit_change).resize(2)
        motion = Motion(snap_flow(motion.flow, pair.gray_frames[0], _SNAP_DISTANCE), motion.logit)
        residual, logits = controls.split([3, 6], dim=1)
        controls = torch.cat([_RESIDUAL_GAIN * residual * residual_gate, _LOGIT_GAIN * logits], dim=1)
        return build_blend_fields(pair, motion, objects, resize_bilinear(controls, 2), t)


class _UNetLevel(nn.Module):
    """Adds the result of the next lower resolution to its input, then applies a residual layer."""

    def __init__(self, channels: int, *lower_channels: int) -> None:
        super().__init__()
        self.lower = None
        if lower_channels:
            self.lower = nn.Sequential(
                build_conv_prelu(channels, lower_channels[0], stride=2),
                build_conv_prelu(lower_channels[0], lower_channels[0]),
                _UNetLevel(*lower_channels),
                make_same_conv(lower_channels[0], channels, 1),
            )
        self.layer = build_conv_prelu(channels, channels)

    def forward(self, features: Tensor) -> Tensor:
        if self.lower is not None:  # unlike a transposed convolution, this cannot leave a grid pattern
            features = features + resize_bilinear(self.lower(features), 2).to(features.dtype)
        output: Tensor = features + self.layer(features)
        return output


def _encode_images(pair: CompositorInput, motion: Motion, objects: RenderedObjects) -> Tensor:
    """Return (B, 16, h, w) at the working size: the warped frames, and how they and the inputs agree."""
    first, second = warp_pair(pair.frames, motion.flow)
    blend, difference = motion.blend((first, second)), first - second
    change = blend[:, :3] - (pair.frames[0][:, :3] + pair.frames[1][:, :3]) / 2
    object_mask = torch.maximum(objects.first[:, 3:], objects.second[:, 3:])
    return concat_channels(
        2 * blend[:, :3] - 1,
        first[:, 3:] + second[:, 3:],
        torch.tanh(4 * difference[:, :3]),
        difference[:, 3:],
        compute_similarity(difference[:, :3]) / 2,
        compute_similarity(change) / 2,
        pair.similarity / 2,
        pair.foreground.overlay,
        2 * objects.first[:, 3:],
        2 * objects.second[:, 3:],
        object_mask * compute_similarity(objects.first[:, :3] - objects.second[:, :3]),
        object_mask * compute_similarity(objects.first[:, :3] - blend[:, :3]),
    )


def _encode_motion(
    pair: CompositorInput, motion: Motion, t: Tensor
) -> tuple[Motion, list[Tensor], Tensor, Tensor]:
    """Compare `motion` with the prior's, both at half the working size.

    Returns the prior's motion, features of 16 channels, the untrained logit of selecting the prior's motion,
    and the gate of the residual.
    """
    candidate, splat_weights = pair.prior.splat_motion(t)
    warped_frames = warp_pair(pair.prior.frames, motion.flow)
    error = compute_photometric_error(*warped_frames)
    log_error_ratio = (error / compute_photometric_error(*warp_pair(pair.prior.frames, candidate.flow))).log()
    log_weights = splat_weights.log1p()
    velocity, candidate_velocity = (flow[:, 2:] - flow[:, :2] for flow in (motion.flow, candidate.flow))
    near_overlay = resize_bilinear(pair.foreground.near_overlay, 2)
    disagreement = candidate_velocity - velocity
    features = [
        encode_relative_flow(velocity / 4),
        torch.tanh(disagreement / 2),
        disagreement.abs().sum(dim=1, keepdim=True).log1p(),
        velocity.abs().sum(dim=1, keepdim=True).add(0.05).log() / 2,
        log_weights / 2,
        log_error_ratio,
        error.log() + 3,
        motion.logit.tanh(),
        candidate.logit.tanh(),
        (2 * t - 1).expand_as(error),
        near_overlay,
    ]
    candidate_logit = (log_weights.mean(dim=1, keepdim=True) + 2 * log_error_ratio - 3).lerp(
        torch.full_like(error, _OVERLAY_SELECTION_LOGIT), near_overlay
    )
    return candidate, features, candidate_logit, compute_residual_gate(error)
