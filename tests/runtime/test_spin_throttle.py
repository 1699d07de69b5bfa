from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from longflow.runtime import spin_throttle
from longflow.runtime.openmp import HAS_OPENMP
from support.processes import wait_until


@pytest.mark.skipif(not HAS_OPENMP, reason="PyTorch does not use GNU OpenMP")
def test_throttle_holds_more_threads_than_cpus_and_releases_them():
    def list_thread_ids():
        return {thread.id for thread in psutil.Process().threads()}

    with ThreadPoolExecutor(1) as pool:
        initial_ids = pool.submit(list_thread_ids).result()
        pool.submit(spin_throttle._set_throttled, True).result()
        team_ids = list_thread_ids() - initial_ids
        assert len(team_ids) >= psutil.cpu_count()
        pool.submit(spin_throttle._set_throttled, False).result()
        wait_until(lambda: not team_ids & list_thread_ids(), "the team to exit", 60)


def test_throttle_follows_run_queue_time_with_hysteresis(monkeypatch):
    wait_seconds = [0, 0.01, 0.15, 0.3, *[0.3] * 30]  # after each 0.25 CPU seconds
    usage = iter([(seconds, 0.25 * index) for index, seconds in enumerate(wait_seconds)])
    sleeps, switches = [], []
    clock = type("Clock", (), {"sleep": sleeps.append, "monotonic": lambda: 0.25 * len(sleeps)})
    monkeypatch.setattr(spin_throttle, "time", clock)
    monkeypatch.setattr(spin_throttle, "_read_usage", lambda: next(usage))
    monkeypatch.setattr(spin_throttle, "_set_throttled", lambda state: switches.append((len(sleeps), state)))
    with pytest.raises(StopIteration):
        spin_throttle._monitor_contention()
    assert switches == [(2, True), (11, False)]
