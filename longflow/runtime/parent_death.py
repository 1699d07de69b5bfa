"""Termination of a process when its parent dies. An orphan would keep its locks and its GPU memory."""

import ctypes
import os
import signal
import sys

PR_SET_PDEATHSIG = 1


def exit_with_parent() -> None:
    """Ask Linux to send this process SIGKILL when its parent dies. Do nothing on other platforms."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal.SIGKILL)


def exit_with_torchrun() -> None:
    """Call `exit_with_parent` under torchrun. Call it before slow imports: it has no effect on an orphan."""
    if "TORCHELASTIC_RUN_ID" in os.environ:
        exit_with_parent()
