"""The photometric error that a flow leaves unexplained. Images are (B, 3, H, W) RGB in [0, 1]."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.points import gather_pixels
from longflow.ops.warping import compute_target_coordinates

QUANTIZATION_STEP = 1 / 255
STATISTICS_STRIDE = 3


class Residual(NamedTuple):
    """The target, warped onto the source, and its difference from the source."""

    warped: Tensor
    """(B, 3, H, W), with the brightness and contrast of the source."""
    lower: Tensor
    """(B, 3, H, W), the minimum of each 3x3 neighborhood of `warped`."""
    upper: Tensor
    """(B, 3, H, W), the maximum of each 3x3 neighborhood of `warped`."""
    error: Tensor
    """(B, 1, H, W), the distance of the source from that range, which tolerates a misalignment of 1 pixel."""
    in_frame: Tensor
    """(B, 1, H, W), whether the flow ends inside the target."""
    noise: Tensor
    """(B, 1, 1, 1), the typical difference between corresponding pixels."""
    target_index: Tensor
    """(B, H, W), the row-major index of the target pixel that `warped` shows."""


def compute_residual(flow: Tensor, source: Tensor, target: Tensor) -> Residual:
    """Warp `target` by `flow` (B, 2, H, W), and compare it with `source`."""
    height, width = flow.shape[2:]
    # Nearest-neighbor sampling preserves the contrast of a line that is 1 pixel wide.
    x, y = (axis.round()[:, None] for axis in compute_target_coordinates(flow))
    clamped_x, clamped_y = x.clamp(0, width - 1), y.clamp(0, height - 1)
    in_frame = (x == clamped_x) & (y == clamped_y)
    index = (clamped_y.long() * width + clamped_x.long())[:, 0]
    index = index.clamp(0, height * width - 1)  # for NaN, which the predictor reports later
    warped = gather_pixels(target, index)

    samples = (..., slice(None, None, STATISTICS_STRIDE), slice(None, None, STATISTICS_STRIDE))
    gain, offset, noise = _fit_brightness(source[samples], warped[samples], in_frame[samples])
    warped = torch.addcmul(offset, warped, gain)
    lower, upper = compute_local_range(warped)
    return Residual(
        warped, lower, upper, compute_range_distance(source, lower, upper), in_frame, noise, index
    )


def compute_color_distance(first: Tensor, second: Tensor) -> Tensor:
    """Return the mean absolute difference (B, 1, ...) of the channels of two tensors (B, C, ...)."""
    return (first - second).abs_().mean(dim=1, keepdim=True)


def compute_range_distance(colors: Tensor, lower: Tensor, upper: Tensor) -> Tensor:
    """Return the distance (B, 1, ...) of `colors` (B, C, ...) from the range from `lower` to `upper`."""
    return compute_color_distance(colors, colors.clamp(lower, upper))


def compute_local_range(images: Tensor) -> tuple[Tensor, Tensor]:
    """Return the minimum and the maximum of each 3x3 neighborhood of `images` (B, C, H, W)."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    extrema = []
    for select in torch.minimum, torch.maximum:  # on a CPU, `max_pool2d` is ten times slower
        rows = select(select(padded[..., :-2, :], padded[..., 2:, :]), padded[..., 1:-1, :])
        extrema.append(select(select(rows[..., :-2], rows[..., 2:]), rows[..., 1:-1]))
    return extrema[0], extrema[1]


def _fit_brightness(source: Tensor, warped: Tensor, in_frame: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the gain and offset (B, 3, 1, 1) that map `warped` to `source`, and the noise that remains."""

    def compute_mean(values: Tensor, weight: Tensor) -> Tensor:
        return (values * weight).sum(dim=(2, 3), keepdim=True) / weight.sum(dim=(2, 3), keepdim=True)

    weight = frame_weight = in_frame + 1e-6
    for _ in range(2):  # the second fit ignores the outliers of the first
        source_mean, warped_mean = compute_mean(source, weight), compute_mean(warped, weight)
        source_spread = compute_mean((source - source_mean).abs(), weight) + QUANTIZATION_STEP
        gain = source_spread / (compute_mean((warped - warped_mean).abs(), weight) + QUANTIZATION_STEP)
        offset = source_mean - gain * warped_mean
        error = compute_color_distance(source, gain * warped + offset) + QUANTIZATION_STEP
        noise = compute_mean(error.log(), frame_weight).exp()
        weight = frame_weight / (1 + (error / (3 * noise)) ** 4)
    return gain, offset, noise
