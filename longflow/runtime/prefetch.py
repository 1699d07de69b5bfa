"""Bounded queues that overlap a loop with its input and output. Decoders and encoders release the GIL."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import islice, repeat, takewhile
from typing import Any, TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")

QUEUE_DEPTH = 3

_END = object()


def prefetch_map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int = 1,
    depth: int | None = None,
    on_cancel: Callable[[], object] | None = None,
) -> Generator[Result, None, None]:
    """Yield `function(item)` in order, computed on a dedicated pool of `workers` threads, so calls may nest.

    Up to `depth` calls (by default, all) are submitted ahead of the result being consumed. On an error or
    on `close`, queued calls are cancelled, `on_cancel` is called if any is running, and those are awaited.
    """
    with ThreadPoolExecutor(workers, thread_name_prefix="prefetch") as pool:
        submissions = (pool.submit(function, item) for item in items)
        pending: deque[Future[Result]] = deque()
        try:
            pending.extend(islice(submissions, depth))
            while pending:
                pending[0].result()  # it stays in the queue while awaited, so that Ctrl-C finds it running
                pending.extend(islice(submissions, 1))
                yield pending.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            if on_cancel and not all(future.done() for future in pending):
                on_cancel()


@contextmanager
def prefetch(items: Iterator[Item]) -> Iterator[Iterator[Item]]:
    """Yield an iterator over `items` that a background thread advances ahead of the consumer."""
    results = prefetch_map(lambda _: next(items, _END), repeat(None), depth=QUEUE_DEPTH - 1)
    with closing(results):
        yield cast(Iterator[Item], takewhile(lambda item: item is not _END, results))


@contextmanager
def write_async(write: Callable[..., None], depth: int = QUEUE_DEPTH) -> Iterator[Callable[..., None]]:
    """Yield a function that queues a call of `write`. Calls run in order, and none runs after one fails.

    Queueing blocks while more than `depth` calls are unfinished.
    """
    pending: deque[Future[None]] = deque()

    def write_after(previous_write: Future[None] | None, *arguments: Any) -> None:
        if previous_write:
            previous_write.result()
        write(*arguments)

    def submit_write(*arguments: Any) -> None:
        pending.append(pool.submit(write_after, pending[-1] if pending else None, *arguments))
        if len(pending) > depth:
            pending.popleft().result()

    with ThreadPoolExecutor(1, thread_name_prefix="writer") as pool:
        yield submit_write
    for future in pending:
        future.result()
