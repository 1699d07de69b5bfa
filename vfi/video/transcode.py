"""Copying or transcoding audio and subtitle streams into another container."""

import math
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain, dropwhile, pairwise, takewhile
from typing import Any, NamedTuple

import av
from av.subtitles.subtitle import SubtitleSet

from longflow.video.ffmpeg import Filter, apply_filters, to_fraction

# By container: the fallback encoder, then the codecs that players accept in it. The names are FFmpeg's.
_MP4_AUDIO_CODECS = "aac", "mp3", "ac3", "eac3", "alac"
_PCM_CODECS = "pcm_s16le", "pcm_s16be", "pcm_s24le", "pcm_s24be", "pcm_s32le", "pcm_f32le"
_LOSSLESS_CODECS = *_PCM_CODECS, "flac", "alac"
_AUDIO_CODECS = {
    ".mp4": ("aac", (*_MP4_AUDIO_CODECS, "opus", "flac")),
    ".mov": ("aac", (*_MP4_AUDIO_CODECS, *_PCM_CODECS)),
    ".mkv": ("flac", (*_MP4_AUDIO_CODECS, *_PCM_CODECS, "opus", "flac", "vorbis", "mp2", "dts", "truehd")),
    ".webm": ("libopus", ("opus", "vorbis")),
}
_SUBTITLE_CODECS = {
    ".mp4": ("mov_text", ("mov_text",)),
    ".mov": ("mov_text", ("mov_text",)),
    ".mkv": ("ass", ("ass", "subrip", "webvtt", "dvd_subtitle", "dvb_subtitle", "hdmv_pgs_subtitle")),
    ".webm": ("webvtt", ("webvtt",)),
}
_MAX_PRIMING_SAMPLES = 4096  # the delay that an audio encoder adds
_PREROLL_SECONDS = 1  # decoded before a range, since audio packets overlap
_BIT_RATE_PER_CHANNEL = 96_000


@dataclass(frozen=True)
class TimeMapping:
    """The linear map from input time to output time. `origin` and `end` are in seconds of the input."""

    origin: Fraction
    time_stretch: Fraction
    end: Fraction | None = None
    is_trimmed: bool = False
    """Whether what lies before `origin` or after `end` is removed."""

    def map_timestamp(self, pts: int, time_base: Fraction) -> int:
        """Return the output timestamp for `pts`, both in units of `time_base` seconds."""
        return round((pts - self.origin / time_base) * self.time_stretch)

    def map_interval(self, start: int, end: int, time_base: Fraction) -> tuple[int, int] | None:
        """Map two timestamps and cut them to the output; return None if the interval lies outside it."""
        start, end = self.map_timestamp(start, time_base), self.map_timestamp(end, time_base)
        if not self.is_trimmed:
            return start, end
        limit = end + 1 if self.end is None else self.map_timestamp(round(self.end / time_base), time_base)
        return None if start >= limit or (start < 0 and end <= 0) else (max(start, 0), min(end, limit))

    def retime_packet(self, packet: Any) -> bool:
        """Map the timestamps and the duration of `packet` in place, and return whether it is kept."""
        end = packet.pts + (packet.duration or 0)
        if interval := self.map_interval(packet.pts, end, to_fraction(packet.time_base)):
            packet.pts, packet.dts, packet.duration = interval[0], interval[0], interval[1] - interval[0]
        return interval is not None


def get_codec_name(stream: Any) -> str:
    """Return FFmpeg's canonical name for the codec of `stream`."""
    return str(stream.codec_context.codec.canonical_name) if stream.codec_context else "an unknown codec"


def select_encoder(stream: Any, suffix: str, time_mapping: TimeMapping) -> str | None:
    """Return the encoder that `stream` needs in a container with `suffix`, or None if it can be copied."""
    is_audio = stream.type == "audio"
    encoder, copyable_codecs = (_AUDIO_CODECS if is_audio else _SUBTITLE_CODECS)[suffix]
    is_copyable = get_codec_name(stream) in copyable_codecs
    if is_copyable and is_audio and time_mapping.is_trimmed:  # packets cannot be cut at a sample
        return get_codec_name(stream) if get_codec_name(stream) in _LOSSLESS_CODECS else encoder
    if is_copyable and is_audio:
        # A trimmed MP4 still contains the trimmed audio, which only an MP4 edit list hides in all players.
        is_trimmed = stream.codec_context.initial_padding > _MAX_PRIMING_SAMPLES
        is_copyable = time_mapping.time_stretch == 1 and not (is_trimmed and suffix in (".mkv", ".webm"))
    return None if is_copyable else encoder


def add_output_stream(
    stream: Any, output: Any, encoder: str | None, time_mapping: TimeMapping
) -> tuple[Any, Iterator[Any]]:
    """Return a new stream of `output` and its packets. `stream` needs an input container of its own."""
    if encoder is None:
        output_stream = output.add_stream_from_template(stream, opaque=True)
        return output_stream, _copy_packets(stream, output_stream, time_mapping)
    if stream.type == "subtitle":
        output_stream = output.add_stream(encoder, time_base=Fraction(1, 1000))
        stream.codec_context.open()
        output_stream.codec_context.subtitle_header = stream.codec_context.subtitle_header
        return output_stream, _transcode_subtitles(stream, output_stream, time_mapping)
    rate, channels = stream.codec_context.sample_rate, stream.codec_context.channels
    rate = rate if rate in (av.Codec(encoder, "w").audio_rates or [rate]) else 48000
    # The default layout for the channel count: lossy encoders reject most others.
    output_stream = output.add_stream(encoder, rate, layout=f"{channels}c")
    if encoder == get_codec_name(stream) and encoder in _LOSSLESS_CODECS:
        output_stream.codec_context.format = stream.codec_context.format
    output_stream.codec_context.bit_rate = _BIT_RATE_PER_CHANNEL * channels
    return output_stream, _transcode_audio(stream, output_stream, time_mapping)


def _demux_monotonic(stream: Any) -> Iterator[Any]:
    """Yield packets with non-decreasing timestamps, even where recordings were concatenated."""
    last_pts, expected_pts, offset = None, stream.start_time or 0, 0
    for packet in stream.container.demux(stream):
        if packet.size:
            pts = expected_pts if packet.pts is None else packet.pts + offset
            if last_pts is not None and pts < last_pts:
                pts, offset = expected_pts, offset + expected_pts - pts
            packet.pts, last_pts, expected_pts = pts, pts, pts + (packet.duration or 0)
            yield packet


def _copy_packets(stream: Any, output_stream: Any, time_mapping: TimeMapping) -> Iterator[Any]:
    for packet in _demux_monotonic(stream):
        if time_mapping.retime_packet(packet):
            packet.stream = output_stream
            yield packet


class _Cue(NamedTuple):
    start: int
    end: int
    event: bytes  # in ASS: eight fields, then the text


def _transcode_subtitles(stream: Any, output_stream: Any, time_mapping: TimeMapping) -> Iterator[Any]:
    cues = []
    for packet in _demux_monotonic(stream):
        subtitles = packet.decode()
        if time_mapping.retime_packet(packet):
            cues += [_Cue(packet.pts, packet.pts + packet.duration, subtitle.ass) for subtitle in subtitles]
    for start, end, event in (
        _merge_overlapping_cues(cues) if get_codec_name(output_stream) == "mov_text" else cues
    ):
        converted = output_stream.codec_context.encode_subtitle(SubtitleSet.create(event, 0, 0))
        converted.stream, converted.time_base = output_stream, stream.time_base
        converted.pts, converted.dts, converted.duration = start, start, end - start
        yield converted


def _merge_overlapping_cues(cues: list[_Cue]) -> Iterator[_Cue]:
    """Merge cues that overlap, since MP4 delays a cue until the previous one has ended."""
    pending_cues, active_cues = deque(cues), list[_Cue]()
    for start, end in pairwise(sorted({time for cue in cues for time in (cue.start, cue.end)})):
        while pending_cues and pending_cues[0].start <= start:
            active_cues.append(pending_cues.popleft())
        if active_cues := [cue for cue in active_cues if cue.end > start]:
            texts = (cue.event.split(b",", 8)[-1] for cue in active_cues[1:])
            yield _Cue(start, end, rb"\N".join([active_cues[0].event, *texts]))


def _transcode_audio(stream: Any, output_stream: Any, time_mapping: TimeMapping) -> Iterator[Any]:
    start, end, time_base = time_mapping.origin, time_mapping.end, to_fraction(stream.time_base)
    packets = dropwhile(
        lambda packet: (packet.pts + (packet.duration or 0)) * time_base < start - _PREROLL_SECONDS,
        takewhile(lambda packet: end is None or packet.pts * time_base < end, _demux_monotonic(stream)),
    )
    frames = (frame for packet in packets for frame in packet.decode())
    if (first := next(frames, None)) is None:
        return
    encoder = output_stream.codec_context
    filters: list[Filter] = [
        (
            "abuffer",
            f"sample_rate={first.sample_rate}:sample_fmt={first.format.name}"
            f":channel_layout={first.layout.name}:time_base={to_fraction(stream.time_base)}",
        ),
        ("asetpts", f"PTS-({time_mapping.origin})/TB"),
        ("aresample", "async=1:min_hard_comp=0.02:first_pts=0"),  # gaps become silence, which keeps the sync
        *([] if end is None else [("atrim", f"end={float(end - start):.6f}")]),
        *_build_tempo_filters(time_mapping.time_stretch),
        ("aformat", f"{encoder.format.name}:{encoder.sample_rate}:{encoder.layout.name}"),
        ("abuffersink", ""),
    ]
    sample_count = 0
    for frame in apply_filters(chain([first], frames), filters):
        frame.pts, frame.time_base = sample_count, Fraction(1, encoder.sample_rate)
        sample_count += frame.samples
        yield from output_stream.encode(frame)
    yield from output_stream.encode()


def _build_tempo_filters(time_stretch: Fraction) -> list[Filter]:
    """Return filters that slow audio at constant pitch. One `atempo` goes down to half speed."""
    filter_count = math.ceil(math.log2(time_stretch))
    return [
        ("atempo", str(max(float(time_stretch) ** (-1 / filter_count), 0.5))) for _ in range(filter_count)
    ]
