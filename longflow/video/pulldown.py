"""Detection and removal of 3:2 pulldown, which spreads four film frames over ten fields."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from fractions import Fraction
from itertools import chain, cycle, islice, pairwise, tee

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.video.filters import DEINTERLACE_FILTER, filter_av_frames
from longflow.video.frame_format import FrameFormat
from longflow.video.stream import Video, VideoFrame

CYCLE_LENGTH = 5
FILM_RATE_RATIO = Fraction(4, 5)
_TELECINE_RATES = Fraction(30000, 1001), Fraction(30)
_MAX_SD_HEIGHT = 486  # transcodes of DVDs often lose the interlacing flag
_SAMPLE_COUNT, _SAMPLE_LENGTH = 8, 2 * CYCLE_LENGTH + 1
_MIN_FIELD_CHANGE = 0.5  # mean absolute difference in 8-bit levels, below which a sample is static
_MAX_REPEATED_FIELD_RATIO = 0.5
_FILTERS = [
    ("fieldmatch", "combmatch=full"),
    DEINTERLACE_FILTER,  # frames whose second field was lost to an edit
    ("decimate", "scthresh=100"),  # by default it may drop a cut instead of a noisy duplicate
]


def detect_pulldown(video: Video, is_interlaced: bool) -> tuple[Video, bool]:
    """Return `video`, rewound if it is a pipe, and whether its fields repeat in a 3:2 cadence.

    `video` must not be deinterlaced. Up to eight samples vote; a pipe has only its first frames.
    """
    if not can_have_pulldown(video) or not (is_interlaced or video.frame_format.height <= _MAX_SD_HEIGHT):
        return video, False
    if video.is_pipe:
        frames, lookahead = tee(video.frames)
        return video.with_frames(frames), _has_cadence(islice(lookahead, _SAMPLE_LENGTH)) is True
    step = max(video.frame_count // _SAMPLE_COUNT, _SAMPLE_LENGTH)
    votes = []
    for index in range(0, video.frame_count - _SAMPLE_LENGTH + 1, step):
        votes.append(_has_cadence(islice(video.seek(index / video.rate), _SAMPLE_LENGTH)))
        if abs(votes.count(True) - votes.count(False)) > 1:
            break
    return video, votes.count(True) > votes.count(False)


def can_have_pulldown(video: Video) -> bool:
    """Return whether `video` has a constant rate that telecine produces."""
    return video.rate in _TELECINE_RATES and video.timestamps is None


def remove_pulldown(video: Video) -> Video:
    """Return the progressive film frames of `video`, at four fifths of its rate."""
    rate = video.rate * FILM_RATE_RATIO

    def restore_frames(frames: Iterator[VideoFrame], start: Fraction) -> Iterator[VideoFrame]:
        # `decimate` always drops the very first frame, so the first cycle is fed twice and discarded once.
        head = list(islice(frames, CYCLE_LENGTH))
        inputs = (frame.av_frame for frame in chain(islice(cycle(head), CYCLE_LENGTH), head, frames))
        av_frames = filter_av_frames(inputs, video.frame_format, _FILTERS)
        for index, av_frame in enumerate(islice(av_frames, CYCLE_LENGTH - 1, None)):
            yield VideoFrame(start + index / rate, 1 / rate, av_frame)

    def seek(seconds: Fraction) -> Iterator[VideoFrame]:
        # One whole cycle early, so that the filters decide as they do without seeking.
        start = max(seconds * video.rate // CYCLE_LENGTH - 1, 0) * CYCLE_LENGTH / video.rate
        return (frame for frame in restore_frames(video.seek(start), start) if frame.seconds >= seconds)

    frame_count = video.frame_count - video.frame_count // CYCLE_LENGTH
    return replace(
        video,
        frame_count=frame_count,
        duration=frame_count / rate,
        rate=rate,
        time_base=1 / rate,
        frames=restore_frames(video.frames, Fraction(0)),
        seek=seek,
        pulldown_rate=video.rate,
    )


def _has_cadence(frames: Iterable[VideoFrame]) -> bool | None:
    """Return whether each field repeats once per cycle, two frames from the other; None if undecidable."""
    changes = np.array(
        [np.abs(second - first).mean(axis=(1, 2)) for first, second in pairwise(map(_split_fields, frames))]
    )
    if len(changes) < _SAMPLE_LENGTH - 1:
        return None
    by_phase = changes.reshape(-1, CYCLE_LENGTH, 2).mean(axis=0)
    smallest, second_smallest = np.sort(by_phase, axis=0)[:2]
    if second_smallest.min() < _MIN_FIELD_CHANGE:
        return None
    top_phase, bottom_phase = by_phase.argmin(axis=0)
    has_repeats = (smallest < _MAX_REPEATED_FIELD_RATIO * second_smallest).all()
    return bool(has_repeats and (top_phase - bottom_phase) % CYCLE_LENGTH in (2, 3))


def _split_fields(frame: VideoFrame) -> NDArray[np.float32]:
    """Return the luma of both fields (2, H / 2, W), blurred against compression noise."""
    luma = FrameFormat.from_av_frame(frame.av_frame).with_pixel_format("gray").convert_frame(frame.av_frame)
    rows = luma.to_ndarray()[: luma.height // 2 * 2].astype(np.float32)
    return np.stack([cv2.blur(rows[parity::2], (5, 3)) for parity in (0, 1)])
