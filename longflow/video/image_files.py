"""The image files of a sequence as FFmpeg frames, with their alpha and full precision."""

from pathlib import Path
from typing import Any

import av
import numpy as np
from numpy.typing import NDArray

from longflow import images
from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.video.ffmpeg import translate_ffmpeg_errors
from longflow.video.frame_format import FrameFormat, get_packed_rgb_format, pack_frame, quantize, unpack_frame

FRAME_SUFFIXES = (*images.IMAGE_SUFFIXES, ".exr", ".dpx")
_ALPHA_SUFFIXES = ".png", ".tif", ".tiff", ".exr", ".dpx"
_HIGH_BIT_DEPTH_SUFFIXES = *_ALPHA_SUFFIXES, ".ppm"


def read_image_header(path: Path) -> images.ImageHeader:
    """Read the size, depth and presence of alpha of a file with one of `FRAME_SUFFIXES`."""
    if path.suffix.lower() == ".exr":
        return _read_exr_header(path)
    if path.suffix.lower() == ".dpx":
        frame_format = FrameFormat.from_av_frame(_read_dpx(path))
        size = frame_format.width, frame_format.height
        return images.ImageHeader(size, frame_format.bit_depth > 8, frame_format.has_alpha)
    return images.read_image_header(path)


def read_image_frame(path: Path) -> av.VideoFrame:
    """Read an image file. EXR is linear and premultiplied; other formats have straight alpha."""
    if path.suffix.lower() == ".exr":
        return pack_frame(_read_exr(path))
    if path.suffix.lower() == ".dpx":
        return _read_dpx(path)
    pixels = images.read_pixels(path, keep_alpha=True)
    return pack_frame(
        pixels if pixels.dtype.kind == "u" else quantize(images.to_rgb_float(pixels), np.uint16)
    )


def select_image_format(suffix: str, source: FrameFormat) -> FrameFormat:
    """Return the format of files with `suffix` that preserves most of `source`."""
    has_alpha = source.has_alpha and suffix in _ALPHA_SUFFIXES
    if suffix == ".exr":
        depth = 32 if source.is_linear and source.bit_depth == 32 else 16
        return source.with_pixel_format(f"gbr{'a' * has_alpha}pf{depth}le")
    if suffix == ".dpx" and not has_alpha and source.bit_depth in (10, 12):
        return source.with_pixel_format(f"gbrp{source.bit_depth}le")
    is_high_bit_depth = source.bit_depth > 8 and suffix in _HIGH_BIT_DEPTH_SUFFIXES
    return source.with_pixel_format(get_packed_rgb_format(is_high_bit_depth, has_alpha))


def write_image_frame(path: Path, av_frame: av.VideoFrame) -> None:
    """Write a frame in the format from `select_image_format` to `path`, atomically."""
    suffix = path.suffix.lower()
    with write_atomically(path) as partial_path:
        if suffix == ".exr":
            _write_exr(partial_path, unpack_frame(av_frame))
        elif suffix == ".dpx" or (suffix != ".png" and FrameFormat.from_av_frame(av_frame).has_alpha):
            # OpenCV omits the ExtraSamples tag, without which the alpha of a TIFF file is undefined.
            partial_path.write_bytes(_encode_with_ffmpeg(av_frame, "dpx" if suffix == ".dpx" else "tiff"))
        else:
            partial_path.write_bytes(images.encode_image(unpack_frame(av_frame), suffix, keep_alpha=True))


def _encode_with_ffmpeg(av_frame: av.VideoFrame, encoder_name: str) -> bytes:
    encoder: Any = av.CodecContext.create(encoder_name, "w")
    encoder.width, encoder.height, encoder.pix_fmt = av_frame.width, av_frame.height, av_frame.format.name
    return b"".join(map(bytes, encoder.encode(av_frame) + encoder.encode()))


def _read_dpx(path: Path) -> av.VideoFrame:
    decoder: Any = av.CodecContext.create("dpx", "r")
    decoder.options = {"max_pixels": str(images.MAX_PIXELS)}
    with translate_ffmpeg_errors(f"Cannot read the image {path}", "Check that it is a complete DPX file"):
        av_frames: list[av.VideoFrame] = decoder.decode(av.Packet(path.read_bytes() or b"\0"))
    return av_frames[0]


def _open_exr(path: Path, header_only: bool) -> Any:
    import OpenEXR

    path.stat()  # raises FileNotFoundError
    try:
        file = OpenEXR.File(str(path), separate_channels=True, header_only=header_only)
    except RuntimeError as error:
        raise LongflowError(f"Cannot read the image {path}: {error}. Restore it.") from error
    if not file.parts:  # OpenEXR skips unreadable parts
        raise LongflowError(f"Cannot read the image {path}: it is truncated or corrupt. Restore it.")
    return file


def _select_exr_channels(header: Any, path: Path) -> list[str]:
    """Return the names of R, G, B and, if present, A in the default layer or in Blender's Combined pass."""
    names = [channel.name for channel in header["channels"]]
    layers = [name[:-1] for name in names if name == "R" or name.endswith(".R")]
    main_layers = [layer for layer in layers if not layer or layer.lower().endswith(("combined.", "rgba."))]
    layer = min(main_layers or layers or [""], key=len)
    colors = [layer + letter for letter in "RGB"] if layers else ["Y"] * 3
    if not set(colors) <= set(names) or "RY" in names or (len(layers) > 1 and not main_layers):
        raise LongflowError(f"{path} has the channels {', '.join(names)}; expected R, G and B, or Y.")
    return colors + [f"{layer}A"] * (f"{layer}A" in names)


def _read_exr_header(path: Path) -> images.ImageHeader:
    file = _open_exr(path, header_only=True)
    header = file.header()
    sizes = [
        (header[key][1].astype(int) - header[key][0] + 1).tolist() for key in ("displayWindow", "dataWindow")
    ]
    for width, height in sizes:
        images.check_image_size(width, height, path)
    return images.ImageHeader(tuple(sizes[0]), True, len(_select_exr_channels(header, path)) == 4)


def _read_exr(path: Path) -> NDArray[Any]:
    """Return the display window as (H, W, 3 or 4) of finite float16 or float32 values."""
    width, height = _read_exr_header(path).size
    file = _open_exr(path, header_only=False)
    header = file.header()
    data = np.dstack([file.channels()[name].pixels for name in _select_exr_channels(header, path)])
    pixels = np.zeros((height, width, data.shape[2]), np.float16 if data.dtype == np.float16 else np.float32)
    left, top = header["dataWindow"][0] - header["displayWindow"][0]
    target = pixels[max(top, 0) :, max(left, 0) :]
    data = data[max(-top, 0) :, max(-left, 0) :][: target.shape[0], : target.shape[1]]
    target[: data.shape[0], : data.shape[1]] = data
    limit = float(np.finfo(np.float16).max)
    return np.nan_to_num(pixels, copy=False, posinf=limit, neginf=-limit)


def _write_exr(path: Path, pixels: NDArray[Any]) -> None:
    import OpenEXR

    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    try:
        OpenEXR.File(header, {"RGBA"[: pixels.shape[2]]: np.ascontiguousarray(pixels)}).write(str(path))
    except RuntimeError as error:
        raise LongflowError(f"Cannot write {path}: {error}") from error
