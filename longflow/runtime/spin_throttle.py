"""Stopping PyTorch's OpenMP threads from busy-waiting while other work competes for the CPUs.

GNU OpenMP spins for milliseconds at each barrier. That is fastest on an idle machine, and tens of times
slower if the awaited thread has been preempted. `OMP_WAIT_POLICY` is read once, when torch is imported, and
changing the thread count would change rounding. But libgomp also cuts its spin count to 100 whenever it
manages more threads than there are CPUs, so an idle team of threads switches the policy at run time.
"""

import ctypes
import os
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import torch

from longflow.runtime.openmp import HAS_OPENMP, torch_library

POLL_INTERVAL_SECONDS = 0.2
MAX_WAIT_RATIO = 0.15  # of run-queue time to CPU time: about 0.01 on idle CPUs, and 0.5 beside one job
MIN_THROTTLE_SECONDS = 2.0
_OMP_PAUSE_SOFT = 1


@cache
def start_spin_throttle() -> None:
    """Start the daemon thread that adapts the wait policy, once, unless the user has chosen a policy."""
    has_user_policy = "OMP_WAIT_POLICY" in os.environ or "GOMP_SPINCOUNT" in os.environ
    if HAS_OPENMP and torch.get_num_threads() > 1 and not has_user_policy:
        threading.Thread(target=_monitor_contention, name="longflow-spin-throttle", daemon=True).start()


def _monitor_contention() -> None:
    is_throttled, release_time = False, 0.0
    previous_wait, previous_seconds = _read_usage()
    while True:
        time.sleep(POLL_INTERVAL_SECONDS)
        wait_seconds, cpu_seconds = _read_usage()
        if cpu_seconds - previous_seconds < POLL_INTERVAL_SECONDS / 4:  # too little work to judge
            continue
        wait_ratio = (wait_seconds - previous_wait) / (cpu_seconds - previous_seconds)
        if wait_ratio > MAX_WAIT_RATIO:
            release_time = time.monotonic() + MIN_THROTTLE_SECONDS
        if is_throttled != (time.monotonic() < release_time):
            is_throttled = not is_throttled
            _set_throttled(is_throttled)
        previous_wait, previous_seconds = wait_seconds, cpu_seconds


def _read_usage() -> tuple[float, float]:
    """Return the seconds that this process's threads have waited for a CPU, and have run."""
    wait_nanoseconds = 0
    for thread_directory in Path("/proc/self/task").glob("*"):
        with suppress(OSError):  # the thread has exited
            wait_nanoseconds += int((thread_directory / "schedstat").read_bytes().split()[1])
    return wait_nanoseconds / 1e9, time.process_time()


def _set_throttled(is_throttled: bool) -> None:
    """Create or release the calling thread's team, whose threads sleep between parallel regions."""
    if is_throttled:
        # The region runs free(NULL), which does nothing and does not need the GIL.
        torch_library.GOMP_parallel(ctypes.CDLL(None).free, None, (os.cpu_count() or 1) + 1, 0)
    else:
        torch_library.omp_pause_resource_all(_OMP_PAUSE_SOFT)
