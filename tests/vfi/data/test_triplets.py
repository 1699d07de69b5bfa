"""Triplets from stores and Vimeo90K."""

import shutil

import numpy as np
import pytest
import torch

from longflow.dataset import View
from longflow.errors import LongflowError
from longflow.ops.warping import warp
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.data.triplets import Triplet
from support.synthetic import make_sliding_store, make_texture

SPANS = range(2, 7)


def compute_warping_error(sample):
    """Return the larger of the two inputs' median warping errors, over in-bounds pixels."""
    inputs, middle, flow = (
        torch.from_numpy(array.copy()).movedim(-1, -3)
        for array in (sample.inputs / np.float32(255), sample.middle / np.float32(255), sample.flow)
    )
    error = (warp(inputs, flow) - middle).abs().mean(dim=1)
    positions = sample.flow + np.moveaxis(np.indices(error.shape[1:])[::-1], 0, -1)
    in_bounds = ((positions >= 0) & (positions < error.shape[:0:-1])).all(axis=-1)
    return max(np.median(error[index].numpy()[in_bounds[index]]) for index in range(2))


class FastPanClip:
    """A large clip whose texture moves 100 px right and 40 px up per frame."""

    width, height, velocity = 1280, 720, np.array([100, -40])

    def __init__(self):
        self.scene = make_texture(np.random.default_rng(0), 1000, 1920)

    def rgb(self, view, window):
        left, top = (620, 20) - self.velocity * view.frame
        return self.scene[top : top + self.height, left : left + self.width][window.slices]

    def flow(self, source, target, window):
        displacement = self.velocity * (target.frame - source.frame)
        return np.full((window.height, window.width, 2), displacement, np.float32)


@pytest.fixture(scope="module")
def fast_pan_clip():
    return FastPanClip()


def test_dataset_lists_every_three_frame_combination(sliding_store):
    train_dataset, test_dataset = open_triplets(sliding_store.path, SPANS)
    assert len(train_dataset.list_triplets()) == 2 * 35  # 7 choose 3
    assert {triplet.clip.name for triplet in test_dataset.list_triplets()} == {"sliding-2"}
    expected_times = {gap / span for span in SPANS for gap in range(1, span)}
    assert {triplet.t for triplet in test_dataset.list_triplets()} == expected_times
    assert len(train_dataset.list_triplets(5)) == 5
    assert train_dataset.list_triplets(5) == train_dataset.list_triplets(5)


def test_store_triplets_require_stored_flow(tmp_path):
    make_sliding_store(tmp_path / "data", clip_count=1, test_clip_count=0, frames=5, gaps=(2,), eyes=2)
    train_dataset, test_dataset = open_triplets(tmp_path / "data", SPANS)
    actual = [(triplet.middle, triplet.t) for triplet in train_dataset.list_triplets()]
    assert actual == [(View(0, 2), 0.5), (View(1, 2), 0.5)]
    assert not test_dataset
    with pytest.raises(LongflowError, match="no frames 2 apart"):
        open_triplets(tmp_path / "data", [2])


def test_read_sample_downscales_frames_and_flow(fast_pan_clip):
    sample = Triplet(fast_pan_clip, View(0, 3), 1, 2).read_sample(longest_side=320)
    assert (sample.middle.shape, sample.inputs.shape) == ((180, 320, 3), (2, 180, 320, 3))
    assert sample.flow[:, 0, 0].tolist() == [[-25, 10], [50, -20]]
    assert compute_warping_error(sample) < 1e-4


@pytest.mark.parametrize(("prefix", "frame_count", "triplet_count"), [("tri", 3, 1), ("sep", 7, 35)])
def test_vimeo_triplets_have_no_flow(make_vimeo_dataset, prefix, frame_count, triplet_count):
    train_dataset, test_dataset = open_triplets(make_vimeo_dataset(prefix, frame_count), SPANS)
    assert len(train_dataset.list_triplets()) == len(test_dataset.list_triplets()) == triplet_count
    triplet = test_dataset.list_triplets()[-1]
    sample = triplet.read_sample()
    scene = make_texture(np.random.default_rng(1), 64, 80)
    expected = [
        np.roll(scene, triplet.middle.frame + offset, axis=1) for offset in (0, *triplet.input_offsets)
    ]
    assert np.array_equal([sample.middle, *sample.inputs], expected)
    assert np.isnan(sample.flow).all()
    assert not train_dataset.has_flow


def test_missing_vimeo_sequence_raises_on_open(make_vimeo_dataset):
    root = make_vimeo_dataset("tri", 3)
    shutil.rmtree(root / "sequences/00001/0000")
    with pytest.raises(LongflowError, match="lists 00001/0000"):
        open_triplets(root, SPANS)
