"""Motion at time t, and the heads that estimate it."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from longflow.flowtrain.network.photometric import resize_flow
from longflow.ops.dispatch import concat_channels
from longflow.ops.warping import warp
from longflow.vfi.network.layers import (
    build_conv_prelu,
    resize_bilinear,
    resize_to,
    run_in_float32,
    sum_windows,
    zero_parameters,
)
from longflow.vfi.network.tiling import apply_in_strips

MOTION_CHANNELS = 5
_MIN_PHOTOMETRIC_ERROR = 0.01  # smaller color differences are noise and must not favor either flow


@dataclass(frozen=True)
class Motion:
    """The flow and blend mask that produce the frame at time t from the two inputs. Always float32."""

    flow: Tensor  # (B, 4, H, W) in pixels at this resolution: from t to the first frame, then to the second
    logit: Tensor  # (B, 1, H, W) logit of the first frame's blend weight

    @staticmethod
    def from_tensor(tensor: Tensor) -> "Motion":
        """Split a (B, 5, H, W) tensor into flow and logit."""
        return Motion(tensor[:, :4], tensor[:, 4:])

    def __add__(self, other: "Motion") -> "Motion":
        return Motion(self.flow + other.flow, self.logit + other.logit)

    def resize(self, scale: float) -> "Motion":
        """Return the motion at `scale` times the resolution, with the flow vectors scaled too."""
        return Motion(resize_bilinear(self.flow, scale) * scale, resize_bilinear(self.logit, scale))

    def resize_to(self, size: tuple[int, int]) -> "Motion":
        """Return the motion at `size`, which is (height, width) and may have another aspect ratio."""
        flow = torch.cat([resize_flow(flow, size) for flow in self.flow.chunk(2, dim=1)], dim=1)
        return Motion(flow, resize_to(self.logit, size))

    def blend(self, warped_frames: tuple[Tensor, Tensor]) -> Tensor:
        """Blend two warped (B, C, H, W) frames with the mask."""
        return torch.lerp(warped_frames[1], warped_frames[0], self.logit.sigmoid())


class Layer(NamedTuple):
    """A blend of the inputs along `motion`, drawn over a frame. It may have a lower resolution."""

    motion: Motion
    opacity: Tensor  # (B, 1, h, w)


def split_velocity(velocity: Tensor, t: Tensor) -> Tensor:
    """Convert a linear first-to-second displacement (B, 2, H, W) to `Motion.flow` (B, 4, H, W) at `t`."""
    return torch.cat([-t * velocity, (1 - t) * velocity], dim=1)


def warp_pair(images: tuple[Tensor, ...], flow: Tensor, top: int = 0) -> tuple[Tensor, Tensor]:
    """Warp one image per input to time t. `flow` (B, 4, h, W) covers the rows from `top` on."""
    return warp(images[0], flow[:, :2], top), warp(images[1], flow[:, 2:], top)


def compute_photometric_error(first: Tensor, second: Tensor) -> Tensor:
    """Compute the 5x5 mean absolute difference (B, 1, H, W), offset above zero so that ratios are finite."""
    difference = (first - second).abs().mean(dim=1, keepdim=True)
    return (
        sum_windows(difference, 5) / sum_windows(torch.ones_like(difference[:1]), 5) + _MIN_PHOTOMETRIC_ERROR
    )


def compute_residual_gate(photometric_error: Tensor) -> Tensor:
    """Compute a (B, 1, H, W) gate: 0 where the images are locally equal, approaching 1 as they differ."""
    return 1 - _MIN_PHOTOMETRIC_ERROR / photometric_error


class MotionHeadInput(NamedTuple):
    """The inputs of a motion head that do not depend on t, at the head's resolution."""

    motion: tuple[Tensor, Tensor]
    context: Tensor  # appearance features, then frames
    frames: tuple[Tensor, ...]

    @staticmethod
    def from_features(
        motion: tuple[Tensor, ...], appearance: tuple[Tensor, ...], frames: list[Tensor]
    ) -> "MotionHeadInput":
        """Upsample each frame's (B, C, H/4, W/4) features to the resolution of `frames` (B, 3, H, W)."""
        return MotionHeadInput(
            (_pixel_shuffle_twice(motion[0]), _pixel_shuffle_twice(motion[1])),
            concat_channels(*map(_pixel_shuffle_twice, appearance), *frames),
            tuple(frames),
        )


class MotionHead(nn.Module):
    """Three convolutions that predict a `Motion`."""

    def __init__(self, in_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.units = nn.Sequential(
            build_conv_prelu(in_channels, hidden_channels), build_conv_prelu(hidden_channels, hidden_channels)
        )
        # Official weights require a PReLU on flow and mask.
        self.output = build_conv_prelu(hidden_channels, MOTION_CHANNELS)
        zero_parameters(self.output[0])
        nn.init.ones_(self.output.get_parameter("1.weight"))  # a slope below 1 slows learning negative flow

    def forward(self, pair: MotionHeadInput, t: Tensor, *estimates: Tensor) -> tuple[Motion, Tensor]:
        """Return the motion at `t` (B, 1, 1, 1) and the hidden features. `estimates` are extra inputs."""

        def compute_hidden(rows: slice) -> Tensor:
            first_motion, second_motion, *context = (
                image[:, :, rows] for image in (*pair.motion, pair.context, *estimates)
            )
            hidden: Tensor = self.units(concat_channels(t * first_motion, (1 - t) * second_motion, *context))
            return hidden

        hidden = apply_in_strips(compute_hidden, pair.context, 8 * pair.context.shape[1], margin=2)
        return Motion.from_tensor(run_in_float32(self.output, hidden)), hidden


def _pixel_shuffle_twice(features: Tensor) -> Tensor:
    """Apply two pixel shuffles of factor 2 in one copy. A factor of 4 would order channels differently."""
    batch_size, _, height, width = features.shape
    blocks = torch.unflatten(features.permute(0, 2, 3, 1), 3, (-1, 2, 2, 2, 2))
    shuffled = blocks.permute(0, 1, 6, 4, 2, 7, 5, 3).reshape(batch_size, 4 * height, 4 * width, -1)
    return shuffled.permute(0, 3, 1, 2)
