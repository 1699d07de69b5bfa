from contextlib import closing
from threading import Event

from longflow.runtime import jobs


def test_early_close_cancels_running_job_and_starts_no_other(monkeypatch):
    monkeypatch.setattr(jobs, "MAX_CONCURRENT_JOBS", 1)
    cancelled, started, cancellations_seen = Event(), Event(), []

    def wait_for_cancellation(index):
        if index:
            started.set()
            cancellations_seen.append(cancelled.wait(60))

    with closing(jobs.run_jobs(wait_for_cancellation, range(9), cancelled)) as results:
        next(results)
        started.wait(60)
    assert cancellations_seen == [True]
