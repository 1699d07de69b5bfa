"""The image pairs of a store, a third-party dataset directory or a CSV manifest, behind one interface."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Store, View, open_store
from longflow.dataset.backends.locations import StrLocation, require_local_path
from longflow.dataset.exchange.benchmarks import find_test_pairs, get_result_stem
from longflow.dataset.exchange.dataset_layouts import FilePair, find_pairs, has_known_layout
from longflow.dataset.exchange.exporter import compute_clip_digest
from longflow.dataset.exchange.flow_files import Flow
from longflow.dataset.fingerprints import compute_view_fingerprint
from longflow.dataset.store.reader import is_store_location
from longflow.errors import LongflowError
from longflow.flowtrain.data.pairs import ViewPair, list_pairs, subsample_evenly
from longflow.io.csv_manifest import read_csv_manifest
from longflow.io.hashing import compute_short_digest
from longflow.training_record import FrameFingerprint, compute_frame_fingerprint

MANIFEST_FILENAME = "pairs.csv"
MANIFEST_SUFFIXES = (".csv", ".tsv", ".txt")
MANIFEST_COLUMNS = ("first", "second", "flow")

Images = tuple[NDArray[Any], NDArray[Any]]


class DatasetPair(NamedTuple):
    """An image pair. `stem` is the relative path, without a suffix, of its file among predictions."""

    name: str
    stem: str
    gap: int
    split: str
    subset: str
    origin: ViewPair | FilePair

    def read_images(self) -> Images:
        """Read both (H, W, 3) RGB images."""
        if isinstance(self.origin, FilePair):
            return self.origin.read_images()
        clip, source, target = self.origin
        return clip.rgb(source), clip.rgb(target)

    def read_ground_truth(self, size: tuple[int, int]) -> tuple[Flow, NDArray[np.uint8]]:
        """Read the flow and the (H, W) status for images of `size`. Spring's flow is (2H, 2W, 2)."""
        if isinstance(self.origin, FilePair):
            return self.origin.read_ground_truth(size)
        labels = self.origin.clip.labels(self.origin.source, self.origin.target)
        return labels.flow, labels.status

    def compute_fingerprints(self, images: Images) -> list[FrameFingerprint]:
        """Return the content identity of `images`, the result of `read_images`."""
        if isinstance(self.origin, FilePair):
            return [compute_frame_fingerprint(image) for image in images]
        clip, *views = self.origin
        return list(map(partial(compute_view_fingerprint, clip), views, images))


@dataclass(frozen=True)
class PairSource:
    """The pairs of the dataset at `location`. `kind` is "store", "manifest" or the name of a layout."""

    location: StrLocation
    kind: str
    pairs: list[DatasetPair]
    store: Store | None = None
    manifest_path: Path | None = None

    def select_pairs(
        self, split: str | None, gaps: Sequence[int] = (), limit: int | None = None
    ) -> tuple[str, list[DatasetPair]]:
        """Return the split and at most `limit` evenly spaced pairs of it.

        `split` defaults to "test" if that has ground truth or is the only split, and otherwise to "train".
        """
        if limit is not None and limit < 1:
            raise LongflowError(f"limit is {limit}; it must be positive.")
        available_gaps = {pair.gap for pair in self.pairs}
        if missing_gaps := set(gaps) - available_gaps:
            raise LongflowError(
                f"{self.location} has no pairs at gap {min(missing_gaps)}; its gaps are "
                f"{sorted(available_gaps)}."
            )
        pairs = [pair for pair in self.pairs if not gaps or pair.gap in gaps]
        labelled_splits = {
            pair.split for pair in pairs if isinstance(pair.origin, ViewPair) or pair.origin.flow_path
        }
        split = split or ("train" if labelled_splits == {"train"} else "test")
        pairs = [pair for pair in pairs if split in ("all", pair.split)]
        if not pairs:
            raise LongflowError(
                f"{self.location} has no pairs with ground-truth flow in split {split!r}; try --split all."
            )
        return split, subsample_evenly(pairs, limit or len(pairs))

    def list_input_paths(self) -> list[Path]:
        """Return the files of a dataset directory or a manifest, which no output may replace."""
        file_pairs = (pair.origin for pair in self.pairs if isinstance(pair.origin, FilePair))
        paths = {value for pair in file_pairs for value in vars(pair).values() if isinstance(value, Path)}
        return [*paths, *filter(None, [self.manifest_path])]


def is_dataset(location: StrLocation) -> bool:
    """Return whether `location` is a store, a manifest or a known dataset, not a sequence of frames."""
    if is_store_location(location):
        return True
    path = require_local_path(location, "The input")
    return bool(
        _find_manifest(path) or (path.is_dir() and (has_known_layout(path) or find_test_pairs(path)[1]))
    )


def open_pair_source(location: StrLocation, *, needs_ground_truth: bool = True) -> PairSource:
    """List the pairs of a store, a dataset directory or a manifest.

    Without `needs_ground_truth`, this includes a benchmark's test split, and a manifest needs no flow column.
    """
    if is_store_location(location):
        store = open_store(location)
        clips = list(store.values())
        pairs = [_convert_view_pair(pair, gap) for gap in store.gaps for pair in list_pairs(clips, gap)]
        return PairSource(location, "store", pairs, store)
    path = require_local_path(location, "The dataset")
    if manifest_path := _find_manifest(path):
        pairs = _read_manifest_pairs(manifest_path, needs_ground_truth)
        return PairSource(location, "manifest", pairs, manifest_path=manifest_path)
    if not path.is_dir():
        raise LongflowError(
            f"{path} {'contains no ground-truth flow' if path.exists() else 'does not exist'}. Expected a "
            "store, the directory of a dataset such as Sintel, or a CSV file with the columns "
            f"{', '.join(MANIFEST_COLUMNS)}."
        )
    layout, file_pairs = ("", []) if needs_ground_truth else find_test_pairs(path)
    if not file_pairs or has_known_layout(path):
        layout, labelled_pairs = find_pairs(path)
        has_labelled_test_split = any(pair.split == "test" for pair in labelled_pairs)
        file_pairs = labelled_pairs if has_labelled_test_split else labelled_pairs + file_pairs
    return PairSource(location, layout, [_convert_file_pair(layout, pair) for pair in file_pairs])


def compute_pairs_digest(pairs: Sequence[DatasetPair]) -> str:
    """Return a digest that changes with the selection of `pairs` and with their images, for resuming."""
    clips = {pair.origin.clip for pair in pairs if isinstance(pair.origin, ViewPair)}
    file_statuses = (
        path.stat()
        for pair in pairs
        if isinstance(pair.origin, FilePair)
        for path in (pair.origin.source_path, pair.origin.target_path)
    )
    description = (
        [pair.stem for pair in pairs],
        sorted((clip.name, compute_clip_digest(clip, ())) for clip in clips),
        [(status.st_size, status.st_mtime_ns) for status in file_statuses],
    )
    return compute_short_digest(ascii(description).encode())


def _find_manifest(path: Path) -> Path | None:
    manifest_path = path / MANIFEST_FILENAME if path.is_dir() else path
    return (
        manifest_path
        if manifest_path.is_file() and manifest_path.suffix.lower() in MANIFEST_SUFFIXES
        else None
    )


def _convert_view_pair(pair: ViewPair, gap: int) -> DatasetPair:
    name = f"{pair.clip.name}/{'right/' * pair.source.eye}{pair.source.frame}-{pair.target.frame}"
    return DatasetPair(name, name, gap, pair.clip.split, "", pair)


def _convert_file_pair(layout: str, pair: FilePair) -> DatasetPair:
    # KITTI and FlyingThings3D use the same names in both splits.
    stem = "test/" * (pair.split == "test") + get_result_stem(layout, pair)
    gap = abs(pair.target.frame - pair.source.frame)
    return DatasetPair(pair.name, stem, gap, pair.split, pair.subset, pair)


def _read_manifest_pairs(path: Path, needs_ground_truth: bool) -> list[DatasetPair]:
    rows = read_csv_manifest(path, MANIFEST_COLUMNS[: 3 if needs_ground_truth else 2], "pairs")
    stems = [
        _to_relative_stem(row.get("name") or str(PurePosixPath(row["first"]).with_suffix(""))) for row in rows
    ]
    stem_counts = Counter(map(str.casefold, stems))
    pairs = []
    for row_number, (row, stem) in enumerate(zip(rows, stems, strict=True), 1):
        flow_path = path.parent / row["flow"].replace("\\", "/") if row.get("flow") else None
        image_paths = path.parent / row["first"], path.parent / row["second"]
        file_pair = FilePair("", "test", View(0, 0), View(0, 1), *image_paths, flow_path)
        unique_stem = f"{stem}#{row_number}" if stem_counts[stem.casefold()] > 1 else stem
        pairs.append(DatasetPair(row.get("name") or row["first"], unique_stem, 1, "test", "", file_pair))
    return pairs


def _to_relative_stem(name: str) -> str:
    """Drop the root, drive and parent references, so that the file stays inside the predictions directory."""
    parts = name.replace("\\", "/").replace(":", "_").split("/")
    return "/".join(part for part in parts if part not in ("", ".", "..")) or "_"
