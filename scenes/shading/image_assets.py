"""Loading of user-supplied textures and HDRIs."""

import re
from pathlib import Path

import cv2
import numpy as np
import OpenEXR

from longflow.errors import LongflowError
from longflow.images import read_pixels, to_rgb_float
from longflow.scenes.type_aliases import Array

TARGET_MEAN_RADIANCE = 1.1  # over the upper hemisphere, sun included; close to the procedural sky's
MAX_HDRI_VALUE_COUNT = 16384 * 8192 * 4


def load_tileable_texture(path: str, size: int) -> Array:
    """Return the image's central square as sRGB (size, size, 3), mirrored so that it tiles seamlessly."""
    image = read_pixels(path)
    crop_size = min(image.shape[:2])
    top, left = ((length - crop_size) // 2 for length in image.shape[:2])
    crop = image[top : top + crop_size, left : left + crop_size]
    quadrant = cv2.resize(crop, (size // 2,) * 2, interpolation=cv2.INTER_AREA)
    return np.pad(to_rgb_float(quadrant), ((0, size // 2), (0, size // 2), (0, 0)), mode="symmetric")


def load_hdri(path: str, max_width: int) -> Array:
    """Return an equirectangular HDRI as linear RGB (height, width, 3), at most `max_width` pixels wide.

    HDRIs have arbitrary units, so the radiance is normalized to `TARGET_MEAN_RADIANCE`.
    """
    image = _read_exr(path) if Path(path).suffix.lower() == ".exr" else _read_radiance_hdr(path)
    image = np.nan_to_num(image, posinf=0).clip(min=0)
    height, width = image.shape[:2]
    if abs(width / height - 2) > 0.05:
        raise LongflowError(
            f"HDRI {path} is {width}x{height}; expected an equirectangular image with aspect ratio 2:1"
        )
    if width > max_width:
        image = cv2.resize(image, (max_width, max_width // 2), interpolation=cv2.INTER_AREA)
    row_means = image[: len(image) // 2].mean(axis=(1, 2))
    zenith_angles = (np.arange(len(row_means)) + 0.5) / len(image) * np.pi
    # Weighted by solid angle, and mostly by the contribution to ground irradiance.
    mean_radiance = np.average(row_means, weights=np.sin(zenith_angles) * (0.3 + np.cos(zenith_angles)))
    if mean_radiance == 0:
        raise LongflowError(
            f"HDRI {path} has a black sky; expected a mean radiance above 0. Remove it from the directory"
        )
    return np.asarray(image * (TARGET_MEAN_RADIANCE / mean_radiance), np.float32)


def _read_exr(path: str) -> Array:
    try:
        value_count = 0.0
        for part in OpenEXR.File(path, header_only=True).parts:
            part_size = np.subtract(*part.header["dataWindow"][::-1], dtype=float) + 1
            value_count += np.prod(part_size) * len(part.header["channels"])
        _check_value_count(value_count, path)
        channels = OpenEXR.File(path).channels()
        return np.asarray(channels["RGB" if "RGB" in channels else "RGBA"].pixels[..., :3], np.float32)
    except (RuntimeError, KeyError, IndexError, ValueError) as error:
        raise _make_decode_error(path) from error


def _read_radiance_hdr(path: str) -> Array:
    with Path(path).open("rb") as file:
        header = re.match(rb"#\?.*?\n\n-Y *\+?(\d{1,20}) *\+X *\+?(\d{1,20})", file.read(2**16), re.DOTALL)
    if not header:
        raise _make_decode_error(path)
    _check_value_count(int(header[1]) * int(header[2]) * 4, path)
    bgr_image = cv2.imread(path, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if bgr_image is None:
        raise _make_decode_error(path)
    return np.asarray(bgr_image[..., ::-1], np.float32)


def _make_decode_error(path: str) -> LongflowError:
    return LongflowError(
        f"HDRI {path} cannot be decoded; expected an RGB OpenEXR or Radiance file. Replace or remove it"
    )


def _check_value_count(value_count: float, path: str) -> None:
    if value_count > MAX_HDRI_VALUE_COUNT:
        raise LongflowError(
            f"HDRI {path} has {value_count:,.0f} values; expected at most {MAX_HDRI_VALUE_COUNT:,} "
            "(16384x8192 with four channels). Downscale it"
        )
