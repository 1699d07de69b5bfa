"""Assignment of one task at a time to each worker of a cluster.

Dask's own scheduling would start one task per worker thread, each with its own Blender process.
"""

import logging
import math
import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from queue import Empty, SimpleQueue

from distributed import Client, Future, KilledWorker

from longflow import __version__
from longflow.dataset.scheduling.dask_worker import ClusterRun, WorkerInfo, execute_task, get_worker_info
from longflow.dataset.scheduling.task import (
    ClipJob,
    ExecutionReport,
    Task,
    TaskFailure,
    TaskResult,
    run_sequentially,
)
from longflow.dataset.scheduling.worker_context import FatalError
from longflow.errors import LongflowError
from longflow.render.protocol import ResourceAllocation

logger = logging.getLogger(__name__)

MAX_PIXELS_PER_PART = 2**26  # four stereo frames at 4K, which amortise opening the scene
MAX_LOST_WORKERS_PER_TASK = 3  # then the task is presumed to be the cause
POLL_INTERVAL_SECONDS = 1.0
RESULT_TIMEOUT_SECONDS = 10.0

TaskFuture = Future[TaskResult | TaskFailure]


@dataclass
class _JobState:
    """The progress of a started job."""

    name: str
    remaining_stages: deque[list[Task]]
    stage_result: TaskResult = field(default_factory=TaskResult)  # summed over the current stage
    unfinished_task_count: int = 0


@dataclass
class _PendingTask:
    job: _JobState
    task: Task
    previous_result: TaskResult
    lost_worker_count: int = 0


def allocate_resources(
    workers: Mapping[str, WorkerInfo], thread_counts: Mapping[str, int]
) -> dict[str, ResourceAllocation]:
    """Return an allocation per worker address. Workers that see the same cores or GPUs divide them."""
    core_groups, gpu_groups = defaultdict(list), defaultdict(list)
    for address, info in sorted(workers.items()):
        core_groups[info.host, info.cores].append(address)
        gpu_groups[info.host, info.gpu_masks].append(address)
    allocations = {}
    for address, info in workers.items():
        core_peers, gpu_peers = core_groups[info.host, info.cores], gpu_groups[info.host, info.gpu_masks]
        core_count = len(range(core_peers.index(address), len(info.cores), len(core_peers)))
        thread_count = max(min(core_count, thread_counts[address]), 1)
        allocations[address] = ResourceAllocation(thread_count, gpu_peers.index(address), len(gpu_peers))
    return allocations


class Dispatcher:
    """Submits the tasks of `jobs` to idle workers, and reschedules those of lost workers."""

    def __init__(self, client: Client, run: ClusterRun, jobs: Sequence[ClipJob]) -> None:
        self.running_tasks: dict[TaskFuture, tuple[str, _PendingTask]] = {}  # with the worker's address
        self._client, self._run = client, run
        self._queued_jobs = deque(jobs)
        self._ready_tasks: deque[_PendingTask] = deque()
        self._workers: dict[str, WorkerInfo] = {}
        self._allocations: dict[str, ResourceAllocation] = {}
        self._idle_workers: deque[str] = deque()
        self._done_futures: SimpleQueue[TaskFuture] = SimpleQueue()
        self._task_ids = count()
        self._report = ExecutionReport()
        self._is_waiting_for_workers = False

    def run_jobs(self) -> ExecutionReport:
        """Block until every job has finished or failed."""
        next_poll_time = 0.0
        while self._queued_jobs or self._ready_tasks or self.running_tasks:
            if time.monotonic() >= next_poll_time:
                self._poll_workers()
                next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
            while self._idle_workers and (self._ready_tasks or self._queued_jobs):
                if not self._ready_tasks:
                    self._start_next_job()
                self._submit_task(self._idle_workers.popleft(), self._ready_tasks.popleft())
            with suppress(Empty):
                self._collect_result(self._done_futures.get(timeout=POLL_INTERVAL_SECONDS))
        return self._report

    def _poll_workers(self) -> None:
        """Update the set of workers, which may join and leave at any time."""
        try:
            thread_counts: dict[str, int] = self._client.nthreads()
        except (OSError, RuntimeError) as error:
            raise LongflowError(
                "The connection to the scheduler was lost. Finished work is kept: restart the scheduler, and"
                " run the same command again."
            ) from error
        for future, (address, _) in list(self.running_tasks.items()):
            if address not in thread_counts:
                self._handle_lost_worker(future)
        if not thread_counts and not self._is_waiting_for_workers:
            logger.info("Waiting for workers.")
        self._is_waiting_for_workers = not thread_counts
        if thread_counts.keys() == self._workers.keys():
            return
        self._workers = {address: info for address, info in self._workers.items() if address in thread_counts}
        if new_addresses := list(thread_counts.keys() - self._workers.keys()):
            self._add_workers(new_addresses)
        self._allocations = allocate_resources(self._workers, thread_counts)
        busy_workers = {address for address, _ in self.running_tasks.values()}
        self._idle_workers = deque(self._workers.keys() - busy_workers)

    def _add_workers(self, addresses: list[str]) -> None:
        for address, info in self._client.run(get_worker_info, workers=addresses, on_error="return").items():
            if isinstance(info, WorkerInfo) and info.version == __version__:
                self._workers[address] = info
            elif not isinstance(info, OSError):  # an OSError means that the worker has already left
                raise LongflowError(f"Worker {address} needs longflow {__version__}, but reported: {info}")

    def _start_next_job(self) -> None:
        """Split a long clip always, and a short one when fewer clips than workers remain."""
        workers_per_job = len(self._workers) / len(self._queued_jobs)
        job = self._queued_jobs.popleft()
        stages = job.create_stages(math.ceil(max(workers_per_job, job.pixel_count / MAX_PIXELS_PER_PART)))
        if all(len(tasks) == 1 for tasks in stages):
            stages = [[partial(run_sequentially, [task for (task,) in stages])]]
        self._start_next_stage(_JobState(job.name, deque(stages)))

    def _start_next_stage(self, job: _JobState) -> None:
        tasks, previous_result = job.remaining_stages.popleft(), job.stage_result
        job.stage_result, job.unfinished_task_count = TaskResult(), len(tasks)
        self._ready_tasks.extend(_PendingTask(job, task, previous_result) for task in tasks)

    def _submit_task(self, address: str, pending: _PendingTask) -> None:
        # A partial prevents Dask from searching the arguments for keys and futures.
        call = partial(
            execute_task, self._run, self._allocations[address], pending.task, pending.previous_result
        )
        future = self._client.submit(
            call, key=f"{self._run.run_id}-{next(self._task_ids)}", workers=[address]
        )
        self.running_tasks[future] = address, pending
        future.add_done_callback(self._done_futures.put)

    def _collect_result(self, future: TaskFuture) -> None:
        if future not in self.running_tasks:
            return
        address, pending = self.running_tasks[future]
        try:
            # Without a timeout, a result that was lost with its worker would block indefinitely.
            result = future.result(timeout=RESULT_TIMEOUT_SECONDS)
        except TimeoutError:
            self._done_futures.put(future)
            return
        except (KilledWorker, CancelledError):
            self._handle_lost_worker(future)
            return
        except FatalError as error:
            raise LongflowError(f"Worker {address}: {error}") from error
        del self.running_tasks[future]
        self._idle_workers.append(address)
        job = pending.job
        if isinstance(result, TaskFailure):
            self._fail_job(job, result.message)
            return
        job.stage_result += result
        job.unfinished_task_count -= 1
        if job.remaining_stages and not job.unfinished_task_count:
            self._start_next_stage(job)

    def _handle_lost_worker(self, future: TaskFuture) -> None:
        address, pending = self.running_tasks.pop(future)
        self._workers.pop(address, None)
        future.cancel()
        message = f"Worker {address} was lost while processing {pending.job.name}."
        self._report.lost_workers.append(message)
        logger.warning("%s", message)
        pending.lost_worker_count += 1
        if pending.lost_worker_count == MAX_LOST_WORKERS_PER_TASK:
            self._fail_job(
                pending.job, f"{MAX_LOST_WORKERS_PER_TASK} workers were lost on one task. Check their memory."
            )
        elif pending.job.name not in self._report.failures:
            self._ready_tasks.appendleft(pending)

    def _fail_job(self, job: _JobState, message: str) -> None:
        self._report.failures.setdefault(job.name, message)
        self._ready_tasks = deque(pending for pending in self._ready_tasks if pending.job is not job)
