"""The pixel format and color tags of video frames, and conversions between formats."""

from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, Self, TypeVar

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation
from numpy.typing import DTypeLike, NDArray

from longflow.images import to_rgb_float
from longflow.video.ffmpeg import translate_ffmpeg_errors

FloatArray = TypeVar("FloatArray", bound=Any)  # a float32 array or tensor

# ITU-T H.273 codes for matrices, primaries and transfer functions.
IDENTITY, BT709, UNSPECIFIED = 0, 1, 2
BT601 = 6
_MIN_HD_WIDTH, _MAX_SD_HEIGHT = 1280, 576
_GBR_PLANE_CHANNELS = 1, 2, 0, 3  # the index in RGBA of each plane

# The default swscale flags truncate, which darkens an image by about one level.
_ACCURATE_SCALER_FLAGS = (
    Interpolation.BICUBIC
    | Interpolation.ACCURATE_RND
    | Interpolation.FULL_CHR_H_INT
    | Interpolation.FULL_CHR_H_INP
)


@dataclass(frozen=True)
class FrameFormat:
    """The size, pixel format and color tags of a frame. Field names are keys in stored resume records."""

    width: int
    height: int
    format: str
    """The FFmpeg pixel format."""
    matrix: int
    range: int
    primaries: int
    transfer: int
    chroma_location: int
    aspect: Fraction = Fraction(0)
    """The sample aspect ratio (pixel width / height); 0 if unknown."""
    hdr: tuple[str, str] = "", ""
    """The mastering display and content light level metadata, in x264 and x265 syntax."""

    @classmethod
    def from_av_frame(cls, av_frame: av.VideoFrame) -> Self:
        """Read the format of `av_frame`, except for `aspect` and `hdr`."""
        color_tags = av_frame.colorspace, av_frame.color_range, av_frame.color_primaries, av_frame.color_trc
        size = av_frame.width, av_frame.height
        return cls(*size, av_frame.format.name, *color_tags, av_frame.chroma_location)

    @property
    def bit_depth(self) -> int:
        """Return the maximum number of bits per component."""
        return max(component.bits for component in av.VideoFormat(self.format).components)

    @property
    def chroma_subsampling(self) -> tuple[int, int]:
        """Return the pixels per chroma sample along (y, x)."""
        av_format = av.VideoFormat(self.format)
        return 4 // av_format.chroma_height(4), 4 // av_format.chroma_width(4)

    @property
    def is_rgb(self) -> bool:
        """Return whether the pixel format is RGB or paletted."""
        av_format = av.VideoFormat(self.format)
        return av_format.is_rgb or av_format.has_palette

    @property
    def has_alpha(self) -> bool:
        """Return whether the pixel format has an alpha component."""
        return any(component.is_alpha for component in av.VideoFormat(self.format).components)

    @property
    def is_linear(self) -> bool:
        """Return whether the samples are floats, which hold linear light with premultiplied alpha."""
        return self.format.startswith(("gbrpf", "gbrapf"))

    @property
    def effective_matrix(self) -> int:
        """Return `matrix`, or what players assume for untagged video: BT.709 for HD, otherwise BT.601."""
        if self.matrix != UNSPECIFIED:
            return self.matrix
        short_side, long_side = sorted((self.width, self.height))
        return BT709 if long_side >= _MIN_HD_WIDTH or short_side > _MAX_SD_HEIGHT else BT601

    def with_alpha(self, has_alpha: bool) -> Self:
        """Return the closest format with or without an alpha component."""
        if has_alpha == self.has_alpha:
            return self
        if self.is_linear:
            return replace(self, format=f"gbr{'a' * has_alpha}pf{self.bit_depth}le")
        if self.format.startswith("yuva"):
            return replace(self, format=self.format.replace("yuva", "yuv"))
        return self.with_pixel_format(get_packed_rgb_format(self.bit_depth > 8, has_alpha))

    def with_pixel_format(self, pixel_format: str) -> Self:
        """Return the equivalent format in `pixel_format`. RGB to YUV uses BT.709, as players expect."""
        target = replace(self, format=pixel_format)
        if target.is_rgb:
            return replace(target, matrix=IDENTITY, range=int(ColorRange.JPEG))
        if not self.is_rgb:
            return target
        primaries, transfer = (
            BT709 if tag == UNSPECIFIED else tag for tag in (self.primaries, self.transfer)
        )
        return replace(
            target, matrix=BT709, range=int(ColorRange.MPEG), primaries=primaries, transfer=transfer
        )

    def to_rgb(self) -> Self:
        """Return the 8-bit or 16-bit packed RGB format that preserves the bit depth."""
        return self.with_pixel_format(get_packed_rgb_format(self.bit_depth > 8, has_alpha=False))

    def convert_frame(self, av_frame: av.VideoFrame) -> av.VideoFrame:
        """Convert `av_frame` to this format, which must derive from its own by `with_pixel_format`."""
        range_differs = (av_frame.color_range == ColorRange.JPEG) != (self.range == ColorRange.JPEG)
        if av_frame.format.name != self.format or (range_differs and not self.is_rgb):
            source = FrameFormat.from_av_frame(av_frame)
            source_matrix = None
            if source.matrix == UNSPECIFIED and not source.is_rgb:
                source_matrix = _get_colorspace(source.effective_matrix)
            target_matrix = _get_colorspace(self.effective_matrix) if source.is_rgb else source_matrix
            message = f"Cannot convert {av_frame.format.name} (matrix {av_frame.colorspace}) to {self.format}"
            with translate_ffmpeg_errors(message, "Convert the video to BT.709"):
                av_frame = av_frame.reformat(
                    format=self.format,
                    src_colorspace=source_matrix,
                    dst_colorspace=None if self.is_rgb else target_matrix,
                    dst_color_range=self.range,
                    interpolation=_ACCURATE_SCALER_FLAGS,
                    threads=1,
                )
        return self.set_color_tags(av_frame)

    def set_color_tags(self, av_frame: av.VideoFrame) -> av.VideoFrame:
        """Copy this format's color tags to `av_frame` in place, and return it."""
        av_frame.colorspace, av_frame.color_range = self.matrix, self.range
        av_frame.color_primaries, av_frame.color_trc = self.primaries, self.transfer
        av_frame.chroma_location = self.chroma_location
        return av_frame


def _get_colorspace(matrix: int) -> Colorspace:
    return {BT709: Colorspace.ITU709, 9: Colorspace.BT2020}.get(matrix, Colorspace.ITU601)


def get_packed_rgb_format(is_high_bit_depth: bool, has_alpha: bool) -> str:
    """Return the name of the 8-bit or 16-bit RGB or RGBA pixel format."""
    return (("rgb24", "rgba"), ("rgb48le", "rgba64le"))[is_high_bit_depth][has_alpha]


def read_hdr_metadata(av_frame: av.VideoFrame) -> tuple[str, str]:
    """Return the value for `FrameFormat.hdr` from the side data of `av_frame`; absent parts are empty."""
    mastering_display = light_level = ""
    if (side_data := av_frame.side_data.get("MASTERING_DISPLAY_METADATA")) is not None:
        # Ten rationals: x and y of red, green, blue and white, then the minimum and maximum luminance.
        numerators, denominators = np.frombuffer(bytes(side_data), np.int32)[:20].reshape(10, 2).T
        values = np.rint(numerators / np.maximum(denominators, 1) * ([50_000] * 8 + [10_000] * 2)).astype(int)
        if values.all(where=np.arange(10) != 8):  # only the minimum luminance may be 0
            mastering_display = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
    if (side_data := av_frame.side_data.get("CONTENT_LIGHT_LEVEL")) is not None:
        light_level = "{},{}".format(*np.frombuffer(bytes(side_data), np.uint32))
    return mastering_display, light_level


def av_frame_to_array(av_frame: av.VideoFrame) -> NDArray[Any]:
    """Convert `av_frame` to (H, W, 3) RGB: uint8, or uint16 if its bit depth exceeds 8."""
    if FrameFormat.from_av_frame(av_frame).is_linear:
        return quantize(encode_srgb(unpack_frame(av_frame)[..., :3].astype(np.float32)), np.uint16)
    return FrameFormat.from_av_frame(av_frame).to_rgb().convert_frame(av_frame).to_ndarray()


def array_to_av_frame(image: NDArray[Any], high_bit_depth: bool) -> av.VideoFrame:
    """Convert an (H, W) or (H, W, C) image to an RGB frame of 8 bits, or 16 if `high_bit_depth`."""
    dtype = np.uint16 if high_bit_depth else np.uint8
    is_ready = image.dtype == dtype and image.shape[2:] == (3,)
    return pack_frame(image if is_ready else quantize(to_rgb_float(image), dtype))


def pack_frame(pixels: NDArray[Any]) -> av.VideoFrame:
    """Convert (H, W, 3 or 4) RGB(A) of uint8, uint16, float16 or float32 to a frame of the same type."""
    height, width, channel_count = pixels.shape
    if pixels.dtype.kind == "u":
        pixel_format = get_packed_rgb_format(pixels.itemsize > 1, channel_count == 4)
        return av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), pixel_format)
    av_frame = av.VideoFrame(width, height, f"gbr{'a' * (channel_count == 4)}pf{8 * pixels.itemsize}le")
    for plane, channel in zip(get_planes(av_frame, pixels.dtype), _GBR_PLANE_CHANNELS, strict=False):
        plane[:] = pixels[..., channel]
    return av_frame


def unpack_frame(av_frame: av.VideoFrame) -> NDArray[Any]:
    """Invert `pack_frame`. Other pixel formats are converted to 8-bit or 16-bit RGB or RGBA."""
    source = FrameFormat.from_av_frame(av_frame)
    if not source.is_linear:
        return source.to_rgb().with_alpha(source.has_alpha).convert_frame(av_frame).to_ndarray()
    green, blue, red, *alpha = get_planes(av_frame, np.float16 if source.bit_depth == 16 else np.float32)
    return np.dstack([red, green, blue, *alpha])


def is_opaque(av_frame: av.VideoFrame) -> bool:
    """Return whether `av_frame` has no alpha, or full alpha in every pixel."""
    source = FrameFormat.from_av_frame(av_frame)
    if not source.has_alpha:
        return True
    if source.format.startswith("yuva"):
        alpha = get_planes(av_frame, np.uint8 if source.bit_depth == 8 else np.uint16)[3]
        return bool(alpha.min() >= 255 << (source.bit_depth - 8))  # ProRes widens 8-bit alpha by a shift
    alpha = unpack_frame(av_frame)[..., 3]
    return bool(alpha.min() >= (1 if source.is_linear else np.iinfo(alpha.dtype).max))


def get_planes(av_frame: Any, dtype: DTypeLike) -> list[NDArray[Any]]:
    """Return writable (h, w) views of the planes of `av_frame`, which must have one component each."""
    return [
        np.frombuffer(plane, dtype).reshape(plane.height, -1)[:, : plane.width] for plane in av_frame.planes
    ]


def quantize(values: NDArray[Any], dtype: type[np.unsignedinteger[Any]]) -> NDArray[Any]:
    """Round `values`, clipped to [0, 1], to the whole range of `dtype`."""
    return np.asarray(np.rint(values.clip(0, 1) * np.iinfo(dtype).max), dtype)


def encode_srgb(linear: FloatArray) -> FloatArray:
    """Apply the sRGB transfer function to `linear`, clipped to [0, 1]."""
    values: Any = linear.clip(0, 1)
    encoded: FloatArray = _select(values <= 0.0031308, 12.92 * values, 1.055 * values ** (1 / 2.4) - 0.055)
    return encoded


def decode_srgb(encoded: FloatArray) -> FloatArray:
    """Invert `encode_srgb`."""
    linear: FloatArray = _select(encoded <= 0.04045, encoded / 12.92, ((abs(encoded) + 0.055) / 1.055) ** 2.4)
    return linear


def _select(condition: Any, if_true: Any, if_false: Any) -> Any:
    """Implement `where` for finite values with the operators that NumPy and PyTorch share."""
    return if_true * condition + if_false * ~condition
