"""Motion blur and defocus of a sharp render. At draft sample counts, Cycles' own blur is stipple.

The image is warped to many instants of the exposure and points of the aperture, with a depth test, and the
warps are averaged. Shadows and reflections are therefore blurred like the surface that shows them.
"""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.render.postprocess.exr import RenderPasses
from longflow.render.protocol import BlurSettings
from longflow.runtime.jit import jit_inline, jit_kernel
from longflow.runtime.thread_pool import parallel_map

FloatArray = NDArray[np.float32]

MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 8, 32
GROUP_COUNT = 4  # of samples, summed in parallel; fixed, so that the result does not depend on the CPU count
MAX_RADIUS = 0.15  # in image widths; the motion vectors of points that pass the camera are unbounded
OCCLUDER_DEPTH_RATIO = 0.9
GOLDEN_ANGLE = math.pi * (3 - math.sqrt(5))


def apply_blur(linear: FloatArray, passes: RenderPasses, settings: BlurSettings) -> FloatArray:
    """Return the (3, H, W) image `linear`, blurred according to the depth and vector `passes`."""
    depth = passes.get_depth()
    max_radius = np.float32(MAX_RADIUS * depth.shape[1])
    # Per pixel: the displacement at the start of the exposure, at its end, and at the aperture's rim.
    field = np.zeros((*depth.shape, 5), np.float32)
    if settings["shutter"]:
        # Cycles stores previous - current and current - next, with y up.
        scales = np.array([1, -1, -1, 1], np.float32) * np.float32(settings["shutter"] / 2)
        field[..., :4] = np.moveaxis(passes.get_planes("Vector", "XYZW"), 0, -1) * scales
        rows, columns = np.nonzero(np.isinf(depth))  # the pass is zero on the sky
        if len(rows):
            pixels = np.stack([columns, rows], axis=1, dtype=np.float32)[:, None]
            ends = [
                cv2.perspectiveTransform(pixels, np.array(matrix)) for matrix in settings["sky_homographies"]
            ]
            field[rows, columns, :4] = (np.hstack(ends) - pixels).reshape(-1, 4)
    field[..., 4] = settings["aperture"] * (1 / settings["focus_distance"] - 1 / depth)
    np.clip(np.nan_to_num(field, copy=False), -max_radius, max_radius, out=field)
    path_length = np.hypot(field[..., 0], field[..., 1]) + np.hypot(field[..., 2], field[..., 3])
    pixel_count = float((path_length + np.float32(math.pi) * field[..., 4] ** 2).max())
    sample_count = GROUP_COUNT * math.ceil(
        np.clip(pixel_count, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT) / GROUP_COUNT
    )
    spacing = np.maximum(
        path_length / sample_count, np.abs(field[..., 4]) * math.sqrt(math.pi / sample_count)
    )
    image = np.dstack([*linear, spacing**2])  # squared, so that a thin object dominates the mean

    def accumulate_group(samples: FloatArray) -> FloatArray:
        total = np.zeros_like(image)
        _accumulate_warps(image, field, depth, samples, np.empty((*depth.shape, 3), np.float32), total)
        return total

    totals = parallel_map(accumulate_group, np.split(_create_samples(sample_count), GROUP_COUNT))
    blurred = _smooth_between_samples(sum(totals[1:], totals[0]) / np.float32(sample_count))
    return np.ascontiguousarray(np.moveaxis(blurred[..., :3], -1, 0))


def _create_samples(count: int) -> FloatArray:
    """Return (count, 3) rows of time in -1..1, and x and y on the unit disc. Each has a mean of zero."""
    indices = np.arange(count // 2)
    times = (indices + 0.5) / len(indices)
    ranks = np.argsort(indices * math.sqrt(2) % 1)  # decorrelates the radius from the time
    points = np.sqrt(times[ranks]) * np.exp(1j * GOLDEN_ANGLE / 2 * ranks)
    half = np.stack([times, points.real, points.imag], axis=1)
    return np.asarray(np.concatenate([half, -half]), np.float32)


def _smooth_between_samples(image: FloatArray) -> FloatArray:
    """Smooth (H, W, 4) `image` where its last channel, the squared sample spacing, would show as copies."""
    spacing, size = np.sqrt(image[..., 3]), 1
    while size < spacing.max():
        weight = np.clip(spacing / np.float32(size) - 1, 0, 1)[..., None]
        image += weight * (cv2.GaussianBlur(image, (0, 0), size) - image)
        size *= 2
    return image


@jit_kernel
def _accumulate_warps(
    image: FloatArray,
    field: FloatArray,
    depth: FloatArray,
    samples: FloatArray,
    visible: FloatArray,
    total: FloatArray,
) -> None:
    """Add the warps of `image` to `total`. `visible` is a buffer for each pixel's displacement and depth."""
    height, width = depth.shape
    for sample in range(len(samples)):
        time, lens_x, lens_y = samples[sample, 0], samples[sample, 1], samples[sample, 2]
        # A pixel that nothing lands on keeps its own displacement, which leads to the adjacent background.
        for y in range(height):
            for x in range(width):
                visible[y, x, 0], visible[y, x, 1] = _get_displacement(field, x, y, time, lens_x, lens_y)
                visible[y, x, 2] = np.inf
        for y in range(height):
            for x in range(width):
                u, v = _get_displacement(field, x, y, time, lens_x, lens_y)
                column, row = math.floor(x + u + 0.5), math.floor(y + v + 0.5)
                if 0 <= column < width and 0 <= row < height and depth[y, x] <= visible[row, column, 2]:
                    visible[row, column, 0], visible[row, column, 1] = u, v
                    visible[row, column, 2] = depth[y, x]
        for y in range(height):
            for x in range(width):
                u, v = visible[y, x, 0], visible[y, x, 1]
                source_x, source_y = _clamp_position(x - u, y - v, width, height)
                source_depth = depth[int(source_y + 0.5), int(source_x + 0.5)]
                if visible[y, x, 2] == np.inf and source_depth < OCCLUDER_DEPTH_RATIO * depth[y, x]:
                    # The surface emerges from behind an occluder, so mirror its visible part.
                    source_x, source_y = _clamp_position(x + u, y + v, width, height)
                left, top = np.uint32(source_x), np.uint32(source_y)
                right, bottom = np.uint32(min(left + 1, width - 1)), np.uint32(min(top + 1, height - 1))
                dx, dy = source_x - np.float32(left), source_y - np.float32(top)
                for channel in range(4):
                    a, b = image[top, left, channel], image[bottom, left, channel]
                    upper = a + dx * (image[top, right, channel] - a)
                    lower = b + dx * (image[bottom, right, channel] - b)
                    total[y, x, channel] += upper + dy * (lower - upper)


@jit_inline
def _get_displacement(
    field: FloatArray, x: int, y: int, time: float, lens_x: float, lens_y: float
) -> tuple[float, float]:
    first = 0 if time < 0 else 2
    radius = field[y, x, 4]
    return (
        abs(time) * field[y, x, first] + lens_x * radius,
        abs(time) * field[y, x, first + 1] + lens_y * radius,
    )


@jit_inline
def _clamp_position(x: float, y: float, width: int, height: int) -> tuple[np.float32, np.float32]:
    return np.float32(min(max(x, 0), width - 1)), np.float32(min(max(y, 0), height - 1))
