import numpy as np

from longflow.dataset import View
from longflow.scenes.semantics import SEMANTIC_CLASSES


def test_normals_face_the_camera_and_are_perpendicular_to_the_surface(clips):
    clip, view = clips["moving_reflection"], View(0, 1)
    normals, ids = clip.geometry.normals(view), clip.geometry.object_ids(view)
    np.testing.assert_allclose(
        normals[ids == clip.geometry.object_names.index("Wall")] - (0, 0, 1), 0, atol=1e-6
    )
    x, y = np.meshgrid(np.arange(64) - 31.5, 23.5 - np.arange(48))
    points = np.dstack([x / 64, y / 64, -np.ones_like(x)]) * clip.depth(view)[..., None]
    assert np.nanmax(np.sum(normals * points, axis=2)) < 0
    surface = clip.read_view("geometry/surface", view)
    is_same_triangle = (surface[:, 1:] == surface[:, :-1]) & (abs(normals[:, 1:, 2]) < 0.95)
    assert is_same_triangle.any()
    np.testing.assert_allclose(
        np.sum(normals[:, 1:] * np.diff(points, axis=1), 2)[is_same_triangle], 0, atol=1e-5
    )


def test_semantic_classes_follow_the_object_names(clips):
    classes = clips["sliding_texture"].geometry.semantic_classes(View(0, 0))
    assert [SEMANTIC_CLASSES[classes[row, 32]] for row in (0, 24)] == ["building", "other"]  # Wall and Belt
