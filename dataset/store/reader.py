"""Read access to a store, a collection of clips."""

import shlex
from collections.abc import Collection, Iterable, Iterator, Mapping, ValuesView
from contextlib import suppress
from itertools import compress
from typing import Any

from longflow.dataset.backends.locations import (
    Location,
    StrLocation,
    get_backend,
    list_directory,
    map_requests,
    parse_location,
)
from longflow.dataset.schema import (
    CLIP_NAMES_KEY,
    FORMAT_NAME,
    FORMAT_VERSION,
)
from longflow.dataset.store.clip import Clip, open_clip
from longflow.dataset.store.clip_state import (
    has_metadata,
    has_rgb_array,
    is_corrupt_clip,
    is_unrelated_node,
    is_valid_clip_name,
)
from longflow.dataset.zarr_io.metadata import (
    MAX_METADATA_BYTES,
    METADATA_FILE,
    QUARANTINE_FILE,
    CorruptStoreError,
    read_metadata,
    translate_read_errors,
)
from longflow.errors import LongflowError
from longflow.io.frame_names import normalize_name

_CONSOLIDATED_BYTES_PER_CLIP = 2**22
_MAX_NAMES_IN_ERROR = 5


class Store(Mapping[str, Clip]):
    """A mapping from name to clip, of the clips that were complete when the store was opened.

    If a clip is lost or quarantined, enumerating or counting the clips raises LongflowError, so that no
    result silently omits it. The other clips remain accessible by name.
    """

    def __init__(self, path: Location, listed_names: Collection[str] = ()) -> None:
        self.path = path
        entries = {name: entry for entry in list_directory(path) if is_valid_clip_name(name := entry.name)}
        node_names = set(compress(entries, map_requests(has_metadata, entries.values())))
        unlisted_names = list(node_names.difference(listed_names))
        are_unrelated = map_requests(is_unrelated_node, (entries[name] for name in unlisted_names))
        self.clip_names = sorted(node_names.difference(compress(unlisted_names, are_unrelated)))
        self._clips: dict[str, Clip | None] = dict.fromkeys(self.clip_names)  # opened lazily
        # Unfinished clips, corrupt clips and unrelated files.
        self.non_clip_names = entries.keys() - node_names
        other_names = sorted(self.non_clip_names)
        are_corrupt = map_requests(is_corrupt_clip, (entries[name] for name in other_names))
        self.corrupt_names = list(compress(other_names, are_corrupt))  # quarantined, or without metadata
        # A copy to another file system may change the Unicode normal form of a name.
        found_names = {normalize_name(name) for name in self.clip_names + self.corrupt_names}
        self.lost_names = sorted(name for name in listed_names if normalize_name(name) not in found_names)

    def __repr__(self) -> str:
        return f"Store({str(self.path)!r}, {len(self._clips):,} clips)"

    def __getitem__(self, name: str) -> Clip:
        """Return the clip named `name`, reading its attributes on first access."""
        if name not in self._clips and name in self.corrupt_names + self.lost_names:
            self.check_complete()
        clip = self._clips[name] = self._clips[name] or open_clip(self.path / name)
        return clip

    def __contains__(self, name: object) -> bool:
        return name in self._clips

    def __iter__(self) -> Iterator[str]:
        self.check_complete()
        return iter(self._clips)

    def __len__(self) -> int:
        self.check_complete()
        return len(self._clips)

    def values(self) -> ValuesView[Clip]:
        """Return all clips, reading their attributes concurrently on S3."""
        unopened_paths = (self.path / name for name in self if not self._clips[name])
        self._clips |= {clip.name: clip for clip in map_requests(open_clip, unopened_paths)}
        return super().values()

    def check_complete(self) -> None:
        """Raise LongflowError if a clip is lost, quarantined or without its metadata."""
        problems = [
            f"{len(names):,} {state} ({', '.join(map(repr, names[:_MAX_NAMES_IN_ERROR]))}"
            f"{', ...' * (len(names) > _MAX_NAMES_IN_ERROR)})"
            for state, names in (("lost", self.lost_names), ("corrupt or quarantined", self.corrupt_names))
            if names
        ]
        if problems:
            raise LongflowError(
                f"{self.path} has unavailable clips: {' and '.join(problems)}. Repeat the `longflow render` "
                "or `longflow import` that created them, or restore their files and run `longflow verify`. "
                "To continue without them, delete their directories and run "
                f"`longflow forget {shlex.quote(str(self.path))}`."
            )

    def split(self, name: str) -> list[Clip]:
        """Return the clips of the split "train" or "test"."""
        return [clip for clip in self.values() if clip.split == name]

    @property
    def gaps(self) -> list[int]:
        """Return the sorted gaps, in frames, that any clip stores."""
        return sorted({gap for clip in self.values() for gap in clip.gaps})

    def check_not_empty(self) -> None:
        """Raise LongflowError if the store has no clip."""
        if not self:
            raise LongflowError(
                f"{self.path} has no finished clip. Run `longflow render` or `longflow import`."
            )

    def resolve_gaps(self, requested_gaps: Iterable[int]) -> list[int]:
        """Validate and sort `requested_gaps`; return all stored gaps if it is empty."""
        self.check_not_empty()
        stored_gaps = self.gaps
        gaps = sorted(set(requested_gaps)) or stored_gaps
        if gaps and gaps[0] < 1:
            raise LongflowError(f"gaps has {gaps[0]}; expected at least 1. A gap selects both directions.")
        if missing_gaps := [gap for gap in gaps if gap not in stored_gaps]:
            raise LongflowError(
                f"{self.path} stores the gaps {stored_gaps}, not {missing_gaps}. Add them to rendered clips "
                f"with `longflow label DATA --gaps {','.join(map(str, missing_gaps))}`."
            )
        return gaps

    def find_clip_attributes(self, name: str) -> Mapping[str, Any] | None:
        """Return the attributes of a finished or quarantined clip, for a resume check; otherwise None."""
        if name in self:
            return self[name].attributes
        with suppress(CorruptStoreError):
            if name in self.non_clip_names:
                return open_clip(self.path / name, QUARANTINE_FILE).attributes
        return None


def is_store_location(location: StrLocation) -> bool:
    """Return whether `location` is to be opened as a store: any URL, or a directory with Zarr metadata."""
    path = parse_location(location)
    return get_backend(path).get_local_path(path) is None or (path / METADATA_FILE).exists()


def read_root_metadata(directory: Location) -> dict[str, Any]:
    """Read and validate a store's own metadata, whose size limit allows for consolidated metadata."""
    max_bytes = MAX_METADATA_BYTES
    with translate_read_errors(path := directory / METADATA_FILE):
        if get_backend(path).get_file_size(path) > max_bytes:
            max_bytes += _CONSOLIDATED_BYTES_PER_CLIP * len(list_directory(directory))
        metadata = read_metadata(directory, max_bytes=max_bytes)
        attributes = metadata.get("attributes")
        names = attributes.get(CLIP_NAMES_KEY, []) if isinstance(attributes, dict) else []
        if not (isinstance(names, list) and all(type(n) is str and is_valid_clip_name(n) for n in names)):
            raise ValueError(f"{CLIP_NAMES_KEY} is {names!r:.80}; expected a list of clip names")
    return metadata


def open_store(path: StrLocation) -> Store:
    """Open the store at `path`, a directory or an s3:// URL."""
    directory = parse_location(path)
    attributes = read_root_metadata(directory).get("attributes") if has_metadata(directory) else None
    if not isinstance(attributes, dict) or attributes.get("format") != FORMAT_NAME:
        raise LongflowError(f"{directory} is not a longflow store. {_suggest_fix(directory)}")
    if attributes.get("version") not in range(1, FORMAT_VERSION + 1):
        raise LongflowError(
            f"{directory} has format version {attributes.get('version')!r:.20}; "
            f"expected at most {FORMAT_VERSION}. Upgrade longflow."
        )
    return Store(directory, attributes.get(CLIP_NAMES_KEY, ()))


def _suggest_fix(directory: Location) -> str:
    """Return advice for a `directory` that is not a store."""
    if has_rgb_array(directory):
        return "It is one clip: pass its parent directory."
    with suppress(OSError):  # a regular file, or a directory with unreadable subdirectories
        if not has_metadata(directory) and any(map_requests(has_rgb_array, list_directory(directory))):
            return f"It has clips but no {METADATA_FILE}, which `longflow verify` restores."
    return "Check the path, or create a store with `longflow render` or `longflow import`."
