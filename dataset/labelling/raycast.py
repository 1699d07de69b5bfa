"""Ray casting: the triangle at each pixel centre, validated against the renderer's depth."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.barycentric import (
    Corners,
    compute_plane_depth,
    compute_weights,
    interpolate_point,
    is_inside,
    sum_weights,
)
from longflow.dataset.labelling.tile_binning import (
    TileBins,
    compute_nearness,
    get_corners,
    get_entry_range,
    is_plane_behind,
)
from longflow.runtime.jit import jit_inline, jit_kernel
from longflow.runtime.thread_pool import run_row_kernel

# A surface map holds a triangle index or one of these codes.
SKY = -1
NO_TRIANGLE = -2  # the renderer hit a dense volume, or a surface that is not a triangle mesh
DEPTH_MISMATCH = -3  # minus the index of the triangle whose depth differs from the renderer's

# The renderer uses float32, so its rays have this much error: relative in depth, and in pixels laterally.
DEPTH_TOLERANCE = 1e-4
PIXEL_TOLERANCE = 0.01
_SAMPLE_COUNT = 5  # the pixel centre and the four corners of PIXEL_TOLERANCE


def cast_rays(
    bins: TileBins, rendered_depth: NDArray[np.float32]
) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
    """Return the (H, W) surface map and the (H, W) depth in metres.

    The depth is the triangle's where it matches `rendered_depth`, and `rendered_depth` elsewhere. It is NaN
    where that is NaN, and where the renderer reports the background in spite of an opaque triangle.
    """
    surface = np.empty(rendered_depth.shape, np.int32)
    depth = np.array(rendered_depth, order="C")
    run_row_kernel(_cast_rows, len(depth), bins, surface, depth)
    if surface.min() < SKY:
        is_mismatched = surface < SKY
        neighborhood_counts = cv2.boxFilter(is_mismatched.view(np.uint8), -1, (3, 3), normalize=False)
        rows, columns = np.nonzero(is_mismatched & (neighborhood_counts == 1))
        _repair_pixels(bins, np.stack([columns, rows], axis=1), rendered_depth[rows, columns], surface, depth)
    return surface, depth


@jit_kernel
def find_holes(
    start_row: int, stop_row: int, bins: TileBins, depth: NDArray[np.float32], has_hole: NDArray[np.bool_]
) -> None:
    """Set `has_hole`, indexed like `bins.corners`, for transparent triangles that a ray passed through."""
    orthographic = bins.frustum.orthographic
    for row in range(start_row, stop_row):
        for column in range(depth.shape[1]):
            x, y, max_depth = float(column), float(row), depth[row, column] * (1 - 10 * DEPTH_TOLERANCE)
            start, stop = get_entry_range(bins, x, y)
            for entry in range(start, stop):
                index = bins.entries[entry]
                if bins.min_depths[index] >= max_depth:
                    break
                corners = get_corners(bins, index)
                is_hit = bins.transparent[index] and not has_hole[index]
                for sample in range(_SAMPLE_COUNT):
                    sample_x, sample_y = _get_sample_position(x, y, sample)
                    is_hit = is_hit and is_inside(compute_weights(corners, sample_x, sample_y, orthographic))
                if (
                    is_hit
                    and bins.frustum.near <= compute_plane_depth(corners, x, y, orthographic) < max_depth
                ):
                    has_hole[index] = True


@jit_inline
def _get_sample_position(x: float, y: float, sample: int) -> tuple[float, float]:
    """Return (x, y) for `sample` 0, and a corner of the tolerance square for 1 to 4."""
    offset = PIXEL_TOLERANCE if sample else 0.0
    return x + (offset if sample & 1 else -offset), y + (offset if sample & 2 else -offset)


@jit_kernel
def _cast_rows(
    start_row: int, stop_row: int, bins: TileBins, surface: NDArray[np.int32], depth: NDArray[np.float32]
) -> None:
    for y in range(start_row, stop_row):
        for x in range(surface.shape[1]):
            surface[y, x], depth[y, x] = _cast_pixel(bins, float(x), float(y), float(depth[y, x]))


@jit_kernel
def _repair_pixels(
    bins: TileBins,
    pixels: NDArray[np.int64],
    rendered_depths: NDArray[np.float32],
    surface: NDArray[np.int32],
    depth: NDArray[np.float32],
) -> None:
    """Accept the triangle at those isolated (N, 2) `pixels` where rounding explains the renderer's depth.

    About one of its rays in two million slips between two triangles, or hits a sliver between the samples.
    """
    orthographic = bins.frustum.orthographic
    for position in range(len(pixels)):
        column, row, rendered_depth = pixels[position, 0], pixels[position, 1], rendered_depths[position]
        x, y = float(column), float(row)
        hit = find_hit(bins, x, y, rendered_depth)
        hit_depth = compute_plane_depth(get_corners(bins, hit), x, y, orthographic) if hit >= 0 else math.inf
        is_explained = False
        start, stop = get_entry_range(bins, x, y)
        for entry in range(start, stop):
            index = bins.entries[entry]
            a, b, c = corners = get_corners(bins, index)
            if rendered_depth > hit_depth:
                is_cause = index == hit
            else:
                max_depth = max(a[2], b[2], c[2]) * (1 + DEPTH_TOLERANCE)
                is_cause = bins.min_depths[index] * (1 - DEPTH_TOLERANCE) <= rendered_depth <= max_depth
            is_explained |= is_cause and _is_near_edge(corners, x, y, orthographic)
        if is_explained:
            surface[row, column], depth[row, column] = (
                bins.triangle_indices[hit] if hit >= 0 else SKY,
                hit_depth,
            )


@jit_inline
def _is_near_edge(corners: Corners, x: float, y: float, orthographic: bool) -> bool:
    """Return whether the triangle's outline passes within PIXEL_TOLERANCE of (x, y)."""
    weights = compute_weights(corners, x, y, orthographic)
    right = compute_weights(corners, x + PIXEL_TOLERANCE, y, orthographic)
    below = compute_weights(corners, x, y + PIXEL_TOLERANCE, orthographic)
    sign, is_near = math.copysign(1.0, sum_weights(weights)), False
    for edge in range(3):
        margin = abs(right[edge] - weights[edge]) + abs(below[edge] - weights[edge])
        if sign * weights[edge] < -margin:
            return False
        is_near |= abs(weights[edge]) <= margin
    return is_near


@jit_inline
def _cast_pixel(bins: TileBins, x: float, y: float, rendered_depth: float) -> tuple[int, float]:
    orthographic = bins.frustum.orthographic
    if math.isnan(rendered_depth):
        return NO_TRIANGLE, rendered_depth
    surface, center_depth = SKY, math.inf
    # An edge may pass between the pixel centre and the renderer's ray, so any sample may validate the centre.
    for sample in range(_SAMPLE_COUNT):
        sample_x, sample_y = _get_sample_position(x, y, sample)
        hit = find_hit(bins, sample_x, sample_y, rendered_depth)
        matches = rendered_depth == math.inf
        if hit >= 0:
            corners = get_corners(bins, hit)
            depth = compute_plane_depth(corners, sample_x, sample_y, orthographic)
            matches = _depths_match(corners, sample_x, sample_y, orthographic, depth, rendered_depth)
            if sample == 0:
                surface, center_depth = int(bins.triangle_indices[hit]), depth
        if matches:
            return surface, center_depth
    code = NO_TRIANGLE if surface == SKY else DEPTH_MISMATCH - surface
    return code, rendered_depth if rendered_depth < math.inf else math.nan


@jit_inline
def find_hit(bins: TileBins, x: float, y: float, rendered_depth: float) -> int:
    """Return the nearest opaque triangle, or a transparent one in front and closer to `rendered_depth`."""
    frustum = bins.frustum
    opaque_hit, opaque_depth, nearness = -1, math.inf, -math.inf
    transparent_hit, transparent_depth = -1, -math.inf
    start, stop = get_entry_range(bins, x, y)
    for entry in range(start, stop):
        index = bins.entries[entry]
        if bins.min_depths[index] > opaque_depth:
            break
        if is_plane_behind(bins, index, x, y, nearness):
            continue
        corners = get_corners(bins, index)
        weights = compute_weights(corners, x, y, frustum.orthographic)
        if is_inside(weights):
            depth = interpolate_point(corners, weights)[2]
            if not frustum.near <= depth <= min(frustum.far, opaque_depth):
                continue
            if not bins.transparent[index]:
                opaque_hit, opaque_depth, nearness = int(index), depth, compute_nearness(bins, depth)
            elif abs(depth - rendered_depth) < abs(transparent_depth - rendered_depth):
                transparent_hit, transparent_depth = int(index), depth
    is_closer = abs(transparent_depth - rendered_depth) < abs(opaque_depth - rendered_depth)
    return transparent_hit if transparent_depth <= opaque_depth and is_closer else opaque_hit


@jit_inline
def _depths_match(
    corners: Corners, x: float, y: float, orthographic: bool, depth: float, rendered_depth: float
) -> bool:
    excess_error = abs(depth - rendered_depth) - DEPTH_TOLERANCE * depth
    if excess_error <= 0:
        return True
    delta_x = compute_plane_depth(corners, x + PIXEL_TOLERANCE, y, orthographic) - depth
    delta_y = compute_plane_depth(corners, x, y + PIXEL_TOLERANCE, orthographic) - depth
    return excess_error <= min(abs(delta_x) + abs(delta_y), 0.01 * depth)
