"""Store verification: detects corrupt clips and quarantines them, so that they are generated again."""

import logging
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from longflow.dataset.backends.locations import (
    Location,
    StrLocation,
    get_backend,
    list_directory,
    parse_location,
    remove_path,
    write_file,
)
from longflow.dataset.backends.locking import lock_location
from longflow.dataset.inspection.clip_checks import find_clip_errors, run_check
from longflow.dataset.schema import STORE_ATTRIBUTES
from longflow.dataset.store.clip import open_clip
from longflow.dataset.store.clip_list import is_clip_list_outdated, update_clip_list
from longflow.dataset.store.clip_state import UNFINISHED_MARKER, find_state_file
from longflow.dataset.store.reader import Store, open_store, read_root_metadata
from longflow.dataset.zarr_io.metadata import (
    METADATA_FILE,
    QUARANTINE_FILE,
    CorruptStoreError,
    check_group,
    write_group,
)
from longflow.errors import LongflowError
from longflow.progress import track_progress

log = logging.getLogger(__name__)


class VerificationReport(NamedTuple):
    """The result of `verify_store`."""

    valid_clips: list[str]
    errors: dict[str, list[str]]  # by clip name; the store's own metadata is under "zarr.json"
    unfinished_clips: list[str]
    lost_clips: list[str]  # these are also in `errors`


def verify_store(path: StrLocation) -> VerificationReport:
    """Read the whole store. If it is writable, quarantine corrupt clips and restore valid quarantined ones.

    Quarantine renames the clip's metadata file and deletes nothing. Clips that the store does not list yet
    are added to its list. An I/O or network failure is raised, and never counts as corruption.
    """
    directory, report = parse_location(path), VerificationReport([], {}, [], [])
    if root_error := _restore_root_metadata(directory):
        report.errors[METADATA_FILE] = [root_error]
    store = Store(directory) if root_error else open_store(directory)
    names = sorted([*store.clip_names, *store.non_clip_names])
    with track_progress("Verifying", len(names), "clips") as advance:
        for name in names:
            _verify_clip(directory / name, report)
            advance()
    for name in sorted(set(store.corrupt_names).intersection(report.unfinished_clips)):
        report.errors[name] = [f"{directory / name}: the clip is quarantined; its replacement is unfinished"]
    for name in store.lost_names:
        report.lost_clips.append(name)
        report.errors[name] = [f"{directory / name}: the store lists this clip, but it is missing"]
    with suppress(OSError, LongflowError):  # the store is read-only, or another command holds the lock
        if is_clip_list_outdated(open_store(directory)):
            with lock_location(directory):
                update_clip_list(open_store(directory))
    return report


def _verify_clip(directory: Location, report: VerificationReport) -> None:
    state_filename = find_state_file(directory)
    if state_filename is None:
        return
    if state_filename == UNFINISHED_MARKER:
        report.unfinished_clips.append(directory.name)
        return
    errors = _find_directory_errors(directory, state_filename)
    if bool(errors) != (state_filename == QUARANTINE_FILE):
        try:
            with lock_location(directory.parent):
                # Check again under the lock, in case another command was modifying the clip.
                is_same_state = find_state_file(directory) == state_filename
                if is_same_state and _find_directory_errors(directory, state_filename) == errors:
                    _quarantine_clip(directory) if errors else _restore_clip(directory)
        except (OSError, LongflowError) as error:
            log.warning("%s is left unchanged, because the store is not writable: %s", directory.name, error)
    if errors:
        report.errors[directory.name] = errors
    else:
        report.valid_clips.append(directory.name)


def _find_directory_errors(directory: Location, metadata_filename: str) -> list[str]:
    try:
        check_group(directory, metadata_filename)
        return find_clip_errors(open_clip(directory, metadata_filename))
    except CorruptStoreError as error:
        return [error.detail]


def _quarantine_clip(directory: Location) -> None:
    remove_path(directory / UNFINISHED_MARKER)  # a stale marker would let clean-up delete the clip's data
    if (directory / METADATA_FILE).is_file():
        get_backend(directory).rename_file(directory / METADATA_FILE, directory / QUARANTINE_FILE)
    else:
        write_file(directory / QUARANTINE_FILE, b"")


def _restore_clip(directory: Location) -> None:
    get_backend(directory).rename_file(directory / QUARANTINE_FILE, directory / METADATA_FILE)


def _restore_root_metadata(directory: Location) -> str | None:
    """Rewrite the store's metadata if it is corrupt and there are clips. Return its error."""
    error = run_check(partial(read_root_metadata, directory))
    if not error or all(run_check(partial(open_clip, entry)) for entry in list_directory(directory)):
        return None
    with suppress(OSError, LongflowError):
        write_group(directory, STORE_ATTRIBUTES)
        return f"{error} (now restored)"
    return error
