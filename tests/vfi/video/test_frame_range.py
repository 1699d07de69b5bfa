"""Ranges, timecodes and loops."""

from fractions import Fraction

import av
import pytest

from longflow.errors import LongflowError
from longflow.images import write_image
from longflow.vfi.video import Output, Timing, interpolate_video
from longflow.video import read_video
from longflow.video.timecode import Timecode
from support.video import (
    add_subtitle_track,
    interpolate_file,
    make_cross_fade_interpolator,
    make_gray_frames,
    make_tone_track,
    measure_tone,
    read_cues,
    read_gray_levels,
    read_timestamps,
    write_clip,
)

pytestmark = pytest.mark.usefixtures("segmented_job")
RAMP = make_gray_frames(range(20, 220, 10))
NTSC = Fraction(30000, 1001)


def interpolate_range(source, out, start, end, factor=1):
    interpolator = make_cross_fade_interpolator()
    interpolate_video(interpolator, source, out, Timing(factor), Output(crf=0), start=start, end=end)
    return out


def set_timecode(text):
    return lambda container: container.streams.video[0].metadata.update(timecode=text)


@pytest.mark.parametrize(
    ("start", "end"),
    [(0.4, "0:00.48"), ("10f", "12f"), ("01:00:11:05", "01:00:11:07"), (Fraction(2, 5), ".47")],
)
def test_range_leads_up_to_the_excluded_frame_and_shifts_the_timecode(start, end):
    source = write_clip("in.mov", RAMP, gop_size=2, extras=set_timecode("01:00:10:20"))
    out = interpolate_range(source, "out.mov", start, end, factor=2)
    assert read_gray_levels(out) == pytest.approx([120, 125, 130, 135], abs=1.5)
    assert read_timestamps(out) == [Fraction(index, 50) for index in range(4)]
    with read_video(out) as video:
        assert video.timecode == "01:00:11:10"


@pytest.mark.parametrize(("codec", "suffix"), [("pcm_s24le", "mov"), ("aac", "mp4"), ("flac", "mkv")])
def test_audio_is_cut_to_the_range(codec, suffix):
    source = write_clip(f"in.{suffix}", RAMP, 10, extras=make_tone_track(codec, 2, onset=1.5))
    actual_codec, start, end, _ = measure_tone(interpolate_range(source, f"out.{suffix}", 1.4, 1.7))
    assert actual_codec == codec
    assert (start, end) == pytest.approx((0.1, 0.3), abs=0.004)


@pytest.mark.parametrize("out", ["out.mkv", "out.mp4"])
def test_subtitles_are_cut_to_the_range(out):
    source = write_clip("in.mkv", RAMP, 20, extras=add_subtitle_track)
    assert read_cues(interpolate_range(source, out, 0.2, 0.35)) == [(0, 0.05, "Grüße"), (0.1, 0.05, "Bye")]


def test_frames_before_the_range_are_not_decoded(tmp_path):
    source = write_clip(tmp_path / "in.mov", RAMP, codec="prores_ks", pix_fmt="yuv422p10le")
    with av.open(source) as container:
        offset = list(container.demux())[5].pos
    content = source.read_bytes()
    source.write_bytes(content[:offset] + bytes(32) + content[offset + 32 :])
    assert len(read_timestamps(interpolate_range(source, "out.mkv", "18f", None))) == 2
    with pytest.raises(LongflowError, match="decoding error"):
        interpolate_range(source, "whole.mkv", None, None)


def test_frame_positions_of_a_sequence_are_its_file_numbers():
    for index, image in enumerate(RAMP[:4]):
        write_image(f"in/{1001 + index}.png", image)
    assert read_gray_levels(interpolate_range("in", "out.mkv", "1002f", "1004f")) == pytest.approx(
        [30, 40], abs=1
    )


@pytest.mark.parametrize(
    ("start", "end", "message"),
    [
        ("9", None, "only 20 frames"),
        ("0.4", "0.2", "no frame lies between"),
        ("-1", None, "expected seconds"),
        ("00:00:00:05", None, "starts at 01:00:00:00"),
        (None, "01:00:00:25", "below 25"),
    ],
)
def test_invalid_range_is_rejected(start, end, message):
    source = write_clip("in.mov", RAMP, extras=set_timecode("01:00:00:00"))
    with pytest.raises(LongflowError, match=message):
        interpolate_range(source, "out.mp4", start, end)


def test_drop_frame_timecode_skips_labels_and_follows_the_rate():
    assert str(Timecode.parse("00:00:59;29").add_frames(1, NTSC)) == "00:01:00;02"
    assert str(Timecode.parse("00:09:59;29").add_frames(1, NTSC)) == "00:10:00;00"
    assert Timecode.parse("01:00:00;00").to_frame_count(NTSC) == 107892
    assert str(Timecode.parse("01:01:00;02").change_rate(NTSC, 2 * NTSC)) == "01:01:00;04"
    assert str(Timecode.parse("01:01:00;15").change_rate(NTSC, Fraction(50))) == "01:01:00:25"
    for count in range(0, 40000, 599):
        assert Timecode.from_frame_count(count, NTSC, True).to_frame_count(NTSC) == count


@pytest.mark.parametrize("out", ["out.mp4", "out.gif"])
def test_loop_interpolates_from_the_last_frame_to_the_first(out):
    interpolate_file(write_clip("in.mp4", make_gray_frames([100, 120, 140]), 10), out, loop=True)
    assert read_gray_levels(out) == pytest.approx([100, 110, 120, 130, 140, 120], abs=2)
    assert read_timestamps(out) == [Fraction(index, 20) for index in range(6)]
