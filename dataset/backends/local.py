"""The storage backend for the local file system."""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from longflow.dataset.backends.base import ResultT, StorageBackend
from longflow.io.atomic import write_atomically
from longflow.io.locking import lock_directory


class LocalBackend(StorageBackend[Path]):
    """Implements `StorageBackend` for `pathlib.Path`."""

    def get_local_path(self, path: Path) -> Path:
        """Return `path` unchanged."""
        return path

    def get_free_bytes(self, path: Path) -> int:
        """Return the free space of the file system of the nearest existing ancestor."""
        path = path.resolve()
        return shutil.disk_usage(next(parent for parent in (path, *path.parents) if parent.exists())).free

    def get_file_size(self, path: Path) -> int:
        """Return the size of a file in bytes."""
        return path.stat().st_size

    def list_file_sizes(self, directory: Path) -> dict[str, int]:
        """Walk `directory` and return file sizes in bytes, by relative POSIX path."""
        files = (path for path in directory.rglob("*") if path.is_file())
        return {path.relative_to(directory).as_posix(): path.stat().st_size for path in files}

    def find_directory_symlinks(self, directory: Path) -> Iterator[Path]:
        """Walk `directory` and yield the symbolic links to directories."""
        return (path for path in directory.rglob("*") if path.is_symlink() and path.is_dir())

    def read_tail(self, path: Path, length: int) -> bytes:
        """Read at most `length` bytes from the end of a file."""
        with path.open("rb") as file:
            file.seek(max(file.seek(0, os.SEEK_END) - length, 0))
            return file.read(length)

    def read_ranges(self, path: Path, ranges: Sequence[Sequence[int]]) -> Iterator[bytes]:
        """Read each (offset, length) lazily through one unbuffered file object."""
        with path.open("rb", buffering=0) as file:
            for offset, length in ranges:
                file.seek(offset)
                yield file.read(length)

    def write_file(self, path: Path, *parts: bytes) -> None:
        """Write a temporary file and rename it to `path`."""
        with write_atomically(path) as partial_path, partial_path.open("wb") as file:
            file.writelines(parts)

    def commit_file(self, marker: Path, target: Path, data: bytes) -> None:
        """Write `data` to `marker` and rename it to `target`."""
        if marker.is_symlink():
            marker.unlink()
        # `marker` is the temporary file of `write_file(target)`, which would delete it on a full disk.
        marker.write_bytes(data)
        marker.replace(target)

    def rename_file(self, source: Path, target: Path) -> None:
        """Rename a file atomically."""
        source.replace(target)

    def remove_path(self, path: Path) -> None:
        """Delete a file, a symbolic link or a directory tree."""
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)

    def map_requests(self, function: Callable[[Path], ResultT], paths: Sequence[Path]) -> list[ResultT]:
        """Apply `function` sequentially."""
        return [function(path) for path in paths]

    def lock(self, directory: Path, filename: str, wait: bool, message: str) -> AbstractContextManager[None]:
        """Hold a file lock, which the operating system releases when the process exits."""
        return lock_directory(directory, filename=filename, wait=wait, message=message)
