"""Running commands as subprocesses, and killing them at random points.

`LONGFLOW_KILLS=100 pytest --timeout 0` raises the number of kills in each test.
"""

import hashlib
import os
import random
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from unittest import mock

import psutil

KILL_COUNT = int(os.environ.get("LONGFLOW_KILLS", "2"))
MAX_KILLS_PER_JOB = 3
TIMEOUT_SECONDS = 900  # only a hang takes this long
ORPHAN_TIMEOUT_SECONDS = 60  # for an orphan to detect that its parent has exited
POLL_INTERVAL_SECONDS = 0.005


def make_command(program, *arguments):
    """Return the argument list for `longflow`, `flowtrain`, `vfi` or `torchrun` in this environment."""
    return [str(Path(sysconfig.get_path("scripts")) / program), *map(str, arguments)]


def wait_until(condition, description, timeout=TIMEOUT_SECONDS):
    """Poll `condition()` until it is true, and fail after `timeout` seconds."""
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"Timed out after {timeout} s waiting for {description}"
        time.sleep(POLL_INTERVAL_SECONDS)


class ManagedProcess:
    """A subprocess with `temp_directory` as its TMPDIR. Leaving the block kills it and its descendants."""

    def __init__(self, arguments, temp_directory, env=None, **popen_options):
        temp_directory.mkdir(parents=True, exist_ok=True)
        # A file, because an orphan would keep a pipe open.
        self._output_file = tempfile.TemporaryFile()  # noqa: SIM115 (closed in __exit__)
        self.process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=self._output_file,
            stderr=subprocess.STDOUT,
            env={**os.environ, "TMPDIR": str(temp_directory), **(env or {})},
            start_new_session=True,
            **popen_options,
        )
        self._session_ids = {self.process.pid}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._record_session_ids()
        for process in self.list_live_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self._output_file.close()

    @property
    def output(self):
        """Return stdout and stderr so far."""
        descriptor = self._output_file.fileno()
        return os.pread(descriptor, os.fstat(descriptor).st_size, 0).decode(errors="replace")

    def wait_for_condition(self, condition):
        """Wait until `condition()` is true, and return False if the process exited first."""
        wait_until(lambda: condition() or self.process.poll() is not None, "progress")
        return self.process.poll() is None

    def send_signal(self, signal_number):
        """Send a signal to the process, but not to its descendants."""
        self._record_session_ids()
        self.process.send_signal(signal_number)

    def wait_for_exit(self):
        """Wait for the process and all its descendants to exit, and return the exit code."""
        exit_code = self.process.wait(TIMEOUT_SECONDS)
        description = f"orphans to exit: {self.list_live_processes()}"
        wait_until(lambda: not self.list_live_processes(), description, ORPHAN_TIMEOUT_SECONDS)
        return exit_code

    def list_live_processes(self):
        """Return the process and its descendants, including orphans, that have not exited."""
        live_processes = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.NoSuchProcess):
                if os.getsid(pid) in self._session_ids and not _has_exited(psutil.Process(pid)):
                    live_processes.append(psutil.Process(pid))
        return live_processes

    def _record_session_ids(self):
        """An orphan keeps its session ID, but a descendant may have started a new session."""
        if self.process.poll() is None:
            for child in psutil.Process(self.process.pid).children(recursive=True):
                with suppress(OSError):
                    self._session_ids.add(os.getsid(child.pid))


def _has_exited(process):
    """A process appears as a zombie while its other threads still hold its files and locks."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1


def run_to_completion(arguments, temp_directory, env=None):
    """Run a command and return its output. It must succeed and leave no process or temporary file."""
    with ManagedProcess(arguments, temp_directory, env) as job:
        assert job.wait_for_exit() == 0, job.output
        assert not (leftovers := list_temp_files(temp_directory)), f"Temporary files remain: {leftovers}"
        return job.output


def list_temp_files(temp_directory):
    """List temporary files, except the compiler cache directory that PyTorch creates and never removes."""
    return [path for path in temp_directory.rglob("*") if not path.name.startswith("torchinductor_")]


def count_files(directory):
    """Count the files under `directory`, which may be changing."""
    return sum(len(names) for _, _, names in os.walk(directory))


def hash_tree(directory):
    """Map each relative path, including hidden ones, to the file's digest, or to None for a directory."""
    return {
        str(path.relative_to(directory)): hashlib.sha256(path.read_bytes()).digest()
        if path.is_file()
        else None
        for path in directory.rglob("*")
    }


def assert_same_trees(actual_directory, expected_directory):
    """Assert that two directories hold the same paths with the same contents."""
    actual, expected = hash_tree(actual_directory), hash_tree(expected_directory)
    assert expected, f"{expected_directory} is empty"
    assert not (differing_paths := sorted({path for path, _ in actual.items() ^ expected.items()})), (
        differing_paths
    )


def kill_and_rerun(
    make_arguments,
    directory,
    *,
    get_progress=count_files,
    after_kill=lambda output_path, log: None,
    compare=assert_same_trees,
    signal_number=signal.SIGKILL,
    kill_count=KILL_COUNT,
    seed=0,
    env=None,
    run_in_process=None,
):
    """Check that jobs that are killed `kill_count` times in total, and rerun, match an uninterrupted job.

    `make_arguments(output_path)` returns the command that writes to `output_path`, a new path under
    `directory`, which it may prepare. `get_progress(output_path)` returns a count that increases with the
    work, and must tolerate concurrent changes. Each kill follows a random count by up to one unit's duration.
    `after_kill(output_path, log)` then checks the partial output, and `compare(output_path, reference_path)`
    checks the final output. Return `reference_path`, the output of the uninterrupted job.

    `run_in_process(output_path)`, if set, runs the jobs that are not killed, which saves their import time.
    """
    rng, temp_directory = random.Random(seed), directory / "scratch"
    reference_path, output_path = directory / "uninterrupted" / "out", directory / "interrupted" / "out"
    reference_path.parent.mkdir(parents=True)
    if run_in_process:
        seconds = _time_in_process(run_in_process, reference_path, temp_directory)
        max_progress = get_progress(reference_path)
        seconds_per_unit = seconds / max_progress
    else:
        max_progress, seconds_per_unit = _run_reference_job(
            make_arguments(reference_path), temp_directory, env, lambda: get_progress(reference_path)
        )
    completed_kills = missed_kills = 0
    while completed_kills < kill_count:
        output_path.parent.mkdir()
        arguments = make_arguments(output_path)
        for _ in range(min(MAX_KILLS_PER_JOB, kill_count - completed_kills)):
            if (progress := get_progress(output_path)) >= max_progress:
                break
            threshold = rng.randint(progress + 1, max_progress)
            with ManagedProcess(arguments, temp_directory, env) as job:
                if job.wait_for_condition(lambda threshold=threshold: get_progress(output_path) >= threshold):
                    time.sleep(rng.random() * seconds_per_unit)
                    job.send_signal(signal_number)
                exit_code = job.wait_for_exit()
                if exit_code == 0:
                    missed_kills += 1
                    break
                assert "Traceback" not in job.output, job.output
                assert signal_number != signal.SIGKILL or exit_code == -signal.SIGKILL, job.output
                completed_kills += 1
                print(
                    f"Kill {completed_kills} at {get_progress(output_path)}/{max_progress}", file=sys.stderr
                )
                after_kill(output_path, job.output)
        if run_in_process:
            _time_in_process(run_in_process, output_path, temp_directory)
        else:
            run_to_completion(arguments, temp_directory, env)
        compare(output_path, reference_path)
        shutil.rmtree(output_path.parent)
        assert missed_kills <= 5 + kill_count, "The job exits before it can be killed; make it longer"
    return reference_path


def _time_in_process(run_job, output_path, temp_directory):
    """Return the duration of `run_job(output_path)`, which must leave no process or temporary file."""
    temp_directory.mkdir(exist_ok=True)
    initial_children, start_time = set(psutil.Process().children()), time.monotonic()
    with mock.patch.object(tempfile, "tempdir", str(temp_directory)):
        run_job(output_path)
    assert set(psutil.Process().children()) <= initial_children
    assert not list_temp_files(temp_directory)
    return time.monotonic() - start_time


def _run_reference_job(arguments, temp_directory, env, get_progress):
    """Run an uninterrupted job. Return its maximum progress and the mean seconds between increments."""
    first_seen_times = {}

    def record_progress():
        first_seen_times.setdefault(get_progress(), time.monotonic())

    record_progress()
    with ManagedProcess(arguments, temp_directory, env) as job:
        job.wait_for_condition(record_progress)
        assert job.wait_for_exit() == 0, job.output
    times = list(first_seen_times.values())[1:]
    assert len(times) > 1, f"Observed {len(times)} progress increments; timing a kill needs at least 2"
    return max(first_seen_times), (times[-1] - times[0]) / (len(times) - 1)
