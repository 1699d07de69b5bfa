import signal
import threading
from contextlib import closing
from itertools import count

import pytest

from longflow.runtime.prefetch import prefetch, prefetch_map, write_async


@pytest.mark.parametrize("depth", [None, 1, 4])
def test_results_are_ordered_and_completion_does_not_cancel(depth):
    results = prefetch_map(str, range(50), workers=3, depth=depth, on_cancel=lambda: pytest.fail("cancelled"))
    assert list(results) == list(map(str, range(50)))


def test_depth_bounds_the_items_consumed():
    items = count()
    with closing(prefetch_map(str, items, depth=2)) as results:
        assert next(results) == "0"
    assert next(items) == 3


def test_error_is_raised_in_order():
    results = prefetch_map(lambda divisor: 2 // divisor, [2, 1, 0, 1], workers=2)
    assert [next(results), next(results)] == [1, 2]
    with pytest.raises(ZeroDivisionError):
        next(results)


def test_sigint_cancels_the_awaited_call():
    cancelled, cancellations_seen = threading.Event(), []

    def interrupt_consumer(_):
        cancelled.wait(0.2)  # lets the consumer reach its wait
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        cancellations_seen.append(cancelled.wait(60))

    with pytest.raises(KeyboardInterrupt):
        list(prefetch_map(interrupt_consumer, [0], on_cancel=cancelled.set))
    assert cancellations_seen == [True]


def test_prefetch_yields_every_item_including_none():
    with prefetch(iter([0, None, 2])) as items:
        assert list(items) == [0, None, 2]


def test_write_async_keeps_order_and_stops_after_an_error():
    written = []
    with pytest.raises(ZeroDivisionError), write_async(lambda divisor: written.append(2 // divisor)) as write:
        for divisor in 2, 1, 0, 1:
            write(divisor)
    assert written == [1, 2]
