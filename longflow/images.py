"""Reading and writing image files as upright RGB arrays.

Pillow decodes 8-bit files, and OpenCV decodes 16-bit files and encodes. imageio's wrappers of the two do not
suffice: its Pillow plugin mirrors grayscale files wrongly, and its OpenCV plugin ignores a full disk.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageFile, ImageOps, UnidentifiedImageError

from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.frame_names import normalize_name, parse_frame_numbers
from longflow.io.paths import StrPath

MAX_PIXELS = 8192 * 8192
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".jpe", ".webp", ".tif", ".tiff", ".bmp", ".ppm", ".pgm")

_PILLOW_FORMATS = ("PNG", "JPEG", "WEBP", "TIFF", "BMP", "PPM")
_UINT16_SUFFIXES = (".png", ".tif", ".tiff", ".ppm")
_TRANSPOSING_ORIENTATIONS = (5, 6, 7, 8)


class ImageHeader(NamedTuple):
    """The properties of an image file that are known without decoding it."""

    size: tuple[int, int]
    """(width, height) after EXIF orientation."""
    is_high_bit_depth: bool
    has_alpha: bool


def read_image(path: StrPath) -> NDArray[np.float32]:
    """Read an image as RGB (H, W, 3) in [0, 1], with its EXIF orientation applied.

    Grayscale is repeated over the channels, alpha is dropped, and 16-bit files keep their precision.
    """
    return to_rgb_float(read_pixels(path))


def read_pixels(path: StrPath, *, keep_alpha: bool = False) -> NDArray[Any]:
    """Read an image like `read_image`, in the file's data type: uint8, uint16 or float32.

    With `keep_alpha`, a file with transparency gives (H, W, 4), with straight alpha.
    """
    with _open_image(path) as image:
        mode = "RGBA" if keep_alpha and image.has_transparency_data else "RGB"
        # Pillow silently truncates 16-bit color to 8 bits; OpenCV silently completes a truncated JPEG.
        if _has_high_bit_depth(image):
            image.verify()
            flags = cv2.IMREAD_UNCHANGED if mode == "RGBA" else cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            bgr = cv2.imdecode(np.fromfile(path, np.uint8), flags)
            if bgr is None:
                raise OSError("it is truncated or corrupt")
            return np.asarray(cv2.cvtColor(bgr, cv2.COLOR_BGRA2RGBA if mode == "RGBA" else cv2.COLOR_BGR2RGB))
        if image.format == "PNG":  # decoding skips the checksums, and `verify` invalidates its image
            with Image.open(path) as reopened:
                reopened.verify()
        ImageOps.exif_transpose(image, in_place=True)
        return np.array(image if image.mode == mode else image.convert(mode))


def read_image_size(path: StrPath) -> tuple[int, int]:
    """Return (width, height) after EXIF orientation, reading only the header."""
    return read_image_header(path).size


def read_image_header(path: StrPath) -> ImageHeader:
    """Read the properties of an image without decoding it."""
    with _open_image(path) as image:
        # The PNG subclass's getexif decodes the whole image, to find metadata that follows the pixels.
        is_transposed = Image.Image.getexif(image).get(ExifTags.Base.Orientation) in _TRANSPOSING_ORIENTATIONS
        size = (image.height, image.width) if is_transposed and image.format != "TIFF" else image.size
        return ImageHeader(size, _has_high_bit_depth(image), image.has_transparency_data)


def to_rgb_float(image: NDArray[Any]) -> NDArray[np.float32]:
    """Convert (H, W) or (H, W, 1 to 4) of uint8, uint16 or floats in [0, 1] to (H, W, 3) in [0, 1]."""
    rgb = _to_three_channels(image)
    if rgb.dtype.kind == "u" and rgb.itemsize <= 2:
        return np.asarray(rgb / np.float32(np.iinfo(rgb.dtype).max))
    if rgb.dtype.kind != "f" or not (rgb.min() >= -0.5 and rgb.max() <= 1.5):  # resampling overshoots
        raise LongflowError(
            f"An image must be uint8, uint16, or floats in [0, 1]; received {rgb.dtype}, "
            f"from {rgb.min()} to {rgb.max()}."
        )
    return rgb.astype(np.float32, copy=False)


def to_rgb_uint8(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Convert any image that `to_rgb_float` accepts to uint8 (H, W, 3)."""
    if image.dtype == np.uint8:
        return _to_three_channels(image)
    return np.asarray(np.rint(to_rgb_float(image).clip(0, 1) * 255), np.uint8)


def check_image_size(width: int, height: int, name: StrPath) -> None:
    """Reject an empty or oversized image, given the size in its header, before memory is allocated."""
    if min(width, height) < 1 or width * height > MAX_PIXELS:
        raise LongflowError(
            f"{name} is {width}x{height}; expected 1 to {MAX_PIXELS:,} pixels (8192x8192). "
            "Downscale it, or replace it if it is corrupt."
        )


def write_image(path: StrPath, image: NDArray[Any], quality: int = 95) -> None:
    """Write `image` (H, W) or (H, W, 1 to 4) atomically, in the format of the path's suffix.

    Floats in [0, 1] become 8 bits; uint16 stays 16 bits in PNG, TIFF and PPM. `quality` applies to JPEG and
    WebP.
    """
    encoded = encode_image(image, Path(path).suffix, quality)
    with write_atomically(path) as partial_path:
        partial_path.write_bytes(encoded)


def encode_image(image: NDArray[Any], suffix: str, quality: int = 95, *, keep_alpha: bool = False) -> bytes:
    """Return the bytes that `write_image` writes for a path with `suffix`.

    With `keep_alpha`, a PNG file keeps the fourth channel of a uint8 or uint16 `image`.
    """
    suffix = ".jpg" if suffix.lower() == ".jfif" else suffix.lower()
    if suffix not in IMAGE_SUFFIXES:
        raise LongflowError(
            f"Cannot write images as {suffix!r}; expected one of {', '.join(IMAGE_SUFFIXES)}."
        )
    is_uint16 = image.dtype == np.uint16 and suffix in _UINT16_SUFFIXES
    rgb = _to_three_channels(image) if is_uint16 else to_rgb_uint8(image)
    is_grayscale = suffix == ".pgm" or (image.ndim == 2 and suffix != ".ppm")
    pixels = cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY if is_grayscale else cv2.COLOR_RGB2BGR)
    if keep_alpha and suffix == ".png" and image.shape[2:] == (4,):
        pixels = cv2.cvtColor(image, cv2.COLOR_RGBA2BGRA)
    # No chroma subsampling: a flow visualization carries its information in the hue.
    sampling = cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444
    jpeg_options = [cv2.IMWRITE_JPEG_QUALITY, quality, *sampling]
    options = dict.fromkeys((".jpg", ".jpeg", ".jpe"), jpeg_options)
    options[".webp"] = [cv2.IMWRITE_WEBP_QUALITY, quality]
    succeeded, encoded = cv2.imencode(suffix, pixels, options.get(suffix, []))
    if not succeeded:
        raise LongflowError(f"{suffix} cannot hold {rgb.shape[1]}x{rgb.shape[0]} pixels; use .png.")
    return encoded.tobytes()


def encode_data_uri(image: NDArray[Any], image_format: str = "jpeg", quality: int = 90) -> str:
    """Return `image` as a data URI for an HTML page. `image_format` is "jpeg", "png" or "webp"."""
    encoded = encode_image(image, f".{image_format}", quality)
    return f"data:image/{image_format};base64,{base64.b64encode(encoded).decode()}"


def list_images(directory: StrPath, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> list[Path]:
    """List the images directly in `directory`, skipping hidden files such as `._a.png`.

    A numbered sequence is in frame order, and any other collection in natural order.
    """
    entries = (path for path in Path(directory).iterdir() if path.suffix.lower() in suffixes)
    paths = sorted((path for path in entries if path.is_file() and path.name[0] != "."), key=natural_sort_key)
    with suppress(LongflowError):
        return list(parse_frame_numbers(paths))
    return paths


def natural_sort_key(path: StrPath) -> tuple[list[int | str], str]:
    """Return a case-insensitive sort key that puts frame2 before frame10."""
    parts = re.split("([0-9]+)", normalize_name(str(path)).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _has_high_bit_depth(image: ImageFile.ImageFile) -> bool:
    """Pillow reports 16-bit color as mode RGB; only its decoder arguments show the depth."""
    decoder_arguments = str([tile.args for tile in image.tile])
    return image.mode.startswith(("I", "F")) or bool(re.search(";16|65535", decoder_arguments))


def _to_three_channels(image: NDArray[Any]) -> NDArray[Any]:
    array = image[..., None] if image.ndim == 2 else image
    if array.ndim != 3 or array.shape[2] > 4 or not array.size:
        raise LongflowError(f"An image must be (H, W) or (H, W, 1 to 4 channels), not {image.shape}.")
    return array[..., :3] if array.shape[2] >= 3 else array[..., :1].repeat(3, axis=2)


@contextmanager
def _open_image(path: StrPath) -> Iterator[ImageFile.ImageFile]:
    try:
        with Image.open(path, formats=_PILLOW_FORMATS) as image:
            check_image_size(*image.size, path)
            yield image
    except Image.DecompressionBombError as error:
        raise LongflowError(
            f"{path} has more than {MAX_PIXELS:,} pixels (8192x8192). Downscale it."
        ) from error
    except UnidentifiedImageError as error:
        formats = ", ".join(_PILLOW_FORMATS)
        raise LongflowError(f"{path} is not an image in one of the formats {formats}.") from error
    except (OSError, SyntaxError, ValueError, cv2.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise LongflowError(
            f"Cannot read the image {path}: {cause}. Check the path, or restore it."
        ) from error
