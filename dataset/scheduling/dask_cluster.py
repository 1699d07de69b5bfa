"""The client side of a dask.distributed cluster: starting one, connecting to it and running jobs on it."""

import logging
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

import dask.config
from distributed import Client, LocalCluster
from distributed.deploy.cluster import Cluster
from pydantic import TypeAdapter

from longflow.dataset.backends.locations import Location
from longflow.dataset.scheduling import dask_worker
from longflow.dataset.scheduling.dispatcher import Dispatcher
from longflow.dataset.scheduling.events import Event, EventHandler
from longflow.dataset.scheduling.task import ClipJob, ExecutionReport
from longflow.dataset.scheduling.worker_context import RendererConfig
from longflow.errors import LongflowError
from longflow.render.temp_directory import TempDirectory

LOOPBACK_HOST = "127.0.0.1"
SHUTDOWN_TIMEOUT_SECONDS = 60

_EVENT_ADAPTER: TypeAdapter[Event] = TypeAdapter(Event)


@contextmanager
def connect_client(worker_count: int | None, scheduler: str | Cluster | None) -> Iterator[Client]:
    """Yield a client of a new local cluster with `worker_count` processes, or else of `scheduler`."""
    with ExitStack() as stack:
        cluster = stack.enter_context(_start_local_cluster(worker_count)) if worker_count else scheduler
        try:
            client = stack.enter_context(Client(cluster, set_as_default=False))
        except (OSError, ValueError) as error:
            raise LongflowError(
                f"Cannot connect to a scheduler at {cluster}: {error}. Pass the address that `dask scheduler`"
                " prints, such as tcp://HOST:8786."
            ) from error
        yield client


def run_on_cluster(
    client: Client,
    jobs: Sequence[ClipJob],
    store_path: Location,
    renderer: RendererConfig,
    on_event: EventHandler,
) -> ExecutionReport:
    """Run `jobs` on the client's workers, then release what the run holds there."""
    run = dask_worker.ClusterRun(f"longflow-{secrets.token_hex(8)}", store_path, renderer)
    # Dask delivers (timestamp, payload).
    client.subscribe_topic(run.run_id, lambda entry: on_event(_EVENT_ADAPTER.validate_python(entry[1])))
    dispatcher = Dispatcher(client, run, jobs)
    try:
        return dispatcher.run_jobs()
    finally:
        # If the scheduler is unreachable, the workers close their sessions themselves.
        with suppress(OSError, RuntimeError):
            if client.status == "running":
                client.cancel(list(dispatcher.running_tasks))
                client.run(
                    dask_worker.end_run,
                    run.run_id,
                    on_error="ignore",
                    callback_timeout=SHUTDOWN_TIMEOUT_SECONDS,
                )


@contextmanager
def _start_local_cluster(worker_count: int) -> Iterator[LocalCluster]:
    """Start a cluster with temporary TLS keys; without them, any local user could run code on its workers."""
    thread_limits = {f"{library}_NUM_THREADS": "1" for library in ("OMP", "MKL", "OPENBLAS")}
    config = {
        # This replaces Dask's default, whose malloc setting slows large arrays.
        "distributed.nanny.pre-spawn-environ": thread_limits,
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
        "distributed.worker.profile.enabled": False,
    }
    with ExitStack() as stack:
        stack.callback(_restore_environment, dict(os.environ))  # a nanny modifies this process's environment
        temp_directory = stack.enter_context(closing(TempDirectory()))
        stack.enter_context(dask.config.set({**config, "temporary-directory": str(temp_directory.path)}))
        cluster = LocalCluster(
            n_workers=worker_count,
            host=LOOPBACK_HOST,
            security=True,
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": f"{LOOPBACK_HOST}:0"},  # it listens even with no dashboard
            preload=[dask_worker.__name__],
            memory_limit=0,  # Blender uses most of the memory, and Dask does not measure it
            silence_logs=logging.CRITICAL,
        )
        try:
            yield cluster
        finally:
            with suppress(TimeoutError):  # a killed worker that exits slowly must not mask the report
                cluster.close()


def _restore_environment(saved_environment: dict[str, str]) -> None:
    for name in os.environ.keys() - saved_environment.keys():
        del os.environ[name]
    os.environ.update(saved_environment)
