import math
from dataclasses import replace
from itertools import count
from unittest.mock import MagicMock

import pytest
import torch

from longflow.errors import LongflowError
from longflow.flowtrain.config import (
    FINE_TUNING_LEARNING_RATE,
    resolve_config,
)
from longflow.flowtrain.data.reader import ViewReader
from longflow.flowtrain.network import GMA, find_flow_weights, load_network
from longflow.flowtrain.stages import StageTask, train_stages
from longflow.flowtrain.training.results import read_stage_results
from longflow.images import read_pixels
from longflow.io.run_directory import RunDirectory
from longflow.io.weights import read_weights_notes
from longflow.runtime.devices import select_device_config
from longflow.training import Schedule, run_data, trainer
from support.flow import QUICK_TRAINING_CONFIG, build_tiny_network, invoke_flowtrain, save_network
from support.official import build_seeded_checkpoint
from support.synthetic import make_sliding_store


def test_stage_command_trains_five_stages_and_resumes(sliding_store, tmp_path):
    (config_path := tmp_path / "small.toml").write_text("crop = [64, 48]\nvalidation_megapixels = 0.01")
    run = RunDirectory(tmp_path / "run", "flow")
    arguments = ["stage", "--k", "0..4", "--data", sliding_store.path, "--run", run.path]
    arguments += ["--preset", "smoke", "--config", config_path, "--steps", 2]
    result = invoke_flowtrain(*arguments, "--model", "gma")
    assert "Stage 4, EPE on held-out data" in result.stderr
    phases = run.list_finished_phases()
    assert phases == [f"stage{stage}" for stage in range(5)]
    assert result.stdout.strip() == str(run.get_weights_path("stage4"))
    assert load_network(run.path).config.title == "GMA at 1/16"
    assert ["distillation" in run.read_log(phase)[0]["losses"] for phase in phases] == [False] + [True] * 4
    learning_rates = [settings["schedule"]["learning_rate"] for settings in run.read_settings().values()]
    assert learning_rates == pytest.approx([1e-3 * 0.75**stage for stage in range(5)])
    assert invoke_flowtrain(*arguments, "--model", "gma").stderr.count("already finished") == 5
    invoke_flowtrain(*arguments, error="network.attention was True, now False")


def test_interrupted_stage_resumes_to_identical_weights(sliding_store, tmp_path, monkeypatch):
    def train(run_name):
        return train_stages([sliding_store.path], tmp_path / run_name, [0, 4], QUICK_TRAINING_CONFIG)

    uninterrupted = train("uninterrupted")
    train_step, call_counter = trainer.train_step, count()

    def interrupt_fourth_step(*arguments):
        if next(call_counter) == 3:
            raise KeyboardInterrupt
        return train_step(*arguments)

    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trainer, "train_step", interrupt_fourth_step)
    with pytest.raises(KeyboardInterrupt):
        train("interrupted")
    resumed = train("interrupted")
    assert next(call_counter) == 5
    assert resumed[-1].weights.read_bytes() == uninterrupted[-1].weights.read_bytes()
    assert RunDirectory(tmp_path / "interrupted", "flow").read_settings()["stage4"]["teacher_gap"] == 1


def test_training_split_metrics_are_labelled_and_oversized_crop_is_reduced(tmp_path, caplog):
    store = make_sliding_store(
        tmp_path / "data", clip_count=1, test_clip_count=0, size=(70, 50), gaps=(1,), frames=2, eyes=2
    )
    config = replace(QUICK_TRAINING_CONFIG, crop=(256, 256))
    with caplog.at_level("INFO", "longflow"):
        (result,) = train_stages([store.path], tmp_path / "run", [0], config)
    assert not result.held_out
    assert "EPE on training data" in caplog.text
    assert "Crops are 64x48" in caplog.text


@pytest.mark.parametrize(
    ("stages", "message"), [([0, 1, 2], "--gaps 2,3"), ([1], "starts from stage 0"), ([0, 7], r"0\.\.4")]
)
def test_infeasible_stages_are_rejected_before_training(tmp_path, stages, message):
    store = make_sliding_store(tmp_path / "data", gaps=(1, 2), frames=3)
    with pytest.raises(LongflowError, match=message):
        train_stages([store.path], tmp_path / "run", stages, QUICK_TRAINING_CONFIG)
    assert not (tmp_path / "run").exists()


def test_undersized_frames_are_rejected(tmp_path):
    store = make_sliding_store(tmp_path / "data", size=(40, 24), gaps=(1,), frames=2)
    with pytest.raises(LongflowError, match="are 40x24; they must be at least 32x32"):
        train_stages([store.path], tmp_path / "run", [0], QUICK_TRAINING_CONFIG)


@pytest.mark.parametrize(
    ("run_name", "message"), [(".", "would be overwritten"), ("best.safetensors", "is a file")]
)
def test_run_does_not_overwrite_unrelated_files(sliding_store, tmp_path, run_name, message):
    (user_file := tmp_path / "best.safetensors").write_text("user data")
    with pytest.raises(LongflowError, match=message):
        train_stages(str(sliding_store.path), tmp_path / run_name, [0], QUICK_TRAINING_CONFIG)
    assert user_file.read_text() == "user data"


def test_infinite_validation_megapixels_validates_every_test_pair(sliding_store, tmp_path):
    config = replace(QUICK_TRAINING_CONFIG, validation_megapixels=math.inf)
    (result,) = train_stages(sliding_store.path, tmp_path, [0], config)
    assert {gap: summary["pairs"] for gap, summary in result.scores.items()} == {1: 12, 5: 4}


def test_stores_with_different_frame_sizes_are_mixed(sliding_store, tmp_path):
    second_store = make_sliding_store(
        tmp_path / "data", clip_count=1, test_clip_count=0, size=(64, 80), gaps=(1,), frames=2
    )
    train_stages([sliding_store.path, second_store.path], tmp_path / "run", [0], QUICK_TRAINING_CONFIG)
    assert RunDirectory(tmp_path / "run", "flow").read_settings()["stage0"]["data"].startswith("3 clips")


def test_init_keeps_scale_and_iterations_and_later_commands_keep_fine_tuning(sliding_store, tmp_path):
    initial_network = build_tiny_network(scale=8, iterations=3)
    checkpoint_path = save_network(initial_network, tmp_path / "initial.safetensors")
    (config_path := tmp_path / "quick.toml").write_text(
        "crop = [32, 32]\nvalidation_megapixels = 0.001\ngaps = [1, 2]\nschedule.batch_size = 1"
    )
    run = RunDirectory(tmp_path / "run", "flow")
    arguments = ["stage", "--data", sliding_store.path, "--run", run.path, "--preset", "smoke", "--steps", 1]
    arguments += ["--config", config_path]
    invoke_flowtrain(*arguments, "--k", 0, "--init", checkpoint_path)
    invoke_flowtrain(*arguments, "--k", 1)
    network = load_network(run.get_weights_path("stage1"))
    assert replace(network.config, max_pixels=None) == initial_network.config
    torch.testing.assert_close(network.state_dict(), initial_network.state_dict(), rtol=0, atol=1e-3)
    rates = [settings["schedule"]["learning_rate"] for settings in run.read_settings().values()]
    assert rates == pytest.approx([FINE_TUNING_LEARNING_RATE, 0.75 * FINE_TUNING_LEARNING_RATE])


@pytest.mark.parametrize(
    ("options", "text", "message"),
    [
        ("", "network.head_width = 16", "network.head_width was 32, now 16"),
        ("--model gma", "", "network.attention was False, now True"),
        ("--scale 8", "", "--scale is 8, but the network has scale 16"),
        ("", "network.scale = 8", "network.scale is 8, which cannot take effect"),
        ("--model raft", "network.attention = true", "--model is raft"),
        ("", "gaps = [1]\nreplay = 0.5", "replay is 0.5, which cannot take effect"),
        ("", "[loss]\nbeta = 0\nzeta = 9", "loss.beta is 0"),
    ],
)
def test_settings_that_discard_initial_weights_or_have_no_effect_are_rejected(
    sliding_store, flow_weights, tmp_path, options, text, message
):
    (config_path := tmp_path / "settings.toml").write_text(text)
    arguments = ["stage", "--k", 0, "--data", sliding_store.path, "--run", tmp_path / "run", "--steps", 1]
    invoke_flowtrain(
        *arguments, "--init", flow_weights, "--config", config_path, *options.split(), error=message
    )
    assert not RunDirectory(tmp_path / "run", "flow").read_settings()


def test_interval_validation_selects_the_best_step_and_leaves_training_unchanged(
    sliding_store, tmp_path, monkeypatch
):
    monkeypatch.setattr(Schedule, "get_learning_rate", lambda _, step, *__: 1e-4 if step < 2 else 1.0)
    schedule = replace(QUICK_TRAINING_CONFIG.schedule, steps=3, batch_size=1)
    config = replace(QUICK_TRAINING_CONFIG, gaps=(1,), schedule=schedule)
    train_stages(sliding_store.path, tmp_path / "plain", [0], config)
    (result,) = train_stages(
        sliding_store.path, tmp_path / "run", [0], replace(config, validation_interval=1)
    )
    expected_tensors = load_network(tmp_path / "plain" / "stage0.safetensors").state_dict()
    torch.testing.assert_close(load_network(result.weights).state_dict(), expected_tensors, rtol=0, atol=0)
    records = [
        record for record in RunDirectory(tmp_path / "run", "flow").read_log("stage0") if "scores" in record
    ]
    best_record = min(records, key=lambda record: record["scores"]["gaps"]["1"]["all"]["epe"])
    assert [record["step"] for record in records] == [1, 2, 3, 3]
    assert best_record["step"] < 3
    assert read_weights_notes(find_flow_weights(tmp_path / "run"), "flow")["step"] == best_record["step"]


def test_store_weights_set_the_sampling_ratio(sliding_store, tmp_path, monkeypatch):
    small_store = make_sliding_store(tmp_path / "data", clip_count=1, test_clip_count=0, gaps=(1,), frames=2)
    stores, source_clips, load_labels = [sliding_store.path, small_store.path], [], ViewReader.load_labels

    def record_clip(reader, pair):
        source_clips.append(pair.clip)
        return load_labels(reader, pair)

    monkeypatch.setattr(ViewReader, "load_labels", record_clip)
    config = replace(QUICK_TRAINING_CONFIG, gaps=(1,), store_weights=(1, 1000))
    train_stages(stores, tmp_path / "run", [0], config)
    assert {clip.frames for clip in source_clips} == {2}  # unweighted, these are 2 pairs of 26
    with pytest.raises(LongflowError, match="one weight for each of the 1 stores"):
        train_stages(stores[:1], tmp_path / "other", [0], config)


def test_official_checkpoint_initializes_scale_16_network(sliding_store, tmp_path, caplog):
    torch.save(build_seeded_checkpoint("gma"), checkpoint_path := tmp_path / "gma.pth")
    config = resolve_config("smoke", init=checkpoint_path, steps=1, scale=16)
    assert config.schedule.learning_rate == FINE_TUNING_LEARNING_RATE
    schedule = replace(config.schedule, learning_rate=1e-12, batch_size=1)
    config = replace(config, schedule=schedule, crop=(32, 32), validation_megapixels=0.001)
    hardware = select_device_config("fp32")
    with caplog.at_level("INFO", "longflow"):
        train_stages(
            sliding_store.path, tmp_path / "run", [0], config, init=checkpoint_path, hardware=hardware
        )
    assert f"Starting from {checkpoint_path}" in caplog.text
    assert "are new" not in caplog.text
    assert load_network(tmp_path / "run").config == replace(GMA.to_wide_stem(), max_pixels=512 * 288)


def test_run_writes_best_weights_previews_report_and_tensorboard_log(sliding_store, tmp_path):
    event_accumulator = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    config = QUICK_TRAINING_CONFIG
    train_stages([sliding_store.path], tmp_path, [0], config, tensorboard=True)
    diverging_config = replace(config, schedule=replace(config.schedule, learning_rate=1))
    train_stages([sliding_store.path], tmp_path, [1], diverging_config)
    first, last = read_stage_results(RunDirectory(tmp_path, "flow")).values()
    assert first.scores[5]["all"]["epe"] < last.scores[5]["all"]["epe"]
    assert (tmp_path / "best.safetensors").read_bytes() == first.weights.read_bytes()
    assert read_pixels(last.preview_path).shape == (64, 3 * 96, 3)
    report = (tmp_path / "report.html").read_text()
    assert (report.count("<polyline"), report.count("<img")) == (2, 2)
    assert f"<td>{last.scores[5]['all']['epe']:.2f}</td>" in report

    events = event_accumulator.EventAccumulator(str(tmp_path / "tensorboard/stage0")).Reload()
    logged_losses = [event.value for event in events.Scalars("losses/loss")]
    assert logged_losses == pytest.approx([record["losses"]["loss"] for record in first.curve])
    assert events.Images("source, true flow, estimate")[0].width == 3 * 96


def test_stage_results_are_read_without_loading_tensors(sliding_store, tmp_path):
    (result,) = train_stages(sliding_store.path, tmp_path, [0], QUICK_TRAINING_CONFIG)
    # Loading the tensors would detect this corruption.
    result.weights.write_bytes(result.weights.read_bytes()[:-4] + b"\xff" * 4)
    with pytest.raises(LongflowError, match="corrupt"):
        load_network(result.weights)
    assert read_stage_results(RunDirectory(tmp_path, "flow")) == {0: result}


def test_stages_share_one_schedule_and_steps_rotate_through_crop_sizes(sliding_store, tmp_path, monkeypatch):
    crop_sizes, compute_losses = [], StageTask.compute_losses

    def record_crop_size(task, batch):
        crop_sizes.append(tuple(batch["source"].shape[1:3]))
        return compute_losses(task, batch)

    monkeypatch.setattr(StageTask, "compute_losses", record_crop_size)
    config = replace(
        QUICK_TRAINING_CONFIG,
        schedule=Schedule(2, 1, 1e-3),
        shared_schedule=True,
        gaps=(1, 2),
        extra_crops=((32, 640),),
    )
    results = train_stages(sliding_store.path, tmp_path, [0, 1], config)
    rates = [record["learning_rate"] for result in results for record in result.curve]
    assert rates == pytest.approx([1e-3, 7.5e-4, 5e-4, 2.5e-4])
    assert crop_sizes == [(48, 64), (64, 32)] * 2


@pytest.mark.parametrize(
    ("text", "expected_stages"), [("gaps = [1, 2, 4]", [0, 1, 2]), ("mixed_gaps = true", [0])]
)
def test_command_divides_the_time_limit_among_all_stages(tmp_path, monkeypatch, text, expected_stages):
    monkeypatch.setattr("longflow.flowtrain.stages.train_stages", train_mock := MagicMock())
    (config_path := tmp_path / "settings.toml").write_text(text)
    invoke_flowtrain("stage", "--run", tmp_path / "run", "--config", config_path, "--time-limit", 60)
    _, _, stages, config = train_mock.call_args.args
    assert (stages, config.schedule.time_limit) == (expected_stages, 60 / len(expected_stages))


def test_stage_of_the_first_release_resumes_without_newer_augmentations(sliding_store, tmp_path, monkeypatch):
    config = replace(QUICK_TRAINING_CONFIG, schedule=Schedule(1, 1, 1e-3))
    with monkeypatch.context() as patch:
        patch.setattr(run_data, "is_legacy_phase", lambda *_: True)
        (expected,) = train_stages(sliding_store.path, tmp_path, [0], config)
    config = replace(config, augmentation=replace(config.augmentation, overlay=0.2, fog=0.2))
    assert train_stages(sliding_store.path, tmp_path, [0], config) == [expected]
