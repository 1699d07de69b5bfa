"""The worker side of a Dask cluster. A worker process runs one task at a time on its allocated resources."""

import asyncio
import os
import signal
import socket
import threading
from dataclasses import asdict, dataclass

import cv2
from dask.typing import Key
from distributed import Status, Worker, get_worker

from longflow import __version__
from longflow.dataset.backends.locations import Location
from longflow.dataset.scheduling.task import Task, TaskFailure, TaskResult, run_task
from longflow.dataset.scheduling.worker_context import FatalError, RendererConfig, WorkerContext
from longflow.dataset.zarr_io.metadata import METADATA_FILE
from longflow.render.protocol import ResourceAllocation
from longflow.runtime.thread_pool import get_cpu_affinity, set_thread_count

POLL_INTERVAL_SECONDS = 0.1
MAX_IDLE_POLLS = 100  # without a task, after which the client is presumed dead
GPU_VISIBILITY_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "ZE_AFFINITY_MASK",
)


@dataclass(frozen=True)
class WorkerInfo:
    """The resources visible to a worker. A batch system restricts each job to its own cores and GPUs."""

    host: str
    cores: frozenset[int]
    gpu_masks: tuple[str | None, ...]  # the values of GPU_VISIBILITY_VARIABLES
    version: str  # of longflow


@dataclass(frozen=True)
class ClusterRun:
    """One `render` or `label` command, as its workers see it."""

    run_id: str  # also the topic of its events
    store_path: Location
    renderer: RendererConfig


class _WorkerSession:
    """A run's WorkerContext on this worker, with a thread that closes it if the client dies."""

    def __init__(self, run: ClusterRun, worker: Worker) -> None:
        if not (run.store_path / METADATA_FILE).is_file():
            raise FatalError(
                f"Cannot access {run.store_path}. Put the store on a file system that every machine mounts"
                " at that path, or in an s3:// bucket."
            )
        self.context = WorkerContext(run.renderer, lambda event: worker.log_event(run.run_id, asdict(event)))
        self.latest_task_key: Key = ""
        self._run_id, self._worker = run.run_id, worker
        threading.Thread(target=self._monitor_client, name="session-monitor", daemon=True).start()

    def is_task_cancelled(self) -> bool:
        """Return whether the latest task was cancelled. Dask marks a running task but cannot stop it."""
        # Dask has no stable API for this; pyproject.toml bounds its version.
        task_state = self._worker.state.tasks.get(self.latest_task_key)
        return task_state is not None and task_state.state == "cancelled"

    def _monitor_client(self) -> None:
        idle_polls, previous_key = 0, self.latest_task_key
        while not self.context.stopped.wait(POLL_INTERVAL_SECONDS):
            is_idle = previous_key == self.latest_task_key and not _task_lock.locked()
            idle_polls, previous_key = (idle_polls + 1 if is_idle else 0), self.latest_task_key
            if self.is_task_cancelled() or self._worker.status in (Status.closing, Status.closed):
                _stop_session(self._run_id)
            elif idle_polls >= MAX_IDLE_POLLS and _task_lock.acquire(blocking=False):
                _close_session(self._run_id)
                _task_lock.release()


_task_lock = threading.Lock()
_sessions: dict[str, _WorkerSession] = {}  # by run id


def dask_setup(worker: Worker) -> None:
    """Ignore SIGINT in local workers, which the client shuts down. Dask calls this preload hook by name."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def get_worker_info() -> WorkerInfo:
    """Return the resources visible to this process."""
    gpu_masks = tuple(map(os.environ.get, GPU_VISIBILITY_VARIABLES))
    return WorkerInfo(socket.gethostname(), get_cpu_affinity(), gpu_masks, __version__)


def execute_task(
    run: ClusterRun, allocation: ResourceAllocation, task: Task, previous: TaskResult
) -> TaskResult | TaskFailure:
    """Run `task` in the run's session on this worker, which is created on first use."""
    worker = get_worker()
    with _task_lock:
        if run.run_id not in _sessions:
            _sessions[run.run_id] = _WorkerSession(run, worker)
        session = _sessions[run.run_id]
        session.latest_task_key, session.context.allocation = worker.get_current_task(), allocation
        if session.is_task_cancelled():
            return TaskFailure("The task was cancelled.")
        set_thread_count(allocation.threads)
        cv2.setNumThreads(allocation.threads)
        return run_task(task, session.context, previous)


async def end_run(run_id: str) -> None:
    """Stop the run's task, and wait until its Blender process and temporary files are gone."""
    await asyncio.to_thread(_stop_session, run_id)


def _stop_session(run_id: str) -> None:
    if session := _sessions.get(run_id):
        session.context.stop()
        with _task_lock:
            _close_session(run_id)


def _close_session(run_id: str) -> None:
    if session := _sessions.get(run_id):
        session.context.close()
        del _sessions[run_id]
