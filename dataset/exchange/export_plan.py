"""The files that an export writes for one clip, and the jobs that write them."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import call
from pathlib import Path
from typing import NamedTuple

from longflow.dataset.backends.locations import write_file
from longflow.dataset.schema import Labels, View
from longflow.dataset.store.clip import Clip
from longflow.errors import LongflowError
from longflow.images import encode_image
from longflow.runtime.jobs import run_jobs


class EncodedLabels(NamedTuple):
    """The contents of a label file, and the number of valid vectors outside its format's range."""

    contents: bytes
    invalidated_count: int = 0


LabelEncoder = Callable[[Labels], EncodedLabels | None]
"""Returns None if the labels lack the data for the file."""


class ExportPlan:
    """Collects the files of `clip`, by path relative to `root`. `missing_only` skips existing ones.

    No file is replaced: an existing one must have the planned contents, as after an interrupted export.
    """

    def __init__(self, clip: Clip, root: Path, missing_only: bool) -> None:
        self.clip, self._root, self._missing_only = clip, root, missing_only
        self.pair_count = 0
        self._image_paths: dict[tuple[View, bool], list[str]] = defaultdict(list)
        self._jobs: list[Callable[[], int]] = []

    def add_image(self, view: View, path: str, render_pass: str = "final") -> None:
        """Schedule a PNG file of `view`, in `render_pass` if the clip has it. Each image is encoded once."""
        if self._is_pending(path):
            self._image_paths[view, render_pass == "clean" and "clean" in self.clip.passes].append(path)

    def add_file(self, path: str, encode: Callable[[], bytes]) -> None:
        """Schedule a file whose contents `encode` returns."""
        if self._is_pending(path):
            self._jobs.append(partial(self._write_copies, [path], encode))

    def add_pair(self, source: View, target: View, encoders: Mapping[str, LabelEncoder]) -> None:
        """Schedule the flow files from `source` to `target`, and count the pair."""
        self.pair_count += 1
        self.add_labels(source, target, encoders)

    def add_labels(self, source: View, target: View, encoders: Mapping[str, LabelEncoder]) -> None:
        """Schedule files made from the labels from `source` to `target`. `encoders` is keyed by path."""
        if pending_encoders := {path: encode for path, encode in encoders.items() if self._is_pending(path)}:
            self._jobs.append(partial(self._write_labels, source, target, pending_encoders))

    def write_files(self) -> int:
        """Write the scheduled files, and return the number of vectors outside the format's range."""
        image_jobs: list[Callable[[], int]] = [
            partial(self._write_copies, paths, partial(self._encode_view, view, is_clean))
            for (view, is_clean), paths in self._image_paths.items()
        ]
        return sum(run_jobs(call, [*image_jobs, *self._jobs]))

    def _is_pending(self, path: str) -> bool:
        return not (self._missing_only and (self._root / path).exists())

    def _encode_view(self, view: View, is_clean: bool) -> bytes:
        return encode_image(self.clip.clean_rgb(view) if is_clean else self.clip.rgb(view), ".png")

    def _write_copies(self, paths: Sequence[str], encode: Callable[[], bytes]) -> int:
        contents = encode()
        for path in paths:
            _write_new_file(self._root / path, contents)
        return 0

    def _write_labels(self, source: View, target: View, encoders: Mapping[str, LabelEncoder]) -> int:
        labels, invalidated_count = self.clip.labels(source, target), 0
        for path, encode in encoders.items():
            if encoded := encode(labels):
                _write_new_file(self._root / path, encoded.contents)
                invalidated_count += encoded.invalidated_count
        return invalidated_count


def _write_new_file(path: Path, contents: bytes) -> None:
    if not path.exists():
        write_file(path, contents)
    elif path.stat().st_size != len(contents) or path.read_bytes() != contents:
        raise LongflowError(
            f"{path} exists and is not an output of this export. Move it, or choose a new directory."
        )
