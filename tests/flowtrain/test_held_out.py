"""Flow runs identify their data by content, and compare their stages on one held-out set."""

import json
import shutil
from dataclasses import replace

import pytest

from longflow.dataset import View, open_store
from longflow.dataset.fingerprints import compute_clip_fingerprints, compute_view_fingerprint
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.writer import create_store
from longflow.errors import LongflowError
from longflow.flowtrain.network import find_flow_weights, load_network
from longflow.flowtrain.stages import train_stages
from longflow.training_record import TrainingRecord, get_training_record
from support.flow import QUICK_TRAINING_CONFIG
from support.synthetic import make_sliding_store

CONFIG = replace(
    QUICK_TRAINING_CONFIG,
    gaps=(1, 2),
    schedule=replace(QUICK_TRAINING_CONFIG.schedule, steps=1, batch_size=1),
    validation_megapixels=1,
)


@pytest.fixture(scope="module")
def clip_pool(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pool")
    return make_sliding_store(directory, clip_count=3, size=(64, 48), frames=3, gaps=(1, 2)).path


@pytest.fixture
def write_store(clip_pool, tmp_path):
    """Return a function that replaces a store by clips of the pool: `train=[0]` makes clip 0 "train-0"."""

    def write(name, **indices_by_split):
        shutil.rmtree(path := tmp_path / name, ignore_errors=True)
        create_store(path)
        for split, pool_indices in indices_by_split.items():
            for index, pool_index in enumerate(pool_indices):
                clip_path = shutil.copytree(clip_pool / f"sliding-{pool_index}", path / f"{split}-{index}")
                metadata = json.loads((clip_path / "zarr.json").read_text())
                metadata["attributes"]["split"] = split
                (clip_path / "zarr.json").write_text(json.dumps(metadata))
        return path

    return write


def test_run_rejects_other_content_under_the_same_names(write_store, tmp_path):
    train_stages(write_store("data", train=[0]), tmp_path / "run", [0], CONFIG)
    with pytest.raises(LongflowError, match="data_content was"):
        train_stages(write_store("data", train=[1]), tmp_path / "run", [0], CONFIG)


def test_test_clips_that_this_run_or_its_initial_weights_trained_on_are_excluded(write_store, tmp_path):
    stores = [write_store("first", train=[0]), write_store("second", test=[0, 2])]
    (result,) = train_stages(stores, tmp_path / "a", [0], CONFIG)
    assert (result.held_out, result.scores[1]["pairs"]) == (True, 4)
    swapped_store = write_store("swapped", train=[1], test=[0])
    (result,) = train_stages(swapped_store, tmp_path / "b", [0], CONFIG, init=tmp_path / "a")
    assert result.measured_on == "training data"
    record = get_training_record(load_network(tmp_path / "b"))
    clips = list(open_store(write_store("all", test=[0, 1, 2])).values())
    assert record.find_trained_samples(compute_clip_fingerprints(clips)) == [True, True, False]


def test_validation_store_is_not_held_out_for_weights_without_a_record(write_store, flow_weights, tmp_path):
    data, validation_store = write_store("data", train=[0]), write_store("validation", train=[1, 2])
    (result,) = train_stages(
        data, tmp_path / "run", [0], CONFIG, init=flow_weights, validation_store=validation_store
    )
    assert (result.measured_on, result.scores[1]["pairs"]) == ("possible training data", 8)


def test_best_is_compared_on_the_current_test_set_and_selected_by_the_run_path(write_store, tmp_path):
    run = tmp_path / "run"
    (old_first,) = train_stages(write_store("data", train=[0], test=[1]), run, [0], CONFIG)
    data = write_store("data", train=[0], test=[1, 2])
    train_stages(data, tmp_path / "tuned", [0], CONFIG, init=run)
    diverging_config = replace(CONFIG, schedule=replace(CONFIG.schedule, learning_rate=1))
    (second,) = train_stages(data, run, [1], diverging_config)
    (first,) = train_stages(data, run, [0], CONFIG)
    assert (old_first.scores[2]["pairs"], first.scores[2]["pairs"], second.scores[2]["pairs"]) == (2, 4, 4)
    assert first.scores[2]["all"]["epe"] < second.scores[2]["all"]["epe"]
    assert find_flow_weights(run).read_bytes() == first.weights.read_bytes()

    # A stage that started from the run still resumes after another stage has become the best.
    shutil.copy(second.weights, run / "best.safetensors")
    assert train_stages(data, tmp_path / "tuned", [0], CONFIG, init=run)[0].held_out


@pytest.mark.parametrize(
    ("scene", "other_scene", "expected"),
    [
        ({"family": "clutter", "seed": 5, "frames": 3}, {"frames": 7}, [True, True]),
        ({"family": "clutter", "seed": 5}, {"seed": 6}, [False, False]),
        ({"file": "a.blend", "sha256": "12"}, {"file": "b.blend"}, [True, False]),
    ],
)
def test_scene_is_recognized_in_other_renders(clip_pool, scene, other_scene, expected):
    first, second, _ = open_store(clip_pool).values()
    trained_clip = Clip(first.path, {**first.attributes, "scene": scene, "first_frame": 1})
    test_clip = Clip(second.path, {**second.attributes, "scene": scene | other_scene, "first_frame": 3})
    record = TrainingRecord.from_fingerprints(*compute_clip_fingerprints([trained_clip]))
    samples = [[compute_view_fingerprint(test_clip, View(0, frame))] for frame in (0, 1)]
    assert record.find_trained_samples(samples) == expected
