import numpy as np
import pytest

from longflow.dataset import Status
from longflow.dataset.inspection import statistics
from longflow.dataset.inspection.statistics import compute_store_statistics
from longflow.dataset.inspection.statistics_table import format_statistics
from longflow.dataset.schema import STORE_ATTRIBUTES
from longflow.dataset.store.clip_list import forget_clips
from longflow.dataset.store.writer import create_store
from longflow.dataset.zarr_io import sharding
from longflow.dataset.zarr_io.metadata import write_group
from longflow.errors import LongflowError
from support.synthetic import make_sliding_store


def test_statistics_equal_a_numpy_reference(tmp_path):
    store = make_sliding_store(tmp_path, clip_count=3, frames=5, gaps=(1, 4), speed=4)
    result = compute_store_statistics(store)
    assert result["splits"] == {"train": 2, "test": 1}
    assert (result["sizes"], result["images"]) == ({"96x64": 3}, 15)
    assert list(result["gaps"]) == [1, 4]
    for gap, actual in result["gaps"].items():
        all_labels = [clip.labels(*pair) for clip in store.values() for pair in clip.pairs(gap)]
        statuses = np.array([labels.status for labels in all_labels])
        magnitudes = np.linalg.norm([labels.flow for labels in all_labels], axis=-1)
        histogram = np.histogram(magnitudes, [0, 1, 10, 40, 160, 640, np.inf])[0] / magnitudes.size
        status_fractions = [np.mean(statuses == status) for status in Status]
        large_motion_fraction = np.mean(magnitudes[statuses == Status.MATCHED] * 40 > 400)
        assert (actual["pairs"], actual["exact"]) == (len(all_labels), True)
        assert list(actual["status"].values()) == pytest.approx(status_fractions)
        assert list(actual["motion"].values()) == pytest.approx(histogram)
        assert actual["matched_beyond_400_at_4k"] == pytest.approx(large_motion_fraction)


def test_sampled_statistics_are_close_and_marked_as_estimates(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "TILE_SIZE", 16)
    monkeypatch.setattr(sharding, "MAX_UNTILED_PIXELS", 0)
    monkeypatch.setattr(statistics, "SAMPLE_CHUNK_COUNT", 200)
    store = make_sliding_store(tmp_path, clip_count=3, size=(70, 50), gaps=(4,))
    sampled, exact = compute_store_statistics(store), compute_store_statistics(store, exact=True)
    for key in ("status", "motion"):
        assert sampled["gaps"][4][key] == pytest.approx(exact["gaps"][4][key], abs=0.04)
    assert "sample" in format_statistics(sampled)
    assert "sample" not in format_statistics(exact)


def test_control_characters_in_clip_names_are_escaped(tmp_path):
    store = make_sliding_store(tmp_path, clip_count=1, frames=2, gaps=(1,))
    store["sliding-0"].path.rename(tmp_path / "a\x1b[2Jb")
    forget_clips(tmp_path)
    assert r"a\x1b[2Jb" in format_statistics(compute_store_statistics(create_store(tmp_path)))


def test_empty_store_is_reported(tmp_path):
    assert "no finished clip" in format_statistics(compute_store_statistics(create_store(tmp_path)))


def test_listed_group_that_is_no_clip_raises_an_error_with_its_path(tmp_path):
    write_group(tmp_path, {**STORE_ATTRIBUTES, "clip_names": ["notes"]})
    write_group(tmp_path / "notes")
    with pytest.raises(LongflowError, match=r"notes/zarr\.json: the attribute 'eyes' is missing"):
        compute_store_statistics(create_store(tmp_path))
