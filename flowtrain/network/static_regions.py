"""Detection of pixels that are fixed to the frame. Images are (B, 3, H, W) RGB in [0, 1]."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.photometric import compute_local_mean
from longflow.flowtrain.network.residual import Residual, compute_color_distance, compute_local_range

NOISE_FACTOR = 2.0
MAX_TOLERANCE = 0.03
MIN_CONTRAST = 0.15
MIN_ERROR = 0.05
EVIDENCE_BLOCK_SIZE = 4
MIN_EVIDENCE = 0.04
MIN_EVIDENCE_RATIO = 0.3

MAX_BAR_NOISE = 0.025
MIN_BAR_COVERAGE = 0.4  # subtitles may cover the rest of a row
MIN_EDGE_COVERAGE = 0.95
MIN_COVERAGE_DROP = 0.3
BAR_EDGE_WIDTH = 3  # in pixels; resampling and compression blur the edge


def detect_overlays(source: Tensor, target: Tensor, residual: Residual) -> Tensor:
    """Return the mask (B, 1, H, W) of pixels that are equal in both images, near edges that stay in position.

    Equality alone is no evidence: a flat surface is equal under any motion, even where it is occluded.
    """
    difference = compute_color_distance(source, target)
    is_equal = difference < (NOISE_FACTOR * residual.noise).clamp(max=MAX_TOLERANCE)
    lower, upper = compute_local_range(
        torch.cat([image.mean(1, keepdim=True) for image in (source, target)], 1)
    )
    is_edge = (upper - lower).amin(dim=1, keepdim=True) > MIN_CONTRAST
    is_unexplained = residual.error > MIN_ERROR + 2 * difference
    votes = (is_edge & is_unexplained).float() * torch.where(is_equal, 1.0, -MIN_EVIDENCE_RATIO)
    return is_equal & (compute_local_mean(votes, EVIDENCE_BLOCK_SIZE) > MIN_EVIDENCE)


def detect_bars(source: Tensor, target: Tensor, noise: Tensor) -> Tensor:
    """Return the mask (B, 1, H, W) of letterbox and pillarbox bars. `noise` is that of `Residual`."""
    gray = (source + target).mean(dim=1, keepdim=True) / 2
    tolerance = (1.5 * noise).clamp(max=MAX_BAR_NOISE)
    masks = []
    for image in gray, gray.mT:
        top, bottom = (
            ((image - border.mean(dim=3, keepdim=True)).abs_() < tolerance).float().mean(dim=3)
            for border in (image[:, :, :1], image[:, :, -1:])
        )
        masks.append(_find_leading_bar(top) | _find_leading_bar(bottom.flip(2)).flip(2))
    return masks[0][..., None] | masks[1][..., None, :]


def _find_leading_bar(coverage: Tensor) -> Tensor:
    """Map the share (B, 1, N) of each row that has the color of row 0 to the mask of the bar's rows.

    A bar ends at a straight edge, which distinguishes it from a clear sky.
    """
    is_connected = (coverage < MIN_BAR_COVERAGE).cumsum(dim=2) == 0
    later_coverage = functional.pad(coverage, (0, BAR_EDGE_WIDTH), value=1.0)[..., BAR_EDGE_WIDTH:]
    is_edge = is_connected & (coverage > MIN_EDGE_COVERAGE) & (later_coverage < coverage - MIN_COVERAGE_DROP)
    return is_edge.flip(2).cumsum(dim=2).flip(2) > 0
