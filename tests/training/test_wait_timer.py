from types import SimpleNamespace

from longflow.training import wait_timer
from support.sampling import CPU


def test_timer_counts_the_producer_and_not_the_consumer(monkeypatch):
    clock = SimpleNamespace(seconds=0, monotonic=lambda: clock.seconds)
    monkeypatch.setattr(wait_timer, "time", clock)

    def produce_items():
        for item in range(3):
            clock.seconds += 1
            yield item

    timer = wait_timer.WaitTimer(CPU)
    for _ in timer.track(produce_items()):
        clock.seconds += 10
    assert (timer.pop_seconds(), timer.pop_seconds()) == (3, 0)
