"""Conversion between a video's YUV samples and the network's RGB, by one matrix and its inverse.

A round trip changes no sample, so interpolated frames do not flicker against input frames. FFmpeg's scaler
would blur the chroma and clip everything outside the gamut.

The arithmetic is elementwise, because a matrix product may run in TF32, which cannot hold 12-bit samples.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import av
import cv2
import numpy as np
import torch
import torch.nn.functional as F
from av.video.reformatter import ColorRange
from numpy.typing import NDArray
from torch import Tensor

from longflow.ops.tensor_conversion import (
    download_samples,
    quantize_tensor,
    split_into_strips,
    upload_pixels,
    upload_samples,
)
from longflow.vfi.cut_detection import downscale_samples
from longflow.video.frame_format import BT709, FrameFormat, get_planes, pack_frame, unpack_frame

Samples = list[NDArray[Any]]
"""A frame on the host, in its own data type: the (h, w) planes of YUV, or one (H, W, 3 or 4) array of RGB."""

# (Kr, Kb) by H.273 matrix code. For any other code, BT.709's matrix gives an equally exact round trip.
_LUMA_COEFFICIENTS = {BT709: (0.2126, 0.0722), 5: (0.299, 0.114), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}
_HEADROOM = 0.1  # cameras record whites up to 109%, and the network's output is clamped to 1


class RgbConverter:
    """Converts RGB(A) frames to and from (H, W, 3 or 4) float32: in [0, 1], or in linear light."""

    def __init__(self, frame_format: FrameFormat) -> None:
        self._bit_depth, self._is_linear = frame_format.bit_depth, frame_format.is_linear

    def unpack_frame(self, av_frame: av.VideoFrame) -> Samples:
        """Return the samples of `av_frame`."""
        return [np.ascontiguousarray(unpack_frame(av_frame))]

    def pack_frame(self, samples: Samples) -> av.VideoFrame:
        """Invert `unpack_frame`."""
        return pack_frame(samples[0])

    def downscale_colors(self, samples: Samples) -> NDArray[np.float32]:
        """Return the values of `upload_colors` at the size of a thumbnail, on the host."""
        return downscale_pixels(samples[0])

    def upload_colors(self, samples: Samples, device: torch.device) -> Tensor:
        """Copy `samples` to `device`, and convert them there."""
        return upload_pixels(samples[0], device)

    def download_colors(self, colors: Tensor) -> Samples:
        """Invert `upload_colors`."""
        if not self._is_linear:
            return [download_samples(quantize_tensor(colors, 16 if self._bit_depth > 8 else 8))]
        dtype = torch.float16 if self._bit_depth == 16 else torch.float32
        return [download_samples(colors.clamp(torch.finfo(dtype).min, torch.finfo(dtype).max).to(dtype))]


class YuvConverter:
    """Converts planar YUV(A) or gray frames to and from (H, W, 3 or 4) float32 RGB(A).

    The legal range lies within [0, 1] by a margin. Colors far outside the gamut are not clipped to it.
    """

    def __init__(self, frame_format: FrameFormat) -> None:
        self._format, self._bit_depth = frame_format, frame_format.bit_depth
        self._subsampling, self._has_alpha = frame_format.chroma_subsampling, frame_format.has_alpha
        self._is_gray = frame_format.format.startswith("gray")
        self._dtype = np.uint8 if self._bit_depth == 8 else np.uint16
        self._max_sample = 2**self._bit_depth - 1
        rgb_to_yuv = _build_rgb_to_yuv_matrix(frame_format)
        self._rgb_to_unit_yuv = rgb_to_yuv[:3] / self._max_sample
        self._yuv_to_rgb = np.linalg.inv(rgb_to_yuv)[:3]

    def unpack_frame(self, av_frame: av.VideoFrame) -> Samples:
        """Return the samples of `av_frame`."""
        return [np.ascontiguousarray(plane) for plane in get_planes(av_frame, self._dtype)]

    def pack_frame(self, samples: Samples) -> av.VideoFrame:
        """Invert `unpack_frame`."""
        av_frame = av.VideoFrame(self._format.width, self._format.height, self._format.format)
        for target, plane in zip(get_planes(av_frame, self._dtype), samples, strict=True):
            target[:] = plane
        return self._format.set_color_tags(av_frame)

    def downscale_colors(self, samples: Samples) -> NDArray[np.float32]:
        """Return the values of `upload_colors` at the size of a thumbnail, on the host."""
        size = self._format.height, self._format.width
        planes = [
            downscale_samples(plane, size, self._subsampling if index in (1, 2) else (1, 1))
            for index, plane in enumerate(self._add_neutral_chroma(samples))
        ]
        rgb = np.asarray(cv2.transform(cv2.merge(planes[:3]), self._yuv_to_rgb), np.float32)
        return np.dstack([rgb, planes[3] / np.float32(self._max_sample)]) if self._has_alpha else rgb

    def upload_colors(self, samples: Samples, device: torch.device) -> Tensor:
        """Copy `samples` to `device`, and convert them there."""
        (height, width), step_y = samples[0].shape, self._subsampling[0]
        samples = self._add_neutral_chroma(samples)
        colors = torch.empty(height, width, len(samples), dtype=torch.float32, device=device)
        for rows in split_into_strips(height, width, device):
            chroma_rows = slice(rows.start // step_y, -(-rows.stop // step_y))
            chroma = [upload_samples(plane[chroma_rows], device) for plane in samples[1:3]]
            self._convert_to_rgb(upload_samples(samples[0][rows], device), chroma, colors[rows])
        if self._has_alpha:
            colors[..., 3] = upload_samples(samples[3], device).div_(self._max_sample)
        return colors

    def download_colors(self, colors: Tensor) -> Samples:
        """Invert `upload_colors`, for a frame or one of its strips."""
        luma_row, *chroma_rows = self._rgb_to_unit_yuv.tolist()
        rgb, alpha = colors[..., :3], colors[..., 3:]
        planes = [_combine_planes(rgb.unbind(2), luma_row)]
        if not self._is_gray:
            step_y, step_x = self._subsampling
            block_sums = [
                _sum_groups(plane, step_x, dim=1) for plane in _sum_groups(rgb, step_y, dim=0).unbind(2)
            ]
            for *weights, offset in chroma_rows:
                row = [*(weight / (step_y * step_x) for weight in weights), offset]
                planes.append(_combine_planes(block_sums, row))
        return [
            download_samples(quantize_tensor(plane, self._bit_depth)) for plane in (*planes, *alpha.unbind(2))
        ]

    def _add_neutral_chroma(self, samples: Samples) -> Samples:
        return (
            samples + [np.full_like(samples[0], 2 ** (self._bit_depth - 1))] * 2 if self._is_gray else samples
        )

    def _convert_to_rgb(self, luma: Tensor, chroma: list[Tensor], colors: Tensor) -> None:
        """Fill `colors` (H, W, C). Chroma is repeated, which the averaging in `download_colors` inverts."""
        step_y, step_x = self._subsampling
        for channel, (luma_gain, *chroma_row) in enumerate(self._yuv_to_rgb.tolist()):
            offset = F.interpolate(_combine_planes(chroma, chroma_row)[None], scale_factor=step_x)[0]
            for phase in range(step_y):
                target = colors[phase::step_y, :, channel]
                row_offsets = offset[: target.shape[0], : target.shape[1]]
                torch.add(row_offsets, luma[phase::step_y], alpha=luma_gain, out=target)


def downscale_pixels(pixels: NDArray[Any]) -> NDArray[np.float32]:
    """Return the unrounded thumbnail of `pixels` (H, W, C), with an integer type's range scaled to [0, 1]."""
    means = downscale_samples(pixels, (pixels.shape[0], pixels.shape[1]))
    return means / np.float32(np.iinfo(pixels.dtype).max) if pixels.dtype.kind == "u" else means


def _sum_groups(values: Tensor, group_size: int, dim: int) -> Tensor:
    """Sum each `group_size` neighbors along `dim`, repeating the last. On a CPU, pooling is slower."""
    if missing_count := -values.shape[dim] % group_size:
        values = torch.cat([values, *[values.narrow(dim, -1, 1)] * missing_count], dim)
    first, *others = torch.unflatten(values, dim, (-1, group_size)).unbind(dim + 1)
    return sum(others, first)


def _combine_planes(planes: Iterable[Tensor], row: Sequence[float]) -> Tensor:
    """Return the sum of `planes` weighted by `row`, whose last element is an offset."""
    first, *others = planes
    total = first * row[0]
    for plane, weight in zip(others, row[1:-1], strict=True):
        total.add_(plane, alpha=weight)
    return total.add_(row[-1])


def _build_rgb_to_yuv_matrix(frame_format: FrameFormat) -> NDArray[np.float64]:
    """Return the 4x4 matrix from homogeneous RGB to integer-scaled YUV."""
    red, blue = _LUMA_COEFFICIENTS.get(frame_format.matrix, _LUMA_COEFFICIENTS[BT709])
    luma = np.array([red, 1 - red - blue, blue])
    rows = np.array([luma, ([0, 0, 1] - luma) / (2 - 2 * blue), ([1, 0, 0] - luma) / (2 - 2 * red)])
    depth_scale = 2 ** (frame_format.bit_depth - 8)
    if frame_format.range == ColorRange.JPEG:
        black_level, excursions = 0, np.full(3, 2**frame_format.bit_depth - 1)
    else:
        black_level, excursions = 16 * depth_scale, np.array([219, 224, 224]) * depth_scale
    rows *= excursions[:, None]
    matrix = np.eye(4)
    matrix[:3, :3] = rows * (1 + 2 * _HEADROOM)
    matrix[:3, 3] = [black_level, 128 * depth_scale, 128 * depth_scale] - rows.sum(axis=1) * _HEADROOM
    return matrix
