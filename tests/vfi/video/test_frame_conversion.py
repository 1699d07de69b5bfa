"""Alpha, linear light and image sequences."""

from pathlib import Path

import av
import numpy as np
import OpenEXR
import pytest
import torch
from PIL import Image

from longflow.errors import LongflowError
from longflow.vfi.network.motion import Motion
from longflow.vfi.video import Output, Timing, image_writer, interpolate_video
from longflow.video import read_video
from longflow.video.frame_format import get_planes, unpack_frame
from longflow.video.image_files import read_image_frame, write_image_frame
from support.video import (
    decode_frames,
    interpolate_file,
    make_cross_fade_interpolator,
    make_gray_frames,
    make_pan_frames,
    write_clip,
)

pytestmark = pytest.mark.usefixtures("segmented_job")
GREEN, HIDDEN_MAGENTA = (0, 200, 0, 255), (255, 0, 255, 0)


def write_rgba_sequence(lefts=(0, 8)):
    """Write a green bar of 24 px that starts at each of `lefts`."""
    Path("in").mkdir()
    for index, left in enumerate(lefts):
        image = np.full((32, 64, 4), HIDDEN_MAGENTA, np.uint8)
        image[:, left : left + 24] = GREEN
        Image.fromarray(image).save(f"in/{index}.png")
    return "in"


def read_row(source, frame_index=1):
    """Return the middle row of a frame, with straight alpha and sRGB values from 0 to 255."""
    with read_video(source) as video:
        pixels = unpack_frame(list(video.frames)[frame_index].av_frame)[16]
    return pixels * (255 / np.iinfo(pixels.dtype).max)


@pytest.mark.parametrize("out", ["out", "out.mov", "out.mkv", "out.webm", "out/%d.tif", "out/%d.dpx"])
def test_alpha_is_interpolated_premultiplied_and_kept(out):
    row = read_row(interpolate_file(write_rgba_sequence(), out, hold_cuts=False))
    assert row[[3, 16, 28, 50], 3] == pytest.approx([128, 255, 128, 0], abs=3)
    assert np.abs(row[[3, 16, 27], :3] - GREEN[:3]).max() < 12


def test_alpha_video_is_read_and_written_as_premultiplied_exr():
    interpolate_file(interpolate_file(write_rgba_sequence(), "in.mov", factor=1), "%d.exr", hold_cuts=False)
    row = OpenEXR.File("1.exr").channels()["RGBA"].pixels[16]
    assert np.abs(row[[3, 16, 50]] - [(0, 0.289, 0, 0.5), (0, 0.578, 0, 1), (0, 0, 0, 0)]).max() < 0.02


@pytest.mark.parametrize("out", ["out.mp4", "out.gif", "out.y4m", "out/%d.jpg"])
def test_output_without_alpha_never_shows_hidden_color(out):
    interpolate_file(write_rgba_sequence(), out)
    for frame_index in 0, 1:
        assert np.abs(read_row(out, frame_index)[[16, 50], :3] - [GREEN[:3], (0, 0, 0)]).max() < 8


def test_opaque_alpha_does_not_change_the_default_codec():
    Path("in").mkdir()
    for index, image in enumerate(make_pan_frames(2)):
        Image.fromarray(image).convert("RGBA").save(f"in/{index}.png")
    assert decode_frames(interpolate_file("in", "out.mov"))[0].format.name == "yuv420p"


def test_alpha_follows_the_motion_of_the_image(monkeypatch):
    interpolator = make_cross_fade_interpolator()
    flow = torch.tensor([-4.0, 0, 4, 0]).view(1, 4, 1, 1).expand(1, 4, 32, 64)
    motion = Motion(flow, torch.zeros(1, 1, 32, 64))
    monkeypatch.setattr(interpolator.model.network, "_estimate_fine_motion", lambda *_: (motion, None))
    interpolate_video(interpolator, write_rgba_sequence((8, 16)), "out", Timing(hold_cuts=False))
    assert np.array_equal(read_row("out")[:, 3], [0] * 12 + [255] * 24 + [0] * 28)


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_exr_keeps_values_above_one_and_its_precision(dtype):
    images = [(image / 8 - 1).astype(dtype) for image in make_pan_frames(2)]
    for index, image in enumerate(images):
        OpenEXR.File({}, {"RGB": image}).write(f"in.{1001 + index}.exr")
    interpolate_file("in.%04d.exr", "out.%03d.exr", Output(start_number=7))
    first, middle = (OpenEXR.File(f"out.00{number}.exr").channels()["RGB"].pixels for number in (7, 8))
    assert first.dtype == dtype
    assert np.array_equal(first, images[0])
    assert middle.max() > 20
    np.testing.assert_allclose(middle, np.mean(images, axis=0, dtype=np.float32), atol=0.02)


def test_exr_data_window_is_placed_in_the_display_window():
    windows = {"displayWindow": ((0, 0), (5, 3)), "dataWindow": ((2, -1), (3, 1))}
    header = {key: tuple(np.array(corner, np.int32) for corner in window) for key, window in windows.items()}
    OpenEXR.File(header, {"RGB": np.ones((3, 2, 3), np.float32)}).write("a.exr")
    expected = np.zeros((4, 6, 3))
    expected[:2, 2:4] = 1
    assert np.array_equal(unpack_frame(read_image_frame(Path("a.exr"))), expected)


def test_dpx_stays_10_bit():
    for index, level in enumerate((501, 541)):
        av_frame = av.VideoFrame(48, 32, "gbrp10le")
        for plane in get_planes(av_frame, np.uint16):
            plane[:] = level
        write_image_frame(Path(f"in/{index}.dpx"), av_frame)
    interpolate_file("in", "out")
    levels = [
        get_planes(read_image_frame(Path(f"out/00000{index}.dpx")), np.uint16)[0].mean() for index in range(3)
    ]
    assert levels == [501, 521, 541]


def test_image_job_resumes_at_the_first_file_that_a_concurrent_write_left_missing(monkeypatch):
    def write_except_third_frame(path, av_frame):
        if path.name == "000002.png":
            raise OSError("No space left on device")
        write_image_frame(path, av_frame)

    source = write_clip("in.mkv", make_gray_frames(range(50, 130, 20)), codec="ffv1", pix_fmt="bgr0")
    monkeypatch.setattr(image_writer, "WORKER_COUNT", 3)
    monkeypatch.setattr(image_writer, "write_image_frame", write_except_third_frame)
    with pytest.raises(OSError, match="No space"):
        interpolate_file(source, "out")
    assert Path(".out.unfinished/done/000003.png").exists()
    monkeypatch.setattr(image_writer, "write_image_frame", write_image_frame)
    interpolate_file(source, "out")
    assert [read_row("out", index)[0, 0] for index in range(8)] == [*range(50, 120, 10), 110]


def test_pattern_replaces_only_its_own_files_and_only_with_overwrite():
    source = write_clip("in.mp4", make_gray_frames([50, 70]))
    interpolate_file(source, "out/a%d.png", factor=3)
    Path("out/notes.txt").touch()
    with pytest.raises(LongflowError, match="--overwrite"):
        interpolate_file(source, "out/a%d.png")
    with pytest.raises(LongflowError, match="one of the inputs"):
        interpolate_video(make_cross_fade_interpolator(), "out", "out/a%d.png", overwrite=True)
    interpolate_video(make_cross_fade_interpolator(), source, "out/a%d.png", overwrite=True)
    assert {path.stem for path in Path("out").iterdir()} == {"a0", "a1", "a2", "a3", "notes"}


@pytest.mark.parametrize("out", ["out.mp4", "out"])
def test_compare_shows_the_held_input_beside_the_result(out):
    images = [image[:, :47].copy() for image in make_gray_frames([100, 140])]
    interpolate_file(write_clip("in.mkv", images, codec="ffv1"), out, Output(compare=True))
    row = read_row(out)
    assert len(row) == 94
    assert row[[20, 70], 0] == pytest.approx([100, 120], abs=2)
