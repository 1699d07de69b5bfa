"""Interpolation over a stream of frames, with bounded memory."""

from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from longflow.errors import LongflowError
from longflow.images import to_rgb_float
from longflow.ops.tensor_conversion import (
    batch_to_array,
    quantize_tensor,
    split_into_strips,
    to_rgb_samples,
    upload_pixels,
)
from longflow.vfi.interpolator import Interpolator, InterpolatorInput, check_frame_area
from longflow.vfi.video.color_conversion import downscale_pixels
from longflow.vfi.video.timing import (
    InputFrame,
    Interval,
    OutputTimestamp,
    Timing,
    plan_intervals,
    to_exact_rate,
)
from longflow.video import DEFAULT_FRAME_RATE
from longflow.video.frame_format import quantize

_OUTPUT_DTYPES = np.float32, np.uint8, np.uint16


class TimedImage(NamedTuple):
    """One frame of the output."""

    seconds: Fraction
    """Presentation time."""
    image: NDArray[Any]
    """(H, W, 3) RGB: float32 in [0, 1], or the integer type that was requested."""


def interpolate_frames(
    interpolator: Interpolator,
    images: Iterable[NDArray[Any]],
    timing: Timing | None = None,
    rate: Fraction | int = DEFAULT_FRAME_RATE,
    *,
    dtype: DTypeLike = np.float32,
) -> Iterator[TimedImage]:
    """Yield input and interpolated frames in order. `images` are (H, W, 3) at `rate` fps, read lazily.

    `dtype` is that of the results: float32, or uint8 or uint16, which are rounded on the device.
    """
    timing, period = timing or Timing(), 1 / to_exact_rate(rate, "rate")
    time_stretch, output_dtype = timing.get_time_stretch(Fraction(rate)), np.dtype(dtype)
    if output_dtype not in _OUTPUT_DTYPES:
        raise LongflowError(f"dtype is {output_dtype}; expected float32, uint8 or uint16.")

    def iter_input_frames() -> Iterator[InputFrame]:
        expected_shape = None
        for index, pixels in enumerate(images):
            image = to_rgb_samples(pixels).copy()  # decoders reuse their buffers
            expected_shape = expected_shape or image.shape
            if image.shape != expected_shape:
                raise LongflowError(
                    f"images[{index}] has shape {image.shape}; expected {expected_shape}, as in images[0]."
                )
            check_frame_area(image.shape, f"images[{index}]")
            yield InputFrame(index * period, period, downscale_pixels(image), image, image)

    def encode_image(image: NDArray[Any]) -> InterpolatorInput:
        colors = upload_pixels(image, interpolator.hardware.device)
        return interpolator.encode_tensor(colors[None].permute(0, 3, 1, 2))

    intervals = plan_intervals(iter_input_frames(), timing)
    for timestamp, frame in interpolate_intervals(intervals, encode_image, interpolator.synthesize_tensors):
        image = (_download_image if timestamp.t else _copy_image)(frame, output_dtype)
        yield TimedImage(timestamp.seconds * time_stretch, image)


def interpolate_intervals(
    intervals: Iterable[Interval],
    encode: Callable[[Any], InterpolatorInput],
    synthesize: Callable[[InterpolatorInput, InterpolatorInput, list[float]], Iterator[Any]],
) -> Iterator[tuple[OutputTimestamp, Any]]:
    """Yield each timestamp with its frame from `synthesize`, or with the input frame's `original` if t is 0.

    `encode` receives the `samples` of each input frame that is needed, once.
    """
    # An interval's second frame is the next one's first.
    encode_frame = lru_cache(maxsize=1)(lambda frame: encode(frame.samples))
    for first, second, timestamps in intervals:
        times = [timestamp.t for timestamp in timestamps if timestamp.t]
        images = synthesize(encode_frame(first), encode_frame(second), times) if times else iter(())
        for timestamp in timestamps:
            yield timestamp, next(images) if timestamp.t else first.original
        del images  # releases the features of the pair before the next pair's are allocated


def _download_image(frame: Tensor, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype != np.float32:
        strips = split_into_strips(frame.shape[2], frame.shape[3], frame.device)
        frame = torch.cat([quantize_tensor(frame[:, :, rows], 8 * dtype.itemsize) for rows in strips], dim=2)
    return batch_to_array(frame)


def _copy_image(image: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if image.dtype == dtype:
        return image.copy()
    return to_rgb_float(image) if dtype == np.float32 else quantize(to_rgb_float(image), dtype.type)
