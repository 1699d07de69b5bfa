"""The initial flow and the coarse lookup levels, from the match probabilities of all feature pixel pairs."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.photometric import resize_flow
from longflow.ops.coordinates import make_coordinate_grid
from longflow.ops.flow_propagation import compute_distance_prior
from longflow.ops.warping import splat

MEDIAN_RADIUS = 3
ZERO_FLOW_WEIGHT = 0.02
MIN_SPLAT_WEIGHT = 0.01


def project_previous_flow(previous_flow: Tensor, features: Tensor) -> Tensor:
    """Splat `previous_flow` (B, 2, H, W), in pixels, along itself for a warm start.

    Returns flow (B, 2, h, w) in the feature pixels of `features` (B, C, h, w).
    """
    flow = resize_flow(previous_flow, (features.shape[2], features.shape[3]), mode="nearest-exact")
    flow_sum, weight = splat(torch.cat([flow, torch.ones_like(flow[:, :1])], dim=1), flow).split(2, dim=1)
    return torch.where(weight > MIN_SPLAT_WEIGHT, flow_sum / weight, flow)


def pool_probabilities(probabilities: Tensor, level_count: int) -> list[Tensor]:
    """Sum `probabilities` (B, h * w, H, W) over 2x2, 4x4, ... target pixels, for `level_count` levels.

    Unlike an average of correlations, a sum is zero outside the frame and preserves a single good match, so
    a network trained on small crops generalizes to whole frames.
    """
    pyramid = [probabilities]
    for _ in range(level_count):
        level = pyramid[-1]
        height, width = level.shape[2:]
        row_sums = level[:, :, ::2].clone()
        row_sums[:, :, : height // 2] += level[:, :, 1::2]
        row_sums = functional.pad(row_sums, (0, 1)) if width % 2 else row_sums
        pyramid.append(row_sums[..., ::2] + row_sums[..., 1::2])
    return pyramid[1:]


def estimate_initial_flow(probabilities: Tensor) -> Tensor:
    """Return the median-filtered flow (B, 2, h, w), in feature pixels, to each pixel's most probable match.

    `probabilities` is (B, h * w, h, w), and is overwritten.
    """
    batch_size, _, height, width = probabilities.shape
    posterior = probabilities.unflatten(1, (height, width)).mul_(compute_distance_prior(probabilities))
    posterior = posterior.view(batch_size, height * width, -1)
    posterior /= posterior.sum(dim=2, keepdim=True)
    # A CPU vectorizes `amax`, but not the search for an index, which therefore covers only one row.
    rows = posterior.unflatten(2, (height, width))
    peak, peak_y = rows.amax(dim=3).max(dim=2)
    peak_x = rows.gather(2, peak_y[..., None, None].expand(-1, -1, 1, width))[:, :, 0].argmax(dim=2)
    peak_index = peak_y * width + peak_x
    # The best match of an occluded pixel matches another source pixel better, which lowers its confidence.
    confidence = peak * (peak / posterior.amax(dim=1).gather(1, peak_index)).square()

    # The weighted mean position of the 3x3 pixels around the peak has subpixel precision.
    offsets = torch.arange(-1, 2, device=posterior.device)
    x = peak_x[..., None] + offsets.repeat(3)
    y = peak_y[..., None] + offsets[:, None].expand(3, 3).flatten()
    in_frame = (x >= 0) & (x < width) & (y >= 0) & (y < height)
    weights = posterior.gather(2, (y * width + x) * in_frame) * in_frame
    position_sums = torch.stack([(weights * x).sum(dim=2), (weights * y).sum(dim=2)], dim=1)
    matches = position_sums / weights.sum(dim=2)[:, None]

    flow = matches.reshape(batch_size, 2, height, width) - make_coordinate_grid(probabilities)
    return _apply_weighted_median(flow, confidence.reshape(batch_size, 1, height, width))


def _apply_weighted_median(flow: Tensor, confidence: Tensor) -> Tensor:
    """Filter each component of `flow`. An extra zero of low weight is selected where nothing matches."""
    kernel_size = 2 * MEDIAN_RADIUS + 1
    values = functional.unfold(flow, kernel_size, padding=MEDIAN_RADIUS).mT.unflatten(2, (2, -1))
    weights = functional.unfold(confidence, kernel_size, padding=MEDIAN_RADIUS).mT[:, :, None]
    values, order = functional.pad(values, (0, 1)).sort(dim=3)
    weights = functional.pad(weights, (0, 1), value=ZERO_FLOW_WEIGHT)
    cumulative_weights = weights.expand_as(values).gather(3, order).cumsum(dim=3)
    median_index = (cumulative_weights < cumulative_weights[..., -1:] / 2).sum(dim=3, keepdim=True)
    median: Tensor = values.gather(3, median_index)[..., 0].mT.unflatten(2, flow.shape[2:])
    return median
