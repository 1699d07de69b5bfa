"""Resumable import of public flow datasets into a store."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import numpy as np

from longflow.dataset.backends.locations import StrLocation, require_local_path
from longflow.dataset.exchange.dataset_layouts import (
    EYE_NAMES,
    FilePair,
    check_array_size,
    find_frame_chains,
    find_pairs,
)
from longflow.dataset.schema import FLOW_STEP, Labels, Status, View, compute_out_of_frame_mask
from longflow.dataset.store.clip_directory import remove_unfinished_files
from longflow.dataset.store.clip_list import lock_store
from longflow.dataset.store.reader import Store
from longflow.dataset.store.writer import ClipWriter, create_store
from longflow.errors import LongflowError
from longflow.images import read_pixels, to_rgb_uint8
from longflow.io.paths import StrPath
from longflow.io.resume import check_resume_settings
from longflow.progress import track_progress
from longflow.runtime.jobs import run_jobs


class ImportResult(NamedTuple):
    """The contents of an imported dataset, including the clips of earlier runs."""

    layout: str
    clip_names: list[str]
    pair_count: int


def import_dataset(
    dataset_directory: StrPath, store_location: StrLocation, split: str | None = None
) -> ImportResult:
    """Add a dataset's sequences to a new or existing store, skipping those that it already has.

    `split`, "train" or "test", replaces the dataset's own assignment.
    """
    if split not in (None, "train", "test"):
        raise LongflowError(f"split is {split!r}; expected 'train' or 'test'.")
    layout, pairs = find_pairs(require_local_path(dataset_directory, "The dataset directory"))
    source_clips = list(_group_into_clips(layout, pairs))
    if split:
        source_clips = [replace(source_clip, split=split) for source_clip in source_clips]
        if len({source_clip.name for source_clip in source_clips}) < len(source_clips):
            raise LongflowError(
                f"{dataset_directory} uses the same sequence names in both of its splits, so they cannot all "
                f"be in the split {split!r}. Import without --split."
            )
    store_path, cancelled = create_store(store_location).path, Event()
    with lock_store(store_path):
        store = Store(store_path)  # listed again under the lock, when no other command can change it
        list(run_jobs(partial(_check_conflicts, store), source_clips))
        jobs = run_jobs(partial(_import_clip, store, cancelled), source_clips, cancelled)
        with track_progress(f"Importing {layout}", len(source_clips), "clips") as advance, closing(jobs):
            for _ in jobs:
                advance()
    return ImportResult(layout, [source_clip.name for source_clip in source_clips], len(pairs))


@dataclass(frozen=True)
class _SourceClip:
    """The pairs over consecutive frames of one sequence, which become one clip."""

    layout: str
    split: str
    base_name: str  # unique within the split
    pairs: list[FilePair]

    @property
    def name(self) -> str:
        return self.get_name_in_split(self.split)

    def get_name_in_split(self, split: str) -> str:
        return f"{self.layout}-{'test-' if split == 'test' else ''}{self.base_name}"

    @cached_property
    def provenance(self) -> dict[str, Any]:
        """Return the `imported` attribute, which distinguishes this clip from another of the same name."""
        first_view, first_path = next(iter(self.image_paths.items()))
        return {
            "layout": self.layout,
            "first_frame": first_view.frame,
            "pairs": len(self.pairs),
            "first_image": hashlib.sha256(first_path.read_bytes()).hexdigest()[:16],
        }

    @cached_property
    def image_paths(self) -> dict[View, Path]:
        """Return the image file of each view, sorted by view."""
        paths = {pair.source: pair.source_path for pair in self.pairs}
        paths |= {pair.target: pair.target_path for pair in self.pairs}
        return dict(sorted(paths.items()))


def _group_into_clips(layout: str, pairs: list[FilePair]) -> Iterator[_SourceClip]:
    pairs_by_sequence = defaultdict(list)
    for pair in pairs:
        pairs_by_sequence[pair.split, "-".join(filter(None, (pair.subset, pair.sequence)))].append(pair)
    for (split, sequence), sequence_pairs in pairs_by_sequence.items():
        # The eyes share a clip if they have the same frame range.
        pairs_by_range: dict[tuple[int, int], list[FilePair]] = defaultdict(list)
        for eye in range(len(EYE_NAMES)):
            eye_pairs = [pair for pair in sequence_pairs if pair.source.eye == eye]
            for frame_range, range_pairs in _split_at_missing_frames(eye_pairs):
                pairs_by_range[frame_range] += range_pairs
        for (first_frame, last_frame), clip_pairs in pairs_by_range.items():
            suffix = f"-{first_frame}to{last_frame}" if len(pairs_by_range) > 1 else ""
            yield _SourceClip(layout, split, sequence + suffix, clip_pairs)


def _split_at_missing_frames(pairs: list[FilePair]) -> Iterator[tuple[tuple[int, int], list[FilePair]]]:
    """Yield ((first frame, last frame), pairs) for each range of consecutive frames."""
    pairs_by_frame = defaultdict(list)
    for pair in pairs:
        pairs_by_frame[min(pair.source.frame, pair.target.frame)].append(pair)
    for chain in find_frame_chains(set(pairs_by_frame), 1):
        yield (chain[0], chain[-1]), [pair for frame in chain[:-1] for pair in pairs_by_frame[frame]]


def _check_conflicts(store: Store, source_clip: _SourceClip) -> None:
    """Raise if the store has other data under the clip's name, or the same data in the other split."""
    if attributes := store.find_clip_attributes(source_clip.name):
        provenance = attributes.get("imported")
        check_resume_settings(
            {**(provenance if isinstance(provenance, dict) else {}), "split": attributes["split"]},
            {**source_clip.provenance, "split": source_clip.split},
            subject=f"Clip {source_clip.name} in {store.path}",
            remedy="Choose another store.",
        )
    other_name = source_clip.get_name_in_split("train" if source_clip.split == "test" else "test")
    other_attributes = store.find_clip_attributes(other_name)
    if other_attributes and other_attributes.get("imported") == source_clip.provenance:
        raise LongflowError(
            f"{store.path} already has these images in the other split, as {other_name}. "
            "Choose another store, so that the train and test splits do not overlap."
        )


def _import_clip(store: Store, cancelled: Event, source_clip: _SourceClip) -> None:
    """Write one clip. Poll `cancelled` after each file, since a long clip would delay Ctrl-C by minutes."""
    if source_clip.name in store:
        remove_unfinished_files(store.path / source_clip.name)  # left by a kill right after publishing
        return
    first_view, last_view = min(source_clip.image_paths), max(source_clip.image_paths)

    def to_clip_view(view: View) -> View:
        return View(view.eye - first_view.eye, view.frame - first_view.frame)

    first_image = read_pixels(source_clip.image_paths[first_view])
    height, width = size = first_image.shape[0], first_image.shape[1]
    eyes, frames = (index + 1 for index in to_clip_view(last_view))
    writer = ClipWriter.create(
        store, source_clip.name, eyes=eyes, frames=frames, width=width, height=height, split=source_clip.split
    )
    writer.attributes["imported"] = source_clip.provenance
    for view, path in source_clip.image_paths.items():
        image = first_image if view == first_view else check_array_size(read_pixels(path), size, path)
        writer.write_view("rgb", to_clip_view(view), to_rgb_uint8(image))
        if cancelled.is_set():
            return
    for pair in sorted(source_clip.pairs, key=lambda pair: pair.source):
        labels = _apply_store_conventions(pair.read_labels(size))
        writer.write_labels(to_clip_view(pair.source), to_clip_view(pair.target), labels)
        if cancelled.is_set():
            return
    writer.finish()


def _apply_store_conventions(labels: Labels) -> Labels:
    """Quantize the flow, and unmatch the out-of-frame pixels that Sintel and KITTI mark as matched."""
    flow = np.rint(labels.flow / FLOW_STEP) * np.float32(FLOW_STEP)
    out_of_frame = labels.match & compute_out_of_frame_mask(flow)
    return Labels.from_status(flow, np.where(out_of_frame, np.uint8(Status.OUT_OF_FRAME), labels.status))
