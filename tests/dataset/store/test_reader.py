import json
import multiprocessing
import pickle
import shutil

import numpy as np
import pytest
import xarray
import zarr

from longflow.dataset import Status, View, Window, open_store
from longflow.dataset.store.writer import create_store
from longflow.dataset.zarr_io import sharding
from longflow.errors import LongflowError
from support.store import start_clip
from support.synthetic import make_sliding_store


@pytest.mark.parametrize("seed", range(8))
def test_random_windows_round_trip_and_match_zarr_python(tmp_path, monkeypatch, seed):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(sharding, "TILE_SIZE", 16)
    monkeypatch.setattr(sharding, "MAX_UNTILED_PIXELS", 500)
    monkeypatch.setattr(sharding, "MAX_SHARD_PIXELS", int(rng.choice([100, 4000, 10**6])))
    eyes, frames, height, width = (int(rng.integers(1, limit)) for limit in (3, 6, 60, 60))
    images = rng.integers(0, 256, (eyes, frames, height, width, 3), np.uint8)
    start_clip(tmp_path, "clip", images).finish()

    np.testing.assert_array_equal(zarr.open_group(tmp_path, mode="r")["clip/rgb"][:], images)
    clip = open_store(tmp_path)["clip"]
    for view in clip.views:
        top, left = rng.integers(0, (height, width))
        window = Window(top, left, *rng.integers(1, (height - top + 1, width - left + 1)))
        np.testing.assert_array_equal(clip.rgb(view, window), images[view][window.slices])


def test_xarray_reads_labels_and_fills_views_without_a_target(tmp_path):
    clip = make_sliding_store(tmp_path, clip_count=1, frames=3, gaps=(1,), eyes=2)["sliding-0"]
    group = xarray.open_datatree(tmp_path, engine="zarr", consolidated=False)["sliding-0/forward_1"]
    labels = clip.labels(View(1, 1), View(1, 2))
    assert group["flow"].dims == ("eye", "frame", "y", "x", "uv")
    for name in ("flow", "status", "match", "distance"):
        np.testing.assert_array_equal(group[name][1, 1], getattr(labels, name), strict=True)
    assert np.isnan(group["flow"][:, 2]).all()
    assert (group["status"][:, 2] == Status.UNKNOWN.value).all()


def test_unfinished_clip_is_invisible_and_can_be_restarted(tmp_path):
    for _ in range(2):
        writer = start_clip(tmp_path, "clip", np.ones((1, 1, 2, 2, 3), np.uint8), split="test")
        writer.flush()
        assert list(open_store(tmp_path)) == []
    writer.finish()
    assert [clip.name for clip in open_store(tmp_path).split("test")] == ["clip"]


@pytest.mark.parametrize(
    ("corruption", "message"),
    [
        ("delete", "the file is missing"),
        ("truncate", "checksum mismatch"),
        ("flip_bit", "checksum mismatch: stored 0x.*, computed 0x"),
    ],
)
def test_corrupt_shard_raises_an_error_with_its_path(tmp_path, corruption, message):
    clip = make_sliding_store(tmp_path, clip_count=1, frames=2, gaps=(1,))["sliding-0"]
    (shard_path,) = (clip.path / "forward_1" / "flow").glob("c.*")
    data = shard_path.read_bytes()
    shard_path.unlink()
    if corruption == "truncate":
        shard_path.write_bytes(data[:20])
    elif corruption == "flip_bit":
        shard_path.write_bytes(data[:30] + bytes([data[30] ^ 1]) + data[31:])
    with pytest.raises(LongflowError, match=f"{shard_path.name}: .*{message}"):
        clip.flow(View(0, 0), View(0, 1))


def test_invalid_arguments_raise_errors_that_name_the_cause(tmp_path):
    clip = make_sliding_store(tmp_path / "store", clip_count=1, frames=3, gaps=(1,))["sliding-0"]
    with pytest.raises(LongflowError, match="no eye 0, frame -1"):
        clip.rgb(View(0, -1))
    with pytest.raises(LongflowError, match="96x64"):
        clip.rgb(View(0, 0), Window(0, 90, 8, 8))
    with pytest.raises(LongflowError, match=r"no geometry.* only forward_1, backward_1"):
        clip.labels(View(0, 0), View(0, 2))
    with pytest.raises(LongflowError, match="has no intrinsics"):
        _ = clip.intrinsics
    with pytest.raises(LongflowError, match="holds other files"):
        create_store(tmp_path)
    metadata_path = tmp_path / "store" / "zarr.json"
    metadata_path.write_text(json.dumps({"attributes": {"format": "longflow", "version": 2}}))
    with pytest.raises(LongflowError, match="version 2"):
        open_store(metadata_path.parent)


def test_opening_a_non_store_suggests_a_specific_fix(tmp_path):
    clip = make_sliding_store(tmp_path / "store", clip_count=1, frames=2, gaps=(1,))["sliding-0"]
    shutil.copytree(clip.path, tmp_path / "copy" / clip.name)
    for path, suggestion in [
        (tmp_path / "missing", "longflow render"),
        (clip.path / "zarr.json", "longflow render"),
        (clip.path, "It is one clip"),
        (tmp_path / "copy", "longflow verify"),
    ]:
        with pytest.raises(LongflowError, match=f"not a longflow store.*{suggestion}"):
            open_store(path)


def test_store_is_readable_after_pickling_and_forking(tmp_path):
    store = pickle.loads(pickle.dumps(make_sliding_store(tmp_path, frames=2, gaps=(1,))))
    clip = store["sliding-1"]
    expected = clip.rgb(View(0, 1))
    with multiprocessing.get_context("fork").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(clip.rgb, [View(0, 1)]).get(60), expected)
