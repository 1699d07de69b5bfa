"""Preparing a clip's directory for writing, and removing the files of an interrupted attempt."""

from longflow.dataset.backends.locations import (
    Location,
    get_backend,
    list_directory,
    list_file_sizes,
    remove_path,
)
from longflow.dataset.store.clip_state import UNFINISHED_MARKER, is_valid_clip_name
from longflow.dataset.zarr_io.metadata import METADATA_FILE, QUARANTINE_FILE
from longflow.errors import LongflowError

_MARKERS = frozenset({UNFINISHED_MARKER, QUARANTINE_FILE})


def prepare_clip_directory(store_path: Location, name: str) -> Location:
    """Create or empty the directory of a new clip, mark it as unfinished and return it."""
    if not is_valid_clip_name(name):
        raise LongflowError(
            f"The clip name {name!r} is invalid; expected a file name other than {METADATA_FILE} "
            "that does not start with '.' or '__'."
        )
    directory = store_path / name
    entry_names = {entry.name for entry in list_directory(directory)}
    if METADATA_FILE in entry_names:
        raise LongflowError(f"{store_path} already has a clip named {name}.")
    if entry_names and not entry_names & _MARKERS and list_file_sizes(directory):
        raise LongflowError(
            f"{directory} has unrelated files that the clip {name} would overwrite. Move it out of the store."
        )
    if UNFINISHED_MARKER not in entry_names:
        directory.mkdir(exist_ok=True)
        (directory / UNFINISHED_MARKER).write_bytes(b"")
    for entry_name in entry_names - _MARKERS:
        remove_path(directory / entry_name)
    return directory


def remove_unfinished_files(directory: Location) -> None:
    """Delete an unfinished clip, or the stale markers of a finished one. The caller holds the store lock."""
    entry_names = {entry.name for entry in list_directory(directory)}
    if METADATA_FILE in entry_names:
        for marker in entry_names & _MARKERS:
            remove_path(directory / marker)
    elif UNFINISHED_MARKER in entry_names:
        for entry_name in entry_names - _MARKERS:
            remove_path(directory / entry_name)
        remove_path(directory / UNFINISHED_MARKER)  # last, so that an interrupted deletion can resume
        if QUARANTINE_FILE not in entry_names:
            remove_path(directory)


def reject_directory_symlinks(directory: Location) -> None:
    """Raise LongflowError if writing into the untrusted `directory` could follow a symbolic link."""
    if link := next(get_backend(directory).find_directory_symlinks(directory), None):
        raise LongflowError(
            f"{link} is a symbolic link, which could redirect writes out of the store. Remove it."
        )
