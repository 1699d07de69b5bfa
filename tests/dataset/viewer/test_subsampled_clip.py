import numpy as np
import pytest

from longflow.dataset import View, open_store
from longflow.dataset.viewer.excerpt import ClipExcerpt
from longflow.dataset.viewer.subsampled_clip import SubsampledClip


@pytest.mark.parametrize(("size", "expected_size"), [((20, 16), (20, 16)), ((16, 13), (16, 64))])
def test_geometry_equals_that_of_the_full_clip_at_the_displayed_pixels(
    released_store_path, size, expected_size
):
    clip = open_store(released_store_path)["clutter-0-0000"]
    subsampled = SubsampledClip(clip, size)
    assert (subsampled.width, subsampled.height) == expected_size

    def read_geometry(clip):
        geometry, view = clip.geometry, View(1, 0)
        values = np.dstack([geometry.object_ids(view), geometry.normals(view), geometry.scene_flow(view, 2)])
        return ClipExcerpt(clip, range(1), size, []).resize_nearest(values)

    np.testing.assert_allclose(read_geometry(subsampled), read_geometry(clip), atol=1e-6)
