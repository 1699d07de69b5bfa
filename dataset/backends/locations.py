"""Store locations (a local `Path` or an `S3Path`): parsing, backend selection and common file operations."""

import os
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeAlias

from longflow.dataset.backends.base import ResultT, StorageBackend
from longflow.dataset.backends.local import LocalBackend
from longflow.dataset.backends.s3 import S3Backend, S3Path
from longflow.errors import LongflowError
from longflow.io.paths import StrPath

Location: TypeAlias = Path | S3Path
StrLocation: TypeAlias = StrPath | S3Path

_URL_PATTERN = re.compile(r"([a-zA-Z][a-zA-Z0-9+]+):/+(.*)", re.DOTALL)  # `Path` collapses "//" to "/"


def get_backend(location: Location) -> StorageBackend[Any]:
    """Return the storage backend of `location`."""
    return S3Backend() if isinstance(location, S3Path) else LocalBackend()


def parse_location(location: StrLocation) -> Location:
    """Parse a local path or an s3:// URL. Errors omit the URL, which may contain a credential."""
    text = _to_text(location)
    if not (url := _URL_PATTERN.fullmatch(text)):
        return Path(text)
    scheme, bucket_and_key = url.groups()
    if scheme.lower() != "s3":
        raise LongflowError(f"The store's URL scheme is {scheme}://; expected a directory or an s3:// URL.")
    if not re.fullmatch(r"[\w.-]+(/[^?]*)?", bucket_and_key):
        raise LongflowError(
            "The store's URL must have the form s3://BUCKET/PREFIX. Set credentials in AWS_ACCESS_KEY_ID "
            "and AWS_SECRET_ACCESS_KEY, and a custom endpoint in AWS_ENDPOINT_URL."
        )
    bucket, *key_parts = filter(None, bucket_and_key.split("/"))
    return S3Path(bucket, "/".join(key_parts))


def require_local_path(location: StrLocation, description: str) -> Path:
    """Return `location` as a `Path`. If it is a URL, raise an error that starts with `description`."""
    text = _to_text(location)
    if _URL_PATTERN.fullmatch(text):
        raise LongflowError(f"{description} is a URL; expected a local path. Only a store can be at a URL.")
    return Path(text)


def read_file(path: Location, max_bytes: int) -> bytes:
    """Read a whole file. Raise ValueError, without reading it, if it is larger than `max_bytes`."""
    backend = get_backend(path)
    size = backend.get_file_size(path)
    if size > max_bytes:
        raise ValueError(f"the file has {size:,} bytes; expected at most {max_bytes:,}")
    return b"".join(backend.read_ranges(path, [(0, size)])) if size else b""


def write_file(path: Location, *parts: bytes) -> None:
    """Write the concatenated `parts` atomically, creating missing parent directories."""
    get_backend(path).write_file(path, *parts)


def remove_path(path: Location) -> None:
    """Delete a file or a directory tree if it exists, without following symbolic links."""
    get_backend(path).remove_path(path)


def list_directory(directory: Location) -> list[Location]:
    """Return the entries of `directory`, or none if it is missing, which on S3 is the same as empty."""
    try:
        return list(directory.iterdir())
    except FileNotFoundError:
        return []


def list_file_sizes(directory: Location) -> dict[str, int]:
    """Return the size in bytes of every file below `directory`, by relative POSIX path."""
    return get_backend(directory).list_file_sizes(directory)


def map_requests(function: Callable[[Location], ResultT], paths: Iterable[Location]) -> list[ResultT]:
    """Apply `function`, which makes small requests, to `paths` of one backend; concurrently on S3."""
    paths = list(paths)
    return get_backend(paths[0]).map_requests(function, paths) if paths else []


def _to_text(location: StrLocation) -> str:
    return os.fspath(location) if isinstance(location, os.PathLike) else str(location)
