"""Both trainers under torchrun, with two processes on the loopback interface."""

import json
import signal
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from longflow.dataset import Labels, Status
from longflow.errors import LongflowError
from longflow.io.run_directory import RunDirectory
from longflow.runtime import thread_pool
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.training import distributed
from support import synthetic
from support.flow import invoke_flowtrain
from support.processes import ManagedProcess, make_command
from support.trainers import STEPS, count_logged_steps, make_cli_arguments, make_job_command, record_steps


def start_torchrun(worker_command, directory):
    loopback_options = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    command = make_command(
        "torchrun", *loopback_options, "--nproc-per-node=2", "--no-python", "--", *worker_command
    )
    return ManagedProcess(command, directory / "temp", {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})


@pytest.fixture(scope="module")
def store_path(tmp_path_factory):
    """Each view has a different fraction of unknown pixels, so that the ranks' valid counts differ."""
    rng = np.random.default_rng(0)

    def make_partial_labels(flow, status):
        unknown_columns = np.s_[:, : rng.integers(flow.shape[1])]
        flow[unknown_columns], status[unknown_columns] = np.nan, Status.UNKNOWN
        return Labels.from_status(flow, status)

    path = tmp_path_factory.mktemp("torchrun") / "data"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(synthetic, "Labels", SimpleNamespace(from_status=make_partial_labels))
        synthetic.make_sliding_store(path, frames=4, gaps=(1, 2))
    return path


def test_two_ranks_match_the_gradients_of_one_with_double_batch_size(store_path, tmp_path):
    with start_torchrun(make_job_command("steps", store_path, tmp_path), tmp_path) as torchrun:
        assert torchrun.wait_for_exit() == 0, torchrun.output
    (rank0_steps, thread_count), (rank1_steps, _) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert thread_count == max(thread_pool.CPU_COUNT // 2, 1)
    torch.testing.assert_close(rank0_steps, rank1_steps, rtol=0, atol=0)

    expected_steps = record_steps(store_path, tmp_path / "single", 4, select_device_config("fp32", "cpu"))
    assert len(expected_steps) == len(rank0_steps) == 6  # two steps each of two stages and of interpolation
    for name, (expected_loss, expected_gradient) in expected_steps.items():
        loss, gradient = rank0_steps[name]
        assert loss.item() == pytest.approx(expected_loss.item(), rel=1e-5), name
        assert (gradient - expected_gradient).norm() < 1e-3 * expected_gradient.norm(), name
    for directory in tmp_path, tmp_path / "single":
        for run_name in "flow", "vfi":
            phases = json.loads((directory / run_name / "run.json").read_text())["phases"]
            assert {settings["schedule"]["batch_size"] for settings in phases.values()} == {4}


def test_killed_torchrun_leaves_no_orphans_and_resumes_with_rank_0_output_only(store_path, tmp_path):
    run = RunDirectory(tmp_path / "run", "flow")
    arguments = make_cli_arguments("flowtrain", store_path, run.path)
    with start_torchrun(make_job_command("command", "flowtrain", *arguments), tmp_path) as killed:
        assert killed.wait_for_condition(lambda: count_logged_steps(run.path) >= 2), killed.output
        killed.send_signal(signal.SIGKILL)
        killed.wait_for_exit()
    assert not run.get_weights_path("stage1").exists()
    result = invoke_flowtrain(*arguments, error="schedule.batch_size was 4, now 2")
    assert "total over all processes" in result.stderr

    with start_torchrun(make_command("flowtrain", *arguments), tmp_path) as resumed:
        assert resumed.wait_for_exit() == 0, resumed.output
        for text in "with 2 processes", "Stage 1, EPE", f"{run.get_weights_path('stage1')}\n":
            assert resumed.output.count(text) == 1, resumed.output
    for phase in "stage0", "stage1":
        assert [record["step"] for record in run.read_log(phase)] == [*range(1, STEPS + 1), STEPS]


@pytest.mark.parametrize("failing_ranks", ["rank 1", "all"])
def test_error_stops_all_ranks_with_one_message(store_path, tmp_path, failing_ranks):
    if failing_ranks == "all":
        command, message = make_command("vfi", "finetune", "--data", tmp_path / "absent"), "absent"
    else:
        command = make_job_command("fail", *make_cli_arguments("flowtrain", store_path, tmp_path / "run"))
        message = "Cannot read a shard"
    with start_torchrun(command, tmp_path) as torchrun:
        assert torchrun.wait_for_exit() != 0
        (error_line,) = (line for line in torchrun.output.splitlines() if line.startswith("Error: "))
        assert message in error_line
        assert "Stopped" not in torchrun.output
        assert torchrun.output.count("Traceback") <= 1  # torchrun's, which lists the exit codes


def test_each_rank_gets_a_separate_gpu(monkeypatch):
    def assign_to_last_rank(device, process_count):
        monkeypatch.setattr(distributed, "_get_local_world_size", lambda: process_count)
        monkeypatch.setenv("LOCAL_RANK", str(process_count - 1))
        return str(distributed._assign_local_gpu(DeviceConfig(torch.device(device), "bf16")).device)

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    assert assign_to_last_rank("cuda", 1) == "cuda:0"
    assert assign_to_last_rank("cuda", 3) == "cuda:2"
    assert assign_to_last_rank("cuda:1", 1) == "cuda:1"
    for device, process_count in ("cuda", 4), ("cuda:1", 2):
        with pytest.raises(LongflowError, match="need a GPU each"):
            assign_to_last_rank(device, process_count)
