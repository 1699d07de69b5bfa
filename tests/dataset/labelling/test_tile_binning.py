"""Binned ray casting against brute force, on random triangles that cross the frustum planes."""

import numpy as np
import pytest

from longflow.dataset.labelling import tile_binning
from longflow.dataset.labelling.camera import Frustum
from longflow.dataset.labelling.raycast import SKY, cast_rays


def cast_rays_brute_force(corners, frustum):
    """Return the (H, W) surface map and depth of (T, 3, 3) homogeneous `corners`."""
    y, x = np.mgrid[: frustum.height, : frustum.width]
    rays = np.stack([x.ravel(), y.ravel(), np.ones(x.size)])
    matrices = corners.transpose(0, 2, 1).copy()
    if frustum.orthographic:
        matrices[:, 2] = 1
    weights = np.linalg.inv(matrices) @ rays
    weights /= weights.sum(axis=1, keepdims=True)
    depths = (weights * corners[:, :, 2:]).sum(axis=1)
    depths[(weights < 0).any(axis=1) | (depths < frustum.near) | (depths > frustum.far)] = np.inf
    min_depth = depths.min(axis=0)
    surface = np.where(np.isinf(min_depth), SKY, depths.argmin(axis=0))
    return surface.reshape(x.shape), min_depth.reshape(x.shape).astype(np.float32)


def bin_opaque_triangles(corners, frustum):
    triangles = np.arange(3 * len(corners), dtype=np.int32).reshape(-1, 3)
    return tile_binning.bin_triangles(
        corners.reshape(-1, 3), triangles, np.zeros(len(corners), bool), frustum
    )


@pytest.mark.parametrize("seed", range(24))
def test_binned_rays_hit_nearest_triangle(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    if seed % 3 == 0:
        monkeypatch.setattr(tile_binning, "MAX_EXTRA_ENTRIES", 50)
    frustum = Frustum(*rng.integers(20, 70, 2).tolist(), seed % 4 == 0, 0.5, 9.0)
    triangle_count = int(rng.choice([5, 60, 900]))
    scales = 10 ** rng.uniform(-1.5, 0.7, (triangle_count, 1, 1))
    centers = rng.uniform((-3, -3, -1), (3, 3, 10), (triangle_count, 1, 3))
    corners = centers + scales * rng.normal(size=(triangle_count, 3, 3))
    corners[..., :2] = corners[..., :2] * 25 + 20 * (1 if frustum.orthographic else corners[..., 2:])
    expected_surface, depth = cast_rays_brute_force(corners, frustum)

    bins = bin_opaque_triangles(corners, frustum)
    np.testing.assert_array_equal(cast_rays(bins, depth)[0], expected_surface)
    assert (cast_rays(bins, np.full_like(depth, 0.1))[0] < SKY).all()


@pytest.mark.parametrize("position", [(-0.45, -0.45), (39.4, -0.45), (-0.45, 29.4), (39.4, 29.4)])
def test_outer_half_pixel_is_inside_image(position):
    corners = np.array([[[0, 0, 1], [0.05, 0, 1], [0, 0.05, 1]]]) + np.array([*position, 0])
    assert len(bin_opaque_triangles(corners, Frustum(40, 30, False, 0.5, 9.0)).entries) == 1


def test_image_width_may_exceed_int16():
    corners = np.array([[[39_990.0, -5, 1], [39_999, -5, 1], [39_995, 20, 1]]])
    frustum = Frustum(40_000, 1, False, 0.5, 9.0)
    expected_surface, depth = cast_rays_brute_force(corners, frustum)
    assert (expected_surface == 0).any()
    np.testing.assert_array_equal(
        cast_rays(bin_opaque_triangles(corners, frustum), depth)[0], expected_surface
    )
