"""Videos and image directories as clips: evenly timed frames of one shot, without repeated frames."""

import logging
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import View, Window
from longflow.errors import LongflowError
from longflow.images import list_images, natural_sort_key
from longflow.progress import track_progress
from longflow.training_record import FrameFingerprint, compute_frame_fingerprint
from longflow.vfi.cut_detection import Transition, classify_transitions
from longflow.vfi.data.frame_cache import JPEG_BYTES_PER_PIXEL, SequentialFrameReader, TileCache
from longflow.vfi.data.unlabelled_clip import UnlabelledClip
from longflow.video import FRAME_SUFFIXES, read_video

log = logging.getLogger(__name__)

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".ts", ".mts", ".m2ts"),
    *(".wmv", ".flv", ".ogv", ".3gp", ".mxf", ".y4m"),
)
TEST_FRACTION = 0.1
CLIP_FRAME_COUNT = 32  # clips are sampled uniformly, so long shots are divided into several
_MIN_FRAME_COUNT = 3
_SPLIT_GAP_FRAMES = 8  # dropped between the training and test parts of a single shot
_INTERVAL_TOLERANCE = 0.1  # relative difference allowed between consecutive frame intervals of a clip


class _VideoSource(NamedTuple):
    path: Path
    name: str
    size: tuple[int, int]  # width, height
    frame_count: int


class _FrameRecord(NamedTuple):
    frame_index: int
    seconds: float
    cache_key: int | None
    fingerprint: FrameFingerprint


@dataclass(frozen=True, eq=False)
class _VideoShot:
    """Frames of `source` with no cut between them."""

    source: _VideoSource
    start_index: int  # of the whole shot's first frame; its parts keep it
    frames: list[_FrameRecord]

    @property
    def name(self) -> str:
        """Return the source's name and the index of the first frame."""
        return f"{self.source.name}:{self.frames[0].frame_index}"


class VideoClip(UnlabelledClip):
    """A part of a shot, read from `cache` if there is one and otherwise decoded by `reader`."""

    def __init__(self, shot: _VideoShot, reader: SequentialFrameReader, cache: TileCache | None) -> None:
        super().__init__(shot.name, len(shot.frames))
        self._shot, self._reader, self._cache = shot, reader, cache
        self.shot_key = shot.source.path, shot.start_index

    @property
    def size(self) -> tuple[int, int]:
        """Return (width, height) in pixels."""
        return self._shot.source.size

    def get_fingerprint(self, frame_index: int) -> FrameFingerprint:
        """Return the fingerprint that was computed when the video was scanned."""
        return self._shot.frames[frame_index].fingerprint

    def rgb(self, view: View, window: Window) -> NDArray[np.uint8]:
        """Read `window` of a frame as (h, w, 3) RGB."""
        frame = self._shot.frames[view.frame]
        if self._cache and frame.cache_key is not None:
            return self._cache.read_window(frame.cache_key, self.width, window)
        return self._reader.read_frame(self._shot.source.path, frame.frame_index)[window.slices]


def load_video_splits(
    root: Path, spans: Sequence[int], for_training: bool, is_legacy_run: bool
) -> list[list[VideoClip]]:
    """Return the training clips and the test clips under `root`.

    A video's split depends only on its frames: not on `spans`, its name or other videos. If `is_legacy_run`,
    the shots of all videos are split together and by name.
    """
    sources = [_probe_source(path, root) for path in _find_source_paths(root)]
    if not sources:
        raise LongflowError(
            f"{root} contains no video or image sequence, and is not a longflow store or a Vimeo90K "
            "directory; check the path."
        )
    cache = _create_tile_cache(sources) if for_training else None
    # Smallest first, since the crop size is fitted to the first clip.
    sources.sort(key=lambda source: min(source.size))
    shots = [shot for shot in _detect_shots(sources, cache) if len(shot.frames) >= _MIN_FRAME_COUNT]
    splits = _split_shots(shots, lambda shot: shot.name) if is_legacy_run else _split_each_video(shots)
    clip_length = max(CLIP_FRAME_COUNT, 2 * max(spans))
    reader = SequentialFrameReader(clip_length)
    return [
        [
            VideoClip(segment, reader, split_cache)
            for shot in split_shots
            for segment in _iter_segments(shot, clip_length, min(spans))
        ]
        for split_shots, split_cache in zip(splits, (cache, None), strict=True)
    ]


def _find_source_paths(path: Path) -> list[Path]:
    """Find videos and image directories. Images next to a video are ignored as thumbnails or its frames."""
    if not path.is_dir():
        return [path]
    entries = sorted((entry for entry in path.iterdir() if entry.name[0] != "."), key=natural_sort_key)
    source_paths = [entry for entry in entries if entry.suffix.lower() in VIDEO_SUFFIXES and entry.is_file()]
    if not source_paths and len(list_images(path, FRAME_SUFFIXES)) >= _MIN_FRAME_COUNT:
        source_paths = [path]
    return source_paths + [
        nested for entry in entries if entry.is_dir() for nested in _find_source_paths(entry)
    ]


def _probe_source(path: Path, root: Path) -> _VideoSource:
    with read_video(path) as video:
        name = root.resolve().name if path == root else path.relative_to(root).as_posix()
        size = video.frame_format.width, video.frame_format.height
        return _VideoSource(path, name, size, video.frame_count)


def _create_tile_cache(sources: list[_VideoSource]) -> TileCache:
    pixel_count = sum(source.frame_count * source.size[0] * source.size[1] for source in sources)
    required_bytes = JPEG_BYTES_PER_PIXEL * pixel_count
    temp_directory = tempfile.gettempdir()
    if required_bytes > (free_bytes := shutil.disk_usage(temp_directory).free):
        raise LongflowError(
            f"Caching the training frames needs about {required_bytes / 1e9:.3g} GB in {temp_directory}, "
            f"which has {free_bytes / 1e9:.3g} GB free. Set TMPDIR to a larger disk, or use fewer videos."
        )
    return TileCache()


def _detect_shots(sources: list[_VideoSource], cache: TileCache | None) -> list[_VideoShot]:
    shots, repeat_count = [], 0
    with track_progress(
        "Detecting shots", sum(source.frame_count for source in sources), "frames"
    ) as advance:
        for source in sources:
            with read_video(source.path) as video:
                frames = ((frame.seconds, frame.pixels) for frame in video.frames)
                transitions = classify_transitions(frames, lambda frame: frame[1])
                for frame_index, ((seconds, pixels), transition) in enumerate(transitions):
                    if transition is Transition.CUT:
                        shots.append(_VideoShot(source, frame_index, []))
                    if transition is Transition.REPEAT:
                        repeat_count += 1
                    else:
                        cache_key = cache.add_frame(pixels) if cache else None
                        fingerprint = compute_frame_fingerprint(pixels)
                        shots[-1].frames.append(
                            _FrameRecord(frame_index, float(seconds), cache_key, fingerprint)
                        )
                    advance()
    log.info("Shots: %d. Repeated frames skipped: %d.", len(shots), repeat_count)
    return shots


def _split_each_video(shots: list[_VideoShot]) -> tuple[list[_VideoShot], list[_VideoShot]]:
    splits = [_split_video(list(group)) for _, group in groupby(shots, key=lambda shot: shot.source.path)]
    train_shots, test_shots = ([shot for split in splits for shot in split[index]] for index in range(2))
    if divided_count := len(train_shots) + len(test_shots) - len(shots):
        log.info("Shots whose end is the test split, which resembles the training split: %d.", divided_count)
    return (train_shots, test_shots) if train_shots else (shots, [])


def _split_video(shots: list[_VideoShot]) -> tuple[list[_VideoShot], list[_VideoShot]]:
    train_shots, test_shots = _split_shots(shots, lambda shot: str(shot.start_index))
    if _count_frames(test_shots) > 2 * TEST_FRACTION * _count_frames(shots):  # no shot is short enough
        longest_shot = max(shots, key=lambda shot: len(shot.frames))
        start_parts, end_parts = _split_shots([longest_shot], lambda shot: shot.name)
        if end_parts:
            return [start_parts[0] if shot is longest_shot else shot for shot in shots], end_parts
    if not test_shots and zlib.crc32(shots[0].frames[0].fingerprint.perceptual_hash) < TEST_FRACTION * 2**32:
        return [], shots  # too short to divide
    return train_shots, test_shots


def _count_frames(shots: list[_VideoShot]) -> int:
    return sum(len(shot.frames) for shot in shots)


def _split_shots(
    shots: list[_VideoShot], get_key: Callable[[_VideoShot], str]
) -> tuple[list[_VideoShot], list[_VideoShot]]:
    """Select whole shots for the test split, in the hash order of their keys, or the end of a single shot."""
    target_frame_count = TEST_FRACTION * _count_frames(shots)
    if len(shots) == 1:
        shot, frames = shots[0], shots[0].frames
        test_start = len(frames) - max(round(target_frame_count), _MIN_FRAME_COUNT)
        if test_start < 2 * _SPLIT_GAP_FRAMES:
            return shots, []
        train_frames = frames[: test_start - _SPLIT_GAP_FRAMES]
        return [replace(shot, frames=train_frames)], [replace(shot, frames=frames[test_start:])]
    test_shots, frame_count = set(), 0
    for shot in sorted(shots, key=lambda shot: zlib.crc32(get_key(shot).encode(errors="replace"))):
        if frame_count < target_frame_count and frame_count + len(shot.frames) <= 2 * target_frame_count:
            test_shots.add(shot)
            frame_count += len(shot.frames)
    test_shots = test_shots or set(sorted(shots, key=lambda shot: len(shot.frames))[:1])
    return [shot for shot in shots if shot not in test_shots], [shot for shot in shots if shot in test_shots]


def _iter_segments(shot: _VideoShot, max_length: int, overlap: int) -> Iterator[_VideoShot]:
    """Yield evenly timed segments of at most `max_length` frames that share `overlap` frames.

    A change of the frame interval means dropped or repeated frames, where t does not follow from the indices.
    """
    frames = shot.frames
    intervals = np.diff([frame.seconds for frame in frames])
    boundaries = 1 + np.flatnonzero(np.abs(np.diff(intervals)) > _INTERVAL_TOLERANCE * intervals[1:])
    for first_index, last_index in pairwise([0, *boundaries, len(frames) - 1]):
        for start in range(first_index, last_index - overlap + 1, max_length - overlap):
            yield replace(shot, frames=frames[start : min(start + max_length, last_index + 1)])
