"""Timestamps, colors and geometry are preserved."""

import ctypes
import re
from contextlib import contextmanager
from fractions import Fraction
from itertools import islice

import av
import numpy as np
import pytest
from av.codec.context import Flags

from longflow.errors import LongflowError
from longflow.images import read_pixels, write_image
from longflow.vfi.video import Output, interpolate_video, video_writer
from longflow.video import read_video
from longflow.video.encoder import EncoderConfig
from longflow.video.frame_format import FrameFormat
from support.synthetic import require_real_data
from support.video import (
    decode_frames,
    get_samples,
    interpolate_file,
    make_cross_fade_interpolator,
    make_gray_frames,
    make_pan_frames,
    read_duration,
    read_gray_levels,
    read_timestamps,
    write_clip,
)

FILM_RATE = Fraction(24000, 1001)
LOSSLESS = Output(codec="ffv1")
TAGS = [
    {},
    {"colorspace": 1, "color_primaries": 1, "color_trc": 1, "color_range": 2},
    {"colorspace": 6, "color_primaries": 6, "color_trc": 6, "color_range": 1},
    {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 1, "pix_fmt": "yuv420p10le"},
]


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(video_writer, "SEGMENT_FRAME_COUNT", 5)  # so that every test joins segments


@contextmanager
def fill_allocations_with(byte):
    set_option, perturb = getattr(ctypes.CDLL(None), "mallopt", None), -6
    if set_option is None:
        pytest.skip("this C library cannot fill allocations")
    set_option(perturb, 255 - byte)
    try:
        yield
    finally:
        set_option(perturb, 0)


def assert_same_frames(actual, expected):
    assert len(actual) == len(expected)
    assert all(np.array_equal(get_samples(a), get_samples(b)) for a, b in zip(actual, expected, strict=True))


@pytest.mark.parametrize("source", ["in.mp4", "in.mkv", "in.avi", "in.ts"])
def test_film_rate_and_duration_stay_exact(source):
    out = interpolate_file(write_clip(source, make_pan_frames(6), FILM_RATE), "out.mp4", factor=3)
    assert read_timestamps(out) == [index / (3 * FILM_RATE) for index in range(18)]
    assert read_duration(out) == pytest.approx(6 / FILM_RATE, abs=1e-3)


@pytest.mark.parametrize(("fps", "frame_count"), [(60, 30), (Fraction(30000, 1001), 15), (10, 5)])
def test_fps_resamples_to_constant_rate(fps, frame_count):
    out = interpolate_file(write_clip("in.mp4", make_gray_frames(range(20, 200, 15)), 24), "out.mp4", fps=fps)
    assert read_timestamps(out) == [index / Fraction(fps) for index in range(frame_count)]
    assert read_gray_levels(out) == pytest.approx(
        [min(20 + 15 * 24 * index / fps, 185) for index in range(frame_count)], abs=2
    )
    assert read_duration(out) == pytest.approx(0.5, abs=1e-3)


def test_variable_rate_takes_t_from_timestamps():
    ticks = [0, 1, 4, 6, 7]
    source = write_clip("in.mp4", make_gray_frames([20 + 20 * tick for tick in ticks]), 30, ticks=ticks)
    assert [time * 60 for time in read_timestamps(interpolate_file(source, "doubled.mp4"))] == [
        0,
        1,
        2,
        5,
        8,
        10,
        12,
        13,
        14,
        15,
    ]
    assert read_gray_levels(interpolate_file(source, "steady.mp4", fps=60))[:15] == pytest.approx(
        range(20, 170, 10), abs=2
    )


def test_cuts_are_held_by_default():
    out = decode_frames(
        interpolate_file(
            write_clip("in.mp4", make_pan_frames(3) + make_pan_frames(3, seed=1)), "out.mkv", LOSSLESS
        )
    )
    assert [
        np.array_equal(get_samples(out[index]), get_samples(out[index + 1])) for index in range(0, 12, 2)
    ] == [
        0,
        0,
        1,
        0,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("pixels", "size", "out", "output"),
    [
        ("yuv420p", (33, 47), "out.mkv", LOSSLESS),
        ("yuv422p10le", (32, 48), "out.mkv", LOSSLESS),
        ("yuv411p", (32, 48), "out.mkv", LOSSLESS),
        ("gray16le", (31, 48), "out.mkv", LOSSLESS),
        ("gbrp10le", (32, 48), "out.mkv", LOSSLESS),
        ("yuv420p10le", (32, 48), "out.mp4", Output(crf=0)),
        ("yuv420p", (64, 64), "out.mov", Output(codec="hevc", crf=0)),
        ("yuv444p", (33, 47), "out.webm", Output(crf=0)),
    ],
)
def test_lossless_codecs_keep_input_frames_bit_exact(pixels, size, out, output):
    source = write_clip("in.mkv", make_pan_frames(4, size=size), codec="ffv1", pix_fmt=pixels)
    input_frames, output_frames = decode_frames(source), decode_frames(interpolate_file(source, out, output))
    assert_same_frames(output_frames[::2], input_frames)
    error = np.abs(
        get_samples(output_frames[1]) - (get_samples(input_frames[0]) + get_samples(input_frames[1])) / 2
    )
    assert np.percentile(error, 99) <= 0.5 + 2 ** FrameFormat.from_av_frame(input_frames[0]).bit_depth / 2**14


@pytest.mark.parametrize("width", [18, 32, 64, 66])
def test_narrow_hevc_does_not_read_uninitialized_memory(width):
    slanted_pan = [
        np.roll(image, -index, axis=0)
        for index, image in enumerate(make_pan_frames(6, step=1, size=(64, width)))
    ]
    input_frames = decode_frames(write_clip("in.mkv", slanted_pan, codec="ffv1"))
    encoder_config = EncoderConfig.select(
        "out.mkv", FrameFormat.from_av_frame(input_frames[0]), FILM_RATE, 1 / FILM_RATE, "hevc", crf=0
    )
    with fill_allocations_with(128), av.open("out.mkv", "w") as container:
        stream = encoder_config.add_stream(container)
        for index, av_frame in enumerate(input_frames):
            container.mux(stream.encode(encoder_config.prepare_frame(av_frame, index)))
        container.mux(stream.encode())
    assert_same_frames(decode_frames("out.mkv"), input_frames)


def test_single_block_hevc_is_rejected():
    with pytest.raises(LongflowError, match="wider than 16 px"):
        interpolate_file(
            write_clip("in.mkv", make_pan_frames(2, size=(32, 16)), codec="ffv1"),
            "out.mov",
            Output(codec="hevc"),
        )


def test_full_range_jpeg_video_stays_bit_exact():
    source = write_clip("in.avi", make_pan_frames(2), codec="mjpeg", pix_fmt="yuvj422p", color_range=2)
    output_frames = decode_frames(interpolate_file(source, "out.mkv", LOSSLESS))
    assert_same_frames(output_frames[::2], decode_frames(source))
    assert output_frames[0].color_range == 2
    decoded_rgb = decode_frames(interpolate_file(source, "out.mov", Output(codec="prores")))[0].to_ndarray(
        format="rgb24"
    )
    assert np.abs(decoded_rgb.astype(int) - output_frames[0].to_ndarray(format="rgb24")).mean() < 3


@pytest.mark.parametrize("tags", TAGS)
def test_bit_depth_and_color_tags_are_kept_without_flicker(tags):
    source = write_clip("in.mkv", make_pan_frames(1) * 2, codec="ffv1", **tags)
    input_frames = decode_frames(source)[0]
    assert_same_frames(decode_frames(interpolate_file(source, "exact.mkv", LOSSLESS)), [input_frames] * 4)
    for out in "out.mp4", "out.webm":
        output_frames = decode_frames(interpolate_file(source, out))[1]
        assert (
            FrameFormat.from_av_frame(output_frames).bit_depth
            == FrameFormat.from_av_frame(input_frames).bit_depth
        )
        for tag in set(tags) - {"pix_fmt"}:
            assert getattr(output_frames, tag) == tags[tag]
        assert abs(np.mean(get_samples(output_frames) - get_samples(input_frames))) < 0.25 * 2 ** (
            FrameFormat.from_av_frame(input_frames).bit_depth - 8
        )


@pytest.mark.parametrize("codec", ["h264", "hevc", "av1"])
def test_hdr_mastering_metadata_is_kept(codec):
    hdr = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,50)", "1000,400"

    def add_hdr_metadata(container):
        parameters = "mastering-display={}:cll={}".format(*hdr)
        container.streams.video[0].codec_context.options = {"x264-params": parameters}

    source = write_clip("in.mp4", make_pan_frames(2, size=(64, 64)), extras=add_hdr_metadata, **TAGS[-1])
    with read_video(interpolate_file(source, "out.mp4", Output(codec))) as video:
        actual, expected = (
            [*map(int, re.findall("[0-9]+", str(text)))] for text in (video.frame_format.hdr, hdr)
        )
    assert actual == pytest.approx(expected, abs=int(codec == "av1"))  # AV1 stores binary fractions


def test_super_white_levels_are_kept():
    with av.open("in.mkv", "w") as container:
        stream = container.add_stream("ffv1", 25, width=256, height=2, pix_fmt="yuv444p")
        ramp = np.stack([np.tile(np.arange(256), (2, 1)), *np.full((2, 2, 256), 128)]).astype(np.uint8)
        for _ in range(2):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(ramp, "yuv444p")))
    assert np.array_equal(
        decode_frames(interpolate_file("in.mkv", "out.mkv", LOSSLESS))[1].to_ndarray(), ramp
    )


@pytest.mark.parametrize(
    ("out", "codec", "name"),
    [
        ("out.mp4", None, "h264"),
        ("out.MOV", None, "h264"),
        ("a: 100%d.mkv", None, "h264"),
        ("out.webm", None, "vp9"),
        ("out.mp4", "hevc", "hevc"),
        ("out.mp4", "av1", "av1"),
        ("out.mov", "prores", "prores"),
    ],
)
@pytest.mark.parametrize("size", [(64, 80), (65, 79)])
def test_each_codec_matches_input_at_even_and_odd_sizes(out, codec, name, size):
    source = write_clip("in.mkv", make_pan_frames(4, size=size), codec="ffv1")
    output_frames = decode_frames(interpolate_file(source, out, Output(codec)))
    with av.open(f"file:{out}") as container:
        assert container.streams.video[0].codec_context.codec.canonical_name == name
    assert len(output_frames) == 8
    for a, b in zip(output_frames[::2], decode_frames(source), strict=True):
        assert np.abs(a.to_ndarray(format="gray").astype(int) - b.to_ndarray(format="gray")).mean() < 2.5


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
def test_rotation_and_pixel_aspect_are_applied(degrees, out):
    def set_rotation(container):
        container.streams.video[0].set_display_rotation(degrees)

    source = write_clip(
        "in.mov", make_pan_frames(2), extras=set_rotation, sample_aspect_ratio=Fraction(3, 2), colorspace=1
    )
    output_frames = decode_frames(interpolate_file(source, out, Output(crf=0)))[0]
    luma = decode_frames(source)[0].to_ndarray()[:32]
    assert np.array_equal(output_frames.to_ndarray()[: output_frames.height], np.rot90(luma, degrees // 90))
    assert (output_frames.rotation, output_frames.colorspace) == (0, 1)
    with av.open(out) as container:
        assert container.streams.video[0].sample_aspect_ratio == Fraction(3, 2) ** (
            -1 if degrees % 180 else 1
        )


def test_interlaced_video_is_deinterlaced():
    odd = np.arange(32)[:, None, None] % 2
    interlaced_frames = [
        np.where(odd, late, early)
        for early, late in np.reshape(make_pan_frames(8, step=6), (4, 2, 32, 48, 3))
    ]
    source = write_clip("in.mkv", interlaced_frames, flags=Flags.interlaced_dct | Flags.global_header)
    before, after = (
        np.abs(np.diff(decode_frames(path)[index].to_ndarray()[:32].astype(int), axis=0)).mean()
        for path, index in [(source, 1), (interpolate_file(source, "out.mp4"), 2)]
    )
    assert after < 0.6 * before


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_frame_directories_are_read_in_natural_order_and_written_exactly(dtype, tmp_path):
    images = [
        image.astype(dtype) * (np.iinfo(dtype).max // 256 + 1) for image in make_pan_frames(3, size=(33, 47))
    ]
    for index, image in zip((9, 10, 11), images, strict=True):
        write_image(f"in/frame{index}.png", image)
    interpolate_file("in", "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [
        f"00000{index}.png" for index in range(6)
    ]
    assert np.abs(read_pixels("out/000001.png") - np.mean(images[:2], axis=0)).max() <= 0.6
    with read_video(interpolate_file("in", "out.mkv", LOSSLESS)) as video:
        for index, frame in enumerate(islice(video.frames, 0, None, 2)):
            assert np.array_equal(frame.pixels, images[index])
            assert np.array_equal(read_pixels(f"out/00000{2 * index}.png"), images[index])


def test_image_colors_survive_video_round_trip():
    color = np.full((32, 48, 3), (200, 60, 30), np.uint8)
    for index in range(2):
        write_image(f"in/{index}.png", color)
    interpolate_video(make_cross_fade_interpolator(), "in", "out.mp4", input_fps=12)
    assert read_timestamps("out.mp4") == [Fraction(index, 24) for index in range(4)]
    assert (decode_frames("out.mp4")[0].format.name, decode_frames("out.mp4")[0].colorspace) == ("yuv420p", 1)
    interpolate_file("out.mp4", "back")
    assert np.abs(read_pixels("back/000001.png").astype(int) - color).max() <= 2


@pytest.mark.parametrize("name", ["h264_10bits.mp4", "var_fps_video.mp4", "nasa_13013.mp4"])
def test_real_clips_keep_frames_and_timestamps(name):
    source = require_real_data(f"video/clips/{name}")
    with (
        read_video(source) as input_frames,
        read_video(interpolate_file(source, "out.mp4", Output(crf=0), factor=1)) as output_frames,
    ):
        for a, b in zip(input_frames.frames, output_frames.frames, strict=True):
            assert a.seconds == b.seconds
            assert np.array_equal(get_samples(a.av_frame), get_samples(b.av_frame))


def test_missing_frames_of_a_sequence_are_interpolated(tmp_path):
    for number in 0, 1, 4:
        write_image(f"in/{number}.png", make_gray_frames([100 + 10 * number])[0])
    interpolate_file("in", "out")
    levels = [read_pixels(path).mean() for path in sorted((tmp_path / "out").iterdir())]
    assert levels == [*range(100, 145, 5), 140]
