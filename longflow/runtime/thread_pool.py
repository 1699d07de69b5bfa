"""The shared thread pool for short calls that release the GIL, such as compiled kernels and codecs.

numba's `parallel=True` compiles several times more slowly, and its default threading layer aborts when two
threads enter it concurrently.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def get_cpu_affinity() -> frozenset[int]:
    """Return the indices of the CPUs that this process may run on."""
    return frozenset(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


CPU_COUNT = len(get_cpu_affinity())

_thread_count = CPU_COUNT


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Return `function(item)` for each item. `function` must not call `parallel_map`: that can deadlock."""
    return list(_get_pool(os.getpid(), _thread_count).map(function, items))


def set_thread_count(count: int) -> None:
    """Set the size of the pool, in a process that is allotted a subset of the CPUs."""
    global _thread_count
    _thread_count = count


def run_row_kernel(
    kernel: Callable[..., None], row_count: int, *arguments: Any, ranges_per_core: int = 4
) -> None:
    """Call `kernel(start_row, end_row, *arguments)` in parallel on ranges that cover `row_count` rows."""
    parallel_map(lambda row_range: kernel(*row_range, *arguments), split_rows(row_count, ranges_per_core))


def split_rows(row_count: int, ranges_per_core: int = 4) -> list[tuple[int, int]]:
    """Split rows into (start, end) ranges. Several ranges per core balance uneven loads."""
    range_length = max(-(-row_count // (ranges_per_core * CPU_COUNT)), 1)
    return [(start, min(start + range_length, row_count)) for start in range(0, row_count, range_length)]


@cache
def _get_pool(process_id: int, thread_count: int) -> ThreadPoolExecutor:
    """Cache by `process_id`, because a forked child inherits no threads."""
    return ThreadPoolExecutor(thread_count, thread_name_prefix="longflow")
