"""Content fingerprints of a store's clips, for `longflow.training_record`."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from numpy.typing import NDArray

from longflow.dataset.backends.locations import get_backend
from longflow.dataset.schema import View
from longflow.dataset.store.clip import Clip
from longflow.dataset.zarr_io.metadata import METADATA_FILE
from longflow.io.file_cache import FileCache
from longflow.progress import track_progress
from longflow.runtime.jobs import run_jobs
from longflow.training_record import SCENE_KEY_BYTES, FrameFingerprint, compute_frame_fingerprint

ClipT = TypeVar("ClipT")

MAX_PROCEDURAL_PIXELS = 10**9
CACHE_NAME = "fingerprints-1"  # change the number with any change to the value of a fingerprint


def compute_view_fingerprint(clip: Clip, view: View, image: NDArray[Any] | None = None) -> FrameFingerprint:
    """Return the fingerprint of `view`. Pass its `image` if that is already read."""
    fingerprint = compute_frame_fingerprint(clip.rgb(view) if image is None else image)
    scene = clip.attributes.get("scene", {})
    if "family" in scene:
        return fingerprint._replace(scene_key=compute_scene_key(scene["family"], scene["seed"]))
    if "sha256" in scene:  # other frames of a scene file may show anything
        frame_number = clip.attributes["first_frame"] + view.frame
        return fingerprint._replace(scene_key=compute_scene_key(scene["sha256"], frame_number))
    return fingerprint


def compute_scene_key(source: str, number: int) -> bytes:
    """Return the key of a procedural family and a seed, or of a scene file's SHA-256 and a frame number."""
    return hashlib.sha256(f"{source}:{number}".encode()).digest()[:SCENE_KEY_BYTES]


def compute_clip_fingerprints(clips: Sequence[Clip]) -> list[list[FrameFingerprint]]:
    """Return the fingerprints of each clip's views.

    One scene key identifies all views of a procedural clip. Those clips are therefore subsampled to about
    `MAX_PROCEDURAL_PIXELS` in total, and at least one view each, so that a large store is not read whole.
    """
    pixel_count = sum(len(clip.views) * clip.width * clip.height for clip in clips if _is_procedural(clip))
    stride = 1 + pixel_count // MAX_PROCEDURAL_PIXELS

    def get_stride(clip: Clip) -> int:
        return stride if _is_procedural(clip) else 1

    return map_clips(
        lambda clip: [compute_view_fingerprint(clip, view) for view in clip.views[:: get_stride(clip)]],
        clips,
        _list_image_files,
        lambda clip: (get_stride(clip), clip.attributes.get("scene"), clip.attributes.get("first_frame")),
    )


def map_clips(
    compute_fingerprints: Callable[[ClipT], list[FrameFingerprint]],
    clips: Sequence[ClipT],
    list_files: Callable[[ClipT], Sequence[Path]],
    get_parameters: Callable[[ClipT], object] = lambda _: None,
) -> list[list[FrameFingerprint]]:
    """Call `compute_fingerprints` on each of `clips` concurrently, with a progress display.

    A clip's result is cached, until its `get_parameters` or one of its `list_files` changes. A clip without
    such files is not cached.
    """
    if not clips:
        return []

    def load_fingerprints(clip: ClipT) -> list[FrameFingerprint]:
        def compute_json() -> str:
            return json.dumps([[part.hex() for part in frame] for frame in compute_fingerprints(clip)])

        frames = json.loads(cache.load_or_compute(list_files(clip), str(get_parameters(clip)), compute_json))
        return [FrameFingerprint(*map(bytes.fromhex, frame)) for frame in frames]

    fingerprints = []
    with (
        closing(FileCache(CACHE_NAME)) as cache,
        track_progress("Hashing frames", len(clips), "clips") as advance,
    ):
        for frames in run_jobs(load_fingerprints, clips):
            fingerprints.append(frames)
            advance()
    return fingerprints


def _list_image_files(clip: Clip) -> list[Path]:
    """Return the files that determine the fingerprints of a local clip, and none for a remote clip."""
    if (directory := get_backend(clip.path).get_local_path(clip.path)) is None:
        return []
    array_files = sorted(path for path in (directory / "rgb").rglob("*") if path.is_file())
    return [directory / METADATA_FILE, *array_files]


def _is_procedural(clip: Clip) -> bool:
    return "family" in clip.attributes.get("scene", {})
