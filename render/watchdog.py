"""Kill a Blender process that exceeds its timeout or stops using the CPU."""

import threading
from contextlib import suppress
from typing import Self

import psutil

STALL_TIMEOUT_SECONDS = 300
POLL_INTERVAL_SECONDS = 1.0
MIN_ACTIVE_CPU_SECONDS = 0.5  # less does not count as progress, because idle threads wake periodically


def list_process_tree(pid: int) -> list[psutil.Process]:
    """Return process `pid` and its descendants; `blender` is often a wrapper script."""
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(pid)
        return [process, *process.children(recursive=True)]
    return []


def kill_process_tree(pid: int) -> None:
    """Kill process `pid` and its descendants."""
    for process in list_process_tree(pid):
        with suppress(psutil.NoSuchProcess):
            process.kill()


class Watchdog:
    """A context manager that kills process `pid` after `timeout` seconds or a stall; see `kill_reason`."""

    def __init__(self, pid: int, timeout: float) -> None:
        self.kill_reason: str | None = None
        self._pid, self._timeout = pid, timeout
        self._stop_event = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._monitor_process, name="watchdog", daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()

    def _monitor_process(self) -> None:
        # Time is counted in polls, because the clock also advances while a job is suspended.
        elapsed_seconds = last_active_seconds = last_cpu_seconds = 0.0
        while not self._stop_event.wait(POLL_INTERVAL_SECONDS):
            elapsed_seconds += POLL_INTERVAL_SECONDS
            cpu_seconds = self._read_cpu_seconds()
            if abs(cpu_seconds - last_cpu_seconds) >= MIN_ACTIVE_CPU_SECONDS:
                last_active_seconds, last_cpu_seconds = elapsed_seconds, cpu_seconds
            if elapsed_seconds >= self._timeout:
                self.kill_reason = (
                    f"did not respond within {elapsed_seconds:.0f} s; increase --timeout if it needs longer"
                )
            elif elapsed_seconds - last_active_seconds >= STALL_TIMEOUT_SECONDS:
                self.kill_reason = f"stalled: no CPU activity for {STALL_TIMEOUT_SECONDS} s"
            if self.kill_reason:
                kill_process_tree(self._pid)
                return

    def _read_cpu_seconds(self) -> float:
        cpu_seconds = 0.0
        for process in list_process_tree(self._pid):
            with suppress(psutil.Error):
                cpu_times = process.cpu_times()
                cpu_seconds += cpu_times.user + cpu_times.system
        return cpu_seconds
