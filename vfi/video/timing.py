"""The timestamps of output frames, and the two input frames behind each. Times are exact fractions."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import pairwise
from typing import Any, NamedTuple

from numpy.typing import NDArray

from longflow.errors import LongflowError
from longflow.vfi import DEFAULT_CUT_THRESHOLD, DEFAULT_REPEAT_THRESHOLD
from longflow.vfi.cut_detection import Thumbnail, Transition, classify_transitions, make_thumbnail
from longflow.vfi.repeat_detection import MAX_REPEAT_COUNT, RepeatDetector

MAX_FRAME_RATE = 1000  # Matroska's timestamps are milliseconds
MAX_FACTOR = 1000


def to_exact_rate(rate: Fraction | int, parameter_name: str) -> Fraction:
    """Return `rate` in fps as a Fraction. A float is rejected, since 29.97 is not 30000/1001."""
    if not (isinstance(rate, Fraction | int) and rate > 0):
        raise LongflowError(f"{parameter_name} is {rate!r}; expected a positive int or Fraction.")
    return Fraction(rate)


@dataclass(frozen=True)
class Timing:
    """The output's frame times. Give `factor` or `fps`; with neither, the factor is 2."""

    factor: int | None = None
    """Keep every frame at its timestamp, and add `factor` - 1 frames after each."""
    fps: Fraction | int | None = None
    """Resample to this constant frame rate."""
    slow_motion: bool = False
    """Play the resulting frames at the input's frame rate."""
    hold_cuts: bool = True
    """Repeat the last frame of a shot instead of interpolating across the cut."""
    replace_repeats: bool = False
    """Replace up to three repeats of a frame with interpolated frames."""
    loop: bool = False
    """Interpolate from the last frame to the first, instead of holding the last."""
    cut_threshold: float = DEFAULT_CUT_THRESHOLD
    """The fraction of detail that motion leaves unexplained at a cut; lower finds more cuts."""
    repeat_threshold: float = DEFAULT_REPEAT_THRESHOLD
    """The largest change of a repeat, as a fraction of the changes around it; 0 means identical."""

    def __post_init__(self) -> None:
        for option, value in (
            ("--cut-threshold", self.cut_threshold),
            ("--repeat-threshold", self.repeat_threshold),
        ):
            if not 0 <= value <= 1:
                raise LongflowError(f"{option} is {value}; expected a number from 0 to 1.")
        if self.factor is not None and self.fps is not None:
            raise LongflowError(f"--factor is {self.factor} and --fps is {self.fps}; give only one of them.")
        if self.factor is not None and self.factor not in range(1, MAX_FACTOR + 1):
            raise LongflowError(f"--factor is {self.factor}; expected an integer from 1 to {MAX_FACTOR}.")
        if self.fps is not None:
            to_exact_rate(self.fps, "fps")

    @property
    def effective_factor(self) -> int:
        """Return `factor`, or its default."""
        return self.factor or 2

    def get_sampling_rate(self, input_rate: Fraction) -> Fraction:
        """Return the number of output frames for each second of an input at `input_rate` fps."""
        return Fraction(self.fps or input_rate * self.effective_factor)

    def get_time_stretch(self, input_rate: Fraction) -> Fraction:
        """Return the output's duration divided by that of an input at `input_rate` fps."""
        time_stretch = self.get_sampling_rate(input_rate) / input_rate
        if self.slow_motion and not 1 < time_stretch <= MAX_FACTOR:
            raise LongflowError(
                f"--slow-motion would stretch time by {float(time_stretch):g} at the input's "
                f"{float(input_rate):g} fps; expected more than 1 and at most {MAX_FACTOR}. "
                "Change --fps or --factor."
            )
        return time_stretch if self.slow_motion else Fraction(1)

    def get_output_rate(self, input_rate: Fraction) -> Fraction:
        """Return the output frame rate in fps for an input at `input_rate` fps."""
        output_rate = self.get_sampling_rate(input_rate) / self.get_time_stretch(input_rate)
        if output_rate > MAX_FRAME_RATE:
            raise LongflowError(
                f"The output frame rate would be {float(output_rate):g} fps, and the maximum is "
                f"{MAX_FRAME_RATE}; lower --fps or --factor, or add --slow-motion."
            )
        return output_rate


@dataclass(frozen=True, eq=False)
class InputFrame:
    """A decoded frame of the input."""

    seconds: Fraction
    duration: Fraction
    """In seconds. Used only for the last frame, where 0 means that it only ends the interval before it."""
    image: NDArray[Any]
    """(h, w, 3) RGB or its thumbnail, for the detection of cuts and repeats."""
    original: Any
    """What is written where the output shows this frame unchanged."""
    samples: Any = None
    """What is uploaded for the network."""


@dataclass
class TransitionCounts:
    """What has been found in the input so far."""

    cuts: int = 0
    repeats: int = 0
    replaced_repeats: int = 0


class OutputTimestamp(NamedTuple):
    """The time of an output frame, in seconds of the input."""

    seconds: Fraction
    duration: Fraction
    t: float
    """Position within the interval; 0 is its first frame."""


class Interval(NamedTuple):
    """Two input frames, and the output frames from the first up to the second."""

    first: InputFrame
    second: InputFrame
    timestamps: list[OutputTimestamp]


def plan_intervals(
    frames: Iterable[InputFrame], timing: Timing, counts: TransitionCounts | None = None
) -> Iterator[Interval]:
    """Yield the intervals that cover `frames`, reading them lazily, and update `counts`."""
    frames = _close_loop(frames) if timing.loop else frames
    for group, next_frame, is_interpolated in _group_frames(frames, timing, counts):
        first, last = group[0], group[-1]
        end = last.seconds + last.duration if next_frame is None else next_frame.seconds
        if end == first.seconds:
            continue
        if timing.fps:
            # The output's end is rounded to the frame boundary nearest to the input's end.
            is_last = next_frame is None or not next_frame.duration
            stop = round(end * timing.fps) if is_last else math.ceil(end * timing.fps)
            period = 1 / Fraction(timing.fps)
            slots = [(index * period, period) for index in range(math.ceil(first.seconds * timing.fps), stop)]
        else:
            factor, boundaries = timing.effective_factor, [*(frame.seconds for frame in group), end]
            periods = ((start, (until - start) / factor) for start, until in pairwise(boundaries))
            slots = [(start + index * period, period) for start, period in periods for index in range(factor)]
        t_per_second = is_interpolated / (end - first.seconds)
        timestamps = [
            OutputTimestamp(seconds, duration, float((seconds - first.seconds) * t_per_second))
            for seconds, duration in slots
        ]
        yield Interval(first, next_frame or first, timestamps)


def skip_frames(intervals: Iterable[Interval], frame_count: int) -> Iterator[Interval]:
    """Yield `intervals` without their first `frame_count` output frames."""
    for interval in intervals:
        if frame_count < len(interval.timestamps):
            yield interval._replace(timestamps=interval.timestamps[frame_count:])
        frame_count = max(frame_count - len(interval.timestamps), 0)


def _close_loop(frames: Iterable[InputFrame]) -> Iterator[InputFrame]:
    """End the last interval with the first frame."""
    first, end = None, Fraction(0)
    for frame in frames:
        first, end = first or frame, frame.seconds + frame.duration
        if frame.duration:
            yield frame
    if first:
        yield replace(first, seconds=end, duration=Fraction(0))


def _mark_repeats(
    frames: Iterable[InputFrame], timing: Timing, counts: TransitionCounts
) -> Iterator[tuple[InputFrame, Thumbnail, bool]]:
    """Yield each frame, its thumbnail, and whether it is a repeat to replace. Only replacing adds a delay."""
    detector, pending = RepeatDetector(timing.repeat_threshold), deque[tuple[InputFrame, Thumbnail]]()

    def release_frames(decisions: list[bool]) -> list[tuple[InputFrame, Thumbnail, bool]]:
        counts.repeats += sum(decisions)
        return [(*pending.popleft(), is_repeat) for is_repeat in decisions if timing.replace_repeats]

    for frame in frames:
        thumbnail = make_thumbnail(frame.image)
        if timing.replace_repeats:
            pending.append((frame, thumbnail))
        else:
            yield frame, thumbnail, False
        yield from release_frames(detector.add_frame(thumbnail))
    yield from release_frames(detector.flush())


def _group_frames(
    frames: Iterable[InputFrame], timing: Timing, counts: TransitionCounts | None
) -> Iterator[tuple[list[InputFrame], InputFrame | None, bool]]:
    """Yield a frame with its repeats to replace, the next frame, and whether to interpolate towards it."""
    group: list[InputFrame] = []
    is_static = False
    needs_repeats, counts = timing.replace_repeats or counts is not None, counts or TransitionCounts()
    marked_frames: Iterator[tuple[InputFrame, Thumbnail, bool]] = (
        _mark_repeats(frames, timing, counts)
        if needs_repeats
        else ((frame, make_thumbnail(frame.image), False) for frame in frames)
    )
    transitions = classify_transitions(marked_frames, lambda item: item[1], timing.cut_threshold)
    for (frame, _, is_repeat), transition in transitions:
        counts.cuts += bool(group) and transition is Transition.CUT
        if is_repeat and frame.duration and not is_static and len(group) <= MAX_REPEAT_COUNT:
            group.append(frame)
            continue
        is_held = transition is Transition.CUT and timing.hold_cuts
        if group and not (is_repeat or is_held):
            counts.replaced_repeats += len(group) - 1
            yield group, frame, True
        else:
            yield from (([first], second, not is_held) for first, second in pairwise([*group, frame]))
        group, is_static = [frame], is_repeat
    yield from (([first], second, False) for first, second in zip(group, [*group[1:], None], strict=False))
