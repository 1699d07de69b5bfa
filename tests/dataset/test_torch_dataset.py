import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from longflow.dataset import Labels, View, Window, open_store
from longflow.dataset.torch_dataset import FlowPairs, FlowSequences
from longflow.dataset.zarr_io import codecs, sharding
from longflow.errors import LongflowError
from support.store import start_clip
from support.synthetic import make_sliding_store


@pytest.fixture(scope="module")
def store_path(tmp_path_factory):
    return make_sliding_store(tmp_path_factory.mktemp("store"), clip_count=3, frames=4, gaps=(1, 3)).path


def test_split_and_gaps_select_the_pairs(store_path):
    assert len(FlowPairs(store_path)) == len(FlowPairs(open_store(store_path))) == 2 * (6 + 2)
    assert [sample["step"] for sample in FlowPairs(store_path, "test", gaps=[3])] == [3, -3]


def test_cropped_flow_maps_matched_pixels_to_equal_colors(store_path):
    torch.manual_seed(0)
    for sample in FlowPairs(store_path, crop=(40, 56)):
        y, x = sample["match"].nonzero().T
        u, v = sample["flow"][:, y, x].long()
        in_crop = (x + u >= 0) & (x + u < 56) & (y + v >= 0) & (y + v < 40)
        assert in_crop.sum() > 500
        target_colors = sample["second"][:, (y + v)[in_crop], (x + u)[in_crop]]
        assert torch.equal(target_colors, sample["first"][:, y[in_crop], x[in_crop]])


def find_crop(clip, view, image):
    """Return the slices at which the (3, H, W) `image` lies in the view."""
    crop = image.permute(1, 2, 0).numpy()
    windows = np.lib.stride_tricks.sliding_window_view(clip.rgb(view), crop.shape)[:, :, 0]
    ((top, left),) = np.argwhere((windows == crop).all(axis=(2, 3, 4)))
    return Window(top, left, *crop.shape[:2]).slices


def assert_view_extras(sample, clip, view, slices, index=...):
    readers = {"depth": clip.depth, "disparity": clip.disparity, "object_ids": clip.geometry.object_ids}
    for name, read in readers.items():
        np.testing.assert_array_equal(sample[name][index], read(view)[slices], strict=True)


def test_extras_share_the_crop_of_their_pair(released_store_path):
    extras = ["depth", "disparity", "status", "object_ids", "intermediate_frames"]
    pairs = FlowPairs(released_store_path, gaps=[2], crop=(56, 70), extras=extras)
    for index, sample in enumerate(DataLoader(pairs, batch_size=None)):
        clip, source, target = pairs.pair(index)
        slices = find_crop(clip, source, sample["first"])
        assert_view_extras(sample, clip, source, slices)
        np.testing.assert_array_equal(sample["status"], clip.labels(source, target).status[slices])
        (middle_image,) = sample["intermediate_frames"]
        assert find_crop(clip, View(source.eye, 1), middle_image) == slices


def test_intermediate_frames_run_from_first_to_second(store_path):
    pairs = FlowPairs(store_path, "test", extras=["intermediate_frames"])
    frames = FlowSequences(store_path, "test")[0]["frames"]
    assert pairs[0]["intermediate_frames"].shape == (0, 3, 64, 96)
    assert torch.equal(pairs[-2]["intermediate_frames"], frames[[1, 2]])
    assert torch.equal(pairs[-1]["intermediate_frames"], frames[[2, 1]])


def test_sequence_has_the_labels_of_its_frames_and_pairs(released_store_path):
    extras = ["depth", "disparity", "status", "object_ids"]
    sequences = FlowSequences(released_store_path, crop=(56, 70), extras=extras)
    sample, (clip, views) = sequences[1], sequences.get_views(1)
    assert len(sequences) == 2 and views == [(1, 0), (1, 1), (1, 2)]
    slices = find_crop(clip, views[0], sample["frames"][0])
    for index, view in enumerate(views):
        assert find_crop(clip, view, sample["frames"][index]) == slices
        assert_view_extras(sample, clip, view, slices, index)
    labels = clip.labels(views[1], views[2])
    assert sample["flow"].shape == (2, 2, 56, 70)
    np.testing.assert_array_equal(sample["flow"][1].permute(1, 2, 0), np.nan_to_num(labels.flow[slices]))
    np.testing.assert_array_equal(sample["status"][1], labels.status[slices])


def test_sequences_end_at_a_missing_pair(tmp_path):
    writer = start_clip(tmp_path, "clip", np.zeros((1, 9, 1, 1, 3), np.uint8))
    labels = Labels.from_status(np.zeros((1, 1, 2), np.float32), np.ones((1, 1), np.uint8))
    for frame in (0, 1, 2, 5, 6):  # a cut before frame 5
        writer.write_labels(View(0, frame), View(0, frame + 2), labels)
    writer.finish()

    def list_frames(length):
        sequences = FlowSequences(tmp_path, gap=2, length=length)
        return [[view.frame for view in sequences.get_views(index)[1]] for index in range(len(sequences))]

    assert list_frames(None) == [[0, 2, 4], [1, 3], [5, 7], [6, 8]]
    assert list_frames(2) == [[0, 2], [2, 4], [1, 3], [5, 7], [6, 8]]
    assert list_frames(3) == [[0, 2, 4]]
    for length, message in [(4, "no 'train' sequences of 4 or more images"), (1, "length is 1")]:
        with pytest.raises(LongflowError, match=message):
            list_frames(length)


def test_unknown_flow_is_zero_and_invalid(tmp_path):
    writer = start_clip(tmp_path, "clip", np.zeros((1, 2, 1, 3, 3), np.uint8))
    flow = np.array([[[1, 2], [np.nan, np.nan], [3, 4]]], np.float32)
    writer.write_labels(View(0, 0), View(0, 1), Labels.from_status(flow, np.array([[1, 0, 2]], np.uint8)))
    writer.finish()
    sample = FlowPairs(tmp_path)[0]
    assert sample["flow"][:, 0].tolist() == [[1, 0, 3], [2, 0, 4]]
    assert sample["valid"].tolist() == [[True, False, True]]
    assert sample["match"].tolist() == [[True, False, False]]
    assert sample["distance"].tolist() == [[0, 1, 2]]


def test_crops_in_forked_workers_depend_only_on_the_seed(store_path):
    pairs = FlowPairs(store_path, gaps=[3], crop=(16, 16))
    pairs[0]  # starts the parent's thread pool before the fork

    def load_epoch(seed):
        torch.manual_seed(seed)
        loader = DataLoader(pairs, batch_size=2, num_workers=1, timeout=60, multiprocessing_context="fork")
        return torch.cat([batch["first"] for batch in loader])

    expected = load_epoch(0)
    assert torch.equal(load_epoch(0), expected)
    assert not torch.equal(load_epoch(1), expected)


def test_crop_decodes_only_overlapping_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "TILE_SIZE", 16)
    monkeypatch.setattr(sharding, "MAX_UNTILED_PIXELS", 0)
    store = make_sliding_store(tmp_path, clip_count=1, test_clip_count=0, frames=2, gaps=(1,))
    pairs = FlowPairs(store, crop=(16, 16))
    buffers, verify_checksum = [], codecs.verify_checksum
    monkeypatch.setattr(codecs, "verify_checksum", lambda data: buffers.append(data) or verify_checksum(data))
    pairs[0]
    assert 4 * 2 <= len(buffers) <= 4 * 5  # four reads, each of the index and 1 to 4 of the 24 chunks


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"crop": (96, 64)}, "height 64 and width 96"),
        ({"gaps": [2]}, r"gaps \[1, 3\], not \[2\]"),
        ({"split": "val"}, r"no 'val' pairs .* splits are \['test', 'train'\]"),
        ({"extras": ["normal"]}, "extras is .* a list of names"),
        ({"extras": "depth"}, "extras is .* a list of names"),
        ({"extras": ["disparity"]}, "clip sliding-0 does not have"),
        ({"extras": ["object_ids"]}, "clip sliding-0 does not have"),
        ({"gaps": [-1]}, "selects both directions"),
    ],
)
def test_invalid_arguments_are_rejected(store_path, options, message):
    with pytest.raises(LongflowError, match=message):
        FlowPairs(store_path, **options)
