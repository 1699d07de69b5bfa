"""`vfi interpolate` on videos: options, errors and resuming."""

import gc
import json
import logging
import signal
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from click.testing import CliRunner
from filelock import FileLock
from PIL import Image

from longflow.config import to_dict
from longflow.errors import LongflowError
from longflow.images import write_image
from longflow.io.weights import save_weights
from longflow.vfi import KIND
from longflow.vfi.cli import main
from longflow.vfi.video import Output, Timing, frame_range, interpolate_video, video_writer
from support.cli import invoke_cli
from support.video import (
    decode_frames,
    get_samples,
    make_cross_fade_interpolator,
    make_cross_fade_model,
    make_pan_frames,
    make_tone_track,
    measure_tone,
    read_timestamps,
    write_clip,
)

WORK_DIRECTORY = Path(".out.mp4.unfinished")
KILLED_AT_THE_TENTH_FRAME = """
import os, signal, sys
from longflow.vfi.cli import main
from longflow.vfi.video import video_writer

video_writer.SEGMENT_FRAME_COUNT, write = 4, video_writer.VideoWriter.write
video_writer.VideoWriter.write = lambda self, *frame: (
    os.kill(os.getpid(), signal.SIGKILL) if self.frame_count == 10 else write(self, *frame)
)
main(sys.argv[1:])
"""


def run_interpolate(arguments, exit_code=0):
    command = f"interpolate {arguments} --weights model.safetensors --precision fp32"
    return invoke_cli(main, command, exit_code=exit_code)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    """Change to a directory with in.mp4 (8 frames and audio) and model.safetensors."""
    monkeypatch.chdir(tmp_path)
    write_clip(
        "in.mp4",
        make_pan_frames(8),
        extras=make_tone_track("aac", 0.32, onset=0.1),
        options={"movflags": "faststart"},
    )
    model = make_cross_fade_model()
    save_weights("model.safetensors", model, KIND, to_dict(model.config), {})
    return tmp_path


def make_observed_interpolator(on_frame):
    """Return an interpolator that calls `on_frame` with the index of each frame that it encodes."""
    interpolator, encoded_frames = make_cross_fade_interpolator(), []
    encode = interpolator.encode_tensor

    def encode_and_notify(*tensors):
        on_frame(len(encoded_frames))
        encoded_frames.append(None)
        return encode(*tensors)

    interpolator.encode_tensor = encode_and_notify
    return interpolator


def run_until_interrupt(out, *settings):
    def raise_interrupt(frame_index):
        if frame_index == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interpolate_video(make_observed_interpolator(raise_interrupt), "in.mp4", out, *settings)
    assert not Path(out).exists()


def assert_same_video(actual, expected):
    assert read_timestamps(actual) == read_timestamps(expected)
    assert np.array_equal(
        *([get_samples(av_frame) for av_frame in decode_frames(path)] for path in (actual, expected))
    )


def test_default_doubles_frame_rate_and_logs_progress(working_directory):
    result = run_interpolate("in.mp4 -o out.mp4")
    assert result.stdout == "out.mp4\n"
    assert "16/16 frames" in result.stderr
    assert read_timestamps("out.mp4") == [Fraction(index, 50) for index in range(16)]
    assert {path.name for path in working_directory.iterdir()} == {"in.mp4", "out.mp4", "model.safetensors"}


@pytest.mark.parametrize(
    ("text", "rate"),
    [("59.94", Fraction(60000, 1001)), ("30000/1001", Fraction(30000, 1001)), ("12.5", 12.5)],
)
def test_fps_accepts_decimals_and_fractions(text, rate):
    run_interpolate(f"in.mp4 -o out.mp4 --fps {text}")
    assert read_timestamps("out.mp4")[1] == 1 / Fraction(rate)


def test_killed_job_leaves_no_output_and_resumes_from_last_segment(monkeypatch):
    command = "interpolate in.mp4 -o out.mp4 --weights model.safetensors --precision fp32"
    killed = subprocess.run(
        [sys.executable, "-c", KILLED_AT_THE_TENTH_FRAME, *command.split()], capture_output=True
    )
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert [path.name for path in Path().rglob("*.mp4")] == ["in.mp4"]
    monkeypatch.setattr(video_writer, "SEGMENT_FRAME_COUNT", 4)
    assert "Resuming after 8 frames" in run_interpolate("in.mp4 -o out.mp4").stderr
    run_interpolate("in.mp4 -o uninterrupted.mp4")
    assert_same_video("out.mp4", "uninterrupted.mp4")
    assert measure_tone("out.mp4") == measure_tone("in.mp4")
    assert not WORK_DIRECTORY.exists()


@pytest.mark.parametrize(("out", "output"), [("out.mp4", Output(crf=0)), ("out", Output())])
def test_interrupted_job_repeats_no_work(out, output, caplog):
    caplog.set_level(logging.INFO)
    run_until_interrupt(out, Timing(fps=60), output)
    encoded_indices = []
    assert (
        interpolate_video(
            make_observed_interpolator(encoded_indices.append), "in.mp4", out, Timing(fps=60), output
        )
        == 19
    )
    assert "Resuming after 8 frames" in caplog.text
    assert len(encoded_indices) == 5
    interpolate_video(
        make_cross_fade_interpolator(), "in.mp4", f"uninterrupted-{out}", Timing(fps=60), output
    )
    if out == "out":
        actual, expected = (
            [path.read_bytes() for path in sorted(Path(name).iterdir())]
            for name in (out, "uninterrupted-out")
        )
        assert actual == expected
    else:
        assert_same_video(out, f"uninterrupted-{out}")


@pytest.mark.parametrize("change", ["--factor 3", "--crf 30", "--tta", "input", "version"])
def test_resume_with_different_settings_is_rejected_and_keeps_segments(change):
    run_until_interrupt("out.mp4")
    if change == "input":
        write_clip("in.mp4", make_pan_frames(8, seed=1))
    if change == "version":
        record = json.loads((WORK_DIRECTORY / "job.json").read_text())
        (WORK_DIRECTORY / "job.json").write_text(json.dumps({**record, "format version": 99}))
    command = f"in.mp4 -o out.mp4 {change if change[0] == '-' else ''}"
    assert "was created with different settings" in run_interpolate(command, 1).stderr
    assert any(WORK_DIRECTORY.glob("done/*.packets"))
    assert "Resuming" not in run_interpolate(f"{command} --overwrite").stderr


def test_corrupt_segment_error_names_file():
    run_until_interrupt("out.mp4")
    (segment,) = WORK_DIRECTORY.glob("done/*.packets")
    segment.write_bytes(segment.read_bytes()[:-3])
    assert f"{segment.name} is corrupt; delete it" in run_interpolate("in.mp4 -o out.mp4", 1).stderr


def run_with_pipes(arguments, stream):
    command = f"interpolate {arguments} --weights model.safetensors --precision fp32"
    return CliRunner().invoke(main, command.split(), input=stream, catch_exceptions=False)


def test_y4m_pipes_give_the_same_stream_as_files():
    run_interpolate("in.mp4 -o in.y4m --factor 1 --end 3f")
    run_interpolate("in.y4m -o out.y4m")
    stream = Path("in.y4m").read_bytes()
    result = run_with_pipes("- -o -", stream)
    assert result.stdout_bytes == Path("out.y4m").read_bytes()
    assert "cannot resume" in result.stderr
    assert read_timestamps("out.y4m") == [Fraction(index, 50) for index in range(6)]
    assert np.array_equal(*(get_samples(decode_frames(path)[0]) for path in ("in.mp4", "out.y4m")))
    assert "ends within frame 2" in run_with_pipes("- -o out.mp4", stream[:-9]).stderr
    assert "expected a YUV4MPEG stream" in run_with_pipes("- -o out.mp4", b"a,b\n").stderr
    assert not WORK_DIRECTORY.exists()
    assert not Path("-").exists()


def test_several_inputs_load_the_model_once_and_resume_at_the_unfinished_one():
    write_clip("short.mp4", make_pan_frames(2))
    Path("later.mp4").write_text("not copied yet")
    arguments = "short.mp4 later.mp4 -o out/{name}.mkv"
    assert "text file" in run_interpolate(arguments, 1).stderr
    write_clip("later.mp4", make_pan_frames(2))
    result = run_interpolate(arguments)
    assert "short.mkv, which is already finished" in result.stderr
    assert result.stderr.count("Interpolation weights") == 1
    assert {path.name for path in Path("out").iterdir()} == {"short.mkv", "later.mkv"}
    assert "--overwrite" in run_interpolate(arguments, 1).stderr
    assert "would both be written" in run_interpolate("short.mp4 out/short.mkv -o {name}.mov", 1).stderr
    assert "one of the inputs" in run_interpolate("short.mp4 later.mp4 -o . --overwrite", 1).stderr


@pytest.mark.parametrize("out", ["out.gif", "out.y4m", "out.%d.exr"])
def test_other_outputs_resume(out, caplog):
    caplog.set_level(logging.INFO)
    run_until_interrupt(out)
    for name in out, out.replace("out", "expected"):
        interpolate_video(make_cross_fade_interpolator(), "in.mp4", name)
    assert "Resuming after" in caplog.text
    actual, expected = (
        [path.read_bytes() for path in sorted(Path().glob(f"{stem}.*"))] for stem in ("out", "expected")
    )
    assert actual == expected != []


def test_two_images_keep_their_alpha():
    Image.new("RGBA", (8, 8), (255, 0, 255, 0)).save("a.png")
    Image.new("RGBA", (8, 8), (0, 200, 0, 200)).save("b.png")
    run_interpolate("a.png b.png")
    assert Image.open("middle.png").getpixel((4, 4)) == (0, 200, 0, 100)


def test_locked_output_rejects_second_job():
    with FileLock(WORK_DIRECTORY / "lock"):
        assert "Another job" in run_interpolate("in.mp4 -o out.mp4", 1).stderr


def test_output_is_replaced_only_with_overwrite(working_directory):
    before = Path("in.mp4").read_bytes()
    Path("link.mp4").symlink_to("in.mp4")
    for out in "in.mp4", "link.mp4":
        assert "one of the inputs" in run_interpolate(f"in.mp4 -o {out} --overwrite", 1).stderr
    assert Path("in.mp4").read_bytes() == before
    with pytest.raises(LongflowError, match="--overwrite"):  # even if it appears while the job runs
        interpolate_video(
            make_observed_interpolator(lambda _: Path("out.mp4").write_text("mine")), "in.mp4", "out.mp4"
        )
    assert "--overwrite" in run_interpolate("in.mp4 -o out.mp4", 1).stderr
    assert Path("out.mp4").read_text() == "mine"
    run_interpolate("in.mp4 -o out.mp4 --overwrite")
    assert len(read_timestamps("out.mp4")) == 16


def test_output_directory_is_replaced_only_if_it_contains_frames_alone():
    run_interpolate("in.mp4 -o out --factor 3")
    assert "--overwrite" in run_interpolate("in.mp4 -o out", 1).stderr
    assert "one of the inputs" in run_interpolate("out -o out --overwrite", 1).stderr
    run_interpolate("in.mp4 -o out --overwrite")
    assert len(list(Path("out").iterdir())) == 16
    Path("out/notes.txt").write_text("mine")
    assert "notes.txt" in run_interpolate("in.mp4 -o out --overwrite", 1).stderr


def test_frames_linked_into_output_directory_are_not_replaced():
    run_interpolate("in.mp4 -o out --factor 1")
    Path("links").mkdir()
    for path in Path("out").iterdir():
        Path("links", path.name).symlink_to(path.resolve())
    assert "one of the inputs" in run_interpolate("links -o out --overwrite", 1).stderr


def find_live_frames():
    """Return the live frames by id. The garbage collector tracks only the objects that refer to them."""
    return {id(item): item for item in gc.get_referents(*gc.get_objects()) if type(item) is av.VideoFrame}


def test_live_frame_count_is_bounded(monkeypatch):
    monkeypatch.setattr(frame_range, "WORKER_COUNT", 2)
    clip, counts = write_clip("long.mp4", make_pan_frames(60)), []
    preexisting_frames = (
        find_live_frames()
    )  # in the tracebacks of other tests; held here, so that no id is used again

    def count_frames(frame_index):
        if (
            frame_index == 30
        ):  # well before the end, where the decoder flushes a frame for each of its threads
            counts.append(len(find_live_frames().keys() - preexisting_frames.keys()))

    interpolate_video(make_observed_interpolator(count_frames), clip, "out.mp4")
    assert 2 <= counts[0] <= 16  # the queues' limits allow no more, however the threads are scheduled


def test_exif_rotated_frames_match_upright_size():
    first, second = make_pan_frames(2)
    write_image("photos/1.png", first)
    orientation = Image.Exif()
    orientation[274] = 6
    for name in "2.jpg", "3.png", "4.tif", "5.webp":
        Image.fromarray(np.rot90(second)).save(f"photos/{name}", exif=orientation)
    run_interpolate("photos -o out.mp4")
    assert [(av_frame.width, av_frame.height) for av_frame in decode_frames("out.mp4")] == [(48, 32)] * 10


def write_invalid_input(name):
    stem, path = name.split(".")[0], Path(name)
    if stem == "half":
        write_clip(
            name,
            make_pan_frames(30),
            codec="mpeg4",
            options={"movflags": "faststart"} if "mp4" in name else None,
        )
        path.write_bytes(path.read_bytes()[: path.stat().st_size * 2 // 3])
    elif stem == "text":
        path.write_text("not a video\n" * 200)
    elif stem == "one":
        write_image(name, make_pan_frames(1)[0]) if "png" in name else write_clip(name, make_pan_frames(1))
    elif stem == "sound":
        with av.open(name, "w") as container:
            container.mux(make_tone_track("aac", 0.1, onset=0)(container)())
    elif stem == "mixed":
        write_image("mixed/1.png", make_pan_frames(1)[0])
        write_image("mixed/2.png", make_pan_frames(1, size=(20, 20))[0])
    elif stem == "ycgco":
        with av.open(name, "w") as container:
            stream = container.add_stream("libx264", 25, {"colorspace": "ycgco"}, width=48, height=32)
            for _ in range(2):
                container.mux(stream.encode(av.VideoFrame(48, 32, "yuv420p")))
            container.mux(stream.encode())
    elif stem == "empty":
        path.mkdir()
    elif stem == "huge":
        Path("huge").mkdir()
        for index in range(2):
            Image.new("1", (5000, 3000)).save(f"huge/{index}.png")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("half.mp4", "is truncated"),
        ("half.mov", "is truncated, or its recording was not finished"),
        ("half.mkv", "is truncated"),
        ("half.avi", "is truncated"),
        ("text.mp4", "not a video"),
        ("text.txt", "no video stream"),
        ("sound.m4a", "no video stream"),
        ("absent.mp4", "No such file"),
        ("one.mp4", "single frame"),
        ("one.png", "single frame"),
        ("mixed", "1.png is 48x32 and 2.png is 20x20"),
        ("empty", "contains no images"),
        ("huge", "5000x3000"),
        ("in.mp4 -o out.avi", "unsupported suffix .avi"),
        ("in.mp4 -o out.png", "give two images"),
        ("in.mp4 -o out.webm --codec h264", "supports the codecs vp9, av1"),
        ("in.mp4 -o out --crf 3", "directory of image files"),
        ("in.mp4 --crf 99", "up to 51"),
        ("in.mp4 --codec av1 --crf 0", "no lossless mode"),
        ("in.mp4 --factor 2 --fps 60", "give only one of them"),
        ("in.mp4 --factor 0", "from 1 to 1000"),
        ("in.mp4 --factor 100", "add --slow-motion"),
        ("in.mp4 --fps 20 --slow-motion", "would stretch time by 0.8"),
        ("in.mp4 --input-fps 30", "has timestamps"),
        ("in.mp4 --t 0.3", "--t is for two images"),
        ("in.mp4 smooth.mp4 --fps 60", "put -o before it"),
        ("ycgco.mkv -o out", "Cannot convert"),
        ("in.mp4 in.mp4 --fps 60", "there are 2 inputs"),
    ],
)
def test_invalid_input_gets_one_error_and_leaves_no_files(arguments, message, working_directory):
    write_invalid_input(arguments.split()[0])
    before = set(working_directory.iterdir())
    assert message in run_interpolate(f"-o out.mp4 {arguments}", 1).stderr.splitlines()[-1]
    assert set(working_directory.iterdir()) == before
