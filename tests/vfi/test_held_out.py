"""Interpolation scores are called held-out only if the weights were not trained on their frames."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

from longflow.errors import LongflowError
from longflow.io.run_directory import RunDirectory
from longflow.training import Schedule
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.evaluation import evaluate_interpolator
from longflow.vfi.finetuning import finetune
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.presets import SMOKE
from support.video import make_pan_frames, write_clip

CONFIG = replace(SMOKE, schedule=Schedule(1, 1, 1e-3), validation_triplets=1)
SIZE = 64, 96


def make_shots(seeds, frame_count=4):
    return [image for seed in seeds for image in make_pan_frames(frame_count, seed, size=SIZE)]


@pytest.fixture(scope="module")
def trained_directory(tmp_path_factory):
    """Contains clip.mp4, of six shots, and a run on it."""
    directory = tmp_path_factory.mktemp("held_out")
    write_clip(directory / "clip.mp4", make_shots(range(6)))
    result = finetune(directory / "clip.mp4", directory / "run", CONFIG, prior_mode=None)
    assert result.scores.measured_on == "held-out data"
    return directory


@pytest.fixture(autouse=True)
def working_directory(trained_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(trained_directory, tmp_path / "work"))


def list_test_frames(data, name):
    clips = open_triplets(data, [2], for_training=False)[1].clips
    return [clip.name.partition(":")[2] for clip in clips if clip.name.startswith(name)]


def test_split_of_a_video_is_independent_of_its_name_and_directory():
    Path("videos").mkdir()
    write_clip("videos/other.mp4", make_shots([7], 24))
    expected = list_test_frames("clip.mp4", "clip")
    assert len(expected) == 1
    for name in "a.mp4", "renamed.mp4":
        shutil.copy("clip.mp4", f"videos/{name}")
        assert list_test_frames(f"videos/{name}", name) == list_test_frames("videos", name) == expected


def test_video_of_two_long_shots_holds_out_only_the_end_of_one():
    write_clip("long.mp4", make_shots([0], 20) + make_shots([1], 30))
    assert list_test_frames("long.mp4", "long") == ["47"]


def test_legacy_run_keeps_the_split_of_the_first_release():
    Path("videos").mkdir()
    for index in range(2):
        write_clip(f"videos/{index}.mp4", make_shots(range(index + 1), 8))
    datasets = open_triplets("videos", [2], for_training=False, is_legacy_run=True)
    assert [[clip.name for clip in dataset.clips] for dataset in datasets] == [
        ["1.mp4:0", "1.mp4:8"],
        ["0.mp4:0"],
    ]


def test_short_run_hashes_only_a_subset_of_a_large_image_dataset(make_vimeo_dataset):
    root = make_vimeo_dataset("tri", 3)
    (root / "tri_trainlist.txt").write_text("00001/0000\n" * 640)
    finetune(root, "vimeo", CONFIG, prior_mode=None)
    assert RunDirectory(Path("vimeo"), "interpolation").read_settings()["finetune"]["data"] == "64 clips"


def test_reencoded_training_frames_are_not_held_out_even_after_further_training():
    write_clip("other.mp4", make_shots([8, 9]))
    finetune("other.mp4", "tuned", CONFIG, prior_mode=None, init="run")
    (test_start,) = list_test_frames("clip.mp4", "clip")
    write_clip("trimmed.mp4", make_shots(seed for seed in range(6) if seed != int(test_start) // 4)[1:])
    shutil.copy("clip.mp4", "copy.mp4")
    interpolator = Interpolator("tuned")
    labels = [evaluate_interpolator(interpolator, name).measured_on for name in ("copy.mp4", "trimmed.mp4")]
    assert labels == ["held-out data", "training data"]


def test_end_of_a_static_shot_is_held_out():
    images = [make_pan_frames(1, size=SIZE)[0].copy() for _ in range(24)]
    for index, image in enumerate(images):
        image[8:11, index : index + 3] = 0
    write_clip("static.mkv", images, codec="ffv1", pix_fmt="bgr0")
    assert finetune("static.mkv", "static", CONFIG, prior_mode=None).scores.measured_on == "held-out data"


def test_run_accepts_a_renamed_video_and_rejects_another_video_of_the_same_name():
    shutil.move("clip.mp4", "renamed.mp4")
    finetune("renamed.mp4", "run", CONFIG, prior_mode=None)
    write_clip("clip.mp4", make_shots(range(10, 16)))
    with pytest.raises(LongflowError, match="data_content was"):
        finetune("clip.mp4", "run", CONFIG, prior_mode=None)
