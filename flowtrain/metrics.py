"""Flow metrics (EPE, 1px and Fl), grouped by visibility and by motion magnitude."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Status
from longflow.runtime.jit import jit_kernel

MOTION_BIN_EDGES = (10, 40, 160, 640)  # in pixels
MOTION_BIN_NAMES = (
    *(f"{low}-{high}" for low, high in pairwise((0, *MOTION_BIN_EDGES))),
    f"{MOTION_BIN_EDGES[-1]}+",
)
_OCCLUDED_STATUSES = [Status.OCCLUDED, Status.OUT_OF_FRAME, Status.BEHIND_CAMERA]
_GROUP_STATUSES = {
    "all": list(Status),
    "matched": [Status.MATCHED],
    "unmatched": [*_OCCLUDED_STATUSES, Status.COLOUR_MISMATCH],
    # Sintel's definition: by geometry alone.
    "non_occluded": [Status.MATCHED, Status.COLOUR_MISMATCH],
    "occluded": _OCCLUDED_STATUSES,
}
PIXEL_GROUPS = tuple(_GROUP_STATUSES)
_MAX_STATUS = max(Status).value

ErrorSums = NDArray[np.float64]
"""(status, motion bin, 5): pixel count, error, errors above 1 px, Fl outliers, and zero flow's error."""


def compute_error_sums(
    flow: NDArray[np.float32], true_flow: NDArray[np.float32], status: NDArray[np.uint8]
) -> ErrorSums:
    """Sum the errors of `flow` (H, W, 2) over the pixels with finite `true_flow`. `status` is (H, W).

    `true_flow` is (H, W, 2), or (2H, 2W, 2) to apply the rules of the Spring benchmark to a pixel's four
    vectors: all must be finite, the error is the least, Fl uses the longest, and the motion bin their
    mean length.
    """
    height, width = status.shape
    if flow.shape != (height, width, 2) or true_flow.shape not in (flow.shape, (2 * height, 2 * width, 2)):
        raise ValueError(
            f"flow is {flow.shape}, true_flow is {true_flow.shape} and status is {status.shape}; expected "
            "(H, W, 2), (H, W, 2) or (2H, 2W, 2), and (H, W)"
        )
    sums = np.zeros((len(Status), len(MOTION_BIN_NAMES), 5))
    arrays = (np.require(array, requirements=["C", "W"]) for array in (flow, true_flow, status))
    _accumulate_errors(sums, *arrays)
    return sums


def compute_error_map(flow: NDArray[np.float32], true_flow: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return the (H, W) errors that `compute_error_sums` sums, with NaN where the true flow is unknown."""
    height, width, _ = flow.shape
    step = true_flow.shape[0] // height
    difference = true_flow.reshape(height, step, width, step, 2) - flow[:, None, :, None]
    return np.asarray(np.hypot(difference[..., 0], difference[..., 1]).min(axis=(1, 3)))


def compute_mean_error(sums: ErrorSums) -> float | None:
    """Return the EPE in pixels, or None if no pixel has ground truth."""
    return float(sums[..., 1].sum() / sums[..., 0].sum()) if sums[..., 0].any() else None


def summarize_metrics(pair_sums: list[ErrorSums]) -> dict[str, Any]:
    """Return JSON-serializable metrics for each of `PIXEL_GROUPS` and for each motion bin.

    Pixels are pooled over all pairs, except in `pair_epe`, which is the mean of the per-pair EPEs.
    """
    total = np.sum(pair_sums, axis=0)
    pair_epes = [epe for epe in map(compute_mean_error, pair_sums) if epe is not None]
    return {
        "pairs": len(pair_sums),
        "pair_epe": float(np.mean(pair_epes)) if pair_epes else None,
        **{
            group: _compute_metrics(total[statuses].sum(axis=(0, 1)))
            for group, statuses in _GROUP_STATUSES.items()
        },
        "motion": {
            name: _compute_metrics(total[:, index].sum(axis=0)) for index, name in enumerate(MOTION_BIN_NAMES)
        },
    }


def _compute_metrics(sums: NDArray[np.float64]) -> dict[str, float] | None:
    pixel_count, error_sum, above_1px_count, outlier_count, magnitude_sum = sums.tolist()
    if not pixel_count:
        return None
    return {
        "pixels": int(pixel_count),
        "epe": error_sum / pixel_count,
        "1px": 100 * above_1px_count / pixel_count,
        "fl": 100 * outlier_count / pixel_count,
        "zero_flow_epe": magnitude_sum / pixel_count,
    }


@jit_kernel
def _accumulate_errors(sums: Any, flow: Any, true_flow: Any, status: Any) -> None:
    step = true_flow.shape[0] // max(status.shape[0], 1)
    for y in range(status.shape[0]):
        for x in range(status.shape[1]):
            error = min_magnitude = np.inf
            max_magnitude = magnitude_sum = 0.0
            for row in range(step * y, step * (y + 1)):
                for column in range(step * x, step * (x + 1)):
                    u, v = np.float64(true_flow[row, column, 0]), np.float64(true_flow[row, column, 1])
                    magnitude = np.sqrt(u * u + v * v)
                    # A NaN in `flow` compares false, and leaves the error infinite.
                    distance = np.sqrt((flow[y, x, 0] - u) ** 2 + (flow[y, x, 1] - v) ** 2)
                    error = distance if distance < error else error
                    min_magnitude, max_magnitude = (
                        min(min_magnitude, magnitude),
                        max(max_magnitude, magnitude),
                    )
                    magnitude_sum += magnitude
            if np.isfinite(magnitude_sum):
                status_index, motion_bin = min(status[y, x], _MAX_STATUS), 0
                for edge in MOTION_BIN_EDGES:
                    motion_bin += magnitude_sum >= edge * step * step
                sums[status_index, motion_bin, 0] += 1
                sums[status_index, motion_bin, 1] += error
                sums[status_index, motion_bin, 2] += error > 1
                sums[status_index, motion_bin, 3] += error > 3 and error > 0.05 * max_magnitude
                sums[status_index, motion_bin, 4] += min_magnitude
