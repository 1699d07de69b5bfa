"""Sharpening of motion boundaries: each pixel near one selects its own flow or that of a nearby pixel."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.photometric import compute_length
from longflow.flowtrain.network.points import find_largest, gather_pixels, make_square, to_index, to_points
from longflow.flowtrain.network.residual import compute_color_distance, compute_local_range

TILE_SIZE = 8
TILES_PER_SELECTED_TILE = 16
MIN_FLOW_RANGE = 3.0  # in pixels, over 3x3 tiles
MIN_CHANGE = 1.0  # in pixels
# In multiples of `step`.
CANDIDATE_OFFSETS = (3, 3), (-3, 3), (3, -3), (-3, -3), (10, 0), (-10, 0), (0, 10), (0, -10)
OWN_FLOW_BONUS = 1.0


def sharpen_boundaries(flow: Tensor, source: Tensor, target: Tensor, step: int) -> Tensor:
    """Sharpen `flow` (B, 2, H, W), in pixels, along the edges of the RGB images (B, 3, H, W) in [0, 1].

    `step` is the number of pixels over which the flow is smooth because of upsampling. Only a fixed share
    of tiles is processed: those in which the flow varies most.
    """
    rows, columns = (side // TILE_SIZE for side in flow.shape[2:])
    if rows * columns < TILES_PER_SELECTED_TILE:
        return flow
    flow = flow.contiguous()
    centers = flow[..., TILE_SIZE // 2 :: TILE_SIZE, TILE_SIZE // 2 :: TILE_SIZE][..., :rows, :columns]
    lower, upper = compute_local_range(centers)
    flow_range = compute_length(upper - lower)
    tile_index = find_largest(flow_range, rows * columns // TILES_PER_SELECTED_TILE)
    tile_index = tile_index.sort(dim=1).values  # for memory locality
    tile_centers = to_points(tile_index, columns) * TILE_SIZE + TILE_SIZE // 2
    is_boundary = gather_pixels(flow_range, tile_index)[:, :, None] > MIN_FLOW_RANGE

    index = to_index(tile_centers, make_square(TILE_SIZE, flow.device).flatten(1), flow).mT
    selected = _select_flow(flow, source, target, tile_centers, step).flatten(2, 3)
    selected = torch.where(is_boundary, selected, gather_pixels(flow, index))
    flat_index = index.flatten(1)[:, None].expand(-1, 2, -1)
    return flow.flatten(2).scatter(2, flat_index, selected.flatten(2)).view_as(flow)


def _select_flow(flow: Tensor, source: Tensor, target: Tensor, tile_centers: Tensor, step: int) -> Tensor:
    """Return the best candidate (B, 2, TILE_SIZE, TILE_SIZE, tile count) of each pixel of the tiles.

    The tile axis is last, because a CPU is slow on short rows.
    """
    height, width = flow.shape[2:]
    # Tiles have a margin of 1 pixel, for the 3x3 mean of the photometric error.
    steps = torch.arange(TILE_SIZE + 2, device=flow.device)[:, None] - (TILE_SIZE // 2 + 1)
    x, y = tile_centers[:, 0, None, None] + steps, tile_centers[:, 1, None, None] + steps[:, None]
    interior = (..., slice(1, -1), slice(1, -1), slice(None))
    own_index = y.clamp(0, height - 1) * width + x.clamp(0, width - 1)
    colors, own_flow = gather_pixels(source, own_index), gather_pixels(flow, own_index[interior])
    slope = _compute_log_slope(flow, step)

    def evaluate_candidate(offset_x: int, offset_y: int) -> tuple[Tensor, Tensor]:
        origin_x = (x + offset_x * step).clamp(0, width - 1)
        origin_y = (y + offset_y * step).clamp(0, height - 1)
        index = origin_y * width + origin_x
        candidate = gather_pixels(flow, index)
        shift_x, shift_y = candidate.round().long().unbind(dim=1)
        match_index = (y + shift_y).clamp(0, height - 1) * width + (x + shift_x).clamp(0, width - 1)
        error = (compute_color_distance(colors, gather_pixels(target, match_index)) + 0.01).log()
        error = error[:, :, :-2] + error[:, :, 1:-1] + error[:, :, 2:]
        error = error[:, :, :, :-2] + error[:, :, :, 1:-1] + error[:, :, :, 2:]
        color_distance = compute_color_distance(colors[interior], gather_pixels(source, index[interior]))
        slope_index = origin_y[:, 1:-1] // step * slope.shape[3] + origin_x[:, :, 1:-1] // step
        change = compute_length(candidate[interior] - own_flow)
        # A good origin has the pixel's color, which also decides for occluded pixels, and is not itself on
        # the blurred boundary. The coefficients minimize the endpoint error on held-out renders.
        cost = (
            0.3 * error
            + 3.4 * (color_distance + 0.02).log()
            + 6.1 * gather_pixels(slope, slope_index)
            + 2.2 * (change / step + 1).log()
        )
        return cost, torch.where(change > MIN_CHANGE, candidate[interior], own_flow)

    best_cost, best_flow = evaluate_candidate(0, 0)
    best_cost = best_cost - OWN_FLOW_BONUS
    for offset in CANDIDATE_OFFSETS:
        cost, candidate = evaluate_candidate(*offset)
        best_flow = torch.where(cost < best_cost, candidate, best_flow)
        best_cost = torch.minimum(cost, best_cost)
    return best_flow


def _compute_log_slope(flow: Tensor, step: int) -> Tensor:
    """Return the log of the flow's gradient magnitude, for each block of `step` x `step` pixels."""
    padded = functional.pad(flow[..., ::step, ::step], (1, 1, 1, 1), mode="replicate")
    slope_x = compute_length(padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2])
    slope_y = compute_length(padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1])
    return ((slope_x + slope_y) / step + 0.3).log()
