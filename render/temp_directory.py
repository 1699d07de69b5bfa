"""Temporary directories that are deleted when their process exits, even if it is killed."""

import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from longflow.io.locking import LockHeldError, lock_directory

REAPER_SCRIPT = Path(__file__).parent / "reaper.py"
LOCKED_MARKER = ".locked"  # distinguishes a stale directory from a new one that is not locked yet


class TempDirectory:
    """A private, locked directory at `path`. A reaper process deletes it if `close` is never called."""

    def __init__(self) -> None:
        # The prefix has the host name, because other machines may share the parent but not its locks.
        parent, prefix = Path(tempfile.gettempdir()), f"longflow-{socket.gethostname()[:24]}-"
        _delete_stale_directories(parent, prefix)
        self.path = parent / (prefix + secrets.token_hex(8))
        self._reaper = subprocess.Popen(
            [sys.executable, "-P", REAPER_SCRIPT, self.path], stdin=subprocess.PIPE, process_group=0
        )
        self.path.mkdir(mode=0o700)
        self._lock = ExitStack()
        self._lock.enter_context(lock_directory(self.path))
        (self.path / LOCKED_MARKER).touch()

    def close(self) -> None:
        """Delete the directory and stop the reaper."""
        self._lock.close()
        shutil.rmtree(self.path, ignore_errors=True)
        self._reaper.kill()
        self._reaper.communicate()


def _delete_stale_directories(parent: Path, prefix: str) -> None:
    """Delete directories whose reaper was killed with its owner, for example by a power failure."""
    for directory in parent.glob(f"{prefix}*"):
        with suppress(LockHeldError, OSError):  # in use, or owned by another user
            if (directory / LOCKED_MARKER).exists() and not directory.is_symlink():
                with lock_directory(directory):
                    shutil.rmtree(directory)
