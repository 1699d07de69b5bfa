"""Audio, subtitles and tags are preserved."""

import logging
from fractions import Fraction

import av
import pytest

from longflow.errors import LongflowError
from longflow.vfi.video import Output
from support.video import (
    SRT,
    add_subtitle_track,
    decode_frames,
    interpolate_file,
    make_pan_frames,
    make_tone_track,
    measure_tone,
    read_cues,
    read_duration,
    read_timestamps,
    write_clip,
)

FILM_RATE = Fraction(24000, 1001)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.INFO)


@pytest.mark.parametrize(
    ("source", "codec", "out", "expected"),
    [
        ("in.mp4", "aac", "out.mp4", "aac"),
        ("in.mp4", "aac", "out.mkv", "aac"),
        ("in.mp4", "aac", "out.webm", "opus"),
        ("in.mov", "pcm_s16le", "out.mp4", "aac"),
        ("in.mkv", "libopus", "out.mov", "aac"),
        ("in.mkv", "libopus", "out.webm", "opus"),
        ("in.ts", "aac", "out.mp4", "aac"),
        ("in.ts", "mp2", "out.mp4", "aac"),
        ("in.mov", "pcm_mulaw", "out.mkv", "flac"),
    ],
)
def test_audio_stays_in_sync_with_delayed_video(source, codec, out, expected):
    write_clip(source, make_pan_frames(6), FILM_RATE, delay=3, extras=make_tone_track(codec, 0.5, onset=0.25))
    interpolate_file(source, out)
    assert measure_tone(out)[0] == expected
    assert measure_tone(out)[1] - read_timestamps(out)[0] == pytest.approx(
        measure_tone(source)[1] - read_timestamps(source)[0], abs=0.004
    )


def test_copied_audio_keeps_bytes_and_language():
    def read_audio_track(path):
        with av.open(path) as container:
            return container.streams.audio[0].language, [bytes(packet) for packet in container.demux(audio=0)]

    source = write_clip("in.mp4", make_pan_frames(4), extras=make_tone_track("aac", 0.16, onset=0))
    assert read_audio_track(interpolate_file(source, "out.mp4")) == read_audio_track(source)
    with av.open(interpolate_file(source, "mute.mp4", Output(audio=False))) as container:
        assert not container.streams.audio


@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
def test_trimmed_audio_stays_trimmed(out):
    def add_trimmed_audio(container):
        make_tone_packets = make_tone_track("aac", 1.2, onset=1.1)(container)

        def iter_shifted_packets():
            for packet in make_tone_packets():
                packet.pts = packet.dts = packet.pts - 48000
                yield packet

        return lambda: list(iter_shifted_packets())

    interpolate_file(write_clip("in.mp4", make_pan_frames(5), extras=add_trimmed_audio), out)
    assert measure_tone(out)[1:3] == pytest.approx((0.1, 0.2), abs=0.004)
    assert read_duration(out) < 0.25


def test_surround_audio_keeps_channel_count():
    source = write_clip(
        "in.mkv", make_pan_frames(3), extras=make_tone_track("ac3", 0.12, onset=0, layout="5.1(side)")
    )
    with av.open(interpolate_file(source, "out.webm")) as container:
        assert next(container.decode(audio=0)).layout.nb_channels == 6


@pytest.mark.parametrize(("timing", "time_stretch"), [({"factor": 4}, 4), ({"fps": 25}, 2.5)])
def test_slow_motion_keeps_frame_rate_and_audio_pitch(timing, time_stretch, caplog):
    source = write_clip("in.mov", make_pan_frames(10), 10, extras=make_tone_track("pcm_s16le", 1, onset=0.5))
    out = interpolate_file(source, "out.mp4", slow_motion=True, **timing)
    assert read_timestamps(out) == [Fraction(index, 10) for index in range(round(10 * time_stretch))]
    _, start, end, pitch = measure_tone(out)
    assert (start, end) == pytest.approx((0.5 * time_stretch, time_stretch), abs=0.04 * time_stretch)
    assert pitch == pytest.approx(1000, abs=10)
    assert f"stretched {time_stretch} times" in caplog.text


def test_subtitles_survive_every_container_and_slow_motion():
    source = write_clip("in.mkv", make_pan_frames(2), 4, extras=add_subtitle_track)
    for out in "a.mkv", "b.mp4", "c.mov", "d.mkv", "e.webm":
        source = interpolate_file(source, out, factor=1)
        assert read_cues(out) == [(0.1, 0.15, "Grüße"), (0.3, 0.1, "Bye")]
    for source, out in ("b.mp4", "slow.mp4"), ("e.webm", "slow.mkv"):
        assert read_cues(interpolate_file(source, out, slow_motion=True)) == [
            (0.2, 0.3, "Grüße"),
            (0.6, 0.2, "Bye"),
        ]


def test_overlapping_subtitles_keep_timestamps_in_mp4():
    text = SRT.replace(b"00,300", b"00,200")
    source = write_clip(
        "in.mkv", make_pan_frames(2), 4, extras=lambda container: add_subtitle_track(container, text)
    )
    assert read_cues(interpolate_file(source, "out.mp4")) == [
        (0.1, 0.1, "Grüße"),
        (0.2, 0.05, "Grüße\nBye"),
        (0.25, 0.15, "Bye"),
    ]


def test_bitmap_subtitles_are_copied_or_rejected():
    def add_dvd_subtitles(container):
        stream = container.add_mux_stream("dvd_subtitle")
        packet = av.Packet(b"\x00\x0a\x00\x04\x00\x00\x00\x04\x01\xff")
        packet.stream, packet.time_base, packet.pts, packet.dts = stream, Fraction(1, 1000), 0, 0
        return lambda: [packet]

    source = write_clip("in.mkv", make_pan_frames(2), extras=add_dvd_subtitles)
    with av.open(interpolate_file(source, "out.mkv")) as container:
        assert next(container.demux(subtitles=0)).size == 10
    with pytest.raises(LongflowError, match=r"dvd_subtitle.*--no-subtitles"):
        interpolate_file(source, "out.mp4")
    assert len(decode_frames(interpolate_file(source, "out.mp4", Output(subtitles=False)))) == 4


@pytest.mark.parametrize("key", ["location", "com.apple.quicktime.location.ISO6709"])
@pytest.mark.parametrize("out", ["out.mp4", "out.mkv"])
def test_tags_and_chapters_are_kept_and_location_only_on_request(key, out, tmp_path):
    def add_tags(container):
        container.metadata.update({"title": "Holiday", key: "+48.8577+002.2950/"})
        chapter = {
            "id": 1,
            "start": 0,
            "end": 80,
            "time_base": Fraction(1, 1000),
            "metadata": {"title": "One"},
        }
        container.set_chapters([chapter])

    source = write_clip(
        "in.mov", make_pan_frames(2), extras=add_tags, options={"movflags": "use_metadata_tags"}
    )
    with av.open(interpolate_file(source, out)) as container:
        assert container.metadata["title"] == "Holiday"
        assert [chapter["metadata"]["title"] for chapter in container.chapters()] == ["One"]
        assert "48.8" not in str(container.metadata)
    assert b"48.8577" not in (tmp_path / out).read_bytes()
    with av.open(interpolate_file(source, f"located-{out}", Output(keep_location=True))) as container:
        assert "48.857" in str(container.metadata)


@pytest.mark.parametrize(
    ("text", "is_location"),
    [
        ("GPS (10.0000, 50.0000, 19)", True),
        ("[iso : 100] [latitude: 48.857700] [longtitude: 2.295000]", True),
        ("$GPRMC,123519,A,4807.038,N,01131.000,E", True),
        ("N48.8577 E2.2950 50 km/h", True),
        ("48°51'27.7\"N 2°17'42.0\"E", True),
        ("Turn on the GPS, it is 10.5 miles home.", False),
    ],
)
def test_gps_subtitles_are_kept_only_on_request(text, is_location):
    cues = SRT.replace(b"Bye", text.encode())
    source = write_clip(
        "in.mkv", make_pan_frames(2), 4, extras=lambda output: add_subtitle_track(output, cues)
    )
    with av.open(interpolate_file(source, "out.mp4", factor=1)) as container:
        assert bool(container.streams.subtitles) != is_location
    assert read_cues(interpolate_file(source, "kept.mp4", Output(keep_location=True), factor=1))[1][2] == text
