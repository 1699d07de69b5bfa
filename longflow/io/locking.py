"""An inter-process lock that gives a directory a single writer."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from longflow.errors import LongflowError


class LockHeldError(LongflowError):
    """A running process holds the lock."""


@contextmanager
def lock_directory(
    directory: Path, *, filename: str = ".lock", wait: bool = False, message: str | None = None
) -> Iterator[None]:
    """Create `directory` and hold its lock file until the block exits or the process dies.

    If the lock is held and `wait` is false, raise `LockHeldError` with `message`. The lock is not re-entrant,
    and any thread may release it.
    """
    directory.mkdir(parents=True, exist_ok=True)
    lock_path = directory / filename
    try:
        lock = FileLock(lock_path, thread_local=False).acquire(blocking=wait)
    except Timeout:
        raise LockHeldError(
            message or f"Another command is writing to {directory}. Wait until it ends."
        ) from None
    with lock:
        try:
            yield
        finally:
            # Before the release: a waiter retries if its file was deleted. Windows cannot delete an open
            # file, and there filelock deletes it on release.
            if sys.platform != "win32":
                lock_path.unlink(missing_ok=True)
