"""The interface of a storage backend."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol, TypeVar

PathT = TypeVar("PathT")
ResultT = TypeVar("ResultT")


class StorageBackend(Protocol[PathT]):
    """The operations that differ between storage systems, beyond the `pathlib` methods of their paths.

    A missing file raises FileNotFoundError. Any other failure raises another error, so that a failed request
    is never mistaken for a missing file.
    """

    def get_local_path(self, path: PathT) -> Path | None:
        """Return `path` as a local path, or None if it is remote."""

    def get_free_bytes(self, path: PathT) -> int | None:
        """Return the free space at `path`, which need not exist, or None if there is no known limit."""

    def get_file_size(self, path: PathT) -> int:
        """Return the size of a file in bytes."""

    def list_file_sizes(self, directory: PathT) -> dict[str, int]:
        """Return the size in bytes of every file below `directory`, by relative POSIX path."""

    def find_directory_symlinks(self, directory: PathT) -> Iterator[PathT]:
        """Yield the symbolic links below `directory` that point to directories."""

    def read_tail(self, path: PathT, length: int) -> bytes:
        """Read the last `length` bytes of a file, or all of a shorter file."""

    def read_ranges(self, path: PathT, ranges: Sequence[Sequence[int]]) -> Iterator[bytes]:
        """Yield the bytes of each (offset, length) in `ranges`."""

    def write_file(self, path: PathT, *parts: bytes) -> None:
        """Write the concatenated `parts` atomically, creating missing parent directories."""

    def commit_file(self, marker: PathT, target: PathT, data: bytes) -> None:
        """Write `data` to `target` atomically. `marker` is kept on failure, and may be gone on success."""

    def rename_file(self, source: PathT, target: PathT) -> None:
        """Rename a file, replacing `target`. At least one of the two exists at any time."""

    def remove_path(self, path: PathT) -> None:
        """Delete a file or a directory tree if it exists, without following symbolic links."""

    def map_requests(self, function: Callable[[PathT], ResultT], paths: Sequence[PathT]) -> list[ResultT]:
        """Apply `function`, which makes small requests, to `paths`, concurrently if latency dominates."""

    def lock(self, directory: PathT, filename: str, wait: bool, message: str) -> AbstractContextManager[None]:
        """Hold the lock `directory / filename`. If it is held, wait or raise LockHeldError(message)."""
