"""Initialization of the coarse motion head from a flow network's estimate between the two inputs.

All tensors are at the coarse head's resolution, 1 / `COARSE_STRIDE` of the frames', unless stated otherwise.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from longflow.ops.dispatch import concat_channels
from longflow.ops.flow_propagation import FlowPropagation, encode_relative_flow
from longflow.ops.warping import splat, warp
from longflow.vfi.network.layers import (
    ConvPReLU,
    build_conv_prelu,
    run_in_float32,
    squash_flow,
    zero_parameters,
)
from longflow.vfi.network.motion import (
    MOTION_CHANNELS,
    Motion,
    compute_photometric_error,
    split_velocity,
    warp_pair,
)

COARSE_STRIDE = 4
_HOLE_WEIGHT = 1e-6  # holes are filled below this splatted weight, which even an occluded pixel exceeds
_MIN_COVERAGE = 0.25  # keeps the mask logit finite in holes, and near a cross-fade for an inaccurate prior
_SELECTION_GAIN = 4.0  # the mean of two flows is worse than either, so the selection should be near 0 or 1
_GATE_GAIN = 10.0  # lets a disabled gate open within a few hundred steps at the paper's learning rate
_OCCLUDER_LOG_GAIN = 5.0
_INITIAL_GATE_VALUE = 0.4


class PriorFlows(NamedTuple):
    """The inputs of `PriorGate` that do not depend on t."""

    frames: tuple[Tensor, Tensor]
    flows: tuple[Tensor, Tensor]  # forward, backward
    weights: tuple[Tensor, Tensor]  # for splatting each flow: its forward-backward consistency

    @staticmethod
    def from_flows(
        frames: tuple[Tensor, Tensor], flows: tuple[Tensor, Tensor], stride: int = COARSE_STRIDE
    ) -> "PriorFlows":
        """Downsample full-resolution frames (B, 3, H, W) and forward and backward flow (B, 2, H, W)."""
        first, second = (F.avg_pool2d(frame, stride) for frame in frames)
        forward, backward = (F.avg_pool2d(flow.float(), stride) / stride for flow in flows)
        weights = _compute_consistency(forward, backward), _compute_consistency(backward, forward)
        return PriorFlows((first, second), (forward, backward), weights)

    def favor_occluders(self) -> "PriorFlows":
        """Raise the weight of consistent pixels that land where inconsistent ones do, and so are in front.

        Otherwise a small fast object would be averaged with the background that it crosses.
        """
        first, second = (
            weight * torch.exp(_OCCLUDER_LOG_GAIN * weight * warp(splat(1 - weight, flow), flow).clamp(max=1))
            for weight, flow in zip(self.weights, self.flows, strict=True)
        )
        return self._replace(weights=(first, second))

    def splat_motion(self, t: Tensor) -> tuple[Motion, Tensor]:
        """Return the linear motion at `t` (B, 1, 1, 1), and each input's splatted weight (B, 2, h, w)."""
        flow_sum0, weight0, coverage0 = _splat_flow(self.flows[0], self.weights[0], t)
        flow_sum1, weight1, coverage1 = _splat_flow(self.flows[1], self.weights[1], 1 - t)
        velocity = fill_holes((1 - t) * flow_sum0 - t * flow_sum1, (1 - t) * weight0 + t * weight1)
        # A position that no pixel of an input reaches is occluded in that input.
        visibility_ratio = coverage0.clamp(_MIN_COVERAGE, 1) / coverage1.clamp(_MIN_COVERAGE, 1)
        motion = Motion(split_velocity(velocity, t), visibility_ratio.log() + compute_cross_fade_logit(t))
        return motion, torch.cat([weight0, weight1], dim=1)


class PriorGate(nn.Module):
    """Refines the prior's motion, and selects between it and the head's motion for each pixel.

    Untrained, it selects the motion with the lower photometric error, so an inaccurate prior does little
    harm. While the scalar gate `opening` is zero, the head's motion passes unchanged.
    """

    def __init__(self, hidden_channels: int) -> None:
        super().__init__()
        channels = 2 * hidden_channels
        self.unit = build_conv_prelu(hidden_channels + 20, channels)
        # Dilated, so that the receptive field spans an occlusion and reaches the occluder.
        self.surroundings = nn.ModuleList(
            ConvPReLU(nn.Conv2d(channels, channels, 3, padding=dilation, dilation=dilation))
            for dilation in (2, 4)
        )
        self.surroundings.append(build_conv_prelu(channels, channels))
        self.output = nn.Conv2d(channels, MOTION_CHANNELS + 1, 3, padding=1)
        self.borrower = FlowPropagation(channels, None)
        self.opening = nn.Parameter(torch.tensor(_INITIAL_GATE_VALUE))
        zero_parameters(self.output)

    def disable_prior(self) -> None:
        """Set the scalar gate to zero. Training can open it again."""
        nn.init.zeros_(self.opening)

    def forward(self, head_motion: Motion, hidden: Tensor, prior: PriorFlows, t: Tensor) -> Motion:
        """Mix `head_motion` with the prior's motion at `t` (B, 1, 1, 1), given the head's features."""
        with torch.no_grad():
            prior_motion, splat_weights = prior.splat_motion(t)
            warped_frames = warp_pair(prior.frames, prior_motion.flow)
            prior_error = compute_photometric_error(*warped_frames)
            head_error = compute_photometric_error(*warp_pair(prior.frames, head_motion.flow))
            log_error_ratio = (head_error / prior_error).log()
            velocity = prior_motion.flow[:, 2:] - prior_motion.flow[:, :2]
            prior_features = (
                *warped_frames,
                squash_flow(prior_motion.flow * COARSE_STRIDE),
                encode_relative_flow(velocity),
                (2 * t - 1).expand_as(prior_error),
                splat_weights,
                prior_error,
                prior_error.log(),
                log_error_ratio,
            )
        features = self.unit(concat_channels(hidden, *prior_features))
        for layer in self.surroundings:
            features = features + layer(features)
        correction, selection_logit = run_in_float32(self.output, features).split([MOTION_CHANNELS, 1], dim=1)
        velocity = self.borrower(features, velocity, None)
        refined = Motion(split_velocity(velocity, t), prior_motion.logit) + Motion.from_tensor(correction)
        gate = torch.tanh(_GATE_GAIN * self.opening)
        prior_weight = gate * torch.sigmoid(_SELECTION_GAIN * (log_error_ratio + selection_logit))
        return Motion(
            torch.lerp(head_motion.flow, refined.flow, prior_weight),
            torch.lerp(head_motion.logit, refined.logit, prior_weight),
        )


def compute_cross_fade_logit(t: Tensor) -> Tensor:
    """Return the mask logit that weights the inputs by (1 - t, t)."""
    return torch.logit(1 - t, eps=1e-4)


def _splat_flow(flow: Tensor, weight: Tensor, time_fraction: Tensor) -> tuple[Tensor, ...]:
    """Return the weighted flow sum, the weight sum and the coverage after `time_fraction` of `flow`."""
    values = torch.cat([flow * weight, weight, torch.ones_like(weight)], dim=1)
    return tuple(splat(values, flow * time_fraction).split([2, 1, 1], dim=1))


def _compute_consistency(flow: Tensor, reverse_flow: Tensor) -> Tensor:
    squared_error = (flow + warp(reverse_flow, flow)).square().sum(dim=1, keepdim=True)
    # Squared: half a feature pixel, plus 10% of the flow's length.
    tolerance = 0.25 + 0.01 * flow.square().sum(dim=1, keepdim=True)
    return tolerance / (tolerance + squared_error)


def fill_holes(sums: Tensor, weights: Tensor) -> Tensor:
    """Return `sums / weights`, with holes filled from successively coarser pyramid levels."""
    if max(sums.shape[-2:]) == 1:
        return sums / (weights + _HOLE_WEIGHT)
    half_size = -(-sums.shape[-2] // 2), -(-sums.shape[-1] // 2)
    coarse = fill_holes(F.adaptive_avg_pool2d(sums, half_size), F.adaptive_avg_pool2d(weights, half_size))
    upsampled = F.interpolate(coarse, sums.shape[-2:], mode="bilinear")
    return (sums + _HOLE_WEIGHT * upsampled) / (weights + _HOLE_WEIGHT)
