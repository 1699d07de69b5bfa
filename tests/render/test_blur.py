import numpy as np
import pytest

from longflow.render.postprocess.blur import apply_blur
from longflow.render.postprocess.exr import RenderPasses

X, Y = np.meshgrid(np.arange(64, dtype=np.float32), np.arange(48, dtype=np.float32))


def blur_mask(mask, *, depth=2, background_depth=8, velocity=(0, 0), background_velocity=(0, 0), **settings):
    """Return the blurred image of a white `mask` on black. Velocities are in pixels a frame, y down."""
    u, v = (np.where(mask, *values) for values in zip(velocity, background_velocity, strict=True))
    channels = {("Vector", name): plane for name, plane in zip("XYZW", (-u, v, -u, v), strict=True)}
    channels["Depth", "Z"] = np.where(mask, depth, background_depth).astype(np.float32)
    settings = {"shutter": 0, "aperture": 0, "focus_distance": 8, **settings}
    return apply_blur(np.stack([mask] * 3, dtype=np.float32), RenderPasses(channels), settings)[0]


@pytest.mark.parametrize(("coordinate", "velocity"), [(X, (24, 0)), (Y, (0, -24))])
def test_moving_edge_becomes_a_centered_linear_ramp(coordinate, velocity):
    blurred = blur_mask(coordinate < 24, velocity=velocity, shutter=0.5)
    np.testing.assert_allclose(blurred, np.clip(0.5 - (coordinate - 23.5) / 12, 0, 1), atol=0.06)


def test_defocused_edge_follows_the_circle_of_confusion():
    blurred = blur_mask(X < 32, aperture=16)  # a radius of 16 * (1/2 - 1/8) = 6 px
    offset = np.clip((X - 31.5) / 6, -1, 1)
    expected = (np.arccos(offset) - offset * np.sqrt(1 - offset**2)) / np.pi
    np.testing.assert_allclose(blurred[8:-8], expected[8:-8], atol=0.08)


def test_blurred_background_does_not_cover_a_sharp_foreground():
    mask = (abs(X - 32) < 8) & (abs(Y - 24) < 8)
    blurred = blur_mask(mask, background_velocity=(10, 0), shutter=1, aperture=8, focus_distance=2)
    assert blurred[mask].min() > 0.99
    assert blurred[~mask].max() < 0.1


def test_sky_is_blurred_by_its_homographies():
    homographies = [[[1, 0, shift], [0, 1, 0], [0, 0, 1.0]] for shift in (-6, 6)]
    blurred = blur_mask(
        X < 24, depth=np.inf, background_depth=np.inf, shutter=1, sky_homographies=homographies
    )
    np.testing.assert_allclose(blurred, np.clip(0.5 - (X - 23.5) / 12, 0, 1), atol=0.06)
