"""The part of a video that `--start` and `--end` select."""

import math
import re
from bisect import bisect_left
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

from longflow.errors import LongflowError
from longflow.runtime.jobs import MAX_CONCURRENT_JOBS
from longflow.runtime.prefetch import Result, prefetch_map
from longflow.runtime.thread_pool import CPU_COUNT
from longflow.video import Video, VideoFrame
from longflow.video.timecode import Timecode

Position = str | Fraction | int | float
"""Seconds, or text: 12.5, 1:02.5 or 1:02:03 (time), 01:00:10:20 (timecode), or 250f (frame)."""

WORKER_COUNT = min(CPU_COUNT, MAX_CONCURRENT_JOBS)
"""The number of frames that are converted, read or written at once."""

_CLOCK_TIME = re.compile(r"(?:(?:(\d{1,9}):)?(\d{1,9}):)?(\d{1,9}(?:\.\d{1,20})?|\.\d{1,9})s?")


@dataclass(frozen=True)
class FrameRange:
    """The frames of `video` from `start` up to, but not including, `end`. Both are frame timestamps."""

    video: Video
    start: Fraction
    end: Fraction | None
    """None is the end of the video."""

    @classmethod
    def select(cls, video: Video, start: Position | None, end: Position | None) -> Self:
        """Resolve both positions. Raise LongflowError if no frame lies between them."""
        first_index = 0 if start is None else _find_frame_index(video, start, "--start")
        stop_index = None if end is None else _find_frame_index(video, end, "--end")
        if not video.is_pipe and first_index >= video.frame_count:
            raise LongflowError(
                f"--start is {start}, but the input has only {video.frame_count} frames "
                f"({float(video.duration):g} s)."
            )
        if stop_index is not None and stop_index <= first_index:
            raise LongflowError(f"--start is {start or 0} and --end is {end}; no frame lies between them.")
        if stop_index is None or (not video.is_pipe and stop_index >= video.frame_count):
            return cls(video, video.get_frame_seconds(first_index), None)
        return cls(video, video.get_frame_seconds(first_index), video.get_frame_seconds(stop_index))

    @property
    def is_partial(self) -> bool:
        """Return whether any frame of the video is excluded."""
        return bool(self.start or self.end)

    @property
    def duration(self) -> Fraction:
        """Return the length in seconds, which is meaningless for a pipe."""
        return (self.end or self.video.duration) - self.start

    @property
    def frame_count(self) -> int:
        """Return the number of frames, which is meaningless for a pipe."""
        stop_index = self.video.count_frames_before(self.end) if self.end else self.video.frame_count
        return stop_index - self.video.count_frames_before(self.start)

    def read_frames(self) -> Iterator[VideoFrame]:
        """Yield the frames, timed from `start`, and then the frame at `end` with a duration of 0.

        The last interval leads up to that frame, so the outputs of adjacent ranges join without a stutter.
        """
        for frame in self.video.seek(self.start) if self.start else self.video.frames:
            if self.end and frame.seconds >= self.end:
                yield VideoFrame(frame.seconds - self.start, Fraction(0), frame.source)
                return
            yield replace(frame, seconds=frame.seconds - self.start)

    def map_frames(self, function: Callable[[VideoFrame], Result]) -> Generator[Result, None, None]:
        """Yield `function(frame)` for `read_frames`, on several threads: image files are slow to decode."""
        if self.video.is_pipe:  # reading ahead would delay a live stream
            return (function(frame) for frame in self.read_frames())
        return prefetch_map(function, self.read_frames(), workers=WORKER_COUNT, depth=WORKER_COUNT)

    def get_timecode(self, output_rate: Fraction) -> str | None:
        """Return the timecode of the first frame at `output_rate` fps, if the video has one."""
        rate = self.video.pulldown_rate or self.video.rate
        timecode = Timecode.parse(self.video.timecode or "")
        if timecode is None or min(rate, output_rate) < 1:
            return None
        return str(timecode.add_frames(round(self.start * rate), rate).change_rate(rate, output_rate))


def _find_frame_index(video: Video, position: Position, option: str) -> int:
    """Return the index of the first frame at or after `position`."""
    text = str(position).strip()
    if match := re.fullmatch(r"(-?\d{1,18})f", text):
        if video.frame_numbers:
            return bisect_left(video.frame_numbers, int(match[1]))
        if int(match[1]) >= 0:
            return int(match[1])
    elif timecode := Timecode.parse(text):
        return video.count_frames_before(_convert_timecode(video, timecode, option))
    elif match := _CLOCK_TIME.fullmatch(text):
        seconds = 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + Fraction(match[3])
        return video.count_frames_before(max(seconds - Fraction(1, 2000), Fraction(0)))  # players round to ms
    elif not isinstance(position, str) and 0 <= position < math.inf:
        return video.count_frames_before(Fraction(position))
    raise LongflowError(
        f"{option} is {position!r}; expected seconds (12.5 or 1:02.5), a timecode (01:00:10:20) or a frame "
        "(250f)."
    )


def _convert_timecode(video: Video, timecode: Timecode, option: str) -> Fraction:
    """Return the seconds from the first frame of `video`, which has its start timecode or 00:00:00:00."""
    rate = video.pulldown_rate or video.rate
    if timecode.frames >= round(rate):
        raise LongflowError(
            f"{option} is {timecode}; its last field must be below {round(rate)}, the frame rate."
        )
    first = Timecode.parse(video.timecode or "") or timecode._replace(seconds=0, frames=0)
    timecode = timecode._replace(is_drop_frame=first.is_drop_frame)
    frame_count = timecode.to_frame_count(rate) - first.to_frame_count(rate)
    if frame_count < 0:
        raise LongflowError(f"{option} is {timecode}, but the timecode of the input starts at {first}.")
    return frame_count / rate
