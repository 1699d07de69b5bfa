from dataclasses import dataclass

import pytest

from longflow.dataset.scheduling.executor import Executor
from longflow.dataset.scheduling.task import TaskResult
from longflow.dataset.scheduling.worker_context import FatalError, RendererConfig
from support.processes import TIMEOUT_SECONDS


@dataclass
class FakeJob:
    name: str
    tasks: list
    pixel_count: int = 0

    def create_stages(self, part_count):
        return [[task] for task in self.tasks]


def run_jobs(jobs, store_path):
    return Executor().run_jobs(jobs, store_path, RendererConfig(), print)


def test_results_pass_between_stages_and_error_fails_only_its_job(tmp_path):
    received_results = []
    tasks = [lambda *_: TaskResult(pair_count=3), lambda _, result: received_results.append(result)]
    report = run_jobs([FakeJob("invalid", [lambda *_: {}["key"]]), FakeJob("valid", tasks)], tmp_path)
    assert report.failures == {"invalid": "KeyError: 'key'"}
    assert received_results == [TaskResult(pair_count=3)]


def test_fatal_error_stops_running_jobs_and_skips_queued_jobs(tmp_path):
    started_jobs = []

    def wait_for_stop(context, _):
        context.stopped.wait(TIMEOUT_SECONDS)
        context.raise_if_stopped()

    def raise_fatal_error(*_):
        raise FatalError("root cause")

    jobs = [FakeJob("running", [wait_for_stop]), FakeJob("fatal", [raise_fatal_error])]
    with pytest.raises(FatalError, match="root cause"):
        run_jobs([*jobs, FakeJob("queued", [lambda *_: started_jobs.append("queued")])], tmp_path)
    assert not started_jobs
