"""Reprojection of surface points between pixel centers, for point tracks."""

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.raycast import NO_TRIANGLE, SKY, find_hit
from longflow.dataset.labelling.reprojection import MATCHED, ViewPair, reproject_point
from longflow.runtime.jit import jit_kernel


@jit_kernel
def find_surfaces(
    identity_pair: ViewPair,
    depth: NDArray[np.float32],
    points: NDArray[np.float64],
    surfaces: NDArray[np.int32],
) -> None:
    """Fill (N,) `surfaces` with the surface map's value for the rays through (N, 2) `points`, as x, y.

    `identity_pair` is from the view to itself, and `depth` is its (H, W) depth. The value is NO_TRIANGLE
    where the rendered pixels around a point do not confirm the triangle, as at the edge of an alpha mask.
    """
    bins = identity_pair.target.bins
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        hit = find_hit(bins, x, y, float(depth[int(y + 0.5), int(x + 0.5)]))
        surface = int(bins.triangle_indices[hit]) if hit >= 0 else SKY
        surfaces[index] = (
            surface if reproject_point(identity_pair, surface, x, y)[2] == MATCHED else NO_TRIANGLE
        )


@jit_kernel
def reproject_points(
    pair: ViewPair,
    points: NDArray[np.float64],
    surfaces: NDArray[np.int32],
    flow: NDArray[np.float32],
    status: NDArray[np.uint8],
) -> None:
    """Fill (N, 2) `flow` in pixels and (N,) `status` for `points` on `surfaces`. Colors are not compared."""
    for index in range(len(points)):
        x, y = points[index, 0], points[index, 1]
        flow[index, 0], flow[index, 1], status[index], _ = reproject_point(pair, int(surfaces[index]), x, y)
