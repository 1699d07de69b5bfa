"""Evaluation of point trackers on a store or a TAP-Vid file, with TAP-Vid's metrics."""

from collections.abc import Callable, Iterable, Mapping
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any, get_args
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import View, open_store
from longflow.dataset.backends.locations import StrLocation, require_local_path
from longflow.dataset.exchange.tapvid import TrackedVideo, read_tapvid, sample_clip_tracks
from longflow.dataset.fingerprints import compute_view_fingerprint
from longflow.dataset.store.reader import is_store_location
from longflow.errors import LongflowError
from longflow.flowtrain.data.pairs import subsample_evenly
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.track_metrics import (
    DISTANCE_THRESHOLDS,
    QueryMode,
    compute_track_metrics,
    select_queries,
)
from longflow.flowtrain.tracking import track_points
from longflow.io.paths import StrPath
from longflow.progress import track_progress
from longflow.reporting.text_table import format_table
from longflow.training_record import FrameFingerprint, compute_frame_fingerprint, get_training_record

TrackFunction = Callable[[NDArray[np.uint8], NDArray[np.float64]], tuple[Any, Any]]
"""Takes a video (frame, H, W, 3) of uint8 RGB, and queries (N, 3) as frame, x, y.

Returns the positions (frame, N, 2) in pixels, and the visibility (frame, N) of bool, as arrays or tensors.
"""
Tracker = FlowPredictor | TrackFunction | StrPath


def evaluate_tracker(
    tracker: Tracker,
    data: StrLocation,
    split: str | None = None,
    query_mode: QueryMode = "first",
    limit: int | None = None,
) -> dict[str, Any]:
    """Return a JSON-serializable report with TAP-Vid's metrics in percent, for each video and their mean.

    `tracker` is a `FlowPredictor`, a `TrackFunction`, or a directory with a file NAME.npz for each video.
    `data` is a store or a TAP-Vid pickle. `limit` selects evenly spaced videos.
    """
    if query_mode not in get_args(QueryMode):
        raise LongflowError(f"query_mode is {query_mode!r}; expected 'first' or 'strided'.")
    if limit is not None and limit < 1:
        raise LongflowError(f"limit is {limit}; it must be positive.")
    loaders = _list_video_loaders(data, split)
    loaders = subsample_evenly(loaders, limit or len(loaders))
    record = get_training_record(getattr(tracker, "network", None))
    metrics_by_video, fingerprints = {}, []
    with track_progress("Evaluating", len(loaders), "videos") as advance:
        for load_video in loaders:
            video = load_video()
            if metrics := _score_video(tracker, video, query_mode):
                metrics_by_video[video.name] = metrics
                fingerprints.append(_compute_fingerprints(video))
            advance()
    if not metrics_by_video:
        raise LongflowError(f"{data} has no track that is visible in a frame other than its query frame.")
    rows = list(metrics_by_video.values())
    return {
        "measured_on": record.get_data_label(record.find_trained_samples(fingerprints)),
        "query_mode": query_mode,
        **(tracker.describe() if isinstance(tracker, FlowPredictor) else {}),
        "overall": {name: float(np.mean([row[name] for row in rows])) for name in rows[0]},
        "videos": metrics_by_video,
    }


def format_track_report(report: Mapping[str, Any]) -> str:
    """Format a report of `evaluate_tracker` as text."""
    overall = report["overall"]
    rows = [
        [
            title,
            *(f"{overall[key]:.1f}" for key in [mean_key, *(f"{prefix}_{d}" for d in DISTANCE_THRESHOLDS)]),
        ]
        for title, mean_key, prefix in (
            ("Jaccard (AJ)", "average_jaccard", "jaccard"),
            ("position accuracy", "average_pts_within_thresh", "pts_within"),
        )
    ]
    rows.append(["occlusion accuracy", f"{overall['occlusion_accuracy']:.1f}"])
    table = format_table(["%", "average", *(f"< {distance} px" for distance in DISTANCE_THRESHOLDS)], rows)
    return (
        f"Measured on {report['measured_on']}: {len(report['videos'])} videos, query mode "
        f"{report['query_mode']}, distances at 256x256.\n\n{table}"
    )


def _list_video_loaders(data: StrLocation, split: str | None) -> list[Callable[[], TrackedVideo]]:
    """Return a function for each video, since a store's tracks are computed only for the selected ones."""
    if is_store_location(data):
        store = open_store(data)
        store.check_not_empty()
        split = split or ("test" if store.split("test") else "train")
        if not (clips := [clip for clip in store.values() if split in ("all", clip.split)]):
            raise LongflowError(f"{data} has no clip in split {split!r}; try --split all.")
        return [partial(sample_clip_tracks, clip, eye) for clip in clips for eye in range(clip.eyes)]
    if not (path := require_local_path(data, "The dataset")).is_file():
        raise LongflowError(f"{data} is neither a store nor a file; expected a store or a TAP-Vid pickle.")
    if split:
        raise LongflowError(f"split is {split!r}, but the TAP-Vid file {data} has no splits.")
    return [partial(copy, video) for video in read_tapvid(path)]


def _score_video(tracker: Tracker, video: TrackedVideo, query_mode: QueryMode) -> dict[str, float] | None:
    track_indices, query_frames = select_queries(video.occluded, query_mode)
    if not len(track_indices):
        return None
    true_points, size = video.points[track_indices], np.array(video.size)
    # TAP-Vid's annotations may lie slightly outside the image.
    pixels = (video.points[track_indices, query_frames] * size - 0.5).clip(-0.5, size - 0.501)
    positions, visible = _run_tracker(tracker, video, np.column_stack([query_frames, pixels]))
    shape = true_points.shape[1], len(track_indices)
    if (positions.shape, visible.shape) != ((*shape, 2), shape) or visible.dtype != bool:
        raise LongflowError(
            f"The tracks of {video.name} have positions {positions.shape} and {visible.dtype} visibility "
            f"{visible.shape}; expected {(*shape, 2)} and bool {shape}, indexed by frame and query."
        )
    points, true_visible = (positions.swapaxes(0, 1) + 0.5) / size, ~video.occluded[track_indices]
    return compute_track_metrics(points, visible.T, true_points, true_visible, query_frames, query_mode)


def _run_tracker(tracker: Tracker, video: TrackedVideo, queries: NDArray[np.float64]) -> list[NDArray[Any]]:
    arrays: Iterable[Any]
    if isinstance(tracker, FlowPredictor):
        arrays = track_points(tracker, video.iterate_frames(), queries)
    elif callable(tracker):
        arrays = tracker(np.stack(list(video.iterate_frames())), queries)
    else:
        path = Path(tracker) / f"{video.name}.npz"
        try:
            with np.load(path) as archive:
                arrays = archive["positions"], archive["visible"]
        except (OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile) as error:
            raise LongflowError(
                f"Cannot read the tracks of {video.name} ({error}); expected {path} with the arrays "
                "positions and visible."
            ) from error
    return [np.asarray(array.detach().cpu() if hasattr(array, "detach") else array) for array in arrays]


def _compute_fingerprints(video: TrackedVideo) -> list[FrameFingerprint]:
    if video.clip is None:
        return list(map(compute_frame_fingerprint, video.iterate_frames()))
    return [
        compute_view_fingerprint(video.clip, View(video.eye, frame)) for frame in range(video.clip.frames)
    ]
