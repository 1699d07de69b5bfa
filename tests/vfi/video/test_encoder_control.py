"""Pixel formats, encoder options and encoders beyond the defaults."""

from fractions import Fraction

import av
import pytest

from longflow.errors import LongflowError
from longflow.vfi.video import Output, video_writer
from longflow.video.encoder import EncoderConfig
from longflow.video.frame_format import FrameFormat
from support.video import (
    decode_frames,
    interpolate_file,
    make_gray_frames,
    make_pan_frames,
    read_gray_levels,
    read_timestamps,
    write_clip,
)

pytestmark = pytest.mark.usefixtures("segmented_job")


@pytest.mark.parametrize(
    ("out", "output", "expected"),
    [
        ("out.mp4", Output(pixel_format="yuv422p10le"), ("h264", "yuv422p10le")),
        ("out.mp4", Output(pixel_format="nv12"), ("h264", "yuv420p")),
        ("out.mp4", Output("mpeg4"), ("mpeg4", "yuv420p")),
        ("out.mkv", Output("mpeg2video"), ("mpeg2video", "yuv420p")),
        ("out.mov", Output("mjpeg"), ("mjpeg", "yuvj420p")),
        ("out.mov", Output("qtrle"), ("qtrle", "rgb24")),
        ("out.mkv", Output("libvpx"), ("vp8", "yuv420p")),
    ],
)
def test_encoder_and_pixel_format_are_used(out, output, expected):
    interpolate_file(write_clip("in.mp4", make_gray_frames([60, 100])), out, output)
    with av.open(out) as container:
        codec = container.streams.video[0].codec_context.codec.canonical_name
    assert (codec, decode_frames(out)[0].format.name) == expected
    assert read_gray_levels(out) == pytest.approx([60, 80, 100, 100], abs=2)


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
def test_b_frames_keep_their_timestamps_across_segments(out, monkeypatch):
    monkeypatch.setattr(video_writer, "SEGMENT_FRAME_COUNT", 6)
    output = Output(encoder_options={"x264-params": "bframes=3:b-adapt=0:scenecut=0"})
    interpolate_file(write_clip("in.mp4", make_pan_frames(13)), out, output, factor=1)
    assert any(av_frame.pict_type == av.video.frame.PictureType.B for av_frame in decode_frames(out))
    assert read_timestamps(out) == [Fraction(index, 25) for index in range(13)]


@pytest.mark.parametrize(
    ("out", "output", "message"),
    [
        ("out.mp4", Output(encoder_options={"presett": "slow"}), "presett, which libx264 does not have"),
        ("out.mp4", Output(encoder_options={"preset": "best"}), "Cannot start libx264.*preset=best"),
        ("out.mp4", Output(pixel_format="yuva420p"), "libx264 supports yuv420p"),
        ("out.mp4", Output("aac"), "or a video encoder"),
        ("out.webm", Output("mpeg4"), "cannot hold mpeg4"),
        ("out.gif", Output(crf=3), "does not apply"),
    ],
)
def test_invalid_encoder_settings_are_rejected(out, output, message):
    with pytest.raises(LongflowError, match=message):
        interpolate_file(write_clip("in.mp4", make_pan_frames(2)), out, output)


@pytest.mark.skipif("hevc_nvenc" not in av.codecs_available, reason="this PyAV has no NVENC")
def test_nvenc_gets_constant_quality_and_a_10_bit_format_without_alpha():
    source = FrameFormat.from_av_frame(av.VideoFrame(256, 256, "yuva420p10le"))
    config = EncoderConfig.select("out.mov", source, Fraction(50), codec="hevc_nvenc", crf=20)
    assert (config.options["cq"], config.layout.format, config.tag) == ("20", "p010le", "hvc1")
