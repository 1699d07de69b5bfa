"""Both training commands under SIGKILL, SIGINT, SIGTERM, a full disk and a concurrent command."""

import json
import resource
import signal
import sys
from contextlib import contextmanager

import pytest
import torch

from longflow.flowtrain import stages
from longflow.training import checkpoints, trainer
from support.cli import invoke_cli
from support.flow import invoke_flowtrain
from support.processes import KILL_COUNT, hash_tree, kill_and_rerun
from support.synthetic import make_sliding_store
from support.trainers import PROGRAMS, count_logged_steps, make_cli_arguments, make_job_command


@pytest.fixture(scope="module")
def store_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "data"
    make_sliding_store(path, frames=4, gaps=(1, 2))
    return path


@contextmanager
def limit_file_size():
    """Make writes fail partway through a file, as on a full disk."""
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def snapshot_run(run_path):
    """Return the digest of every file, but for logs their records without timings."""
    snapshot = hash_tree(run_path)
    for log_path in run_path.glob("*.jsonl"):
        records = map(json.loads, log_path.read_text().splitlines())
        snapshot[log_path.name] = [record | {"seconds": None, "waiting": None} for record in records]
    return snapshot


@pytest.mark.parametrize("program", PROGRAMS)
def test_killed_command_resumes_from_its_checkpoint_to_identical_weights(store_path, tmp_path, program):
    checkpointed_logs = []

    def after_kill(run_path, output):
        for log_path in run_path.glob("*.jsonl"):
            checkpointed = content = log_path.read_bytes()
            if not log_path.with_suffix(".safetensors").exists():
                checkpoint_path = log_path.with_suffix(".checkpoint")
                checkpointed = content[
                    : torch.load(checkpoint_path)["log_size"] if checkpoint_path.exists() else 0
                ]
            assert content.count(b"\n") - checkpointed.count(b"\n") <= 1
            checkpointed_logs.append((log_path, checkpointed))
        print("Partial files:", [path.name for path in run_path.glob(".*partial*")], file=sys.stderr)

    def compare(run_path, reference_path):
        assert snapshot_run(run_path) == snapshot_run(reference_path)
        while checkpointed_logs:
            log_path, checkpointed = checkpointed_logs.pop()
            assert log_path.read_bytes().startswith(checkpointed)  # a repeated step would log another time

    kill_and_rerun(
        lambda run_path: make_job_command(
            "command", program, *make_cli_arguments(program, store_path, run_path)
        ),
        tmp_path,
        get_progress=count_logged_steps,
        after_kill=after_kill,
        compare=compare,
        kill_count=max(KILL_COUNT // 2, 1),
        seed=len(program),
        run_in_process=lambda run_path: invoke_cli(
            PROGRAMS[program], *make_cli_arguments(program, store_path, run_path)
        ),
    )


@pytest.mark.parametrize("program", PROGRAMS)
def test_run_resumes_after_signals_and_full_disk(store_path, tmp_path, monkeypatch, program):
    run_path, reference_path = tmp_path / "interrupted" / "run", tmp_path / "uninterrupted" / "run"
    phase = "stage0" if program == "flowtrain" else "finetune"

    def invoke_training(path=run_path, error=None):
        result = invoke_cli(PROGRAMS[program], *make_cli_arguments(program, store_path, path), error=error)
        assert not list(path.glob(".*partial*"))
        return result.stderr

    invoke_training(reference_path)
    monkeypatch.setattr(trainer, "CHECKPOINT_INTERVAL_SECONDS", 0)
    for signal_number in signal.SIGINT, signal.SIGTERM:
        signals = iter([0, signal_number])  # during the second checkpoint, so each attempt saves one step
        with monkeypatch.context() as patch:
            patch.setattr(
                checkpoints, "sync_file", lambda _, signals=signals: signal.raise_signal(next(signals))
            )
            invoke_training(error="Stopped")
    for owner, name in (checkpoints.Checkpoint, "save"), (trainer, "save_weights"):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, limit_file_size()(getattr(owner, name)))
            assert f"Resuming {phase} after step 2." in invoke_training(error="free disk space")
    assert f"Resuming {phase} after step 6." in invoke_training()
    assert snapshot_run(run_path) == snapshot_run(reference_path)


def test_concurrent_command_is_rejected_between_stages(store_path, tmp_path, monkeypatch):
    arguments, rejections = make_cli_arguments("flowtrain", store_path, tmp_path), []
    original_write_page = stages.write_page

    def write_page(*page_arguments):
        tree_before = hash_tree(tmp_path)
        monkeypatch.undo()
        rejections.append(invoke_flowtrain(*arguments, error="Another command is training"))
        assert hash_tree(tmp_path) == tree_before
        original_write_page(*page_arguments)

    monkeypatch.setattr(stages, "write_page", write_page)
    invoke_flowtrain(*arguments)
    assert len(rejections) == 1
