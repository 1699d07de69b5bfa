"""The queries and metrics of the TAP-Vid benchmark. Arrays are indexed by point and then by frame."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

QueryMode = Literal["first", "strided"]

QUERY_STRIDE = 5
METRIC_IMAGE_SIDE = 256  # the thresholds apply to the video resized to this width and height
DISTANCE_THRESHOLDS = (1, 2, 4, 8, 16)


def select_queries(
    occluded: NDArray[np.bool_], query_mode: QueryMode
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the track index and the frame of each query, in TAP-Vid's order.

    "first" queries each track in its first visible frame, and "strided" in every fifth frame if visible.
    """
    if query_mode == "first":
        track_indices = np.flatnonzero(~occluded.all(axis=1))
        return track_indices, occluded[track_indices].argmin(axis=1)
    stride_indices, track_indices = np.nonzero(~occluded[:, ::QUERY_STRIDE].T)
    return track_indices, stride_indices * QUERY_STRIDE


def compute_track_metrics(
    points: NDArray[np.floating[Any]],
    visible: NDArray[np.bool_],
    true_points: NDArray[np.floating[Any]],
    true_visible: NDArray[np.bool_],
    query_frames: NDArray[np.int64],
    query_mode: QueryMode,
) -> dict[str, float] | None:
    """Return one video's metrics in percent under TAP-Vid's names, or None if no scored point is visible.

    The points are (query, frame, 2) as fractions of the image size. The query frame is not scored, and in
    mode "first" neither are earlier frames.
    """
    frame_offsets = np.arange(visible.shape[1]) - query_frames[:, None]
    is_scored = frame_offsets > 0 if query_mode == "first" else frame_offsets != 0
    visible, true_visible = visible[is_scored], true_visible[is_scored]
    if not true_visible.any():
        return None
    distances = np.linalg.norm((points - true_points)[is_scored], axis=1) * METRIC_IMAGE_SIDE
    fractions_within, jaccards = {}, {}
    for threshold in DISTANCE_THRESHOLDS:
        is_correct = true_visible & (distances < threshold)
        false_positive_count = np.sum(visible & ~is_correct)
        fractions_within[f"pts_within_{threshold}"] = is_correct.sum() / true_visible.sum()
        jaccards[f"jaccard_{threshold}"] = np.sum(visible & is_correct) / (
            true_visible.sum() + false_positive_count
        )
    metrics = {
        "average_jaccard": np.mean([*jaccards.values()]),
        "average_pts_within_thresh": np.mean([*fractions_within.values()]),
        "occlusion_accuracy": np.mean(visible == true_visible),
    }
    return {name: 100 * float(value) for name, value in (metrics | jaccards | fractions_within).items()}
