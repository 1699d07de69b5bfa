"""A persistent cache, in the user's cache directory, of values that are computed from files."""

import hashlib
import logging
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from threading import Lock
from typing import Any

from platformdirs import user_cache_path

log = logging.getLogger(__name__)

# A second write within the resolution of a file system's timestamps, at worst 2 s, leaves them unchanged.
MIN_FILE_AGE_NS = 2 * 10**9


class FileCache:
    """An SQLite table that threads and processes may share. If it is unusable, every value is computed."""

    def __init__(self, name: str) -> None:
        self._path = user_cache_path("longflow") / f"{name}.sqlite"
        self._lock = Lock()
        self._connection: sqlite3.Connection | None = None
        self._is_disabled = False

    def load_or_compute(self, paths: Sequence[Path], parameters: str, compute: Callable[[], str]) -> str:
        """Return `compute()`, which must depend only on `parameters` and on the contents of `paths`.

        The cached value is valid while the files keep their inode, size, and modification and change times.
        With no `paths`, nothing is cached.
        """
        try:
            stats = [path.stat() for path in paths]
        except OSError:
            stats = []  # `compute` reports the file
        if not stats or time.time_ns() - max(stat.st_ctime_ns for stat in stats) < MIN_FILE_AGE_NS:
            return compute()
        key = _compute_digest([str(path.absolute()) for path in paths])
        state = (
            parameters,
            [(stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats],
        )
        # The digest includes the value, so that a corrupt row is a cache miss.
        for digest, value in self._execute("SELECT digest, value FROM entries WHERE key = ?", key):
            if digest == _compute_digest((state, value)):
                return str(value)
        new_value = compute()
        new_digest = _compute_digest((state, new_value))
        self._execute("REPLACE INTO entries VALUES (?, ?, ?)", key, new_digest, new_value)
        return new_value

    def close(self) -> None:
        """Close the database. Later calls of `load_or_compute` compute their value."""
        with self._lock:
            self._is_disabled = True
            if self._connection is not None:
                self._connection.close()

    def _execute(self, statement: str, *arguments: object) -> list[Any]:
        with self._lock:
            if self._is_disabled:
                return []
            try:
                self._connection = self._connection or _open_database(self._path)
                return self._connection.execute(statement, arguments).fetchall()
            except (OSError, sqlite3.DatabaseError) as error:
                log.info("Continuing without the cache %s: %s.", self._path, error)
                self._is_disabled = True
                if type(error) is sqlite3.DatabaseError:  # corruption; a locked or full one raises a subclass
                    with suppress(OSError):
                        self._path.unlink()
                return []


def _open_database(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    connection.executescript(
        "PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY;"
        "CREATE TABLE IF NOT EXISTS entries (key BLOB PRIMARY KEY, digest BLOB, value TEXT) WITHOUT ROWID"
    )
    return connection


def _compute_digest(value: object) -> bytes:
    return hashlib.sha256(repr(value).encode()).digest()
