"""SMPTE timecodes, drop-frame ones included."""

import re
from fractions import Fraction
from typing import NamedTuple, Self

from longflow.video.frame_rate import NTSC_FACTOR

_TIMECODE = re.compile(r"(\d{1,2})[:;]([0-5]\d)[:;]([0-5]\d)([:;])(\d{1,3})")


class Timecode(NamedTuple):
    """The label of a frame."""

    seconds: int
    """Hours, minutes and seconds, in seconds."""
    frames: int
    is_drop_frame: bool

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Parse HH:MM:SS:FF, or HH:MM:SS;FF for drop-frame. Return None for any other text."""
        if not (match := _TIMECODE.fullmatch(text)):
            return None
        return cls(3600 * int(match[1]) + 60 * int(match[2]) + int(match[3]), int(match[5]), match[4] == ";")

    @classmethod
    def from_frame_count(cls, frame_count: int, rate: Fraction, is_drop_frame: bool) -> Self:
        """Invert `to_frame_count`."""
        skipped_count = _get_skipped_label_count(rate) * is_drop_frame
        frames_per_minute = 60 * round(rate) - skipped_count
        tens, remainder = divmod(frame_count, 10 * frames_per_minute + skipped_count)
        short_minutes = 9 * tens + max(remainder - skipped_count, 0) // frames_per_minute
        seconds, frames = divmod(frame_count + skipped_count * short_minutes, round(rate))
        return cls(seconds, frames, skipped_count > 0)

    def to_frame_count(self, rate: Fraction) -> int:
        """Return the number of frames since 00:00:00:00 at `rate` fps."""
        minutes = self.seconds // 60
        skipped_count = _get_skipped_label_count(rate) * self.is_drop_frame * (minutes - minutes // 10)
        return self.seconds * round(rate) + self.frames - skipped_count

    def add_frames(self, frame_count: int, rate: Fraction) -> Self:
        """Return the label of the frame `frame_count` frames later."""
        return self.from_frame_count(self.to_frame_count(rate) + frame_count, rate, self.is_drop_frame)

    def change_rate(self, rate: Fraction, new_rate: Fraction) -> Self:
        """Return the label of the same instant at `new_rate` fps."""
        return self._replace(
            frames=self.frames * round(new_rate) // round(rate),
            is_drop_frame=self.is_drop_frame and _get_skipped_label_count(new_rate) > 0,
        )

    def __str__(self) -> str:
        hours, minutes, seconds = self.seconds // 3600 % 24, self.seconds // 60 % 60, self.seconds % 60
        return f"{hours:02}:{minutes:02}:{seconds:02}{';' if self.is_drop_frame else ':'}{self.frames:02}"


def _get_skipped_label_count(rate: Fraction) -> int:
    """Return the labels that drop-frame timecode skips each minute: 2 at 29.97 fps, 4 at 59.94, else 0."""
    multiple = rate / (30 * NTSC_FACTOR)
    return 2 * int(multiple) if multiple.denominator == 1 else 0
