"""Conversion between frames, which may have alpha or linear light, and the tensors that are interpolated.

The network sees an opaque image in [0, 1]. What that image cannot hold is warped along the same motion, as
extra channels.
"""

from typing import Any

import av
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from longflow.vfi.video.color_conversion import RgbConverter, Samples, YuvConverter
from longflow.video.frame_format import (
    FloatArray,
    FrameFormat,
    decode_srgb,
    encode_srgb,
    pack_frame,
    quantize,
    unpack_frame,
)

# Over black, the network would not see a black object move. Few objects have this color.
_BACKGROUND = np.array([0.5, 0.4, 0.6], np.float32)
_MIN_ALPHA = 1e-4
_MAX_TONE_MAPPED_LEVEL = 0.8  # 4 in linear light; the inverse curve would amplify errors above it


class FrameConverter:
    """Converts frames to `frame_format`, and between it and tensors. `is_opaque` ignores the input's alpha.

    Only `upload_frame` and `download_frame` use PyTorch, and they belong on the network's thread: any other
    would start its own OpenMP team, and could use the GPU during the capture of a CUDA graph.
    """

    def __init__(self, frame_format: FrameFormat, device: torch.device, is_opaque: bool = False) -> None:
        self.frame_format, self._device, self._is_opaque = frame_format, device, is_opaque
        self._has_alpha, self._is_linear = frame_format.has_alpha, frame_format.is_linear
        self._colors = (RgbConverter if frame_format.is_rgb else YuvConverter)(frame_format)
        self._background = torch.tensor(_BACKGROUND, device=device)
        self.unpack_frame, self.pack_frame = self._colors.unpack_frame, self._colors.pack_frame

    def convert_frame(self, av_frame: av.VideoFrame) -> av.VideoFrame:
        """Convert an input frame to `frame_format`. If that has no alpha, composite it over black."""
        source, target = FrameFormat.from_av_frame(av_frame), self.frame_format
        needs_compositing = source.has_alpha and not target.has_alpha and not self._is_opaque
        if not (source.is_linear or target.is_linear or needs_compositing):
            return target.convert_frame(av_frame)
        pixels = unpack_frame(av_frame)
        values = pixels.astype(np.float32) if source.is_linear else _to_unit_range(pixels)
        color = values[..., :3]
        alpha = values[..., 3:] if source.has_alpha else np.ones_like(values[..., :1])
        if target.is_linear:
            return self._pack_linear(color if source.is_linear else decode_srgb(color) * alpha, alpha)
        if source.is_linear:
            color = encode_srgb(color / np.maximum(alpha, _MIN_ALPHA) if target.has_alpha else color)
        else:
            color = color * alpha
        values = np.dstack([color, alpha]) if target.has_alpha else color
        return target.convert_frame(
            pack_frame(quantize(values, np.uint16 if target.bit_depth > 8 else np.uint8))
        )

    def make_thumbnail(self, samples: Samples) -> NDArray[np.float32]:
        """Return the (h, w, 3) thumbnail in [0, 1] of the network's image."""
        return self._make_opaque_image(self._colors.downscale_colors(samples), _BACKGROUND).clip(0, 1)

    def upload_frame(self, samples: Samples) -> tuple[Tensor, Tensor]:
        """Return the network's image (1, 3, H, W) and the extra channels (1, C, H, W), where C may be 0."""
        colors = self._colors.upload_colors(samples, self._device)
        image = self._make_opaque_image(colors, self._background)
        channels = torch.cat([image, colors], dim=2) if self._is_linear else colors[..., 3:]
        return image[None].permute(0, 3, 1, 2), channels[None].permute(0, 3, 1, 2)

    def download_frame(self, frame: Tensor) -> Samples:
        """Invert `upload_frame` for (1, 3 + C, H, W): the interpolated image, then the warped channels."""
        image, channels = frame[0].permute(1, 2, 0).tensor_split([3], dim=2)
        if self._is_linear:
            warped_image, color, alpha = channels.tensor_split([3, 6], dim=2)
            residual = _invert_tone_curve(image) - _invert_tone_curve(warped_image)
            color = torch.maximum(color + residual * (alpha if self._has_alpha else 1), color.clamp(max=0))
            image = torch.cat([color, alpha], dim=2)
        elif self._has_alpha:
            color = (image - self._background * (1 - channels)) / channels.clamp(min=_MIN_ALPHA)
            image = torch.cat([color.clamp(0, 1) * (channels > _MIN_ALPHA), channels], dim=2)
        return self._colors.download_colors(image)

    def _make_opaque_image(self, colors: FloatArray, background: FloatArray) -> FloatArray:
        """Composite `colors` (H, W, 3 or 4) over `background`, and tone-map linear light."""
        image: FloatArray = colors[..., :3]
        alpha = colors[..., 3:]
        if self._is_linear:
            light = image.clip(min=0)
            if self._has_alpha:
                light += decode_srgb(background) * (1 - alpha.clip(0, 1))
            image = encode_srgb(1 - 1 / (1 + light))
        elif self._has_alpha:
            image = image.clip(0, 1) * alpha + background * (1 - alpha)
        return image

    def _pack_linear(self, color: NDArray[Any], alpha: NDArray[Any]) -> av.VideoFrame:
        values = np.dstack([color, alpha]) if self.frame_format.has_alpha else color
        dtype = np.float16 if self.frame_format.bit_depth == 16 else np.float32
        return pack_frame(values.clip(np.finfo(dtype).min, np.finfo(dtype).max).astype(dtype))


def stack_side_by_side(left: av.VideoFrame, right: av.VideoFrame) -> av.VideoFrame:
    """Return a frame of twice the width. Both frames have the same planar or packed RGB format."""
    stacked = av.VideoFrame(2 * left.width, left.height, left.format.name)
    pixel_size = left.format.padded_bits_per_pixel // 8 if len(left.planes) == 1 else 0
    sample_size = pixel_size or (left.format.components[0].bits + 7) // 8
    av_frames: list[Any] = [stacked, left, right]
    for planes in zip(*(av_frame.planes for av_frame in av_frames), strict=True):
        target, *halves = (
            np.frombuffer(plane, np.uint8).reshape(plane.height, -1)[:, : plane.width * sample_size]
            for plane in planes
        )
        target[:] = np.hstack(halves)[:, : target.shape[1]]  # odd widths share one column of chroma
    return FrameFormat.from_av_frame(right).set_color_tags(stacked)


def _to_unit_range(pixels: NDArray[Any]) -> NDArray[np.float32]:
    return np.asarray(pixels / np.float32(np.iinfo(pixels.dtype).max))


def _invert_tone_curve(image: Tensor) -> Tensor:
    level = decode_srgb(image).clamp(max=_MAX_TONE_MAPPED_LEVEL)
    return level / (1 - level)
