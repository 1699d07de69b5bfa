"""`flowtrain track`: reads query points, and writes their tracks through a video and a preview."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longflow.errors import LongflowError
from longflow.flowtrain.prediction_writer import check_flow_input
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.track_preview import draw_tracks
from longflow.flowtrain.tracking import PointTracks, make_query_grid, track_points, validate_queries
from longflow.io.atomic import write_atomically
from longflow.io.overwrite import check_output_paths
from longflow.io.paths import StrPath
from longflow.io.text import read_text
from longflow.progress import track_progress
from longflow.runtime.prefetch import write_async
from longflow.video import CONTAINERS, Video, read_video, write_video

TRACK_SUFFIXES = (".npz", ".csv")
DEFAULT_GRID_SIZE = 24
MAX_QUERY_FILE_BYTES = 2**26


def track_video(
    predictor: FlowPredictor,
    input_path: StrPath,
    output_path: StrPath,
    queries: ArrayLike | None = None,
    *,
    grid_size: int = DEFAULT_GRID_SIZE,
    preview_path: StrPath | None = None,
    overwrite: bool = False,
) -> PointTracks:
    """Track `queries`, (N, 3) as frame, x, y, through a video or a directory, and write a .npz or .csv file.

    The default queries are a grid in frame 0, with `grid_size` points along the longer side.
    """
    output_path = Path(output_path)
    _check_suffix(output_path, TRACK_SUFFIXES, "The output")
    if preview_path:
        _check_suffix(Path(preview_path), tuple(CONTAINERS), "The preview")
    with read_video(input_path) as video:
        check_flow_input(video, input_path)
        check_output_paths(map(Path, filter(None, [output_path, preview_path])), video.files, overwrite)
        size = video.frame_format.width, video.frame_format.height
        queries = make_query_grid(size, grid_size) if queries is None else queries
        queries = validate_queries(queries, size, video.frame_count)
        tracks = track_points(predictor, _iterate_images(video), queries)
    _write_tracks(output_path, tracks, queries)
    if preview_path:
        with (
            read_video(input_path) as video,
            write_video(preview_path, video.rate) as write_frame,
            write_async(write_frame) as queue_frame,
        ):
            for index, frame in enumerate(video.frames):
                queue_frame(draw_tracks(frame.pixels, *tracks, index), frame.seconds)
    return tracks


def read_queries(path: Path) -> NDArray[np.float64]:
    """Read (N, 3) queries from a CSV file with the columns x, y and optionally frame, which defaults to 0."""
    reader = csv.DictReader(read_text(path, MAX_QUERY_FILE_BYTES).lower().splitlines(), skipinitialspace=True)
    try:
        queries = [(float(row.get("frame", 0)), float(row["x"]), float(row["y"])) for row in reader]
    except (KeyError, TypeError, ValueError, csv.Error) as error:
        raise LongflowError(
            f"{path}, line {reader.line_num}: expected numbers under the header frame,x,y ({error!r})."
        ) from error
    if not queries:
        raise LongflowError(f"{path} lists no points; add rows under the header frame,x,y.")
    return np.array(queries)


def _check_suffix(path: Path, suffixes: tuple[str, ...], subject: str) -> None:
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise LongflowError(f"{subject} is {path}; expected a file that ends in {', '.join(suffixes)}.")


def _iterate_images(video: Video) -> Iterator[NDArray[Any]]:
    with track_progress("Tracking", video.frame_count, "frames") as advance:
        for frame in video.frames:
            yield frame.pixels
            advance()


def _write_tracks(path: Path, tracks: PointTracks, queries: NDArray[np.float64]) -> None:
    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, positions=tracks.positions, visible=tracks.visible, queries=queries)
            return
        file.write(b"point,frame,x,y,visible\n")
        frames = np.arange(len(tracks.visible))
        for index in range(len(queries)):
            columns = (
                np.full_like(frames, index),
                frames,
                tracks.positions[:, index],
                tracks.visible[:, index],
            )
            np.savetxt(file, np.column_stack(columns), "%d,%d,%.3f,%.3f,%d")
