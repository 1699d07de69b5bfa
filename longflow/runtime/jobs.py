"""Concurrent jobs that read or write whole frames."""

from collections.abc import Callable, Generator, Iterable
from threading import Event

from longflow.runtime.prefetch import Item, Result, prefetch_map
from longflow.runtime.thread_pool import CPU_COUNT

MAX_CONCURRENT_JOBS = 8  # each job may hold several 4K arrays


def run_jobs(
    job: Callable[[Item], Result], items: Iterable[Item], cancelled: Event | None = None
) -> Generator[Result, None, None]:
    """Yield `job(item)` in order. Jobs may call `parallel_map`, as store reads and writes do.

    An error or Ctrl-C sets `cancelled`, which long jobs can poll, and waits for the running jobs.
    """
    workers = min(CPU_COUNT, MAX_CONCURRENT_JOBS)
    return prefetch_map(job, items, workers=workers, on_cancel=cancelled.set if cancelled else None)
