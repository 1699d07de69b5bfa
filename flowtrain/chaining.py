"""Chaining of adjacent flows. Points and their velocities are (2, N) in pixels, x then y.

A point follows the flow while that is reliable and continues its motion. While it is hidden or outside the
image, it follows the camera's motion instead, where plain chaining would attach it to the occluder.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.camera_motion import CameraMotion, fit_camera_motion
from longflow.flowtrain.predictor import compute_occlusion_mask
from longflow.ops.coordinates import make_coordinate_grid, normalize_coordinates

# A point's flow may differ from its extrapolated velocity by the sum of these, or twice that if tracked.
TOLERANCE_PIXELS = 0.5
TOLERANCE_PER_SPEED = 0.1
TOLERANCE_PER_MODEL_ERROR = 4

BLEND_SCALE = 5  # the deviation, in model errors, at which a lost point follows flow and model equally
VELOCITY_GAIN = 0.5  # below 1, the velocity averages out the flow's noise
MAX_SPEED_RATIO = 3  # to the last tracked speed, since the extrapolation diverges near the camera plane
SPEED_MARGIN = 8  # pixels per frame
ERROR_SAMPLE_STRIDE = 8


class FlowLink(NamedTuple):
    """The flows (1, 2, H, W) between two adjacent frames, and masks (1, 1, H, W) of consistent pixels."""

    forward: Tensor
    backward: Tensor
    is_forward_consistent: Tensor
    is_backward_consistent: Tensor

    def swap_direction(self) -> "FlowLink":
        """Return the link in the opposite direction of time."""
        return FlowLink(self.backward, self.forward, self.is_backward_consistent, self.is_forward_consistent)


class FlowStep(NamedTuple):
    """The motion from one frame to the next, in either direction of time."""

    link: FlowLink
    camera_motion: CameraMotion | None
    model_error: float
    """The median distance in pixels between the flow and its extrapolation from the preceding step."""


class ChainState(NamedTuple):
    """Points after one or more steps."""

    positions: Tensor
    velocity: Tensor
    tracked_speed: Tensor
    """(N,), the speed in the last step that followed the flow."""
    is_tracked: Tensor
    """(N,), whether the last step followed the flow."""


class Chain(NamedTuple):
    """The chained flow of all pixels of a frame."""

    flow: Tensor
    """(1, 2, H, W)."""
    lost_count: Tensor
    """(1, 1, H, W), the number of steps in which each pixel did not follow the flow."""
    model_error: float
    """Summed over the steps, in pixels."""


def create_flow_link(forward: Tensor, backward: Tensor) -> FlowLink:
    """Run the forward-backward check on both flows (1, 2, H, W)."""
    masks = ~compute_occlusion_mask(forward, backward), ~compute_occlusion_mask(backward, forward)
    return FlowLink(forward, backward, *masks)


def create_flow_step(link: FlowLink, previous_link: FlowLink | None) -> FlowStep:
    """Fit the camera's motion to `link` and to `previous_link`, which ends at its first frame."""
    if previous_link is None:
        return FlowStep(link, None, 0)
    is_consistent = link.is_forward_consistent & previous_link.is_backward_consistent
    camera_motion = fit_camera_motion(previous_link.backward, link.forward, is_consistent)
    positions, velocity, flow = (
        field[0, :, ::ERROR_SAMPLE_STRIDE, ::ERROR_SAMPLE_STRIDE].flatten(1)
        for field in (make_coordinate_grid(link.forward), previous_link.backward, link.forward)
    )
    velocity = camera_motion.predict_velocity(positions, -velocity) if camera_motion else -velocity
    return FlowStep(link, camera_motion, float(_compute_lengths(velocity - flow).median()))


def start_chain(positions: Tensor, step: FlowStep) -> ChainState:
    """Move points that have no velocity yet by the flow of `step`."""
    flow, is_reliable = _sample_link(step.link, positions)
    return ChainState(positions + flow, flow, _compute_lengths(flow), is_reliable)


def advance_chain(state: ChainState, step: FlowStep) -> ChainState:
    """Move the points of `state` by one more step."""
    positions, velocity, tracked_speed, was_tracked = state
    flow, is_reliable = _sample_link(step.link, positions)
    if step.camera_motion:
        velocity = step.camera_motion.predict_velocity(positions, velocity)
    speed = _compute_lengths(velocity)
    limited_speed = speed.minimum(MAX_SPEED_RATIO * tracked_speed + SPEED_MARGIN)
    velocity = velocity * (limited_speed / speed.clamp(min=1e-6))
    deviation = _compute_lengths(flow - velocity)
    is_tracked = is_reliable & (deviation < _compute_tolerance(limited_speed, step) * (1 + was_tracked))
    # The worse the model explains this frame, the more a lost point relies on the flow.
    relative_deviation = deviation / (BLEND_SCALE * step.model_error + 1e-3)
    lost_weight = is_in_frame(positions, step.link.forward) / (1 + relative_deviation.square())
    flow_weight = torch.where(is_tracked, 1, lost_weight)
    next_velocity = velocity.lerp(flow, VELOCITY_GAIN * flow_weight)
    tracked_speed = torch.where(is_tracked, _compute_lengths(next_velocity), tracked_speed)
    return ChainState(positions + velocity.lerp(flow, flow_weight), next_velocity, tracked_speed, is_tracked)


def matches_backward_flow(state: ChainState, step: FlowStep) -> Tensor:
    """Return whether each point, after `step`, lies on a surface that arrived with its velocity (N,)."""
    deviation = _compute_lengths(sample_image(step.link.backward, state.positions) + state.velocity)
    return deviation < _compute_tolerance(_compute_lengths(state.velocity), step)


def chain_flows(steps: Sequence[FlowStep]) -> Chain:
    """Follow each pixel from the first frame of `steps` to their last."""
    first_step, *other_steps = steps
    pixels = make_coordinate_grid(first_step.link.forward)[0].flatten(1).contiguous()
    state = start_chain(pixels, first_step)
    lost_count = (~state.is_tracked).float()
    for step in other_steps:
        state = advance_chain(state, step)
        lost_count += ~state.is_tracked
    flow = (state.positions - pixels).reshape(first_step.link.forward.shape)
    return Chain(flow, lost_count.view_as(flow[:, :1]), sum(step.model_error for step in steps))


def sample_image(image: Tensor, positions: Tensor) -> Tensor:
    """Sample `image` (1, C, H, W) bilinearly at `positions` (2, ...), as (C, ...). The border is repeated."""
    grid = normalize_coordinates(positions[0], positions[1], image).view(1, 1, -1, 2)
    samples = functional.grid_sample(image, grid, padding_mode="border", align_corners=False)
    return samples.view(image.shape[1], *positions.shape[1:])


def is_in_frame(positions: Tensor, image: Tensor) -> Tensor:
    """Return whether each of `positions` (2, ...) lies within `image` (..., H, W)."""
    x, y, (height, width) = positions[0], positions[1], image.shape[-2:]
    return (x >= -0.5) & (x < width - 0.5) & (y >= -0.5) & (y < height - 0.5)


def _sample_link(link: FlowLink, positions: Tensor) -> tuple[Tensor, Tensor]:
    """Return the flow and whether it is reliable. Flow that leaves the image cannot be checked."""
    samples = sample_image(torch.cat([link.forward, link.is_forward_consistent], dim=1), positions)
    flow, is_consistent = samples[:2], samples[2] > 0.5
    is_leaving = ~is_in_frame(positions + flow, link.forward)
    return flow, is_in_frame(positions, link.forward) & (is_consistent | is_leaving)


def _compute_tolerance(speed: Tensor, step: FlowStep) -> Tensor:
    return TOLERANCE_PER_SPEED * speed + (TOLERANCE_PIXELS + TOLERANCE_PER_MODEL_ERROR * step.model_error)


def _compute_lengths(vectors: Tensor) -> Tensor:
    return torch.hypot(vectors[0], vectors[1])
