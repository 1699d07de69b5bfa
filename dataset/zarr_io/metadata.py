"""Zarr v3 metadata files, and the error for a missing or malformed file."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, Self

import numpy as np
from safetensors import SafetensorError

from longflow.dataset.backends.locations import Location, read_file, write_file
from longflow.dataset.zarr_io.array_specs import BloscConfig
from longflow.errors import LongflowError

METADATA_FILE = "zarr.json"
QUARANTINE_FILE = ".damaged.json"  # `longflow verify` renames a corrupt clip's metadata to this
MAX_METADATA_BYTES = 2**25
OWN_SEPARATOR = "."  # of chunk keys; Zarr's default, "/", costs several directories per chunk
MALFORMED_DATA_ERRORS = ValueError, LookupError, TypeError, AttributeError, RecursionError, SafetensorError
# Keys that do not affect the fast path. Each chunk's header has its Blosc parameters.
_IGNORED_KEYS = {*BloscConfig._fields, "shuffle", "blocksize", "attributes", "dimension_names", "separator"}
_DEFAULT_ITEMS = ("endian", "little"), ("index_location", "end")


class CorruptStoreError(LongflowError):
    """A file of a store is missing or malformed. An I/O or network failure raises another error."""

    def __init__(self, detail: str) -> None:
        super().__init__(detail)
        self.detail = detail  # "path: cause"

    def __str__(self) -> str:
        return f"Cannot read {self.detail}. Run `longflow verify` on the store."


class MissingFileError(CorruptStoreError):
    """A file of a store does not exist."""

    @classmethod
    def from_path(cls, path: Location) -> Self:
        """Create the error for `path`."""
        return cls(f"{path}: the file is missing")


@contextmanager
def translate_read_errors(path: Location) -> Iterator[None]:
    """Convert missing-file and parsing errors in the block to a CorruptStoreError that names `path`."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
        raise MissingFileError.from_path(path) from error
    except KeyError as error:
        raise CorruptStoreError(f"{path}: the key {error} is missing") from error
    except MALFORMED_DATA_ERRORS as error:
        raise CorruptStoreError(f"{path}: {error}") from error


def write_group(directory: Location, attributes: dict[str, Any] | None = None) -> None:
    """Write the metadata file of a group."""
    write_file(directory / METADATA_FILE, encode_group_metadata(attributes or {}))


def encode_group_metadata(attributes: dict[str, Any]) -> bytes:
    """Return the JSON metadata of a group."""
    from zarr.core.group import GroupMetadata

    return json.dumps(GroupMetadata(attributes).to_dict()).encode()


def read_metadata(
    directory: Location, filename: str = METADATA_FILE, max_bytes: int = MAX_METADATA_BYTES
) -> dict[str, Any]:
    """Read the metadata of a group or an array, which must be a JSON object."""
    with translate_read_errors(path := directory / filename):
        return {**json.loads(read_file(path, max_bytes))}


def check_group(directory: Location, filename: str = METADATA_FILE) -> None:
    """Raise CorruptStoreError unless `directory` has valid group metadata."""
    from zarr.core.group import GroupMetadata

    metadata = read_metadata(directory, filename)
    with translate_read_errors(directory / filename):
        if (node := (metadata["zarr_format"], metadata["node_type"])) != (3, "group"):
            raise ValueError(f"zarr_format and node_type are {node!r:.80}; expected (3, 'group')")
        # The specification allows optional extensions, most of which zarr-python rejects in a group.
        GroupMetadata.from_dict({key: value for key, value in metadata.items() if not _is_optional(value)})


def make_array_metadata(
    dtype: np.dtype[Any],
    fill_value: float | str,
    shape: tuple[int, ...],
    chunk_shape: tuple[int, ...],
    codecs: list[Any],
) -> dict[str, Any]:
    """Return the description of an array in longflow's own encoding."""
    return {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "fill_value": fill_value,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk_shape}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": OWN_SEPARATOR}},
        "codecs": codecs,
    }


def write_array_metadata(
    directory: Location, metadata: dict[str, Any], dimension_names: tuple[str, ...]
) -> None:
    """Write the metadata file of an array, as zarr-python validates and completes it."""
    description = json.dumps({**metadata, "dimension_names": dimension_names})
    write_file(directory / METADATA_FILE, _encode_array_metadata(description))


def find_key_separator(metadata: dict[str, Any], own_metadata: dict[str, Any]) -> str | None:
    """Return the chunk key separator if `metadata` has the encoding of `own_metadata`, or else None."""

    def drop_ignored_items(table: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value
            for key, value in table.items()
            if key not in _IGNORED_KEYS and (key, value) not in _DEFAULT_ITEMS and value not in ([], {})
        }

    actual, own = (
        json.loads(json.dumps(table), object_hook=drop_ignored_items) for table in (metadata, own_metadata)
    )
    if actual != own:
        return None
    separator: str = metadata["chunk_key_encoding"].get("configuration", {}).get("separator", "/")
    return separator if separator in (".", "/") else None


def get_chunk_key(ndim: int, leading_indices: tuple[int, ...] = (), separator: str = OWN_SEPARATOR) -> str:
    """Return the relative path of a chunk, such as "c.1.0.0". Indices after `leading_indices` are 0."""
    return separator.join(map(str, ("c", *leading_indices, *[0] * (ndim - len(leading_indices)))))


@lru_cache(maxsize=64)
def _encode_array_metadata(description: str) -> bytes:
    from zarr.core.metadata import ArrayV3Metadata

    metadata = ArrayV3Metadata.from_dict(json.loads(description))
    return json.dumps(metadata.to_dict(), default=lambda member: member.value).encode()


def _is_optional(value: Any) -> bool:
    return isinstance(value, dict) and value.get("must_understand") is False
