"""Selection of where jobs run: on threads of this process, on local processes or on an existing cluster."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from longflow.dataset.backends.locations import Location
from longflow.dataset.scheduling.events import EventHandler
from longflow.dataset.scheduling.task import (
    ClipJob,
    ExecutionReport,
    TaskFailure,
    TaskResult,
    run_sequentially,
    run_task,
)
from longflow.dataset.scheduling.worker_context import RendererConfig, WorkerContext
from longflow.errors import LongflowError
from longflow.runtime.prefetch import prefetch_map
from longflow.runtime.thread_pool import CPU_COUNT

if TYPE_CHECKING:
    from distributed.deploy.cluster import Cluster

MAX_WORKERS = max(CPU_COUNT, 4)


@dataclass(frozen=True)
class Executor:
    """Runs jobs on `workers` local processes, on the cluster of `scheduler`, or by default on threads."""

    workers: int | None = None
    scheduler: "str | Cluster | None" = None

    def __post_init__(self) -> None:
        if self.workers is not None and self.scheduler is not None:
            raise LongflowError(
                "Pass --workers or --scheduler, not both: a cluster provides its own workers."
            )
        if self.workers is not None and not 1 <= self.workers <= MAX_WORKERS:
            raise LongflowError(
                f"--workers is {self.workers}; with {CPU_COUNT} cores it must be 1 to {MAX_WORKERS}."
            )

    @property
    def uses_cluster(self) -> bool:
        """Return whether jobs run in other processes."""
        return self.workers is not None or self.scheduler is not None

    def run_jobs(
        self, jobs: Sequence[ClipJob], store_path: Location, renderer: RendererConfig, on_event: EventHandler
    ) -> ExecutionReport:
        """Run all `jobs`. A clip's failure is reported; a FatalError or a full disk is raised."""
        if not jobs:
            return ExecutionReport()
        if not self.uses_cluster:
            return _run_on_threads(jobs, renderer, on_event)
        # Deferred because `distributed` takes a second to import.
        from longflow.dataset.scheduling.dask_cluster import connect_client, run_on_cluster

        with connect_client(self.workers, self.scheduler) as client:
            return run_on_cluster(client, jobs, store_path, renderer, on_event)


def _run_on_threads(
    jobs: Sequence[ClipJob], renderer: RendererConfig, on_event: EventHandler
) -> ExecutionReport:
    report = ExecutionReport()
    fatal_errors: list[Exception] = []

    def run_job(job: ClipJob) -> None:
        try:
            task = partial(run_sequentially, [task for (task,) in job.create_stages(1)])
            if isinstance(result := run_task(task, context, TaskResult()), TaskFailure):
                report.failures[job.name] = result.message
        except Exception as error:
            # Raising would wait for the earlier jobs, which can take hours.
            fatal_errors.append(error)
            context.stop()

    # The additional thread labels one clip while Blender renders the next.
    thread_count = renderer.max_sessions + 1
    with closing(WorkerContext(renderer, on_event)) as context:
        list(prefetch_map(run_job, jobs, workers=thread_count, on_cancel=context.stop))
    if fatal_errors:
        raise fatal_errors[0]
    return report
