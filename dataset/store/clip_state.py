"""The files that determine the state of a clip's directory."""

import os
from contextlib import suppress

from longflow.dataset.backends.locations import Location
from longflow.dataset.zarr_io.metadata import METADATA_FILE, QUARANTINE_FILE, CorruptStoreError, read_metadata

# Marks a directory as longflow's, and so as safe to delete, until the clip's metadata is written.
UNFINISHED_MARKER = ".zarr.partial.json"


def is_valid_clip_name(name: str) -> bool:
    """Return whether `name` is a single path component that is neither hidden nor reserved by Zarr."""
    return not (name.startswith((".", "__")) or "/" in name or os.sep in name or name in ("", METADATA_FILE))


def has_metadata(directory: Location) -> bool:
    """Return whether `directory` is a Zarr group or array."""
    return (directory / METADATA_FILE).is_file()


def has_rgb_array(directory: Location) -> bool:
    """Return whether `directory` has a clip's images, which identifies a clip that lost its metadata."""
    return has_metadata(directory / "rgb")


def is_unrelated_node(directory: Location) -> bool:
    """Return whether `directory` is a Zarr group or array with neither a clip's images nor its attributes."""
    with suppress(CorruptStoreError):
        if not has_rgb_array(directory):
            attributes = read_metadata(directory).get("attributes", {})
            return isinstance(attributes, dict) and "labelled" not in attributes
    return False


def find_state_file(directory: Location) -> str | None:
    """Return the name of the file that determines the clip's state, or None if `directory` is no clip."""
    for filename in (METADATA_FILE, UNFINISHED_MARKER, QUARANTINE_FILE):
        if (directory / filename).is_file():
            return filename
    return METADATA_FILE if has_rgb_array(directory) else None


def is_corrupt_clip(directory: Location) -> bool:
    """Return whether `directory` is a clip that is quarantined or has lost its metadata."""
    # The metadata is tested last, since another process may publish the clip meanwhile.
    return (
        (directory / QUARANTINE_FILE).is_file() or find_state_file(directory) == METADATA_FILE
    ) and not has_metadata(directory)
