"""An open video and its frames, whichever source they come from."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import av
from numpy.typing import NDArray

from longflow import images
from longflow.errors import LongflowError
from longflow.io.frame_names import normalize_name
from longflow.video.frame_format import FrameFormat, av_frame_to_array
from longflow.video.image_files import read_image_frame


@dataclass(frozen=True)
class VideoFrame:
    """One frame. Reading an image file and converting colors are deferred until `pixels` or `av_frame`."""

    seconds: Fraction
    """The timestamp relative to the first frame."""
    duration: Fraction
    """As declared by the file, in seconds. The next frame's timestamp is more reliable, if there is one."""
    source: av.VideoFrame | Path

    @property
    def pixels(self) -> NDArray[Any]:
        """Return the frame as (H, W, 3) RGB: uint8, or uint16 if the bit depth exceeds 8."""
        if isinstance(self.source, Path) and self.source.suffix.lower() in images.IMAGE_SUFFIXES:
            return images.read_pixels(self.source)
        return av_frame_to_array(self.av_frame)

    @property
    def av_frame(self) -> av.VideoFrame:
        """Return the frame in the video's native pixel format."""
        return read_image_frame(self.source) if isinstance(self.source, Path) else self.source


@dataclass(frozen=True)
class Video:
    """An open video, image sequence or pipe. `frames` can be iterated once. Times are in seconds."""

    files: list[Path]
    """Empty for a pipe."""
    frame_format: FrameFormat
    frame_count: int
    """0 for a pipe, whose length is unknown."""
    duration: Fraction
    rate: Fraction
    """In frames per second; nominal if the rate is variable."""
    time_base: Fraction
    """Every frame's timestamp is a multiple of it."""
    frames: Iterator[VideoFrame]
    seek: Callable[[Fraction], Iterator[VideoFrame]]
    """Returns the frames from a timestamp on. Except in a pipe, it is independent of `frames`."""
    stream_index: int | None = None
    """None for an image sequence or a pipe."""
    start_time: Fraction = Fraction(0)
    """The timestamp of the first frame in the container."""
    timestamps: Sequence[int] | None = None
    """Of each frame, in units of `time_base`; None if the rate is constant."""
    frame_numbers: Sequence[Fraction] | None = None
    """The numbers in the file names of an image sequence."""
    timecode: str | None = None
    """The SMPTE timecode of the first frame."""
    pulldown_rate: Fraction | None = None
    """The frame rate of the file, if its pulldown is removed."""

    @property
    def is_pipe(self) -> bool:
        """Return whether the source can be read only once."""
        return not self.files

    def with_frames(self, frames: Iterator[VideoFrame]) -> Self:
        """Return a pipe that reads from `frames`, and seeks by skipping them."""
        return replace(
            self, frames=frames, seek=lambda seconds: (frame for frame in frames if frame.seconds >= seconds)
        )

    def get_file_signatures(self) -> list[tuple[str, int, int]]:
        """Return each file's name, size and modification time, to detect changed input on resume."""
        return [
            (normalize_name(path.name), path.stat().st_size, path.stat().st_mtime_ns) for path in self.files
        ]

    def count_frames_before(self, seconds: Fraction) -> int:
        """Return the index of the first frame at or after `seconds`, which may be past the end."""
        if self.timestamps is None:
            return math.ceil(seconds * self.rate)
        return bisect_left(self.timestamps, math.ceil(seconds / self.time_base))

    def get_frame_seconds(self, index: int) -> Fraction:
        """Return the timestamp of frame `index`, or at least `duration` if it is past the end."""
        if self.timestamps is None:
            return index / self.rate
        return self.timestamps[index] * self.time_base if index < len(self.timestamps) else self.duration

    def check_no_missing_frames(self, max_missing_count: int = 0) -> None:
        """Raise LongflowError if an image sequence lacks more than `max_missing_count` consecutive frames."""
        if self.frame_numbers is None:
            return
        for index, (start, end) in enumerate(pairwise(self.timestamps or ())):
            missing_count = round((end - start) * self.time_base * self.rate) - 1
            if missing_count > max_missing_count:
                before, after = self.files[index : index + 2]
                raise LongflowError(
                    f"{before.parent} lacks {missing_count} of its frames between {before.name} and "
                    f"{after.name}; expected at most {max_missing_count}. Restore them, split the directory "
                    "there, or renumber the files if they are consecutive frames."
                )
