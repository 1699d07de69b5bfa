import queue
import shutil
from types import SimpleNamespace

import pytest

from longflow.dataset.fingerprints import compute_clip_fingerprints
from longflow.dataset.store.writer import create_store
from longflow.errors import LongflowError
from longflow.flowtrain import stages
from longflow.flowtrain.data import store_follower
from longflow.flowtrain.data.reader import ViewReader
from longflow.flowtrain.data.store_follower import StoreFollower
from longflow.flowtrain.network import load_network
from longflow.training_record import get_training_record
from support.flow import QUICK_TRAINING_CONFIG
from support.synthetic import make_sliding_store

TIMEOUT_SECONDS = 60


@pytest.fixture(scope="module")
def source_store(tmp_path_factory):
    """Three training clips and a test clip."""
    return make_sliding_store(tmp_path_factory.mktemp("source") / "data", 4, frames=2, gaps=(1,))


@pytest.fixture
def store_path(tmp_path, monkeypatch):
    monkeypatch.setattr(store_follower, "POLL_INTERVAL_SECONDS", 0.02)
    return create_store(tmp_path / "data").path


def publish_clip(clip, store_path, name=None):
    """Add `clip` atomically, as a renderer does."""
    shutil.copytree(clip.path, store_path.parent / "partial").rename(store_path / (name or clip.name))


def test_follower_waits_for_a_training_clip(source_store, store_path, monkeypatch):
    pending_clips = [source_store["sliding-0"], source_store["sliding-3"]]
    clock = SimpleNamespace(monotonic=float, sleep=lambda _: publish_clip(pending_clips.pop(), store_path))
    monkeypatch.setattr(store_follower, "time", clock)
    assert [clip.split for clip in StoreFollower([store_path]).clips_by_store[0]] == ["test", "train"]


def test_missing_store_is_an_error_after_the_timeout(tmp_path, monkeypatch):
    monkeypatch.setattr(store_follower, "STORE_CREATION_TIMEOUT_SECONDS", 0)
    with pytest.raises(LongflowError, match="is not a longflow store"):
        StoreFollower([tmp_path / "misspelled"])


def test_test_clips_and_new_frame_sizes_are_skipped(source_store, store_path, tmp_path, caplog):
    wide_store = make_sliding_store(tmp_path / "wide", 1, 0, size=(128, 64), frames=2, gaps=(1,))
    publish_clip(source_store["sliding-0"], store_path)
    follower, additions = StoreFollower([store_path]), queue.SimpleQueue()
    publish_clip(wide_store["sliding-0"], store_path, "wide")
    for name in "sliding-1", "sliding-3":
        publish_clip(source_store[name], store_path)
    with follower.watch(additions.put):
        (clips,) = additions.get(timeout=TIMEOUT_SECONDS)
    assert [clip.name for clip in clips] == ["sliding-1"]
    assert "wide is skipped" in caplog.text


def test_training_samples_and_records_new_clips_and_resumes_as_the_store_grows(
    source_store, store_path, tmp_path, monkeypatch
):
    additions, sampled_names = queue.SimpleQueue(), set()
    train, add_clips, load_image = stages.train, stages._add_clips, ViewReader.load_image

    def train_after_new_clip(*arguments, **options):
        publish_clip(source_store["sliding-2"], store_path)
        additions.get(timeout=TIMEOUT_SECONDS)
        return train(*arguments, **options)

    def record_clip(reader, clip, view):
        sampled_names.add(clip.name)
        return load_image(reader, clip, view)

    def train_first_stage(path):
        return stages.train_stages(path, tmp_path / "run", [0], QUICK_TRAINING_CONFIG, follow=True)[0]

    publish_clip(source_store["sliding-1"], store_path)
    with monkeypatch.context() as patch:
        patch.setattr(stages, "train", train_after_new_clip)
        patch.setattr(stages, "_add_clips", lambda *arguments: additions.put(add_clips(*arguments)))
        patch.setattr(ViewReader, "load_image", record_clip)
        weights_path = train_first_stage(store_path).weights
    assert sampled_names == {"sliding-1", "sliding-2"}
    fingerprints = compute_clip_fingerprints(source_store.split("train"))
    record = get_training_record(load_network(weights_path))
    assert record.find_trained_samples(fingerprints) == [False, True, True]

    publish_clip(source_store["sliding-0"], store_path)
    assert train_first_stage(store_path).weights == weights_path
    publish_clip(source_store["sliding-0"], other_path := create_store(tmp_path / "other").path)
    with pytest.raises(LongflowError, match="data_content was"):
        train_first_stage(other_path)
