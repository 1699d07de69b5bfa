"""Determine a video's timing and detect truncation from its packets, without decoding."""

from array import array
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.video.ffmpeg import open_input, to_fraction, translate_ffmpeg_errors
from longflow.video.frame_rate import DEFAULT_FRAME_RATE, NTSC_FACTOR, round_to_ntsc

# Matroska stores 60000/1001 fps as a frame duration in nanoseconds, which FFmpeg reports as 19001/317.
NTSC_RELATIVE_TOLERANCE = 1e-5
_FILM_RATE, _VIDEO_RATE = 24 * NTSC_FACTOR, 30 * NTSC_FACTOR


class StreamInfo(NamedTuple):
    """The timing of a file's main video stream."""

    stream_index: int
    frame_count: int
    duration: Fraction
    """In seconds."""
    rate: Fraction
    """In frames per second."""
    is_constant_rate: bool
    """Whether the timestamps follow `rate` to within one unit of the stream's time base."""
    time_base: Fraction
    """The unit of the timestamps below, in seconds."""
    first_timestamp: int
    variable_timestamps: Sequence[int] | None
    """Of all frames, relative to the first, if the rate is variable."""
    keyframe_timestamps: Sequence[int]
    """Empty if timestamps are absent or restart, which prevents seeking."""
    keyframe_offsets: Sequence[int]
    """In bytes."""
    timestamps_after_loss: set[int]
    """Of the packets before which the demuxer skipped corrupt data."""
    stream_start_time: Fraction
    aspect: Fraction
    timecode: str | None
    is_avi: bool


class _PacketScan:
    """The timestamps and keyframes of `stream`, and the end of all streams."""

    def __init__(self, container: Any, stream: av.VideoStream) -> None:
        self.timestamps, self.keyframe_timestamps, self.keyframe_offsets = array("q"), array("q"), array("q")
        self.timestamps_after_loss: set[int] = set()
        self.frame_count, self.last_duration, self.end_seconds = 0, 0, 0.0
        self._last_dts, self._last_corrupt_index = None, -3
        for packet in container.demux():
            timestamp = packet.dts if packet.pts is None else packet.pts
            if timestamp is not None:
                end_seconds = (timestamp + (packet.duration or 0)) * float(packet.time_base)
                self.end_seconds = max(self.end_seconds, end_seconds)
            if packet.stream_index == stream.index and packet.size and not packet.is_discard:
                self.frame_count += 1
                if timestamp is not None:
                    self._add_packet(packet, timestamp)

    def _add_packet(self, packet: Any, timestamp: int) -> None:
        # Concatenation also breaks the continuity counters of MPEG-TS, so a loss must show in the timestamps.
        if packet.is_corrupt:
            self._last_corrupt_index = self.frame_count
        has_gap = None not in (packet.dts, self._last_dts) and (
            0 < 1.6 * self.last_duration < packet.dts - self._last_dts < 30 * self.last_duration
        )
        if has_gap and self.frame_count - self._last_corrupt_index <= 2:
            self.timestamps_after_loss.add(timestamp)
        if packet.is_keyframe and packet.pos is not None:
            self.keyframe_timestamps.append(timestamp)
            self.keyframe_offsets.append(packet.pos)
        self.timestamps.append(timestamp)
        self.last_duration, self._last_dts = packet.duration or 0, packet.dts


def probe_video(path: StrPath) -> StreamInfo:
    """Scan all packets of `path`. Raise LongflowError if it is truncated or has no video stream."""
    with (
        _capture_matroska_errors(path) as errors,
        open_input(path) as container,
        translate_ffmpeg_errors(f"{path} is corrupt"),
    ):
        stream = container.streams.best("video")
        # FFmpeg's tty demuxer accepts any text file as ANSI art.
        if not isinstance(stream, av.VideoStream) or container.format.name == "tty":
            raise LongflowError(f"{path} has no video stream; expected a video or a directory of images.")
        scan = _PacketScan(container, stream)
        time_base, timestamps = to_fraction(stream.time_base), np.sort(scan.timestamps)
        rate, is_constant_rate = _estimate_rate(stream, timestamps, time_base)
        if _is_truncated(container, stream, scan.end_seconds + max(0.1, 1.5 / rate)):
            raise LongflowError(
                f"{path} is truncated: its data ends at {scan.end_seconds:.2f} s, before the declared "
                "duration. Copy it again, or recover the existing part with "
                "`ffmpeg -i FILE -c copy recovered.mkv`."
            )
        if any("matroska" in source for _, source, _ in errors) and len(timestamps) > 1:
            steps = np.diff(timestamps)
            scan.timestamps_after_loss.update(timestamps[1:][steps > 1.5 * np.median(steps)].tolist())
        is_avi = container.format.name == "avi"
        if (
            is_avi
            and (lost_count := sum(entry.size > 0 for entry in stream.index_entries) - scan.frame_count) > 0
        ):
            raise LongflowError(f"{path} is corrupt: {lost_count} of its frames are missing. Copy it again.")
        if is_constant_rate:
            duration = scan.frame_count / rate
        else:
            duration = (int(np.ptp(timestamps)) + scan.last_duration) * time_base
        is_monotonic = bool((np.diff(scan.keyframe_timestamps) > 0).all())
        has_variable_timestamps = is_monotonic and not is_constant_rate
        tags = [tag for source in (stream, *container.streams, container) for tag in source.metadata.items()]
        return StreamInfo(
            *(stream.index, scan.frame_count, duration, rate, is_constant_rate, time_base),
            first_timestamp=int(timestamps[0]) if len(timestamps) else 0,
            variable_timestamps=array("q", timestamps - timestamps[0]) if has_variable_timestamps else None,
            keyframe_timestamps=scan.keyframe_timestamps if is_monotonic else (),
            keyframe_offsets=scan.keyframe_offsets,
            timestamps_after_loss=scan.timestamps_after_loss,
            stream_start_time=(stream.start_time or 0) * time_base,
            aspect=to_fraction(stream.sample_aspect_ratio),
            timecode=next((value for key, value in tags if key.lower() == "timecode"), None),
            is_avi=is_avi,
        )


@contextmanager
def _capture_matroska_errors(path: StrPath) -> Iterator[list[tuple[int, str, str]]]:
    """Yield FFmpeg's error log, which is the only sign that the Matroska demuxer skipped corrupt data."""
    if Path(path).suffix.lower() not in (".mkv", ".webm"):
        yield []
        return
    previous_level = av.logging.get_level()
    av.logging.set_level(av.logging.ERROR)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as errors:
            yield errors
    finally:
        av.logging.set_level(previous_level)


def _estimate_rate(
    stream: av.VideoStream, timestamps: NDArray[Any], time_base: Fraction
) -> tuple[Fraction, bool]:
    """Return the frame rate, and whether the sorted `timestamps` follow it."""
    header_rates = [stream.guessed_rate, stream.average_rate]
    if not len(timestamps) and stream.codec_context:  # raw H.264, for which FFmpeg reports the field rate
        header_rates.insert(0, stream.codec_context.framerate)
    candidates = [
        round_to_ntsc(rate, rate * NTSC_RELATIVE_TOLERANCE, multiple_of=1)
        for rate in map(to_fraction, header_rates)
        if rate
    ]
    if len(timestamps) < 2 or timestamps[0] == timestamps[-1]:
        return [*candidates, DEFAULT_FRAME_RATE][0], True
    for rate in candidates:
        expected_offsets = np.arange(len(timestamps)) / float(rate * time_base)
        if np.abs(timestamps - timestamps[0] - expected_offsets).max() < 1:
            return rate, True
    # Soft telecine stores film frames, and shows them for two and three fields in turn.
    film_errors = (timestamps - timestamps[0]) * float(time_base) - np.arange(len(timestamps)) / float(
        _FILM_RATE
    )
    if len(timestamps) > 4 and np.allclose(
        np.abs(np.diff(film_errors)), float(1 / _VIDEO_RATE / 4), atol=0.0015
    ):
        return _FILM_RATE, True
    # For variable frame rates, FFmpeg may report the inverse of the time base.
    median_rate = 1 / (int(np.median(np.diff(np.unique(timestamps)))) * time_base)
    return next((rate for rate in candidates if 0.4 < rate / median_rate < 2.5), median_rate), False


def _is_truncated(container: av.container.InputContainer, stream: av.VideoStream, end_seconds: float) -> bool:
    if "mp4" in container.format.name:  # the index is exact, whereas edit lists alter the duration
        return any(entry.pos + entry.size > (container.size or 0) for entry in stream.index_entries)
    if container.format.name == "avi":  # FFmpeg scales the duration to the file size
        return end_seconds < stream.frames * to_fraction(stream.time_base)
    return (
        container.format.name in ("matroska,webm", "flv")  # these declare a duration in the header
        and container.duration_estimation_method == "stream"
        and end_seconds < (container.duration or 0) / av.time_base
    )
