"""Rendering and labelling on a real Dask cluster, restricted to loopback."""

import os
import shutil
import signal
import socket

import dask.config
import numpy as np
import psutil
import pytest

from longflow.app.cli import main
from longflow.dataset import View, open_store
from longflow.dataset.generate import render
from longflow.dataset.labelling.pairs import label_store
from longflow.dataset.scheduling.dispatcher import Dispatcher
from longflow.runtime.thread_pool import CPU_COUNT
from longflow.scenes import AssetDirectories
from support.cli import invoke_cli
from support.dask_cluster import LOOPBACK_HOSTS, DaskCluster, create_loopback_environment
from support.processes import ManagedProcess, assert_same_trees, list_temp_files
from support.render_project import (
    RENDER_OPTIONS,
    list_staged_frames,
    make_render_arguments,
    make_render_command,
)


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    directory = tmp_path_factory.mktemp("loopback")
    yield create_loopback_environment(directory)
    assert not [path.read_text() for path in directory.glob("*.blocked")]


@pytest.fixture(autouse=True)
def restrict_sockets_to_loopback(monkeypatch):
    """Apply the restriction of `env` to the clients that run in this process."""
    blocked_addresses = []

    def restrict(method):
        def call_if_loopback(self, *arguments):
            if isinstance(address := arguments[-1], tuple) and address[0] not in LOOPBACK_HOSTS:
                blocked_addresses.append(address)
                raise PermissionError(f"{address} is not a loopback address")
            return method(self, *arguments)

        return call_if_loopback

    for name in ("connect", "connect_ex", "bind", "sendto"):
        monkeypatch.setattr(socket.socket, name, restrict(getattr(socket.socket, name)))
    yield
    assert not blocked_addresses


@pytest.fixture(scope="module")
def cluster(env, tmp_path_factory):
    with DaskCluster(tmp_path_factory.mktemp("cluster"), env) as cluster:
        yield cluster


def test_input_files_are_transferred_to_workers(project, cluster, spy, env, tmp_path):
    directories = {kind: str(project.directory / kind) for kind in ("textures", "models")}
    scenes = project.cloth_scene, project.gltf_model, "clutter"
    render(
        scenes,
        tmp_path / "expected",
        frames=2,
        eyes=1,
        assets=AssetDirectories(**directories),
        **RENDER_OPTIONS,
    )
    cluster.scale_workers(0)
    options = ["--frames=2", "--eyes=1", f"--scheduler={cluster.address}"]
    options += [f"--{kind}={path}" for kind, path in directories.items()]
    with ManagedProcess(
        make_render_command(tmp_path / "out", spy, *scenes, *options), tmp_path / "tmp", env
    ) as job:
        assert job.wait_for_condition(lambda: "Waiting for workers" in job.output), job.output
        project.directory.rename(tmp_path / "hidden")
        try:
            cluster.scale_workers(2)
            assert job.wait_for_exit() == 0, job.output
        finally:
            (tmp_path / "hidden").rename(project.directory)
        assert "Missing" not in job.output
    assert not list_temp_files(tmp_path / "tmp")
    assert_same_trees(tmp_path / "out", tmp_path / "expected")


def test_simulation_split_across_workers_equals_single_process(project, cluster, spy, tmp_path):
    flow = open_store(project.reference_store)["cloth"].flow(View(0, 4), View(0, 5))
    assert len(np.unique(flow[..., 0].round(1))) > 10  # the cloth deforms
    cluster.scale_workers(2)
    out = tmp_path / "out"
    invoke_cli(main, *make_render_arguments(out, spy, project.cloth_scene, "--scheduler", cluster.address))
    assert_same_trees(out, project.reference_store)
    assert sorted(spy.list_requested_frames()) == [f"cloth-{index}" for index in range(6)]
    thread_counts = {request.pid: request.thread_count for request in spy.read_requests()}
    assert len(thread_counts) == 2
    assert sum(thread_counts.values()) <= max(CPU_COUNT, 2)
    cluster.wait_until_clean()


def test_labels_split_across_workers_equal_single_process(project, cluster, tmp_path):
    cluster.scale_workers(2)
    out, expected = (
        shutil.copytree(project.reference_store, tmp_path / name) for name in ("out", "expected")
    )
    label_store(open_store(expected), [3, 5])
    result = invoke_cli(main, "label", out, "--gaps", "3,5", "--scheduler", cluster.address)
    assert "16/16 pairs" in result.output
    assert_same_trees(out, expected)


def test_killed_client_and_lost_worker_lose_only_frames_in_progress(project, cluster, spy, env, tmp_path):
    cluster.scale_workers(2)
    out, fault_trigger = tmp_path / "out", spy.inject_fault("sleep cloth-4")
    command = make_render_command(out, spy, project.cloth_scene, "--scheduler", cluster.address)
    with ManagedProcess(command, tmp_path / "tmp", env) as job:
        assert job.wait_for_condition(lambda: len(list_staged_frames(out / "cloth")) == 4), job.output
        job.send_signal(signal.SIGKILL)
        job.wait_for_exit()
    cluster.wait_until_clean()
    spy.clear_requests()
    with ManagedProcess(command, tmp_path / "tmp", env) as job:
        assert job.wait_for_condition(spy.read_requests), job.output
        worker_pid = psutil.Process(spy.read_requests()[0].pid).ppid()
        os.kill(worker_pid, signal.SIGKILL)
        assert job.wait_for_condition(lambda: len(spy.read_requests()) == 2), job.output
        fault_trigger.unlink()
        assert job.wait_for_exit() == 1
        assert "All clips are finished" in job.output
        assert "was lost while processing cloth" in job.output
    assert spy.list_requested_frames() == ["cloth-4", "cloth-4", "cloth-5"]
    assert_same_trees(out, project.reference_store)
    cluster.wait_until_clean()


def test_worker_reports_inaccessible_store(project, cluster, tmp_path, monkeypatch):
    cluster.scale_workers(1)
    out, run_jobs = shutil.copytree(project.reference_store, tmp_path / "out"), Dispatcher.run_jobs

    def hide_store_and_run_jobs(dispatcher):
        out.rename(tmp_path / "hidden")
        return run_jobs(dispatcher)

    monkeypatch.setattr(Dispatcher, "run_jobs", hide_store_and_run_jobs)
    result = invoke_cli(main, "label", out, "--gaps", 3, "--scheduler", cluster.address, exit_code=1)
    assert f"Cannot access {out}" in result.stderr


def test_local_workers_write_identical_bytes_and_report_invalid_scene(project, spy, env, tmp_path):
    (tmp_path / "broken.blend").write_bytes(b"not a scene")
    scenes = tmp_path / "broken.blend", project.cloth_scene
    with ManagedProcess(
        make_render_command(tmp_path / "out", spy, *scenes, "--workers", 2), tmp_path / "tmp", env
    ) as job:
        assert job.wait_for_exit() == 1
        assert "1 of 2 clips failed.\nbroken: " in job.output
    assert len({request.pid for request in spy.read_requests()}) > 1
    assert_same_trees(tmp_path / "out", project.reference_store)
    assert not list((tmp_path / "tmp").iterdir())


def test_sigint_stops_local_workers_without_traceback(project, spy, env, tmp_path):
    spy.inject_fault("sleep cloth-0")
    command = make_render_command(tmp_path / "out", spy, project.cloth_scene, "--workers", 1)
    with ManagedProcess(command, tmp_path / "tmp", env) as job:
        assert job.wait_for_condition(spy.read_requests), job.output
        os.killpg(job.process.pid, signal.SIGINT)
        assert job.wait_for_exit() == 130, job.output
        assert "Traceback" not in job.output
    assert not list((tmp_path / "tmp").iterdir())


def test_unreachable_scheduler_error_names_address(tmp_path):
    with socket.socket() as non_listening, dask.config.set({"distributed.comm.timeouts.connect": "0.2s"}):
        non_listening.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{non_listening.getsockname()[1]}"
        result = invoke_cli(main, "render", "--out", tmp_path / "out", "--scheduler", address, exit_code=1)
    assert f"Cannot connect to a scheduler at {address}" in result.stderr
    assert "Traceback" not in result.output
