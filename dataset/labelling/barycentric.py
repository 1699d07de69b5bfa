"""Ray-triangle intersection. Corners are homogeneous, so they may lie behind the camera."""

import numpy as np
from numpy.typing import NDArray

from longflow.runtime.jit import jit_inline

Point = tuple[float, float, float]
Corners = tuple[Point, Point, Point]


@jit_inline
def gather_corners(vertices: NDArray[np.float64], triangles: NDArray[np.int32], index: int) -> Corners:
    """Return the corners of triangle `index`, from (V, 3) `vertices` and (T, 3) `triangles`."""
    a, b, c = np.uint32(triangles[index, 0]), np.uint32(triangles[index, 1]), np.uint32(triangles[index, 2])
    return (
        (vertices[a, 0], vertices[a, 1], vertices[a, 2]),
        (vertices[b, 0], vertices[b, 1], vertices[b, 2]),
        (vertices[c, 0], vertices[c, 1], vertices[c, 2]),
    )


@jit_inline
def compute_weights(corners: Corners, x: float, y: float, orthographic: bool) -> Point:
    """Return the unnormalised barycentric coordinates of the ray through pixel (x, y).

    The sign of their sum identifies the visible face. Two triangles get exactly opposite values for
    their shared edge, so the test is watertight.
    """
    a, b, c = corners
    aw, bw, cw = (1.0, 1.0, 1.0) if orthographic else (a[2], b[2], c[2])
    ax, ay = a[0] - x * aw, a[1] - y * aw
    bx, by = b[0] - x * bw, b[1] - y * bw
    cx, cy = c[0] - x * cw, c[1] - y * cw
    return bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx


@jit_inline
def is_inside(weights: Point) -> bool:
    """Return whether the barycentric `weights` lie within the triangle, on either face."""
    u, v, w = weights
    return ((u >= 0) & (v >= 0) & (w >= 0)) | ((u <= 0) & (v <= 0) & (w <= 0))


@jit_inline
def sum_weights(weights: Point) -> float:
    """Return the sum of the barycentric `weights`."""
    return weights[0] + weights[1] + weights[2]


@jit_inline
def interpolate_point(corners: Corners, weights: Point) -> Point:
    """Return the point with the barycentric `weights`; NaN for an edge-on triangle."""
    (a, b, c), (u, v, w) = corners, weights
    scale = 1 / sum_weights(weights)
    return (
        (u * a[0] + v * b[0] + w * c[0]) * scale,
        (u * a[1] + v * b[1] + w * c[1]) * scale,
        (u * a[2] + v * b[2] + w * c[2]) * scale,
    )


@jit_inline
def compute_plane_depth(corners: Corners, x: float, y: float, orthographic: bool) -> float:
    """Return the depth in metres of the triangle's plane at pixel (x, y)."""
    return interpolate_point(corners, compute_weights(corners, x, y, orthographic))[2]
