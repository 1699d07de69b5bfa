"""Point tracks in the format of TAP-Vid-DAVIS: sampling from a clip, export, and reading."""

import io
import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from longflow.dataset.backends.locations import require_local_path
from longflow.dataset.exchange.exporter import check_outside_store, compute_clip_digest
from longflow.dataset.schema import Status, View
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store
from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.locking import lock_directory
from longflow.io.paths import StrPath
from longflow.io.resume import check_resume_settings, read_resume_record, write_resume_record
from longflow.progress import track_progress

TRACK_COUNT = 256
SOURCE_FRAME_COUNT = 4  # the evenly spaced frames in which the points are drawn
UNDEFINED_COORDINATE = -1  # of a point behind the camera, since TAP-Vid's files hold no NaN
RECORD_FILENAME = ".tapvid.json"
PICKLE_SUFFIXES = (".pkl", ".pickle")
PICKLE_PROTOCOL = 4  # protocol 5 stores arrays through a private function of NumPy

_ALLOWED_GLOBALS = {
    ("builtins", "dict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    *(
        (f"numpy.{package}.{module}", name)
        for package in ("core", "_core")
        for module, name in (
            ("multiarray", "_reconstruct"),
            ("multiarray", "scalar"),
            ("numeric", "_frombuffer"),
        )
    ),
}


class TrackedVideo(NamedTuple):
    """A video with ground-truth tracks, in TAP-Vid's conventions."""

    name: str
    iterate_frames: Callable[[], Iterator[NDArray[np.uint8]]]
    """Returns the (H, W, 3) RGB frames."""
    size: tuple[int, int]
    """Width and height."""
    points: NDArray[np.float32]
    """(point, frame, 2) as x, y, from 0 at the image's top left corner to 1 at its bottom right corner."""
    occluded: NDArray[np.bool_]
    """(point, frame); also true outside the frame."""
    clip: Clip | None = None
    eye: int = 0


def sample_clip_tracks(clip: Clip, eye: int = 0) -> TrackedVideo:
    """Return the exact tracks of up to TRACK_COUNT random sub-pixel points, seeded by the clip's name.

    A track whose position or visibility is unknown in any frame is omitted.
    """
    name, size = clip.name + "/right" * eye, (clip.width, clip.height)
    rng = np.random.default_rng(zlib.crc32(name.encode()))
    source_frames = np.arange(TRACK_COUNT) % SOURCE_FRAME_COUNT * clip.frames // SOURCE_FRAME_COUNT
    pixels = rng.random((TRACK_COUNT, 2)) * (np.array(size) - 1)
    tracks = clip.geometry.compute_tracks(eye, source_frames, pixels)
    is_known = (tracks.status != Status.UNKNOWN).all(axis=0) & tracks.visible.any(axis=0)
    points = np.nan_to_num((tracks.positions + 0.5) / size, nan=UNDEFINED_COORDINATE)
    return TrackedVideo(
        name,
        lambda: (clip.rgb(View(eye, frame)) for frame in range(clip.frames)),
        size,
        points.swapaxes(0, 1)[is_known].astype(np.float32),
        ~tracks.visible.T[is_known],
        clip,
        eye,
    )


def export_tapvid(store: Store, output_directory: StrPath) -> list[Path]:
    """Write `SPLIT.pkl` for each split of `store`, and return the paths. Existing files are kept."""
    root = require_local_path(output_directory, "The export directory")
    store.check_not_empty()
    check_outside_store(root, store)
    if clip := next((clip for clip in store.values() if not clip.has_geometry), None):
        raise LongflowError(f"Clip {clip.name} was imported; tracks require the geometry of a rendered clip.")
    if root.is_file():
        raise LongflowError(f"{root} is a file. Choose a new or empty directory.")
    settings = {"clips": {clip.name: [clip.split, compute_clip_digest(clip, ())] for clip in store.values()}}
    paths = {clip.split: root / f"{clip.split}.pkl" for clip in store.values()}
    with lock_directory(root):
        if any(root.glob("[!.]*")):
            if not (record := read_resume_record(root / RECORD_FILENAME)):
                raise LongflowError(f"{root} holds other files. Choose a new or empty directory.")
            remedy = "Choose a new directory."
            check_resume_settings(record, settings, subject=f"The export in {root}", remedy=remedy)
        write_resume_record(root / RECORD_FILENAME, settings)
        for split, path in paths.items():
            if not path.exists():
                _write_pickle(path, store.split(split))
    return sorted(paths.values())


def read_tapvid(path: StrPath) -> list[TrackedVideo]:
    """Read a pickle of TAP-Vid's DAVIS, RGB-Stacking, Kinetics or RoboTAP. It cannot execute code."""
    with Path(path).open("rb") as file:
        try:
            content = _ArrayUnpickler(file).load()
            entries = content.items() if isinstance(content, dict) else enumerate(content)
            return [_parse_entry(str(name), entry) for name, entry in entries]
        except (pickle.UnpicklingError, EOFError, ValueError, TypeError, LookupError) as error:
            raise LongflowError(
                f"{path} is not a TAP-Vid file ({error}); expected a pickled dict or list of dicts with the "
                "keys video, points and occluded."
            ) from error


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED_GLOBALS:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which is not part of a NumPy array")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


class _StreamedDict:
    """Unpickles as a plain dict, without holding all items in memory while it is pickled."""

    def __init__(self, items: Iterator[tuple[str, Any]]) -> None:
        self._items = items

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (), None, None, self._items


def _write_pickle(path: Path, clips: Sequence[Clip]) -> None:
    def iterate_entries() -> Iterator[tuple[str, Any]]:
        with track_progress(f"Exporting {path.name}", len(clips), "clips") as advance:
            for clip in clips:
                for video in map(partial(sample_clip_tracks, clip), range(clip.eyes)):
                    frame_type = np.dtype((np.uint8, (clip.height, clip.width, 3)))
                    frames = np.fromiter(video.iterate_frames(), frame_type, clip.frames)
                    yield video.name, {"video": frames, "points": video.points, "occluded": video.occluded}
                advance()

    with write_atomically(path) as partial_path, partial_path.open("wb") as file:
        pickler = pickle.Pickler(file, PICKLE_PROTOCOL)
        pickler.fast = True  # the memo would keep every video alive
        pickler.dump(_StreamedDict(iterate_entries()))


def _parse_entry(name: str, entry: dict[str, Any]) -> TrackedVideo:
    frames = entry["video"]
    points, occluded = np.asarray(entry["points"], np.float32), np.asarray(entry["occluded"], bool)
    if points.shape[1:] != (len(frames), 2) or occluded.shape != points.shape[:2]:
        raise ValueError(
            f"video {name} has {len(frames)} frames, points {points.shape} and occluded {occluded.shape}"
        )
    height, width, _ = _decode_frame(frames[0]).shape
    return TrackedVideo(name, lambda: map(_decode_frame, frames), (width, height), points, occluded)


def _decode_frame(frame: bytes | NDArray[np.uint8]) -> NDArray[np.uint8]:
    if isinstance(frame, bytes):  # Kinetics
        return np.asarray(Image.open(io.BytesIO(frame), formats=["JPEG"]).convert("RGB"))
    return np.asarray(frame)
