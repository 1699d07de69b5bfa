"""Screen-space binning: for each image tile, the triangles that overlap it, nearest first.

All rays of a view start at its camera, so the bins resolve any of them exactly with a few intersection tests.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.barycentric import Corners, Point, gather_corners
from longflow.dataset.labelling.camera import Frustum
from longflow.runtime.jit import jit_inline, jit_kernel
from longflow.runtime.thread_pool import run_row_kernel

MAX_INITIAL_TILE_SHIFT = 3  # tiles of 8x8 pixels
MAX_EXTRA_ENTRIES = 2**25  # beyond four per triangle; above it, the tile size is doubled
ROUNDING_MARGIN = 1e-6  # pixels
PLANE_DEPTH_MARGIN = 1e-6  # relative

BoundingBox = tuple[float, float, float, float]  # left, right, top, bottom


class TileBins(NamedTuple):
    """The triangles within a frustum. The first five arrays are sorted by `min_depths`."""

    corners: NDArray[np.float64]  # (N, 3, 3)
    planes: NDArray[np.float64]  # (N, 3): a, b, c such that a * x + b * y + c is the `compute_nearness` value
    min_depths: NDArray[np.float32]  # (N,) lower bound of each triangle's depth
    triangle_indices: NDArray[np.int32]  # (N,) index in the frame's mesh
    transparent: NDArray[np.bool_]  # (N,)
    offsets: NDArray[np.uint32]  # start of each tile's range in `entries`
    entries: NDArray[np.uint32]  # indices into the first five arrays
    tile_shift: int  # log2 of the tile size
    column_count: int
    frustum: Frustum


def bin_triangles(
    vertices: NDArray[np.float64],
    triangles: NDArray[np.int32],
    transparent: NDArray[np.bool_],
    frustum: Frustum,
) -> TileBins:
    """Bin (T, 3) `triangles` over (V, 3) homogeneous `vertices`; `transparent` has shape (T,)."""
    boxes = np.empty((len(triangles), 4), np.int32)
    min_depths = np.empty(len(triangles), np.float32)
    run_row_kernel(_compute_bounds, len(triangles), vertices, triangles, frustum, boxes, min_depths)
    in_frustum = np.flatnonzero(np.isfinite(min_depths))
    # Positive floats sort like their bit patterns; sorting packed keys is faster than a stable argsort.
    sort_keys = min_depths[in_frustum].view(np.int32).astype(np.int64) << 32 | in_frustum
    order = np.sort(sort_keys).astype(np.int32)
    del sort_keys  # 8 bytes per triangle
    corners, planes = np.empty((len(order), 3, 3)), np.empty((len(order), 3))
    run_row_kernel(
        _gather_sorted_triangles,
        len(order),
        vertices,
        triangles,
        order,
        frustum.orthographic,
        corners,
        planes,
    )
    boxes = boxes.take(order, axis=0)

    pixels_per_triangle = frustum.width * frustum.height / max(len(order), 1)
    tile_shift = int(np.clip(math.log2(pixels_per_triangle) / 2, 0, MAX_INITIAL_TILE_SHIFT))
    while True:
        row_count, column_count = (((side - 1) >> tile_shift) + 1 for side in (frustum.height, frustum.width))
        counts = np.zeros(row_count * column_count + 1, np.uint32)
        grid = corners, boxes, frustum.orthographic, tile_shift, column_count
        run_row_kernel(_fill_bins, row_count, *grid, counts[1:], np.empty(0, np.uint32), ranges_per_core=1)
        if counts.sum(dtype=np.int64) <= MAX_EXTRA_ENTRIES + 4 * len(order):
            break
        tile_shift += 1
    offsets = np.cumsum(counts, dtype=np.uint32)
    entries = np.empty(offsets[-1], np.uint32)
    run_row_kernel(_fill_bins, row_count, *grid, offsets.copy(), entries, ranges_per_core=1)
    return TileBins(
        corners,
        planes,
        min_depths[order],
        order,
        transparent[order],
        offsets,
        entries,
        tile_shift,
        column_count,
        frustum,
    )


@jit_inline
def get_entry_range(bins: TileBins, x: float, y: float) -> tuple[int, int]:
    """Return the start and stop in `bins.entries` for pixel (x, y), which must lie within the image."""
    tile = (int(y + 0.5) >> bins.tile_shift) * bins.column_count + (int(x + 0.5) >> bins.tile_shift)
    return bins.offsets[np.uint32(tile)], bins.offsets[np.uint32(tile + 1)]


@jit_inline
def get_corners(bins: TileBins, index: int) -> Corners:
    """Return `bins.corners[index]` as tuples."""
    corners = bins.corners
    return (
        (corners[index, 0, 0], corners[index, 0, 1], corners[index, 0, 2]),
        (corners[index, 1, 0], corners[index, 1, 1], corners[index, 1, 2]),
        (corners[index, 2, 0], corners[index, 2, 1], corners[index, 2, 2]),
    )


@jit_inline
def compute_nearness(bins: TileBins, depth: float) -> float:
    """Map a `depth` to a decreasing value that is linear in x and y on a plane, lowered by a margin."""
    depth *= 1 + PLANE_DEPTH_MARGIN
    return -depth if bins.frustum.orthographic else 1 / depth


@jit_inline
def is_plane_behind(bins: TileBins, index: int, x: float, y: float, nearness: float) -> bool:
    """Return whether the plane of a triangle is beyond `nearness` at (x, y). It is a cheap rejection test."""
    return bool(bins.planes[index, 0] * x + bins.planes[index, 1] * y + bins.planes[index, 2] < nearness)


@jit_kernel
def _compute_bounds(
    start: int,
    stop: int,
    vertices: NDArray[np.float64],
    triangles: NDArray[np.int32],
    frustum: Frustum,
    boxes: NDArray[np.int32],
    min_depths: NDArray[np.float32],
) -> None:
    """Compute each triangle's pixel box, clipped to the near plane. If empty, `min_depths` is infinite."""
    near, margin = frustum.near, ROUNDING_MARGIN
    for index in range(start, stop):
        corners = gather_corners(vertices, triangles, index)
        box = (math.inf, -math.inf, math.inf, -math.inf)
        for corner in range(3):
            a, b = corners[corner], corners[(corner + 1) % 3]
            if a[2] >= near:
                box = _expand_box(box, a, frustum.orthographic)
            if (a[2] >= near) != (b[2] >= near):
                fraction = (near - a[2]) / (b[2] - a[2])
                intersection = a[0] + fraction * (b[0] - a[0]), a[1] + fraction * (b[1] - a[1]), near
                box = _expand_box(box, intersection, frustum.orthographic)
        left, right = max(box[0] + 0.5 - margin, 0), min(box[1] + 0.5 + margin, frustum.width - margin)
        top, bottom = max(box[2] + 0.5 - margin, 0), min(box[3] + 0.5 + margin, frustum.height - margin)
        depth = max(min(corners[0][2], corners[1][2], corners[2][2]), near)
        if left <= right and top <= bottom and depth <= frustum.far:
            boxes[index, 0], boxes[index, 1], boxes[index, 2], boxes[index, 3] = left, right, top, bottom
            min_depths[index] = depth * (1 - 1e-6)
        else:
            min_depths[index] = math.inf


@jit_inline
def _expand_box(box: BoundingBox, point: Point, orthographic: bool) -> BoundingBox:
    scale = 1.0 if orthographic else 1 / point[2]
    x, y = point[0] * scale, point[1] * scale
    return min(box[0], x), max(box[1], x), min(box[2], y), max(box[3], y)


@jit_kernel
def _gather_sorted_triangles(
    start: int,
    stop: int,
    vertices: NDArray[np.float64],
    triangles: NDArray[np.int32],
    order: NDArray[np.int32],
    orthographic: bool,
    corners: NDArray[np.float64],
    planes: NDArray[np.float64],
) -> None:
    for index in range(start, stop):
        a, b, c = gather_corners(vertices, triangles, order[index])
        for axis in range(3):
            corners[index, 0, axis], corners[index, 1, axis], corners[index, 2, axis] = (
                a[axis],
                b[axis],
                c[axis],
            )
        u, v = (b[0] - a[0], b[1] - a[1], b[2] - a[2]), (c[0] - a[0], c[1] - a[1], c[2] - a[2])
        x, y, z = u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]
        offset = x * a[0] + y * a[1] + z * a[2]
        z, scale = (-offset, 1 / z) if orthographic else (z, 1 / offset)
        planes[index, 0], planes[index, 1], planes[index, 2] = x * scale, y * scale, z * scale


@jit_kernel
def _fill_bins(
    start_row: int,
    stop_row: int,
    corners: NDArray[np.float64],
    boxes: NDArray[np.int32],
    orthographic: bool,
    tile_shift: int,
    column_count: int,
    cursors: NDArray[np.uint32],
    entries: NDArray[np.uint32],
) -> None:
    """Advance a tile's cursor for each triangle that overlaps it. If `entries` is empty, only count."""
    for index in range(len(boxes)):
        top, bottom = boxes[index, 2] >> tile_shift, boxes[index, 3] >> tile_shift
        for row in range(max(top, start_row), min(bottom + 1, stop_row)):
            left, right = boxes[index, 0] >> tile_shift, boxes[index, 1] >> tile_shift
            if right - left > 1 and bottom - top > 1:
                left, right = _clip_tile_row(corners[index], orthographic, row, 1 << tile_shift, left, right)
            for tile in range(row * column_count + left, row * column_count + right + 1):
                if len(entries):
                    entries[cursors[tile]] = index
                cursors[tile] += 1


@jit_inline
def _clip_tile_row(
    corners: NDArray[np.float64], orthographic: bool, row: int, tile_size: int, left: int, right: int
) -> tuple[int, int]:
    """Narrow the tile columns `left` to `right` to those on the inner side of all three edges."""
    margin = ROUNDING_MARGIN
    min_x, max_x = left * tile_size - 0.5, (right + 1) * tile_size - 1.0
    for edge in range(3):
        p, q, r = corners[edge], corners[(edge + 1) % 3], corners[(edge + 2) % 3]
        pw, qw, rw = (1.0, 1.0, 1.0) if orthographic else (p[2], q[2], r[2])
        # The edge function a * x + b * y + c, positive on the side of r.
        a, b, c = p[1] * qw - pw * q[1], pw * q[0] - p[0] * qw, p[0] * q[1] - p[1] * q[0]
        if a * r[0] + b * r[1] + c * rw < 0:
            a, b, c = -a, -b, -c
        c += b * ((row + 1) * tile_size - 0.5 + margin if b > 0 else row * tile_size - 0.5 - margin)
        if a > 0:
            min_x = max(min_x, min(-c / a - margin, max_x + tile_size))
        elif a < 0:
            max_x = min(max_x, max(-c / a + margin, min_x - tile_size))
    return max(math.floor((min_x + 0.5) / tile_size), left), min(math.floor((max_x + 0.5) / tile_size), right)
