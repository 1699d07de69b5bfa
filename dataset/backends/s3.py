"""The storage backend for S3, and its path type."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

from longflow.dataset.backends.base import ResultT, StorageBackend
from longflow.dataset.backends.s3_client import MAX_CONCURRENT_REQUESTS, send_request, use_client
from longflow.dataset.backends.s3_lease import hold_lease, send_write_request
from longflow.runtime.prefetch import prefetch_map


@dataclass(frozen=True)
class S3Path:
    """The subset of `pathlib.Path` that stores use. It is fork-safe and holds no client or credential.

    universal_pathlib does not fit: its paths keep a client that fails after a fork, and they report a failed
    request as a missing file, which would hide a finished clip.
    """

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.s3fs_path}"

    def __truediv__(self, name: str) -> Self:
        return replace(self, key=f"{self.key}/{name}".lstrip("/"))

    @property
    def s3fs_path(self) -> str:
        """Return "bucket/key"."""
        return f"{self.bucket}/{self.key}".rstrip("/")

    @property
    def name(self) -> str:
        """Return the last path component."""
        return self.s3fs_path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        """Return the path without its last component."""
        return replace(self, key=self.key.rpartition("/")[0])

    def resolve(self) -> Self:
        """Return the path unchanged: it is always absolute."""
        return self

    def mkdir(self, parents: bool = False, exist_ok: bool = False) -> None:
        """Do nothing: S3 has no directories."""

    def exists(self) -> bool:
        """Return whether the path is an object or the prefix of one."""
        with use_client(self.bucket, self.key) as client:
            return bool(client.exists(self.s3fs_path))

    def is_file(self) -> bool:
        """Return whether the path is an object."""
        try:
            send_request("head_object", self.bucket, self.key)
        except FileNotFoundError:
            return False
        return True

    def iterdir(self) -> Iterator[Self]:
        """Yield the objects and prefixes directly below the path, sorted by name."""
        with use_client(self.bucket, self.key) as client:
            entries = client.ls(self.s3fs_path)
        names = {entry.rstrip("/").removeprefix(self.s3fs_path).lstrip("/") for entry in entries}
        return (self / name for name in sorted(names) if name)

    def read_bytes(self, start: int | None = None, end: int | None = None) -> bytes:
        """Read the slice `start:end` of the object."""
        with use_client(self.bucket, self.key) as client:
            return bytes(client.cat_file(self.s3fs_path, start=start, end=end))

    def write_bytes(self, data: bytes) -> None:
        """Write the object in one request: an interrupted multipart upload would leave orphaned parts."""
        send_write_request("put_object", self.bucket, self.key, Body=data)

    def unlink(self, missing_ok: bool = True) -> None:
        """Delete the object if it exists."""
        send_write_request("delete_object", self.bucket, self.key)


class S3Backend(StorageBackend[S3Path]):
    """Implements `StorageBackend` for `S3Path`."""

    def get_local_path(self, path: S3Path) -> None:
        """Return None: the path is remote."""

    def get_free_bytes(self, path: S3Path) -> None:
        """Return None: a bucket reports no capacity."""

    def get_file_size(self, path: S3Path) -> int:
        """Return the size of an object in bytes."""
        return int(send_request("head_object", path.bucket, path.key)["ContentLength"])

    def list_file_sizes(self, directory: S3Path) -> dict[str, int]:
        """Return the size in bytes of every object with the prefix `directory`, by relative key."""
        with use_client(directory.bucket, directory.key) as client:
            objects = client.find(directory.s3fs_path, detail=True)
        return {name.removeprefix(f"{directory.s3fs_path}/"): info["size"] for name, info in objects.items()}

    def find_directory_symlinks(self, directory: S3Path) -> Iterator[S3Path]:
        """Yield nothing: S3 has no symbolic links."""
        return iter(())

    def read_tail(self, path: S3Path, length: int) -> bytes:
        """Read at most `length` bytes with one suffix range request."""
        return path.read_bytes(-length, None)

    def read_ranges(self, path: S3Path, ranges: Sequence[Sequence[int]]) -> Iterator[bytes]:
        """Read each (offset, length), with a single request if the ranges are contiguous."""
        if not all(sum(previous) == current[0] for previous, current in pairwise(ranges)):
            return (path.read_bytes(offset, offset + length) for offset, length in ranges)
        start = ranges[0][0]
        data = path.read_bytes(start, sum(ranges[-1]))
        return (data[offset - start : offset - start + length] for offset, length in ranges)

    def write_file(self, path: S3Path, *parts: bytes) -> None:
        """Write one object; a PUT is atomic."""
        path.write_bytes(b"".join(parts))

    def commit_file(self, marker: S3Path, target: S3Path, data: bytes) -> None:
        """Write `target` and keep `marker`."""
        target.write_bytes(data)

    def rename_file(self, source: S3Path, target: S3Path) -> None:
        """Copy `source` to `target`, then delete it."""
        target.write_bytes(source.read_bytes())
        source.unlink()

    def remove_path(self, path: S3Path) -> None:
        """Delete key by key: fsspec's `rm` would interpret brackets and asterisks as a glob pattern."""
        with use_client(path.bucket, path.key) as client:
            names = client.find(path.s3fs_path)
        for name in names:
            replace(path, key=name.partition("/")[2]).unlink()

    def map_requests(self, function: Callable[[S3Path], ResultT], paths: Sequence[S3Path]) -> list[ResultT]:
        """Apply `function` on MAX_CONCURRENT_REQUESTS threads."""
        return list(prefetch_map(function, paths, workers=MAX_CONCURRENT_REQUESTS))

    def lock(
        self, directory: S3Path, filename: str, wait: bool, message: str
    ) -> AbstractContextManager[None]:
        """Hold a lease, which expires after its process exits."""
        return hold_lease(directory.bucket, (directory / filename).key, wait, message)
