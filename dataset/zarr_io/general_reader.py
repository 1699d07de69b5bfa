"""Reading an array in any Zarr v3 encoding, with zarr-python. Import this module late."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zarr import Array
from zarr.abc.buffer import Buffer, BufferPrototype
from zarr.abc.store import ByteRequest, RangeByteRequest, SuffixByteRequest
from zarr.buffer import default_buffer_prototype
from zarr.storage import MemoryStore, StorePath

from longflow.dataset.backends.locations import Location, get_backend, read_file
from longflow.dataset.zarr_io.codecs import MAX_CHUNK_BYTES, MAX_CHUNKS_PER_SHARD
from longflow.dataset.zarr_io.metadata import METADATA_FILE, CorruptStoreError
from longflow.errors import LongflowError

_MAX_FILE_BYTES = 2**32


def open_zarr_array(directory: Location, metadata: dict[str, Any]) -> "Array[Any]":
    """Return the array in `directory`. Raise CorruptStoreError if its `metadata` is invalid or oversized."""
    store = _ChunkStore(directory)
    with store.translate_errors(directory / METADATA_FILE):
        array = Array.from_dict(StorePath(store), metadata)
        if (size := math.prod(array.chunks) * array.dtype.itemsize) > MAX_CHUNK_BYTES or not size:
            raise ValueError(f"a chunk has {size:,} bytes; expected 1 to {MAX_CHUNK_BYTES:,}")
        if (count := math.prod(array.shards or ()) // math.prod(array.chunks)) > MAX_CHUNKS_PER_SHARD:
            raise ValueError(f"a shard has {count:,} chunks; expected at most {MAX_CHUNKS_PER_SHARD:,}")
    return array


def read_selection(
    directory: Location, metadata: dict[str, Any], selection: Any
) -> tuple[NDArray[Any], list[Location]]:
    """Return `array[selection]` and the missing chunk files, whose elements have the fill value."""
    array = open_zarr_array(directory, metadata)
    store = array.store
    assert isinstance(store, _ChunkStore)
    with store.translate_errors(directory):
        data = np.ascontiguousarray(array[selection])
    return data, [directory / key for key in sorted(store.missing_keys)]


class _ChunkStore(MemoryStore):
    """Serves one array's chunks from a storage backend, which is fork-safe, and records the missing ones.

    Reading calls only `get`; the base class supplies the rest of the interface.
    """

    def __init__(self, directory: Location) -> None:
        super().__init__(read_only=True)
        self.missing_keys: set[str] = set()
        self._directory = directory
        self._io_error: Exception | None = None

    async def get(
        self, key: str, prototype: BufferPrototype | None = None, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        try:
            data = await asyncio.to_thread(_read_range, self._directory / key, byte_range)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            self.missing_keys.add(key)
            return None
        except (OSError, LongflowError) as error:
            self._io_error = error
            raise
        if not data:  # zarr-python would substitute the fill value
            raise ValueError(f"{key} is truncated")
        return (prototype or default_buffer_prototype()).buffer.from_bytes(data)

    @contextmanager
    def translate_errors(self, path: Location) -> Iterator[None]:
        """Raise CorruptStoreError for any error but an I/O failure: each codec has its own error types."""
        try:
            yield
        except MemoryError:
            raise
        except Exception as error:
            if self._io_error:
                raise self._io_error from None
            raise CorruptStoreError(f"{path}: {type(error).__name__}: {error!s:.300}") from error


def _read_range(path: Location, byte_range: ByteRequest | None) -> bytes:
    if byte_range is None:
        return read_file(path, _MAX_FILE_BYTES)
    if isinstance(byte_range, SuffixByteRequest):
        return get_backend(path).read_tail(path, byte_range.suffix)
    assert isinstance(byte_range, RangeByteRequest)
    if not 0 < (length := byte_range.end - byte_range.start) <= _MAX_FILE_BYTES:
        raise ValueError(f"a chunk of {path.name} has {length:,} bytes; expected 1 to {_MAX_FILE_BYTES:,}")
    return b"".join(get_backend(path).read_ranges(path, [(byte_range.start, length)]))
