"""Matching of small and thin objects at full resolution, around the peaks of the unexplained error.

A missed object leaves an error where the source shows it, and another where the warped target does. The
search compares only such pixels, so its range is unlimited. Tensor shapes depend only on the frame size.

Points are (B, 2, N) integers, x then y. A patch or window of each of K peaks is (B, C, K, pixel count).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.points import find_largest, gather_pixels, make_square, to_index, to_points
from longflow.flowtrain.network.residual import (
    Residual,
    compute_color_distance,
    compute_local_range,
    compute_range_distance,
)

MIN_ERROR = 0.02
SATURATION_ERROR = 0.1  # a pixel whose error exceeds the minimum by this much is fully unexplained

TILE_SIZE = 12  # a tile has at most one peak
PIXELS_PER_PEAK = 2400
PEAK_COUNT_RANGE = 48, 96
BLOCK_SIZE = 4  # target pixels become candidates in whole blocks
CANDIDATE_BLOCKS_PER_PEAK = 4
CROWDING_WINDOW = 15  # in blocks
CROWDING_PENALTY = 4.0

RADIUS = 12  # of a patch, and of the window in which a match applies
COLOR_SCALE = 0.1
EXPLAINED_WEIGHT = 0.05
CLAIMED_COST = 0.002
MIN_COST = 0.001
COST_DOUBLING_DISTANCE = 100.0
TIE_RATIO = 2.0
RIVAL_DISTANCE = 8
CONSENSUS_DISTANCE = 3
MAX_COST_RATIO = 0.5
MAX_CONSENSUS_COST_RATIO = 0.2
SCORE_BIAS = 1.25
RISK_DISTANCE = 120.0  # the cost of a false match grows with its length
ERROR_FACTOR = 2.0


class _Templates(NamedTuple):
    colors: Tensor
    unexplained: Tensor
    similarity: Tensor
    """To the color of the peak, from 0 to 1."""
    weights: Tensor
    """The soft mask of the object, which sums to 1."""

    def average_values(self, values: Tensor) -> Tensor:
        """Return the mean (B, C, K, 1) of `values` (B, C, K, pixel count) over each object."""
        return (values * self.weights).sum(dim=3, keepdim=True)


class _Matches(NamedTuple):
    peaks: Tensor
    points: Tensor
    """In the warped target."""
    vectors: Tensor
    """(B, 2, K), the flow from each peak to its match in the target."""
    uniqueness: Tensor
    """(B, K), the cost of the best candidate elsewhere, divided by the cost of the match."""


def match_small_objects(flow: Tensor, source: Tensor, residual: Residual, is_static: Tensor) -> Tensor:
    """Return `flow` (B, 2, H, W), replaced where a match for `source` (B, 3, H, W) is clearly better.

    The pixels of `is_static` (B, 1, H, W) are explained in both images, and hide what moves behind them.
    """
    height, width = flow.shape[2:]
    if min(height, width) < TILE_SIZE:
        return flow
    unexplained, unclaimed = _find_unexplained_pixels(source, residual, is_static)
    peak_count = min(max(height * width // PIXELS_PER_PEAK, PEAK_COUNT_RANGE[0]), PEAK_COUNT_RANGE[1])
    peaks = _select_peaks(unexplained, residual.error, peak_count)
    candidates = _select_candidates(unclaimed, CANDIDATE_BLOCKS_PER_PEAK * peak_count)
    pattern = _make_patch_pattern(flow.device)
    templates = _extract_templates(source, unexplained, to_index(peaks, pattern, flow))
    costs = _compute_costs(templates, residual.warped, unclaimed, candidates, pattern)
    matches = _select_matches(costs, peaks, candidates, flow)
    scores = _score_matches(matches, templates, residual.warped, unclaimed, pattern)
    return _apply_matches(flow, source, residual, matches, templates, scores)


def _find_unexplained_pixels(source: Tensor, residual: Residual, is_static: Tensor) -> tuple[Tensor, Tensor]:
    """Return soft masks (B, 1, H, W): source pixels without a match, and warped target pixels without one.

    An occluding pixel appears twice in the warped target, and is claimed if either copy matches.
    """
    index = residual.target_index
    reverse_error = compute_range_distance(residual.warped, *compute_local_range(source)).flatten(1)
    target_error = (~is_static).float().flatten(1).scatter_reduce(1, index.flatten(1), reverse_error, "amin")
    errors = (
        residual.error * ~(is_static | gather_pixels(is_static, index)),
        gather_pixels(target_error.view_as(residual.error), index),
    )
    unexplained, unclaimed = (
        ((error - (MIN_ERROR + residual.noise)) / SATURATION_ERROR).clamp(0, 1) * residual.in_frame
        for error in errors
    )
    return unexplained, unclaimed


def _score_blocks(mask: Tensor) -> Tensor:
    """Score each block of `mask`. Large unexplained regions are occlusions, so isolated ones rank first."""
    blocks = functional.avg_pool2d(mask, BLOCK_SIZE, ceil_mode=True)
    crowding = functional.avg_pool2d(blocks, (1, CROWDING_WINDOW), 1, (0, CROWDING_WINDOW // 2))
    crowding = functional.avg_pool2d(crowding, (CROWDING_WINDOW, 1), 1, (CROWDING_WINDOW // 2, 0))
    return (blocks + functional.avg_pool2d(blocks, 3, 1, 1)).sqrt() / (1 + CROWDING_PENALTY * crowding) ** 2


def _select_peaks(unexplained: Tensor, error: Tensor, max_count: int) -> Tensor:
    block_scores = functional.interpolate(_score_blocks(unexplained), error.shape[2:], mode="bilinear")
    scores, index = functional.max_pool2d(
        error * unexplained * block_scores, TILE_SIZE, ceil_mode=True, return_indices=True
    )
    return to_points(index.flatten(1).gather(1, find_largest(scores, max_count)), error.shape[3])


def _select_candidates(unclaimed: Tensor, max_block_count: int) -> Tensor:
    scores, (height, width) = _score_blocks(unclaimed), unclaimed.shape[2:]
    corners = to_points(find_largest(scores, max_block_count), scores.shape[3]) * BLOCK_SIZE
    offsets = make_square(BLOCK_SIZE, unclaimed.device).flatten(1) + BLOCK_SIZE // 2
    x, y = (corners[..., None] + offsets[:, None]).flatten(2).unbind(dim=1)
    return torch.stack([x.clamp(max=width - 1), y.clamp(max=height - 1)], dim=1)


def _extract_templates(source: Tensor, unexplained: Tensor, patch_index: Tensor) -> _Templates:
    colors, unexplained = gather_pixels(source, patch_index), gather_pixels(unexplained, patch_index)
    similarity = torch.exp(compute_color_distance(colors, colors[..., :1]) / -COLOR_SCALE)
    # Where a flat object overlaps its own target, it is explained, but still fixes the position.
    weights = similarity * (unexplained + EXPLAINED_WEIGHT * similarity**3)
    return _Templates(colors, unexplained, similarity, weights / weights.sum(dim=3, keepdim=True))


def _compute_costs(
    templates: _Templates, warped: Tensor, unclaimed: Tensor, candidates: Tensor, pattern: Tensor
) -> Tensor:
    """Return the masked squared difference (B, K, N) of all templates and candidates, in one product."""
    energy = warped.square().mean(dim=1, keepdim=True) + CLAIMED_COST * (1 - unclaimed)
    padded = functional.pad(torch.cat([warped, energy], dim=1), (RADIUS,) * 4, mode="replicate")
    stride = padded.shape[3]
    offsets = (pattern[1] + RADIUS) * stride + pattern[0] + RADIUS
    patches = gather_pixels(padded, offsets[:, None] + (candidates[:, 1:] * stride + candidates[:, :1]))
    filters = torch.cat([-2 / 3 * templates.weights * templates.colors, templates.weights], dim=1)
    constant = templates.average_values(templates.colors.square()).mean(dim=1) + MIN_COST
    return torch.baddbmm(constant, filters.transpose(1, 2).flatten(2), patches.flatten(1, 2))


def _select_matches(costs: Tensor, peaks: Tensor, candidates: Tensor, flow: Tensor) -> _Matches:
    distances = _compute_distances(peaks, candidates)
    costs = costs * (1 + distances / COST_DOUBLING_DISTANCE)
    best_cost, best_index = costs.min(dim=2)
    is_near_best = _compute_distances(gather_pixels(candidates, best_index), candidates) < RIVAL_DISTANCE
    uniqueness = torch.maximum(costs, is_near_best.float()).amin(dim=2) / best_cost
    # Along a line, only noise distinguishes the matches, and the nearest one is the most probable.
    nearest_index = distances.masked_fill(costs > TIE_RATIO * best_cost[..., None], torch.inf).argmin(dim=2)
    points = gather_pixels(candidates, torch.where(uniqueness < TIE_RATIO, nearest_index, best_index))
    vectors = points - peaks + gather_pixels(flow, points[:, 1] * flow.shape[3] + points[:, 0]).round()
    return _Matches(peaks, points, vectors, uniqueness)


def _score_matches(
    matches: _Matches, templates: _Templates, warped: Tensor, unclaimed: Tensor, pattern: Tensor
) -> Tensor:
    """Return the log odds (B, 1, K, 1) that a match lowers the endpoint error, or 0 if it is not better.

    The coefficients are those of a logistic regression on held-out renders and composited objects.
    """

    def sum_patch(values: Tensor) -> Tensor:
        return values.sum(dim=3, keepdim=True)

    peak_index, match_index = (to_index(points, pattern, warped) for points in matches[:2])
    current_cost, cost = (
        templates.average_values((templates.colors - gather_pixels(warped, index)).square()).mean(
            1, keepdim=True
        )
        for index in (peak_index, match_index)
    )
    _, unexplained, similarity, _ = templates
    unclaimed = gather_pixels(unclaimed, match_index)
    area = sum_patch(similarity * unexplained)
    shape_mismatch = (sum_patch((unclaimed - unexplained).abs()) + 1) / (
        sum_patch(unclaimed + unexplained) + 1
    )
    # Occluded background has the color of its explained surroundings, and an object does not.
    camouflage = (sum_patch(similarity.square() * (1 - unexplained)) + 1) / (area + 1)
    agrees = _compute_distances(matches.vectors, matches.vectors)[:, None] <= CONSENSUS_DISTANCE
    consensus = sum_patch(agrees & ((cost < MAX_CONSENSUS_COST_RATIO * current_cost) & (area > 1)).mT)
    distance = (matches.points - matches.peaks).float().square().sum(dim=1, keepdim=True).sqrt()
    scores = (
        SCORE_BIAS
        + 1.6 * matches.uniqueness[:, None, :, None].log()
        + 0.8 * (consensus + 1.0).log()
        + 1.9 * (1.05 - templates.average_values(unexplained)).log()
        - 1.1 * shape_mismatch.log()
        - 1.2 * camouflage.log()
        - 0.55 * (distance[..., None] + 4).log()
        - distance[..., None] / RISK_DISTANCE
    )
    return torch.where((area > 1) & (cost < MAX_COST_RATIO * current_cost), scores, 0)


def _apply_matches(
    flow: Tensor, source: Tensor, residual: Residual, matches: _Matches, templates: _Templates, scores: Tensor
) -> Tensor:
    """Give the vector of each match to the pixels of its window that belong to the object."""
    side = 2 * RADIUS + 1
    window = make_square(side, flow.device).flatten(1)
    index, match_index = (to_index(points, window, flow) for points in matches[:2])
    colors, object_color = gather_pixels(source, index), templates.average_values(templates.colors)
    background_weights = functional.normalize(1.001 - templates.unexplained, p=1, dim=3)
    background_color = (templates.colors * background_weights).sum(dim=3, keepdim=True)
    object_distance = compute_color_distance(colors, object_color)
    background_distance = compute_color_distance(colors, background_color)
    match_range = (gather_pixels(bound, match_index) for bound in (residual.lower, residual.upper))
    threshold = ERROR_FACTOR * compute_range_distance(colors, *match_range) + residual.noise
    evidence = torch.maximum(
        torch.minimum(gather_pixels(residual.error, index), background_distance),
        background_distance / 2 - 2 * object_distance,
    )
    # The background that the object covers in the target is unexplained too, and may match by chance.
    covering_distance = compute_color_distance(gather_pixels(residual.warped, index), object_color)
    is_object = (evidence > threshold + MIN_ERROR) & (2 * covering_distance + MIN_ERROR > object_distance)
    density = functional.avg_pool2d(is_object[:, 0].float().unflatten(2, (side, side)), 3, 1, 1)
    is_hole = (density.flatten(2)[:, None] > 0.6) & (threshold < background_distance)
    is_selected = (is_object | is_hole) & (scores > 0)

    # Where windows overlap, the match of the highest rank wins. Rank 0 stands for no match.
    order = scores.flatten(1).argsort(dim=1)
    ranks = (order.argsort(dim=1) + 1)[:, None, :, None] * is_selected
    winners = torch.zeros_like(residual.target_index).flatten(1)
    winners = winners.scatter_reduce(1, index.flatten(1), ranks.flatten(1), "amax").view_as(flow[:, 0])
    vectors = functional.pad(gather_pixels(matches.vectors, order), (1, 0))
    return torch.where(winners[:, None] > 0, gather_pixels(vectors, winners), flow)


def _compute_distances(first: Tensor, second: Tensor) -> Tensor:
    """Return the distances (B, M, N) of all pairs of points (B, 2, M) and (B, 2, N)."""
    delta_x, delta_y = (first.float()[..., None] - second.float()[:, :, None]).unbind(dim=1)
    return torch.addcmul(delta_x.square(), delta_y, delta_y).sqrt_()


def _make_patch_pattern(device: torch.device) -> Tensor:
    """Return offsets (2, 105) that start at 0: all within 2 pixels, and sparser rings out to `RADIUS`."""
    square = make_square(7, device)
    ring_parts = square[:, :2], square[:, 5:], square[:, 2:5, :2], square[:, 2:5, 5:]
    ring = torch.cat([part.flatten(1) for part in ring_parts], dim=1)
    center = square[:, 1:6, 1:6].flatten(1).roll(-12, dims=1)
    return torch.cat([center, ring * (RADIUS // 6), ring * (RADIUS // 3)], dim=1)
