"""Detection of repeated frames under grain and compression noise.

Noise makes a repeat differ from its original by as much as slow motion does, so no fixed level separates the
two. A repeat is a small change between two large ones, which no shift of the image explains.

A frame in which only an object repeats, over a background that keeps moving, counts too: interpolating across
it moves the object and reproduces the background.
"""

import math
from collections import deque
from itertools import islice
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.vfi import DEFAULT_REPEAT_THRESHOLD
from longflow.vfi.cut_detection import compute_color_difference, make_thumbnail

MAX_REPEAT_COUNT = 3  # animation on fours; a longer run of repeats is a static shot
_BLUR_SIGMA = 1.5
_IDENTICAL_CHANGE = 0.1 / 255
_MAX_REFERENCE_CHANGE = 40 / 255  # so that a small moving object is not noise beside a cut or a fast pan
_CODEC_NOISE = 8 / 255  # by which the change of a slow shot varies with the frame type
_MOTION_GRID = 4
_MAX_EXPLAINED_FRACTION = 0.5
_MAX_HELD_CHANGE, _MIN_MOVED_CHANGE = 3 / 255, 24 / 255
_MIN_OBJECT_FRACTION = 0.002  # of the frame
_MIN_HOLD_ASYMMETRY = 10
_MIN_BACKGROUND_MOTION_RATIO = 0.6


class _Change:
    """The change between two blurred thumbnails. The first frame has no `previous` one."""

    def __init__(self, previous: NDArray[Any] | None, current: NDArray[Any]) -> None:
        self._previous, self._current = previous, current
        self.difference: NDArray[Any] | None = None  # (h, w)
        self.peak, self.moving_fraction = math.inf, 1.0
        if previous is not None:
            self.difference = difference = compute_color_difference(previous, current)
            self.peak = float(difference.max())
            self.moving_fraction = np.count_nonzero(difference > _MAX_HELD_CHANGE) / difference.size

    def is_motion(self) -> bool:
        """Return whether subpixel shifts explain most of the change."""
        if self._previous is None or min(self._current.shape[:2]) < 4 * _MOTION_GRID:
            return False
        grays = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (self._previous, self._current)]
        return _measure_explained_fraction(*grays) > _MAX_EXPLAINED_FRACTION


class RepeatDetector:
    """Decides for each frame whether it repeats the previous one, up to three frames later.

    A repeat changes by less than `threshold` times the changes around it; 0 accepts only identical frames.
    """

    def __init__(self, threshold: float = DEFAULT_REPEAT_THRESHOLD) -> None:
        self._threshold = threshold
        self._previous: NDArray[Any] | None = None
        self._pending: deque[_Change] = deque()
        self._reference: _Change | None = None  # of the last frame that was no repeat
        self._repeat_count = 0  # since that frame

    def add_frame(self, image: NDArray[Any]) -> list[bool]:
        """Add the next (H, W, 3) image, and return the decisions for the oldest undecided frames."""
        thumbnail = cv2.GaussianBlur(make_thumbnail(image), (0, 0), _BLUR_SIGMA)
        previous, self._previous = self._previous, thumbnail
        self._pending.append(_Change(previous, thumbnail))
        return [self._decide_oldest() for _ in range(len(self._pending) - MAX_REPEAT_COUNT)]

    def flush(self) -> list[bool]:
        """Return the remaining decisions at the end of the video."""
        return [self._decide_oldest() for _ in range(len(self._pending))]

    def _decide_oldest(self) -> bool:
        change = self._pending.popleft()
        is_repeat = self._reference is not None and self._is_repeat(change, self._reference)
        self._repeat_count = self._repeat_count + 1 if is_repeat else 0
        self._reference = self._reference if is_repeat else change
        return is_repeat

    def _is_repeat(self, change: _Change, reference: _Change) -> bool:
        if change.peak <= _IDENTICAL_CHANGE:
            return True
        window_length = max(MAX_REPEAT_COUNT - self._repeat_count, 0)
        following = list(islice(self._pending, window_length))
        next_peak = max((other.peak for other in following), default=0)
        if len(following) < window_length and reference.peak < math.inf:  # the video's end ends a run too
            next_peak = math.inf
        reference_change = min(reference.peak, next_peak) - _CODEC_NOISE
        if change.peak < self._threshold * min(reference_change, _MAX_REFERENCE_CHANGE):
            return not change.is_motion()
        return (
            self._threshold > 0
            and _holds_object(change, reference)
            and any(_holds_object(change, other) for other in following)
        )


def _holds_object(change: _Change, neighbor: _Change) -> bool:
    """Return whether a region is static in `change` and moves in `neighbor`, while the rest moves in both.

    The inside of a flat object in smooth motion is static too, but then as much is static only in `neighbor`.
    """
    if change.difference is None or neighbor.difference is None:
        return change.difference is not None  # nothing precedes the first frame
    if change.moving_fraction < _MIN_BACKGROUND_MOTION_RATIO * neighbor.moving_fraction:
        return False
    held_fraction = _measure_held_fraction(change.difference, neighbor.difference)
    return held_fraction > _MIN_OBJECT_FRACTION and (
        held_fraction > _MIN_HOLD_ASYMMETRY * _measure_held_fraction(neighbor.difference, change.difference)
    )


def _measure_held_fraction(difference: NDArray[Any], other_difference: NDArray[Any]) -> float:
    """Return the area that is static in `difference` only. Erosion removes chance matches of a texture."""
    is_held = (difference < _MAX_HELD_CHANGE) & (other_difference > _MIN_MOVED_CHANGE)
    return cv2.countNonZero(cv2.erode(is_held.view(np.uint8), np.ones((3, 3), np.uint8))) / is_held.size


def _measure_explained_fraction(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the share of the squared difference that one subpixel shift per grid cell explains."""
    gradient_y, gradient_x = np.gradient(first + second)
    difference = second - first

    def average(values: NDArray[Any]) -> NDArray[np.float64]:
        return cv2.resize(values, (_MOTION_GRID,) * 2, interpolation=cv2.INTER_AREA).astype(np.float64)

    xx, xy, yy = (
        average(gradient_x**2) + 1e-9,
        average(gradient_x * gradient_y),
        average(gradient_y**2) + 1e-9,
    )
    xt, yt = average(gradient_x * difference), average(gradient_y * difference)
    explained = (yy * xt**2 - 2 * xy * xt * yt + xx * yt**2) / np.maximum(xx * yy - xy**2, 1e-4 * xx * yy)
    return float(explained.sum() / (average(difference**2).sum() + 1e-12))
