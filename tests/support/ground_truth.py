"""Masks and assertions for the labels of the 64x48 Blender test scenes."""

import numpy as np

from longflow.dataset import Status, View

X, Y = np.meshgrid(np.arange(64) - 31.5, np.arange(48) - 23.5)
ALL_PIXELS = np.ones(X.shape, bool)


def make_square_mask(half_size=16, x=0):
    """Return an (H, W) mask; by default, the pixels of a card of side 1 m at depth 2."""
    return (abs(X - x) < half_size) & (abs(Y) < half_size)


def get_labels(clip, source=0, target=1):
    return clip.labels(View(0, source), View(0, target))


def assert_flow(labels, u, v, mask=ALL_PIXELS):
    assert mask.any()
    expected = np.stack(np.broadcast_arrays(u, v, mask)[:2], axis=-1)
    np.testing.assert_allclose(labels.flow[mask], expected[mask], atol=0.01, rtol=0)


def assert_unknown_mask(labels, mask):
    assert mask.any()
    np.testing.assert_array_equal(labels.status == Status.UNKNOWN, mask)
    np.testing.assert_array_equal(np.isnan(labels.flow).all(axis=-1), mask)
