import numpy as np
import pytest

from longflow.dataset.labelling.camera import Frustum
from longflow.dataset.labelling.raycast import cast_rays
from longflow.dataset.labelling.tile_binning import bin_triangles

# Corners as x, y and depth. The wall's diagonal passes through the centers of the pixels with x = y.
WALL = [[(-9, -9, 4), (30, -9, 4), (30, 30, 4)], [(-9, -9, 4), (30, 30, 4), (-9, 30, 4)]]
SLIVER = [(6.002, 0.5, 2), (6.004, 0.5, 2), (6.003, 2.5, 2)]  # between the samples of pixel (6, 1)


@pytest.mark.parametrize(
    ("pixels", "rendered_depth", "is_known"),
    [
        ([(3, 3)], np.inf, True),  # the ray slipped through the diagonal
        ([(3, 3)], 9, True),
        ([(6, 1)], 2, True),  # the ray hit the sliver
        ([(3, 3)], 3, False),  # a hair
        ([(6, 1)], 3, False),
        ([(3, 5)], 9, False),  # no edge is near
        ([(3, 3), (4, 4)], 9, False),  # a displaced surface
        ([(3, 3)], np.nan, False),  # a dense volume
    ],
)
def test_isolated_depth_mismatch_is_known_only_if_an_edge_explains_it(pixels, rendered_depth, is_known):
    x, y, z = np.array([*WALL, SLIVER], float).reshape(-1, 3).T
    triangles, frustum = np.arange(9, dtype=np.int32).reshape(3, 3), Frustum(8, 8, False, 0.1, 100.0)
    bins = bin_triangles(np.stack([x * z, y * z, z], axis=1), triangles, np.zeros(3, bool), frustum)
    renderer_depth = np.full((8, 8), 4, np.float32)
    columns, rows = np.transpose(pixels)
    renderer_depth[rows, columns] = rendered_depth
    surface, depth = cast_rays(bins, renderer_depth)
    assert np.count_nonzero(surface < 0) == (0 if is_known else len(pixels))
    np.testing.assert_allclose(depth[rows, columns], 4 if is_known else rendered_depth)
