import numpy as np
import pytest
from scipy.ndimage import distance_transform_edt

from longflow.dataset import Labels
from longflow.dataset.schema import compute_out_of_frame_mask


@pytest.mark.parametrize("matched_fraction", [0.001, 0.5, 1])
def test_distance_is_euclidean(matched_fraction):
    status = np.where(np.random.default_rng(0).random((90, 120)) < matched_fraction, 1, 2).astype(np.uint8)
    labels = Labels.from_status(np.zeros((90, 120, 2), np.float32), status)
    np.testing.assert_array_equal(labels.distance, np.rint(distance_transform_edt(status != 1)))


def test_distance_is_65535_without_any_match():
    labels = Labels.from_status(np.zeros((4, 4, 2), np.float32), np.zeros((4, 4), np.uint8))
    assert (labels.distance == 65535).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_image_bounds_are_half_open(axis):
    for displacement, expected in [(-0.51, True), (-0.5, False), (0.49, False), (0.5, True), (np.nan, False)]:
        flow = np.zeros((1, 1, 2), np.float32)
        flow[..., axis] = displacement
        assert compute_out_of_frame_mask(flow).item() is expected
