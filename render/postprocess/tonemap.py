"""Convert linear render passes to 8-bit sRGB, without dithering: a network could learn its pattern."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.images import read_pixels
from longflow.render.postprocess.blur import apply_blur
from longflow.render.postprocess.denoise import denoise
from longflow.render.postprocess.exr import RenderPasses
from longflow.render.protocol import LUT_OFFSET, LUT_SIZE, LUT_STOPS, BlurSettings, SceneInfo
from longflow.runtime.jit import jit_inline, jit_kernel
from longflow.runtime.thread_pool import run_row_kernel

# The outer weights of a three-tap filter. After a box filter, this one best approximates Cycles' default.
PIXEL_FILTER_WEIGHT = 0.08
BOX_FILTER_WEIGHT = 0.07  # added for a single sample, which is at the pixel center and thus unfiltered
_LINEAR = np.linspace(0, 1, 2**15)
SRGB_TABLE = np.rint(
    255 * np.where(_LINEAR < 0.0031308, 12.92 * _LINEAR, 1.055 * _LINEAR ** (1 / 2.4) - 0.055)
).astype(np.uint8)


class ToneMapper:
    """Applies the denoiser, pixel filter and view transform of one scene."""

    def __init__(self, scene_info: SceneInfo) -> None:
        self._uses_box_filter = scene_info["cycles"].get("pixel_filter_type") == "BOX"
        self._is_point_sampled = scene_info["cycles"].get("samples") == 1
        self._color_lut = _read_color_lut(scene_info["tone_file"]) if scene_info["tone_file"] else None

    def to_srgb(self, passes: RenderPasses, blur: BlurSettings | None = None) -> NDArray[np.uint8]:
        """Return the (H, W, 3) sRGB image of `passes`, with `blur` applied."""
        linear = denoise(passes) if passes.has_pass("Denoising Albedo") else passes.get_planes("Combined")
        weight = BOX_FILTER_WEIGHT if self._is_point_sampled else 0.0
        if blur:  # its interpolation replaces the pixel filter
            linear = apply_blur(linear, passes, blur)
        elif self._uses_box_filter:
            weight += PIXEL_FILTER_WEIGHT
        if weight:
            taps = np.array([weight, 1 - 2 * weight, weight], np.float32)
            for plane in linear:
                cv2.sepFilter2D(plane, -1, taps, taps, dst=plane, borderType=cv2.BORDER_REPLICATE)
        rgb = np.empty((*linear.shape[1:], 3), np.uint8)
        if self._color_lut is None:
            run_row_kernel(_encode_srgb, len(rgb), linear, SRGB_TABLE, rgb)
        else:
            run_row_kernel(_apply_color_lut, len(rgb), linear, self._color_lut, rgb)
        return rgb


def _read_color_lut(path: str) -> NDArray[np.float32]:
    """Read the file from `worker.color_lut` as (red, green, blue, 3) values in 0..255."""
    return np.asarray(read_pixels(path) / 257, np.float32).reshape(LUT_SIZE, LUT_SIZE, LUT_SIZE, 3)


@jit_kernel
def _encode_srgb(
    start_row: int,
    stop_row: int,
    linear: NDArray[np.float32],
    table: NDArray[np.uint8],
    rgb: NDArray[np.uint8],
) -> None:
    for y in range(start_row, stop_row):
        for x in range(rgb.shape[1]):
            for channel in range(3):
                value = linear[channel, y, x]
                rgb[y, x, channel] = table[int(min(value, 1) * (len(table) - 1) + 0.5)] if value > 0 else 0


@jit_kernel
def _apply_color_lut(
    start_row: int,
    stop_row: int,
    linear: NDArray[np.float32],
    lut: NDArray[np.float32],
    rgb: NDArray[np.uint8],
) -> None:
    """Interpolate `lut` trilinearly."""
    for y in range(start_row, stop_row):
        for x in range(rgb.shape[1]):
            r, dr = _to_lut_coordinate(linear[0, y, x])
            g, dg = _to_lut_coordinate(linear[1, y, x])
            b, db = _to_lut_coordinate(linear[2, y, x])
            for channel in range(3):
                value = 0.5  # rounds the conversion to uint8
                for corner in range(8):
                    i, j, k = corner >> 2, corner >> 1 & 1, corner & 1
                    weight = (dr if i else 1 - dr) * (dg if j else 1 - dg) * (db if k else 1 - db)
                    value += weight * lut[r + i, g + j, b + k, channel]
                rgb[y, x, channel] = value


@jit_inline
def _to_lut_coordinate(value: float) -> tuple[int, float]:
    """Return the integer and fractional parts of the LUT index for the linear `value`."""
    stops = math.log2(value / LUT_OFFSET + 1) if value > 0 else 0.0
    coordinate = min(stops / LUT_STOPS, 1 - 1e-9) * (LUT_SIZE - 1)
    return int(coordinate), coordinate - int(coordinate)
