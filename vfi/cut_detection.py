"""Detection of shot boundaries and repeated frames, on thumbnails."""

from collections.abc import Callable, Iterable, Iterator
from enum import Enum
from typing import Any, TypeVar

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.images import to_rgb_float
from longflow.vfi import DEFAULT_CUT_THRESHOLD

FrameT = TypeVar("FrameT")
Thumbnail = NDArray[np.float32]

_THUMBNAIL_SIDE = 256  # compression noise averages out at this size, and a small moving object does not
_REPEAT_THRESHOLD = 4 / 255
_MATCHING_SIZE = 96, 64
_CHANGED_PIXEL_THRESHOLD, _MIN_CHANGED_FRACTION = 0.03, 0.25
_CERTAIN_CUT_MARGIN, _MIN_PROMINENCE = 0.3, 0.25
_NOISE_VARIANCE = 0.003**2
_COLOR_CUT_THRESHOLD = 0.25


class Transition(Enum):
    """The relation of a frame to the previous one."""

    MOTION = "motion"
    REPEAT = "repeat"
    CUT = "cut"


def classify_transitions(
    frames: Iterable[FrameT],
    get_image: Callable[[FrameT], NDArray[Any]],
    cut_threshold: float = DEFAULT_CUT_THRESHOLD,
) -> Iterator[tuple[FrameT, Transition]]:
    """Yield each frame with its transition, reading one frame ahead. The first frame follows a cut.

    `cut_threshold` is the fraction of detail that motion leaves unexplained at a cut.
    """
    pending: tuple[FrameT, float | None] | None = None
    previous_mismatch = 0.0
    for frame, mismatch in _iter_mismatches(frames, get_image):
        if pending:
            yield pending[0], _classify_mismatch(previous_mismatch, pending[1], mismatch or 0, cut_threshold)
            previous_mismatch = previous_mismatch if pending[1] is None else pending[1]
        pending = frame, mismatch
    if pending:
        yield pending[0], _classify_mismatch(previous_mismatch, pending[1], previous_mismatch, cut_threshold)


def _classify_mismatch(
    previous: float, mismatch: float | None, following: float, threshold: float
) -> Transition:
    """Require a peak: water, fire or a whip pan match poorly for many frames in a row."""
    if mismatch is None:
        return Transition.REPEAT
    min_prominence = _MIN_PROMINENCE * min(threshold / DEFAULT_CUT_THRESHOLD, 1)
    is_peak = mismatch > threshold and mismatch - min(previous, following) > min_prominence
    return Transition.CUT if mismatch > threshold + _CERTAIN_CUT_MARGIN or is_peak else Transition.MOTION


def _iter_mismatches(
    frames: Iterable[FrameT], get_image: Callable[[FrameT], NDArray[Any]]
) -> Iterator[tuple[FrameT, float | None]]:
    """Yield None for a repeat. The reference is the last non-repeat, so that slow drift accumulates."""
    reference = None
    for frame in frames:
        thumbnail = make_thumbnail(get_image(frame))
        if reference is not None and cv2.norm(thumbnail, reference, cv2.NORM_INF) <= _REPEAT_THRESHOLD:
            yield frame, None
        else:
            yield frame, 1 if reference is None else _measure_mismatch(reference, thumbnail)
            reference = thumbnail


def make_thumbnail(image: NDArray[Any]) -> Thumbnail:
    """Return (h, w, 3) RGB in [0, 1], downscaled by an integer factor, at which OpenCV is fastest."""
    height, width = image.shape[:2]
    factor = _get_thumbnail_factor(height, width)
    if factor == 1 and image.dtype == np.float32 and image.shape[2:] == (3,):  # already a thumbnail
        return image
    cropped = image[: height // factor * factor, : width // factor * factor]
    size = width // factor, height // factor
    return to_rgb_float(cv2.resize(cropped, size, interpolation=cv2.INTER_AREA))


def downscale_samples(
    samples: NDArray[Any], frame_size: tuple[int, int], subsampling: tuple[int, int] = (1, 1)
) -> NDArray[np.float32]:
    """Return the unrounded mean of `samples` (h, w) or (h, w, C) in each pixel of the frame's thumbnail.

    `frame_size` is the frame's (H, W), and `subsampling` its pixels per sample along (y, x).
    """
    factor = _get_thumbnail_factor(*frame_size)
    height, width = (side // factor for side in frame_size)
    step_y, step_x = subsampling
    rows = (samples.repeat(step_y, axis=0) if step_y > 1 else samples)[: height * factor]
    sums = rows.reshape(height, factor, *rows.shape[1:]).sum(axis=1, dtype=np.float32)
    if step_x > 1:
        sums = cv2.resize(sums, None, fx=step_x, fy=1, interpolation=cv2.INTER_NEAREST)
    means = cv2.resize(sums[:, : width * factor], (width, height), interpolation=cv2.INTER_AREA) / factor
    return np.asarray(means, np.float32)


def compute_color_difference(first: Thumbnail, second: Thumbnail) -> NDArray[Any]:
    """Return (h, w): the largest absolute difference of the three channels."""
    red, green, blue = cv2.split(cv2.absdiff(first, second))
    return cv2.max(cv2.max(red, green), blue)


def _get_thumbnail_factor(height: int, width: int) -> int:
    return max(min(max(height, width) // _THUMBNAIL_SIDE, height, width), 1)


def _measure_mismatch(first: Thumbnail, second: Thumbnail) -> float:
    """Return 0 if motion explains the change, and about 1 for unrelated images."""
    first, second = _crop_letterbox(first, second)
    if (compute_color_difference(first, second) > _CHANGED_PIXEL_THRESHOLD).mean() < _MIN_CHANGED_FRACTION:
        return 0
    grays = [cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second)]
    if max(np.square(_apply_high_pass(gray)).mean() for gray in grays) < _NOISE_VARIANCE:
        # Between flat images, a smaller change of color is a fade.
        return float(np.abs(first - second).mean(axis=(0, 1)).max() > _COLOR_CUT_THRESHOLD)
    residual = _measure_warp_residual(*grays)
    if residual < _MIN_PROMINENCE / 2:
        return residual
    return min(residual, _measure_warp_residual(*_crop_to_overlap(*grays)))


def _crop_letterbox(*thumbnails: Thumbnail) -> list[Any]:
    """Crop to the changed region and resize to `_MATCHING_SIZE`: a letterbox would match across any cut."""
    changed = compute_color_difference(*thumbnails) > _REPEAT_THRESHOLD
    left, top, width, height = cv2.boundingRect(changed.view(np.uint8))
    box = np.s_[top : top + height, left : left + width] if width * height > changed.size / 4 else np.s_[:]
    return [cv2.resize(image[box], _MATCHING_SIZE, interpolation=cv2.INTER_AREA) for image in thumbnails]


def _apply_high_pass(gray: NDArray[Any]) -> NDArray[Any]:
    return np.asarray(gray - cv2.GaussianBlur(gray, (0, 0), 2))


def _crop_to_overlap(first: NDArray[Any], second: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the regions that both images show, given a pan of up to half a frame."""
    height, width = first.shape
    max_y, max_x = height // 2, width // 2
    padded = np.pad(_apply_high_pass(second), [(max_y, max_y), (max_x, max_x)])
    *_, peak = cv2.minMaxLoc(cv2.matchTemplate(padded, _apply_high_pass(first), cv2.TM_CCORR))
    x, y = peak[0] - max_x, peak[1] - max_y
    return (
        first[max(-y, 0) : height - max(y, 0), max(-x, 0) : width - max(x, 0)],
        second[max(y, 0) : height - max(-y, 0), max(x, 0) : width - max(-x, 0)],
    )


def _measure_warp_residual(first: NDArray[Any], second: NDArray[Any]) -> float:
    """Return the fraction of high-pass energy that differs after `second` is warped onto `first`."""
    matcher = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_ULTRAFAST)
    matcher.setFinestScale(1)  # finer flow would warp any image into any other
    first_uint8, second_uint8 = (
        cv2.normalize(image, image.copy(), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U) for image in (first, second)
    )
    flow = matcher.calc(first_uint8, second_uint8, None)  # type: ignore[call-overload]
    positions = flow + np.indices(first.shape, np.float32)[::-1].transpose(1, 2, 0)
    detail, second_detail = _apply_high_pass(first), _apply_high_pass(second)
    warped = cv2.remap(second_detail, positions, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)  # type: ignore[call-overload]
    energy = np.square(detail).mean() + np.square(warped).mean() + _NOISE_VARIANCE
    return float(np.square(detail - warped).mean() / energy)
