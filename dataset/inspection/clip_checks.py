"""Integrity checks of one clip: its metadata, its content checksums and its labels."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location
from longflow.dataset.inspection.label_checks import find_label_errors, is_depth_consistent
from longflow.dataset.schema import LABEL_ARRAYS, Labels, View, get_label_group
from longflow.dataset.store.checksums import find_checksum_error, has_checksums
from longflow.dataset.store.clip import Clip
from longflow.dataset.zarr_io.arrays import check_array_metadata, read_array
from longflow.dataset.zarr_io.metadata import CorruptStoreError, check_group


def find_clip_errors(clip: Clip) -> list[str]:
    """Return the distinct errors in the files and labels of `clip`, without modifying it."""
    checker = _ContentChecker(clip)
    errors = _run_checks(_iter_metadata_checks(clip)) or _run_checks(checker.iter_source_checks())
    return (errors or _run_checks(checker.iter_label_checks())) + checker.list_errors()


def run_check(check: Callable[[], object]) -> str | None:
    """Return the detail of the CorruptStoreError that `check` raises, or None."""
    try:
        check()
    except CorruptStoreError as error:
        return error.detail
    return None


def _run_checks(checks: Iterator[Callable[[], object]]) -> list[str]:
    return list(dict.fromkeys(filter(None, map(run_check, checks))))


def _iter_metadata_checks(clip: Clip) -> Iterator[Callable[[], object]]:
    for group in [*clip.attributes["labelled"], *["geometry"] * clip.has_geometry]:
        yield partial(check_group, clip.path / group)
    for name in [*clip.list_view_arrays(), *clip.list_whole_arrays()]:
        yield partial(check_array_metadata, clip.path / name)


class _ContentChecker:
    """Reads every array. Its checks raise for an unreadable file, and collect errors in the values read."""

    def __init__(self, clip: Clip) -> None:
        self._clip = clip
        self._checksum_errors: dict[Location, str] = {}  # the first of each shard
        self._sources_by_label_error: dict[str, list[View]] = defaultdict(list)

    def iter_source_checks(self) -> Iterator[Callable[[], object]]:
        """Yield the checks of the arrays from which labels are computed."""
        yield from (partial(self._check_whole_array, name) for name in self._clip.list_whole_arrays())
        for name, views in self._clip.list_view_arrays().items():
            if name.rpartition("/")[2] not in LABEL_ARRAYS:
                yield from (partial(self._read_view, name, view) for view in views)

    def iter_label_checks(self) -> Iterator[Callable[[], object]]:
        """Yield the checks of the labels. Ordering by target reuses the geometry's view cache."""
        clip, sources_by_target = self._clip, defaultdict(list)
        for source, target in clip.list_stored_pairs(clip.gaps):
            sources_by_target[target].append(source)
        for target in clip.views:
            yield from (partial(self._check_pair, source, target) for source in sources_by_target[target])
            if clip.has_geometry and not has_checksums(clip.attributes, "depth"):
                yield partial(self._check_depth, target)

    def list_errors(self) -> list[str]:
        """Return the errors that the checks collected."""
        label_errors = [
            f"{message}, in {len(views)} view(s), first at eye {min(views).eye}, frame {min(views).frame}"
            for message, views in self._sources_by_label_error.items()
        ]
        return label_errors + [f"{path}: {error}" for path, error in self._checksum_errors.items()]

    def _check_whole_array(self, name: str) -> None:
        clip = self._clip
        # The properties of the cameras also validate their shapes.
        data = read_array(clip.path / name) if name.startswith("geometry/") else getattr(clip, name)
        if error := find_checksum_error(clip.attributes, name, data):
            self._checksum_errors[clip.path / name] = error

    def _read_view(self, name: str, view: View) -> NDArray[Any]:
        image = self._clip.read_view(name, view)
        if error := find_checksum_error(self._clip.attributes, name, image, view):
            self._checksum_errors.setdefault(self._clip.open_view_array(name).locate_view(view), error)
        return image

    def _check_depth(self, view: View) -> None:
        if not is_depth_consistent(self._clip, view):
            self._sources_by_label_error["depth disagrees with the geometry"].append(view)

    def _check_pair(self, source: View, target: View) -> None:
        group = get_label_group(source, target)
        flow, status, match, distance = (self._read_view(f"{group}/{name}", source) for name in LABEL_ARRAYS)
        for message in find_label_errors(self._clip, source, target, Labels(flow, status, distance), match):
            self._sources_by_label_error[f"{group}: {message}"].append(source)
