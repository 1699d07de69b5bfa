"""A fast denoiser for draft quality and for Blender builds without OpenImageDenoise.

Only the irradiance is filtered: emission is subtracted and the albedo divided out first. The filter is an
edge-avoiding à-trous wavelet, guided by normals, depth and the local noise variance.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.render.postprocess.exr import RenderPasses
from longflow.runtime.jit import jit_kernel
from longflow.runtime.thread_pool import run_row_kernel

FloatArray = NDArray[np.float32]

ALBEDO_EPSILON = 0.03
# Per iteration: the tap spacing in pixels, and the squared difference that is smoothed, in noise variances.
FILTER_ITERATIONS = ((1, 80.0), (2, 5.0), (4, 0.8))
NORMAL_SHARPNESS = 1.5
DEPTH_SHARPNESS = 20.0
MAX_NEIGHBOR_RATIO = 1.5  # of a pixel's irradiance to that of its brightest neighbor
_NEIGHBOR_MASK = np.array([[1, 1, 1], [1, 0, 1], [1, 1, 1]], np.uint8)


def denoise(passes: RenderPasses) -> FloatArray:
    """Return the denoised combined pass as (3, H, W) linear RGB."""
    emission = passes.get_planes("Emission") + passes.get_planes("Environment")
    albedo = passes.get_planes("Denoising Albedo") + np.float32(ALBEDO_EPSILON)
    irradiance = passes.get_planes("Combined")
    irradiance -= emission
    irradiance /= albedo
    np.fmax(irradiance, 0, out=irradiance)
    _clamp_fireflies(irradiance)
    normal = passes.get_planes("Denoising Normal", "XYZ")
    log_depth = np.log(np.clip(passes.get_depth(), 1e-6, 1e12))
    variance = _estimate_noise_variance(_compute_brightness(irradiance))
    filtered, weight_buffers = np.empty_like(irradiance), np.empty_like(irradiance[:2])
    for dilation, tolerance in FILTER_ITERATIONS:
        guides = normal, log_depth, _compute_brightness(irradiance), np.float32(1 / tolerance) / variance
        run_row_kernel(_filter_rows, len(log_depth), irradiance, *guides, dilation, filtered, weight_buffers)
        irradiance, filtered = filtered, irradiance
    irradiance *= albedo
    irradiance += emission
    return irradiance


def _clamp_fireflies(irradiance: FloatArray) -> None:
    """Darken isolated bright pixels in place: the filter would preserve them as edges."""
    mean = irradiance.mean(axis=0)
    limit = np.float32(MAX_NEIGHBOR_RATIO) * cv2.dilate(mean, _NEIGHBOR_MASK)
    irradiance *= np.clip(limit / (mean + np.float32(1e-9)), 0, 1)


def _compute_brightness(irradiance: FloatArray) -> FloatArray:
    brightness: FloatArray = np.sqrt(irradiance.mean(axis=0))
    return brightness


def _estimate_noise_variance(brightness: FloatArray) -> FloatArray:
    # The mixed second difference is zero on gradients, and small on edges.
    taps = np.array([1, -2, 1], np.float32) / 6**0.5
    variance = cv2.blur(cv2.sepFilter2D(brightness, -1, taps, taps) ** 2, (7, 7)) + np.float32(1e-7)
    return np.asarray(variance, np.float32)


@jit_kernel
def _filter_rows(
    start_row: int,
    stop_row: int,
    irradiance: FloatArray,
    normal: FloatArray,
    log_depth: FloatArray,
    brightness: FloatArray,
    brightness_scale: FloatArray,
    dilation: int,
    output: FloatArray,
    weight_buffers: FloatArray,
) -> None:
    """Apply one 3x3 à-trous iteration. Each tap loops over a whole row, so that the compiler vectorizes."""
    height, width = log_depth.shape
    normal_scale, depth_scale = np.float32(NORMAL_SHARPNESS), np.float32(DEPTH_SHARPNESS / dilation)
    for y in range(start_row, stop_row):
        weight, weight_sum = weight_buffers[0, y], weight_buffers[1, y]
        for column in range(width):
            weight_sum[column] = output[0, y, column] = output[1, y, column] = output[2, y, column] = 0
        for tap in range(9):
            tap_y, shift = y + (tap // 3 - 1) * dilation, (tap % 3 - 1) * dilation
            if not 0 <= tap_y < height:
                continue
            tap_weight = np.float32((1 + (tap_y == y)) * (1 + (shift == 0)))
            start_x, tap_start_x = np.uint64(max(-shift, 0)), np.uint64(max(shift, 0))
            pixel_count = max(width - abs(shift), 0)
            for offset in range(pixel_count):
                x, tap_x = start_x + np.uint64(offset), tap_start_x + np.uint64(offset)
                normal_distance = (
                    (normal[0, y, x] - normal[0, tap_y, tap_x]) ** 2
                    + (normal[1, y, x] - normal[1, tap_y, tap_x]) ** 2
                    + (normal[2, y, x] - normal[2, tap_y, tap_x]) ** 2
                )
                depth_distance = (depth_scale * (log_depth[y, x] - log_depth[tap_y, tap_x])) ** 2
                distance = normal_scale * normal_distance + depth_distance
                distance += brightness_scale[y, x] * (brightness[y, x] - brightness[tap_y, tap_x]) ** 2
                weight[x] = tap_weight / (np.float32(1) + distance) ** 2
            for offset in range(pixel_count):
                x = start_x + np.uint64(offset)
                weight_sum[x] += weight[x]
            for channel in range(3):
                for offset in range(pixel_count):
                    x, tap_x = start_x + np.uint64(offset), tap_start_x + np.uint64(offset)
                    output[channel, y, x] += weight[x] * irradiance[channel, tap_y, tap_x]
        for channel in range(3):
            for column in range(width):
                output[channel, y, column] /= weight_sum[column]
