"""Comparison of labelled flow with other displacements, on patches of an image pyramid."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset.schema import UNKNOWN_ID
from longflow.runtime.jit import jit_fastmath_kernel, jit_inline
from longflow.runtime.thread_pool import run_row_kernel

PATCH_SIZE = 12  # in pixels of a level, like all lengths here
PATCH_STRIDE = 6
MIN_PATCH_PIXELS = 64
MIN_LEVEL_SIDE = 24
MAX_PATCHES_PER_OBJECT, MAX_PATCHES = 16, 2048  # per level
SEARCH_RADIUS = 8
PADDING = PATCH_SIZE + SEARCH_RADIUS + 1  # of a level's arrays, so that the search needs no bounds checks
DETAIL_WINDOW = (5, 5)  # too small to reach across the masked pixels between two objects
MIN_CONTRAST = 1.0  # RMS of a patch's detail, in 8-bit levels
MAX_SEARCHED_CORRELATION = 0.8  # above this, no displacement can be clearly better than the labelled one

_NEIGHBORS = np.ones((3, 3), np.uint8)
_PATCH_PIXELS = np.mgrid[:PATCH_SIZE, :PATCH_SIZE][::-1].transpose(1, 2, 0)  # (size, size, 2) as x, y

ComputeFlow = Callable[[NDArray[np.int64]], NDArray[np.float32]]
"""Maps (N, 2) pixels of the source view to their (N, 2) flow; NaN unless visible in the target view."""


class PyramidLevel(NamedTuple):
    """One level of a view's pyramid. The images are padded by PADDING."""

    scale: int  # pixels of the view per pixel of this level
    detail: NDArray[np.float32]  # band-pass filtered: a gradient would correlate under any displacement
    object_ids: NDArray[np.float32]  # UNKNOWN_ID where objects mix; OpenCV cannot erode int32
    patch_corners: NDArray[np.int64]  # (N, 2) top left x and y of the textured patches to check
    patch_ids: NDArray[np.int64]  # (N,) their object ids


class PatchMatches(NamedTuple):
    """The normalized cross-correlations of N patches."""

    object_ids: NDArray[np.int64]  # (N,)
    labelled: NDArray[np.float32]  # (N,) under the labelled flow
    best: NDArray[np.float32]  # (N,) under the best displacement
    offsets: NDArray[np.int64]  # (N, 2) labelled flow minus the best displacement


def build_pyramid(gray: NDArray[np.uint8], object_ids: NDArray[np.int32]) -> list[PyramidLevel]:
    """Build the levels of an (H, W) image, finest first. Pixels whose id is UNKNOWN_ID are ignored."""
    image, ids = gray.astype(np.float32), object_ids.astype(np.float32)
    levels: list[PyramidLevel] = []
    while min(image.shape) >= MIN_LEVEL_SIDE:
        ids[cv2.erode(ids, _NEIGHBORS) != cv2.dilate(ids, _NEIGHBORS)] = UNKNOWN_ID
        mask = (ids != UNKNOWN_ID).astype(np.float32)
        detail = cv2.GaussianBlur(image, (3, 3), 0) * mask
        detail -= mask * cv2.blur(detail, DETAIL_WINDOW) / (cv2.blur(mask, DETAIL_WINDOW) + np.float32(1e-6))
        # Only the interior counts as texture, since the filters are one-sided along a silhouette.
        interior = cv2.erode(mask, np.ones(DETAIL_WINDOW, np.uint8))
        is_textured = _average_patches(interior * (detail**2 - np.float32(MIN_CONTRAST**2))) > 1e-3
        is_textured &= _average_patches(mask) * PATCH_SIZE**2 >= MIN_PATCH_PIXELS
        patch_ids = np.where(is_textured, ids[::PATCH_STRIDE, ::PATCH_STRIDE], UNKNOWN_ID).astype(np.int64)
        padded = _pad_image(detail, 0), _pad_image(ids, UNKNOWN_ID)
        levels.append(PyramidLevel(2 ** len(levels), *padded, *_sample_patches(patch_ids)))
        image, ids = np.asarray(cv2.pyrDown(image), np.float32), ids[::2, ::2].copy()
    return levels


def match_patches(source: PyramidLevel, target: PyramidLevel, compute_flow: ComputeFlow) -> PatchMatches:
    """Warp textured patches of `target` to `source` by their labels, and search for better displacements."""
    corners, object_ids = source.patch_corners, source.patch_ids
    pixels = corners[:, None, None] + _PATCH_PIXELS
    on_object = source.object_ids[pixels[..., 1], pixels[..., 0]] == object_ids[:, None, None]
    flow = np.full(pixels.shape, np.nan, np.float32)
    flow[on_object] = compute_flow((pixels[on_object] - PADDING) * source.scale) / source.scale
    templates, weights = np.zeros((2, *on_object.shape), np.float32)
    scores = np.full((len(corners), 2 * SEARCH_RADIUS + 3, 2 * SEARCH_RADIUS + 3), np.nan, np.float32)
    correlations, offsets = np.zeros((len(corners), 2), np.float32), np.zeros_like(corners)
    arguments = source, target, flow, templates, weights, scores, correlations, offsets
    run_row_kernel(_match_patches, len(corners), *arguments, ranges_per_core=1)
    return PatchMatches(object_ids, correlations[:, 0], correlations[:, 1], offsets)


def _pad_image(image: NDArray[np.generic], value: float) -> NDArray[np.float32]:
    padded = np.full((image.shape[0] + 2 * PADDING, image.shape[1] + 2 * PADDING), value, np.float32)
    padded[PADDING:-PADDING, PADDING:-PADDING] = image
    return padded


def _average_patches(image: NDArray[Any]) -> NDArray[Any]:
    return cv2.blur(image, (PATCH_SIZE,) * 2, borderType=cv2.BORDER_CONSTANT)[::PATCH_STRIDE, ::PATCH_STRIDE]


def _sample_patches(patch_ids: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the (N, 2) corners and (N,) ids of a fixed sample of each object's cells in a grid of ids."""
    cells = np.random.default_rng(0).permutation(np.argwhere(patch_ids != UNKNOWN_ID))
    cells = cells[np.argsort(patch_ids[*cells.T], kind="stable")]
    object_ids = patch_ids[*cells.T]
    ranks = np.arange(len(cells)) - np.searchsorted(object_ids, object_ids)
    selected = np.argsort(ranks, kind="stable")[: min(np.sum(ranks < MAX_PATCHES_PER_OBJECT), MAX_PATCHES)]
    corners = cells[selected, ::-1] * PATCH_STRIDE + PADDING - PATCH_SIZE // 2
    return np.ascontiguousarray(corners), object_ids[selected]


@jit_fastmath_kernel
def _match_patches(
    start: int,
    stop: int,
    source: PyramidLevel,
    target: PyramidLevel,
    flow: NDArray[np.float32],
    templates: NDArray[np.float32],
    weights: NDArray[np.float32],
    scores: NDArray[np.float32],
    correlations: NDArray[np.float32],
    offsets: NDArray[np.int64],
) -> None:
    """Fill `correlations` and `offsets`. `templates`, `weights` and `scores` are scratch buffers."""
    height, width = source.detail.shape
    for index in range(start, stop):
        x, y, object_id = (
            source.patch_corners[index, 0],
            source.patch_corners[index, 1],
            source.patch_ids[index],
        )
        template, weight, score = templates[index], weights[index], scores[index]
        mean_u, mean_v = _warp_patch(target, x, y, object_id, flow[index], template, weight)
        labelled = best = _correlate_patch(source, x, y, object_id, template, weight)
        # The second window is centered on the hypothesis that the pattern is static in the image.
        window_count = 1 + (max(abs(mean_u), abs(mean_v)) > SEARCH_RADIUS)
        for window in range(window_count if -1 <= labelled <= MAX_SEARCHED_CORRELATION else 0):
            left = min(
                max(x + window * round(mean_u) - SEARCH_RADIUS - 1, 0), width - PATCH_SIZE - len(score)
            )
            top = min(
                max(y + window * round(mean_v) - SEARCH_RADIUS - 1, 0), height - PATCH_SIZE - len(score)
            )
            for row in range(len(score)):
                for column in range(len(score)):
                    score[row, column] = _correlate_patch(
                        source, left + column, top + row, object_id, template, weight
                    )
            peak, column, row = _find_peak(score)
            if peak > best:
                best, offsets[index, 0], offsets[index, 1] = peak, left + column - x, top + row - y
        correlations[index, 0], correlations[index, 1] = labelled, best


@jit_inline
def _warp_patch(
    target: PyramidLevel,
    left: int,
    top: int,
    object_id: int,
    flow: NDArray[np.float32],
    template: NDArray[np.float32],
    weight: NDArray[np.float32],
) -> tuple[float, float]:
    """Sample `template` bilinearly, set `weight` to 1 where it shows the object, and return the mean flow."""
    count, sum_u, sum_v = 1e-6, 0.0, 0.0
    for row in range(PATCH_SIZE):
        for column in range(PATCH_SIZE):
            u, v = flow[row, column, 0], flow[row, column, 1]
            if np.isnan(u):
                continue
            x, y = left + column + u, top + row + v
            x0, y0, image = int(x), int(y), target.detail
            if target.object_ids[int(y + 0.5), int(x + 0.5)] == object_id:
                upper = image[y0, x0] + (x - x0) * (image[y0, x0 + 1] - image[y0, x0])
                lower = image[y0 + 1, x0] + (x - x0) * (image[y0 + 1, x0 + 1] - image[y0 + 1, x0])
                template[row, column], weight[row, column] = upper + (y - y0) * (lower - upper), 1
                count, sum_u, sum_v = count + 1, sum_u + u, sum_v + v
    return sum_u / count, sum_v / count


@jit_inline
def _correlate_patch(
    source: PyramidLevel,
    left: int,
    top: int,
    object_id: int,
    template: NDArray[np.float32],
    weight: NDArray[np.float32],
) -> float:
    """Return the correlation on the object's pixels, or NaN if they are too few or have no contrast."""
    count = source_energy = template_energy = product = np.float32(0)
    for row in range(PATCH_SIZE):
        for column in range(PATCH_SIZE):
            y, x = np.uint64(top + row), np.uint64(left + column)
            mask = weight[row, column] * np.float32(source.object_ids[y, x] == np.float32(object_id))
            value, expected = source.detail[y, x] * mask, template[row, column] * mask
            count += mask
            source_energy += value * value
            template_energy += expected * expected
            product += value * expected
    if count < MIN_PATCH_PIXELS or max(source_energy, template_energy) < count * MIN_CONTRAST**2:
        return np.nan
    return float(product / np.sqrt(source_energy * template_energy + np.float32(1e-6)))


@jit_inline
def _find_peak(score: NDArray[np.float32]) -> tuple[float, int, int]:
    """Return the highest interior local maximum, interpolated by parabolas, with its column and row."""
    peak, peak_column, peak_row = -1.0, 0, 0
    for row in range(1, len(score) - 1):
        for column in range(1, len(score) - 1):
            value, left, right = score[row, column], score[row, column - 1], score[row, column + 1]
            above, below = score[row - 1, column], score[row + 1, column]
            if value >= left and value >= right and value >= above and value >= below:
                height = value + (left - right) ** 2 / (8 * (2 * value - left - right) + 1e-6)
                height += (above - below) ** 2 / (8 * (2 * value - above - below) + 1e-6)
                if height > peak:
                    peak, peak_column, peak_row = height, column, row
    return min(peak, 1.0), peak_column, peak_row
