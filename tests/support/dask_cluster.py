"""A real Dask scheduler and workers on loopback, each with its own temporary directory."""

import json
import os
import signal
from contextlib import ExitStack
from itertools import count

from support.processes import ManagedProcess, make_command, wait_until

LOOPBACK_HOSTS = ("127.0.0.1", "::1")
# Python runs this at startup. It blocks and logs any other address before the socket uses it.
SITECUSTOMIZE = f"""
import socket, sys

def block_other_hosts(event, arguments):
    if event in ("socket.connect", "socket.bind", "socket.sendto") and isinstance(arguments[1], tuple):
        if arguments[1][0] not in {LOOPBACK_HOSTS}:
            with open(__file__ + ".blocked", "a") as log:
                print(event, arguments[1], sys.argv, file=log)
            raise PermissionError(f"{{arguments[1]}} is not a loopback address")

sys.addaudithook(block_other_hosts)
"""
LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
# The tests do not read Dask's profiles and metrics, and sampling them costs CPU time while idle.
MONITORING_DISABLED = {
    "DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED": "False",
    "DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL": "500ms",
    "DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL": "10s",
    "DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES": "[]",
    "DASK_DISTRIBUTED__WORKER__HTTP__ROUTES": "[]",
}


def create_loopback_environment(directory):
    """Return environment variables that restrict a Python subprocess to loopback addresses."""
    (directory / "sitecustomize.py").write_text(SITECUSTOMIZE)
    return {"PYTHONPATH": os.pathsep.join(filter(None, [str(directory), os.environ.get("PYTHONPATH")]))}


class DaskCluster(ExitStack):
    """A context manager that runs `dask scheduler` at `address`, initially without workers."""

    def __init__(self, directory, env):
        super().__init__()
        self._directory, self._env = directory, env | MONITORING_DISABLED
        self._workers, self._worker_ids = [], count()

    def __enter__(self):
        info_path = self._directory / "scheduler.json"
        command = make_command(
            "dask", "scheduler", *LOOPBACK_OPTIONS, "--port", 0, "--scheduler-file", info_path
        )
        scheduler = self.enter_context(ManagedProcess(command, self._directory / "scheduler", self._env))
        assert scheduler.wait_for_condition(
            lambda: info_path.exists() and info_path.read_text().endswith("}")
        )
        self.address = json.loads(info_path.read_text())["address"]
        return self

    def scale_workers(self, worker_count):
        """Start or terminate workers until `worker_count` are registered."""
        self._workers = [worker for worker in self._workers if worker.process.poll() is None]
        for worker in self._workers[worker_count:]:
            worker.send_signal(signal.SIGTERM)
            worker.wait_for_exit()
        del self._workers[worker_count:]
        while len(self._workers) < worker_count:
            self._workers.append(self._start_worker())
        for worker in self._workers:
            assert worker.wait_for_condition(lambda worker=worker: "Registered to" in worker.output), (
                worker.output
            )

    def wait_until_clean(self):
        """Wait until no worker has a child process or a longflow temporary directory."""

        def is_clean():
            has_children = any(
                process.pid != worker.process.pid
                for worker in self._workers
                for process in worker.list_live_processes()
            )
            return not has_children and not any(self._directory.glob("worker-*/longflow-*"))

        wait_until(is_clean, "the workers to clean up", 120)

    def _start_worker(self):
        directory = self._directory / f"worker-{next(self._worker_ids)}"
        command = make_command(
            "dask", "worker", self.address, *LOOPBACK_OPTIONS, "--no-nanny", "--memory-limit", 0
        )
        return self.enter_context(ManagedProcess(command, directory, self._env, cwd=directory))
