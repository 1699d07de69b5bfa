"""Consistency checks of a pair's stored labels against each other, the geometry and the images."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import map_coordinates

from longflow.dataset.schema import FLOW_STEP, Labels, Status, View
from longflow.dataset.store.clip import Clip
from longflow.runtime.thread_pool import run_row_kernel

MAX_MISMATCH_FRACTION = 1e-3  # another CPU may round the pixels on an edge differently
DEPTH_TOLERANCE = 1e-2  # relative
MAX_DEPTH_MISMATCH_FRACTION = 0.05  # depth is ill-conditioned on triangles that are seen edge-on
MAX_SAMPLE_COUNT, MIN_SAMPLE_COUNT = 20_000, 200
NOISE_TOLERANCE = 4  # 8-bit levels
_STATUSES_WITH_FLOW = Status.MATCHED, Status.OCCLUDED, Status.COLOUR_MISMATCH


def find_label_errors(
    clip: Clip, source: View, target: View, labels: Labels, match: NDArray[np.bool_]
) -> Iterator[str]:
    """Yield one message for each consistency check that a pair's stored `labels` and (H, W) `match` fail."""
    flow, status = labels.flow, labels.status
    if status.max() > max(Status):
        yield f"status has values above the maximum of {max(Status).value}"
    if not np.array_equal(match, labels.match):
        yield "match disagrees with status"
    distance_error = np.abs(Labels.from_status(flow, status).distance.astype(np.int32) - labels.distance)
    if (distance_error > 1).any() or ((labels.distance == 0) != labels.match).any():
        yield "distance disagrees with status"
    if np.isin(status[np.isnan(flow[..., 0]) | np.isnan(flow[..., 1])], _STATUSES_WITH_FLOW).any():
        yield "flow is NaN where status requires a value"
    if clip.has_geometry:
        if not _are_labels_close(labels, clip.geometry.compute_labels(source, target)):
            yield "the labels disagree with the images and the geometry"
    elif not _is_photoconsistent(labels, clip.rgb(source), clip.rgb(target)):
        yield "flow disagrees with the images"


def is_depth_consistent(clip: Clip, view: View) -> bool:
    """Return whether a rendered view's depth is that of its triangles."""
    # numba takes half a second to import
    from longflow.dataset.labelling.reprojection import interpolate_positions
    from longflow.dataset.labelling.view_cache import load_view

    geometry, positions = load_view(clip, view).geometry, np.full((clip.height, clip.width, 3), np.nan)
    mesh = geometry.vertices, geometry.triangles, np.arange(len(geometry.triangles), dtype=np.int32)
    run_row_kernel(interpolate_positions, clip.height, geometry, *mesh, positions)
    is_close = np.isclose(clip.depth(view), positions[..., 2], rtol=DEPTH_TOLERANCE, atol=0)
    on_triangle = geometry.surface >= 0
    return bool(np.count_nonzero(on_triangle & ~is_close) <= MAX_DEPTH_MISMATCH_FRACTION * on_triangle.size)


def _are_labels_close(stored: Labels, computed: Labels) -> bool:
    with np.errstate(invalid="ignore"):
        is_close = np.abs(stored.flow - computed.flow) <= 2 * FLOW_STEP + 1e-5 * np.abs(computed.flow)
    is_close |= ~np.isfinite(stored.flow) & ~np.isfinite(computed.flow)
    is_consistent = is_close[..., 0] & is_close[..., 1] & (stored.status == computed.status)
    return bool(is_consistent.mean() >= 1 - MAX_MISMATCH_FRACTION)


def _is_photoconsistent(
    labels: Labels, source_image: NDArray[np.uint8], target_image: NDArray[np.uint8]
) -> bool:
    """Compare the flow's warping error with that of alternatives, on a sample of pixels.

    Lighting, blur and fog leave a residual even under true flow, so no absolute threshold works. The flow
    fails if correcting a common convention error halves the residual, or if it barely beats random matches.
    """
    mask = labels.match if labels.status.any() else np.isfinite(labels.flow).all(axis=2)
    indices = np.flatnonzero(mask)
    sampled_indices = np.random.default_rng(0).permutation(indices[:: len(indices) // MAX_SAMPLE_COUNT + 1])
    rows, columns = np.unravel_index(sampled_indices, mask.shape)
    pixels, flow = np.stack([rows, columns]), labels.flow[rows, columns].T[::-1]  # both (2, N), y then x
    in_frame = ((pixels + flow >= 0) & (pixels + flow <= np.array(mask.shape)[:, None] - 1)).all(axis=0)
    if in_frame.sum() < MIN_SAMPLE_COUNT:
        return True
    pixels, flow, colors = pixels[:, in_frame], flow[:, in_frame], source_image[rows, columns][in_frame]

    def compute_residual(target_points: NDArray[Any]) -> float:
        channels = [
            map_coordinates(target_image[..., channel], target_points, float, order=1, mode="nearest")
            for channel in range(3)
        ]
        return float(np.abs(np.transpose(channels) - colors).mean())

    # Zero, reversed, halved, doubled, x flipped, y flipped, and x and y swapped.
    alternatives = [flow * factor for factor in (0, -1, 0.5, 2, [[1], [-1]], [[-1], [1]])] + [flow[::-1]]
    alternative_residual = min(compute_residual(pixels + alternative) for alternative in alternatives)
    random_residual = compute_residual(np.roll(pixels + flow, 1, axis=1))
    max_residual = min(2 * alternative_residual, 0.7 * random_residual)
    return compute_residual(pixels + flow) - NOISE_TOLERANCE <= max_residual
