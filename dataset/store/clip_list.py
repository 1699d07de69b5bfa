"""Maintenance of the `clip_names` attribute, by which a store detects the loss of a clip."""

import json
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from longflow.dataset.backends.locations import Location, StrLocation, write_file
from longflow.dataset.backends.locking import lock_location
from longflow.dataset.schema import CLIP_NAMES_KEY
from longflow.dataset.store.reader import Store, open_store, read_root_metadata
from longflow.dataset.zarr_io.metadata import MALFORMED_DATA_ERRORS, METADATA_FILE, CorruptStoreError
from longflow.errors import LongflowError

_CONSOLIDATED_KEY = "consolidated_metadata"


@contextmanager
def lock_store(path: Location) -> Iterator[None]:
    """Hold the store's write lock, and list the clips that were published when the block ends.

    Only the lock's holder writes the list. After a kill, readers still see the unlisted clips.
    """
    with lock_location(path):
        try:
            yield
        except BaseException:
            with suppress(OSError, LongflowError):  # the original error is the one to report
                update_clip_list(open_store(path))
            raise
        update_clip_list(open_store(path))


def forget_clips(path: StrLocation, names: Collection[str] = ()) -> list[str]:
    """Acknowledge the deletion of the clips `names`, or of all lost clips, and return their names."""
    directory = open_store(path).path
    with lock_location(directory):
        store = open_store(directory)
        for name in names:
            if name in store or name in store.corrupt_names:
                raise LongflowError(f"{directory / name} still exists. Delete it or move it away first.")
            if name not in store.lost_names:
                raise LongflowError(f"{directory} has no lost clip {name!r}. `longflow verify` lists them.")
        forgotten_names = sorted(set(names or store.lost_names))
        update_clip_list(store, forgotten_names)
    return forgotten_names


def is_clip_list_outdated(store: Store) -> bool:
    """Return whether `update_clip_list` would write anything."""
    return _make_updated_metadata(store, ()) is not None


def update_clip_list(store: Store, forgotten_names: Collection[str] = ()) -> None:
    """List the clips of `store`, which was opened under the write lock. Other attributes are kept."""
    if metadata := _make_updated_metadata(store, forgotten_names):
        write_file(store.path / METADATA_FILE, json.dumps(metadata).encode())


def _make_updated_metadata(store: Store, forgotten_names: Collection[str]) -> dict[str, Any] | None:
    """Return the store's new metadata, or None if it is current."""
    metadata = read_root_metadata(store.path)
    names = sorted({*store.clip_names, *store.corrupt_names, *store.lost_names}.difference(forgotten_names))
    if metadata.get(_CONSOLIDATED_KEY) and not _is_consolidation_current(store, metadata):
        del metadata[_CONSOLIDATED_KEY]  # zarr-python would trust it, and miss the changes
    elif names == metadata["attributes"].get(CLIP_NAMES_KEY, []):
        return None
    metadata["attributes"][CLIP_NAMES_KEY] = names
    return metadata


def _is_consolidation_current(store: Store, metadata: dict[str, Any]) -> bool:
    with suppress(CorruptStoreError, *MALFORMED_DATA_ERRORS):
        nodes = metadata[_CONSOLIDATED_KEY]["metadata"]
        return all(name not in nodes for name in store.corrupt_names + store.lost_names) and all(
            nodes[name]["attributes"] == store[name].attributes for name in store.clip_names
        )
    return False
