"""Reprojection of each pixel's surface point into another view: its flow and its visibility."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.barycentric import (
    Corners,
    compute_weights,
    gather_corners,
    interpolate_point,
    is_inside,
    sum_weights,
)
from longflow.dataset.labelling.camera import Frustum
from longflow.dataset.labelling.raycast import DEPTH_MISMATCH, NO_TRIANGLE, SKY
from longflow.dataset.labelling.tile_binning import (
    TileBins,
    compute_nearness,
    get_corners,
    get_entry_range,
    is_plane_behind,
)
from longflow.dataset.schema import COLOR_THRESHOLD, FLOW_STEP, SKY_ID, UNKNOWN_ID, Status
from longflow.runtime.jit import jit_inline, jit_kernel

UNKNOWN, MATCHED, OCCLUDED, OUT_OF_FRAME, BEHIND_CAMERA, COLOR_MISMATCH = (status.value for status in Status)

# An occluder must be nearer by this fraction of the depth: coplanar float32 faces differ by less.
OCCLUSION_BIAS = 1e-5
PIXEL_CENTER_TOLERANCE = 1e-3  # pixels

Projection = tuple[float, float, float, float]
"""A point's x, y and depth in the target, and a value that is positive if the same face is visible there."""
UNKNOWN_PROJECTION: Projection = (math.nan, math.nan, math.nan, math.nan)


class ViewGeometry(NamedTuple):
    """The arrays of one view that the kernels read."""

    vertices: NDArray[np.float64]  # (V, 3), homogeneous
    triangles: NDArray[np.int32]  # (T, 3)
    object_ids: NDArray[np.int32]  # (T,)
    surface: NDArray[np.int32]  # (H, W)
    rgb: NDArray[np.uint8]  # (H, W, 3)
    orthographic: bool


class TargetView(NamedTuple):
    """A view with the data for occlusion tests."""

    geometry: ViewGeometry
    bins: TileBins
    depth: NDArray[np.float32]  # (H, W); empty if no triangle is transparent
    has_unknown: bool


class ViewPair(NamedTuple):
    """Two views and the correspondence between their surfaces."""

    source: ViewGeometry
    target: TargetView
    triangle_matches: NDArray[np.int32]  # (T,) each source triangle's index in the target, or -1
    sky_homography: NDArray[np.float64]  # (3, 3)


def reproject_rows(
    start_row: int,
    stop_row: int,
    pair: ViewPair,
    flow: NDArray[np.float32],
    status: NDArray[np.uint8],
    unknown_object_ids: NDArray[np.int32],
) -> None:
    """Fill (H, W, 2) `flow` in pixels and (H, W) `status`.

    (H, W) `unknown_object_ids` is written only at unknown pixels, with the object that causes them.
    """
    row_buffer = np.empty((4, status.shape[1]))
    _reproject_rows(start_row, stop_row, pair, row_buffer, flow, status, unknown_object_ids)


@jit_kernel
def _reproject_rows(
    start_row: int,
    stop_row: int,
    pair: ViewPair,
    row_buffer: NDArray[np.float64],
    flow: NDArray[np.float32],
    status: NDArray[np.uint8],
    unknown_object_ids: NDArray[np.int32],
) -> None:
    """Apply the steps of `reproject_point` to whole rows, so that the compiler vectorizes the first two."""
    source, target, width = pair.source, pair.target, status.shape[1]
    target_x, target_y, depths, facings = row_buffer[0], row_buffer[1], row_buffer[2], row_buffer[3]
    for y in range(start_row, stop_row):
        triangles, row_flow, row_status = source.surface[y], flow[y], status[y]
        _project_row(pair, y, row_buffer)
        for x in range(width):
            projection = target_x[x], target_y[x], depths[x], facings[x]
            row_flow[x, 0], row_flow[x, 1], row_status[x] = _compute_flow(
                target.bins.frustum, float(x), float(y), projection
            )
        for x in range(width):
            if row_status[x] == UNKNOWN:
                unknown_object_ids[y, x] = _get_object_id(source, triangles[x])
            elif row_status[x] == MATCHED:
                row_status[x], object_id = _test_visibility(target, target_x[x], target_y[x], depths[x])
                if row_status[x] == UNKNOWN:
                    row_flow[x, 0], row_flow[x, 1], unknown_object_ids[y, x] = math.nan, math.nan, object_id
        for x in range(width):
            if row_status[x] == MATCHED and _colors_differ(pair, x, y, row_flow[x, 0], row_flow[x, 1]):
                row_status[x] = COLOR_MISMATCH


@jit_kernel
def reproject_pixels(
    start: int,
    stop: int,
    pair: ViewPair,
    pixels: NDArray[np.int64],
    flow: NDArray[np.float32],
    status: NDArray[np.uint8],
) -> None:
    """Fill (N, 2) `flow` in pixels and (N,) `status` for (N, 2) `pixels`, given as x, y."""
    for index in range(start, stop):
        x, y = pixels[index, 0], pixels[index, 1]
        u, v, status[index], _ = reproject_point(pair, pair.source.surface[y, x], float(x), float(y))
        flow[index, 0], flow[index, 1] = u, v
        if status[index] == MATCHED and _colors_differ(pair, x, y, u, v):
            status[index] = COLOR_MISMATCH


@jit_kernel
def interpolate_positions(
    start_row: int,
    stop_row: int,
    view: ViewGeometry,
    vertices: NDArray[np.float64],
    triangles: NDArray[np.int32],
    triangle_matches: NDArray[np.int32],
    positions: NDArray[np.float64],
) -> None:
    """Fill (H, W, 3) `positions` with each pixel's surface point on another frame's mesh.

    Pixels without a matching triangle are not written.
    """
    for y in range(start_row, stop_row):
        for x in range(positions.shape[1]):
            triangle = view.surface[y, x]
            if triangle >= 0 and triangle_matches[triangle] >= 0:
                corners = gather_corners(view.vertices, view.triangles, triangle)
                weights = compute_weights(corners, x, y, view.orthographic)
                point = interpolate_point(
                    gather_corners(vertices, triangles, triangle_matches[triangle]), weights
                )
                positions[y, x, 0], positions[y, x, 1], positions[y, x, 2] = point


@jit_inline
def reproject_point(pair: ViewPair, triangle: int, x: float, y: float) -> tuple[float, float, int, int]:
    """Return the flow u and v, the status and, if that is UNKNOWN, the id of the object that causes it.

    `triangle` is the surface map's value at (x, y). Colors are not compared, so MATCHED means visible.
    """
    source, target, match = pair.source, pair.target.geometry, _get_match(pair, triangle)
    projection = UNKNOWN_PROJECTION
    if match >= 0:
        source_corners = gather_corners(source.vertices, source.triangles, triangle)
        corners = gather_corners(target.vertices, target.triangles, match)
        projection = _project_surface(source_corners, corners, x, y, source.orthographic, target.orthographic)
    elif triangle == SKY:
        projection = _project_sky(pair.sky_homography, x, y)
    u, v, status = _compute_flow(pair.target.bins.frustum, x, y, projection)
    object_id = _get_object_id(source, triangle)
    if status == MATCHED:
        status, object_id = _test_visibility(pair.target, projection[0], projection[1], projection[2])
    return (math.nan, math.nan, status, object_id) if status == UNKNOWN else (u, v, status, 0)


@jit_inline
def _project_row(pair: ViewPair, row: int, out: NDArray[np.float64]) -> None:
    """Fill (4, W) `out` with each pixel's `Projection`. A run of pixels shares its triangle's corners."""
    source, target = pair.source, pair.target.geometry
    triangles, y, step = source.surface[row], float(row), np.uint64(1)
    stop, width = np.uint64(0), np.uint64(len(triangles))
    while stop < width:
        start, triangle = stop, triangles[stop]
        while stop < width and triangles[stop] == triangle:
            stop += step
        match = _get_match(pair, triangle)
        if match >= 0:
            source_corners = gather_corners(source.vertices, source.triangles, triangle)
            corners = gather_corners(target.vertices, target.triangles, match)
            for x in range(start, stop):
                out[0, x], out[1, x], out[2, x], out[3, x] = _project_surface(
                    source_corners, corners, float(np.int32(x)), y, source.orthographic, target.orthographic
                )
        else:
            for x in range(start, stop):
                out[0, x], out[1, x], out[2, x], out[3, x] = (
                    _project_sky(pair.sky_homography, float(x), y) if triangle == SKY else UNKNOWN_PROJECTION
                )


@jit_inline
def _get_match(pair: ViewPair, triangle: int) -> int:
    """Return the target's index of the source's `triangle`, or -1."""
    return pair.triangle_matches[np.uint32(triangle)] if triangle >= 0 else -1


@jit_inline
def _project_surface(
    source_corners: Corners,
    corners: Corners,
    x: float,
    y: float,
    is_source_orthographic: bool,
    is_orthographic: bool,
) -> Projection:
    weights = compute_weights(source_corners, x, y, is_source_orthographic)
    target_x, target_y, z = interpolate_point(corners, weights)
    scale = 1.0 if is_orthographic else 1 / z
    target_x, target_y = target_x * scale, target_y * scale
    target_weights = compute_weights(corners, target_x, target_y, is_orthographic)
    return target_x, target_y, z, sum_weights(weights) * sum_weights(target_weights)


@jit_inline
def _project_sky(homography: NDArray[np.float64], x: float, y: float) -> Projection:
    w = homography[2, 0] * x + homography[2, 1] * y + homography[2, 2]
    target_x = (homography[0, 0] * x + homography[0, 1] * y + homography[0, 2]) / w
    target_y = (homography[1, 0] * x + homography[1, 1] * y + homography[1, 2]) / w
    return target_x, target_y, math.inf if w > 0 else w, 1.0


@jit_inline
def _compute_flow(frustum: Frustum, x: float, y: float, projection: Projection) -> tuple[float, float, int]:
    """Return u, v and the status before the visibility test. Without short circuits, it vectorizes."""
    target_x, target_y, z, facing = projection
    is_in_frame = (
        (frustum.near <= z)
        & ((z <= frustum.far) | (z == math.inf))
        & (target_x + 0.5 >= 0)
        & (target_x + 0.5 < frustum.width)
        & (target_y + 0.5 >= 0)
        & (target_y + 0.5 < frustum.height)
    )
    if not z > 0:
        return math.nan, math.nan, BEHIND_CAMERA if z <= 0 else UNKNOWN
    status = (OCCLUDED if facing <= 0 else MATCHED) if is_in_frame else OUT_OF_FRAME
    return _quantize_flow(target_x - x), _quantize_flow(target_y - y), status


@jit_inline
def _quantize_flow(displacement: float) -> float:
    return float(np.rint(displacement / FLOW_STEP)) * FLOW_STEP + 0.0  # adding 0.0 turns -0.0 into 0.0


@jit_inline
def _get_object_id(view: ViewGeometry, surface: int) -> int:
    if surface == SKY:
        return SKY_ID
    if surface == NO_TRIANGLE:
        return UNKNOWN_ID
    return int(view.object_ids[surface if surface >= 0 else DEPTH_MISMATCH - surface])


@jit_inline
def _get_neighbors(x: float, y: float, width: int, height: int) -> tuple[int, int, int, int]:
    """Return left, right, top and bottom of the pixel centres around (x, y); they coincide on a centre."""
    left, right = int(x + PIXEL_CENTER_TOLERANCE), int(x + 1 - PIXEL_CENTER_TOLERANCE)
    top, bottom = int(y + PIXEL_CENTER_TOLERANCE), int(y + 1 - PIXEL_CENTER_TOLERANCE)
    return left, min(right, width - 1), top, min(bottom, height - 1)


@jit_inline
def _test_visibility(target: TargetView, x: float, y: float, z: float) -> tuple[int, int]:
    """Return the status of the point at pixel (x, y) and depth `z`, and the object id if it is UNKNOWN."""
    bins, frustum = target.bins, target.bins.frustum
    if target.has_unknown:
        # Where the triangles differ from the rendered surface, they cannot determine occlusion.
        left, right, top, bottom = _get_neighbors(x, y, frustum.width, frustum.height)
        surface = target.geometry.surface
        min_code = min(surface[top, left], surface[top, right], surface[bottom, left], surface[bottom, right])
        if min_code < SKY:
            return UNKNOWN, _get_object_id(target.geometry, min_code)
    max_depth = min(z * (1 - OCCLUSION_BIAS), frustum.far)
    nearness = compute_nearness(bins, max_depth)
    status, unknown_object_id = MATCHED, 0
    start, stop = get_entry_range(bins, x, y)
    for entry in range(start, stop):
        index = bins.entries[entry]
        if bins.min_depths[index] >= max_depth:
            break
        if is_plane_behind(bins, index, x, y, nearness):
            continue
        corners = get_corners(bins, index)
        weights = compute_weights(corners, x, y, frustum.orthographic)
        if is_inside(weights):
            depth = interpolate_point(corners, weights)[2]
            if frustum.near <= depth < max_depth:
                hit_status = (
                    _test_transparency(target, corners, x, y, depth, z)
                    if bins.transparent[index]
                    else OCCLUDED
                )
                if hit_status == OCCLUDED:
                    return OCCLUDED, 0
                if hit_status == UNKNOWN:
                    status = UNKNOWN
                    unknown_object_id = _get_object_id(target.geometry, bins.triangle_indices[index])
    return status, unknown_object_id


@jit_inline
def _test_transparency(
    target: TargetView, corners: Corners, x: float, y: float, occluder_depth: float, z: float
) -> int:
    """Return the status of a point behind a transparent triangle, from the four depths around (x, y)."""
    frustum = target.bins.frustum
    left, right, top, bottom = _get_neighbors(x, y, frustum.width, frustum.height)
    # Samples may lie on adjacent triangles, slightly off this triangle's plane.
    margin = min((z - occluder_depth) / 2, 0.05 * occluder_depth)
    behind_count, any_inside = 0, False
    for sample in range(4):
        column, row = right if sample & 1 else left, bottom if sample & 2 else top
        weights = compute_weights(corners, float(column), float(row), frustum.orthographic)
        behind_count += target.depth[row, column] > interpolate_point(corners, weights)[2] + margin
        any_inside |= is_inside(weights)
    return OCCLUDED if behind_count == 0 else MATCHED if behind_count == 4 and any_inside else UNKNOWN


@jit_inline
def _colors_differ(pair: ViewPair, column: int, row: int, u: float, v: float) -> bool:
    """Compare a source pixel with the target's bilinear sample, in exact fixed point."""
    source, target = pair.source.rgb, pair.target.geometry.rgb
    x, y = 256 * column + int(256 * u), 256 * row + int(256 * v)  # flow is quantised to 1/256
    x, y = min(max(x, 0), 256 * (target.shape[1] - 1)), min(max(y, 0), 256 * (target.shape[0] - 1))
    # Unsigned indices skip the test for negative ones.
    left, right = np.uint64(x >> 8), np.uint64((x + 255) >> 8)
    top, bottom = np.uint64(y >> 8), np.uint64((y + 255) >> 8)
    weight_x, weight_y = x & 255, y & 255
    differs = False
    for channel in range(3):
        upper = target[top, left, channel] * (256 - weight_x) + target[top, right, channel] * weight_x
        lower = target[bottom, left, channel] * (256 - weight_x) + target[bottom, right, channel] * weight_x
        difference = upper * (256 - weight_y) + lower * weight_y
        difference -= source[np.uint64(row), np.uint64(column), channel] * 65536
        differs |= abs(difference) > COLOR_THRESHOLD * 65536
    return differs
