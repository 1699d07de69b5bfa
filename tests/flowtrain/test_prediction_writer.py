import json
import shutil
from fractions import Fraction

import numpy as np
import pytest
import torch

from longflow.dataset.exchange.flow_files import read_flow
from longflow.flowtrain import prediction_writer
from longflow.flowtrain.predictor import FlowPredictor
from longflow.images import read_pixels, write_image
from longflow.pictures import flow_picture
from longflow.video import read_video, write_video
from support.flow import build_tiny_network, invoke_flowtrain, make_frames, save_network


@pytest.fixture
def frame_paths(tmp_path, monkeypatch):
    """frames/f8.png to frames/f11.png, in `tmp_path`, which becomes the working directory."""
    monkeypatch.chdir(tmp_path)
    paths = [tmp_path / "frames" / f"f{index}.png" for index in (8, 9, 10, 11)]
    for path, frame in zip(paths, make_frames(4, 35, 50), strict=True):
        write_image(path, frame)
    return paths


@pytest.fixture
def invoke_predict(flow_weights, frame_paths):
    return lambda *arguments, **options: invoke_flowtrain(
        "predict", *arguments, "--weights", flow_weights, **options
    )


@pytest.fixture(scope="module")
def predictor(flow_weights):
    return FlowPredictor.load(flow_weights)


@pytest.mark.parametrize("suffix", [".flo", ".flo5", ".png", ".pfm", ".npy"])
def test_pair_is_written_in_each_flow_format(invoke_predict, predictor, frame_paths, suffix):
    result = invoke_predict(*frame_paths[:2], "-o", f"out{suffix}", "--backward", "--occlusion")
    assert result.stdout.split() == [f"out{suffix}", f"out_backward{suffix}", "out_occlusion.png"]
    expected = predictor.predict(*frame_paths[:2], backward=True)
    np.testing.assert_allclose(read_flow(f"out{suffix}"), expected.forward, atol=1 / 128)
    np.testing.assert_allclose(read_flow(f"out_backward{suffix}"), expected.backward, atol=1 / 128)
    np.testing.assert_array_equal(read_pixels("out_occlusion.png")[..., 0] == 255, expected.occlusion())


def test_pair_is_written_as_color_image(invoke_predict, predictor, frame_paths):
    invoke_predict(*frame_paths[:2], "-o", "out.png", "--colour", "--colour-scale", 3)
    np.testing.assert_array_equal(read_pixels("out.png"), flow_picture(predictor(*frame_paths[:2]), 3))


def test_directory_output_resumes_and_rejects_changed_settings(
    invoke_predict, predictor, frame_paths, tmp_path
):
    arguments = "frames", "-o", "out", "--backward"
    invoke_predict(*arguments)
    assert {path.name for path in (tmp_path / "out").glob("*.flo")} == {"f8.flo", "f9.flo", "f10.flo"}
    modification_time = (tmp_path / "out/f8.flo").stat().st_mtime_ns
    (tmp_path / "out/backward/f9.flo").unlink()
    invoke_predict(*arguments)
    assert (tmp_path / "out/f8.flo").stat().st_mtime_ns == modification_time
    np.testing.assert_array_equal(read_flow("out/f9.flo"), predictor(frame_paths[1], frame_paths[2]))
    np.testing.assert_array_equal(read_flow("out/backward/f9.flo"), predictor(frame_paths[2], frame_paths[1]))
    invoke_predict(*arguments, "--iters", 1, error="iterations was 2, now 1")
    invoke_predict(*arguments, "--iters", 1, "--overwrite")
    invoke_predict(*arguments, error="iterations was 1, now 2")
    frame_paths[3].unlink()
    assert "not outputs of this job, such as f10.flo" in invoke_predict(*arguments, "--overwrite").stderr


def test_resumed_progress_includes_completed_pairs(invoke_predict, tmp_path):
    invoke_predict("frames", "-o", "out")
    (tmp_path / "out/f10.flo").unlink()
    assert "3/3 pairs" in invoke_predict("frames", "-o", "out").stderr


def test_directory_of_first_release_resumes(frame_paths, tmp_path):
    network = build_tiny_network()
    for parameter in network.parameters():
        torch.nn.init.constant_(parameter, 1 / 64)
    weights = save_network(network, tmp_path / "constant.safetensors")
    # The first release wrote this record. The digest depends on the repr of the network's config.
    record = {
        "backward": False,
        "occlusion": False,
        "colour": False,
        "colour_scale": None,
        "format": ".flo",
        "warm_start": False,
        "frames": [[path.name, path.stat().st_size, path.stat().st_mtime_ns] for path in frame_paths],
        "weights": "RAFT at 1/16, dc38dde871ea",
        "iterations": 2,
        "precision": "fp32",
    }
    (tmp_path / "out").mkdir()
    (tmp_path / "out/.prediction.json").write_text(json.dumps(record))
    (tmp_path / "out/f8.flo").write_text("completed")
    invoke_flowtrain("predict", "frames", "-o", "out", "--weights", weights, "--precision", "fp32")
    assert (tmp_path / "out/f8.flo").read_text() == "completed"
    assert read_flow("out/f9.flo").shape == read_flow("out/f10.flo").shape == (35, 50, 2)


def test_concurrent_job_in_same_directory_is_rejected(invoke_predict, tmp_path, monkeypatch):
    write_flow = prediction_writer.flow_files.write_flow

    def start_second_job_and_write(path, flow):
        invoke_predict("frames", "-o", "out", "--overwrite", error="Another command is writing to out")
        return write_flow(path, flow)

    monkeypatch.setattr(prediction_writer.flow_files, "write_flow", start_second_job_and_write)
    invoke_predict("frames", "-o", "out")
    names = {path.name for path in (tmp_path / "out").iterdir()}
    assert names == {".prediction.json", "f8.flo", "f9.flo", "f10.flo"}


def test_symlinked_input_frames_are_not_overwritten(invoke_predict, frame_paths, tmp_path):
    (tmp_path / "links").mkdir()
    for path in frame_paths:
        (tmp_path / "links" / path.name).symlink_to(path)
    invoke_predict("links", "-o", "frames", "--colour", "--overwrite", error="contains input frames")


def test_video_is_written_as_flow_files_and_as_color_video(invoke_predict, predictor, frame_paths, tmp_path):
    with write_video("in.mp4", Fraction(24000, 1001)) as write_frame:
        for path in frame_paths:
            write_frame(read_pixels(path))
    with read_video("in.mp4") as video:
        input_frames = list(video.frames)
    invoke_predict("in.mp4", "-o", "out", "--format", "npy")
    flow = np.load("out/000002.npy")
    np.testing.assert_array_equal(flow, predictor(input_frames[2].pixels, input_frames[3].pixels))

    invoke_predict("in.mp4", "-o", "out.mp4", "--occlusion", "--colour-scale", 20)
    with read_video("out.mp4") as video:
        output_frames = list(video.frames)
    assert [frame.seconds for frame in output_frames] == [frame.seconds for frame in input_frames[:3]]
    assert np.abs(output_frames[2].pixels - flow_picture(flow, 20).astype(int)).mean() < 3
    assert (tmp_path / "out_occlusion.mp4").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("frames/f8.png small.png -o out.flo", "50x35 but the second is 8x8"),
        ("frames/f8.png notes.txt -o out.flo", "not an image"),
        ("frames/f8.png frames/f9.png -o out.txt", "Flow files end in"),
        ("frames/f8.png frames/f9.png -o out.flo --colour", "Cannot write a color image"),
        ("frames/f8.png frames/f9.png -o small.png", "--overwrite"),
        ("frames/f8.png frames/f9.png -o frames/f9.png --overwrite", "one of the inputs"),
        ("frames -o frames --colour --overwrite", "contains input frames"),
        ("frames -o out.flo", "cannot hold the flows of a sequence"),
        ("frames -o out.avi", "a video that ends in"),
        ("frames -o notes.txt --overwrite", "cannot hold the flows of a sequence"),
        ("frames/f8.png frames/f9.png -o frames", "such as frames/flow.flo"),
        ("frames -o .", "contains other files"),
        ("small.png -o out.flo", "requires two frames"),
        ("notes.txt -o out", "notes.txt"),
    ],
)
def test_invalid_arguments_are_rejected_without_modifying_files(invoke_predict, tmp_path, arguments, message):
    def read_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    write_image("small.png", np.zeros((8, 8), np.uint8))
    (tmp_path / "notes.txt").write_text("no image")
    expected_tree = read_tree()
    invoke_predict(*arguments.split(), error=message)
    assert read_tree() == expected_tree


def test_frame_size_mismatch_leaves_no_partial_video(invoke_predict, frame_paths, tmp_path):
    write_image(frame_paths[3], np.zeros((8, 8), np.uint8))
    invoke_predict("frames", "-o", "out.mp4", error="f11.png is 8x8")
    assert [path.name for path in tmp_path.iterdir()] == ["frames"]


def test_packaged_weights_are_default_even_if_run_exists(frame_paths, flow_weights, tmp_path):
    (run_directory := tmp_path / "runs/flow").mkdir(parents=True)
    (run_directory / "run.json").write_text('{"version": 1, "kind": "flow", "phases": {"stage0": {}}}')
    shutil.copy(flow_weights, run_directory / "stage0.safetensors")
    arguments = "predict", *frame_paths[:2]
    assert "packaged.safetensors" in invoke_flowtrain(*arguments, "-o", "a.flo").stderr
    assert (
        "stage0.safetensors" in invoke_flowtrain(*arguments, "-o", "b.flo", "--weights", run_directory).stderr
    )


def test_input_behind_a_chain_of_links_is_not_replaced(invoke_predict, frame_paths, tmp_path):
    for directory in ("out", "links"):
        (tmp_path / directory).mkdir()
    for path in frame_paths:
        (tmp_path / "out" / path.name).symlink_to(path)
        (tmp_path / "links" / path.name).symlink_to(tmp_path / "out" / path.name)
    invoke_predict("links", "-o", "out", "--format", "png", "--overwrite", error="is one of the inputs")
    invoke_predict("links/f8.png", "links/f9.png", "-o", frame_paths[0], "--overwrite", error="of the inputs")


def test_resume_keeps_an_edited_output(invoke_predict, tmp_path):
    invoke_predict("frames", "-o", "out")
    (tmp_path / "out/f8.flo").unlink()
    (tmp_path / "out/f9.flo").write_text("edited")
    invoke_predict("frames", "-o", "out")
    assert (tmp_path / "out/f8.flo").exists() and (tmp_path / "out/f9.flo").read_text() == "edited"


def test_directory_with_a_missing_frame_is_rejected(invoke_predict, frame_paths):
    frame_paths[2].unlink()
    invoke_predict("frames", "-o", "out", error="between f9.png and f11.png")
