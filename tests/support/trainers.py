"""Small jobs for both trainers, which tests run as subprocesses."""

import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from longflow.errors import LongflowError
from longflow.flowtrain import cli as flow_cli
from longflow.flowtrain.config import LossConfig
from longflow.flowtrain.data.sampler import StageSampler
from longflow.flowtrain.stages import train_stages
from longflow.training import Schedule, checkpoints, distributed, joined, trainer
from longflow.training.optimizer import Optimizer
from longflow.vfi import cli as vfi_cli
from longflow.vfi import finetuning, initialization
from longflow.vfi.presets import SMOKE
from support.flow import QUICK_TRAINING_CONFIG, TINY_NETWORK_CONFIG, save_network
from support.vfi import make_untrained_prior, randomize_weights

PROGRAMS = {"flowtrain": flow_cli.main, "vfi": vfi_cli.main}
STEPS = 6
# Like the real commands, it reduces garbage collection before the imports, which makes them faster.
JOB_SCRIPT = f"""
import sys
from longflow.click_utils import reduce_gc_frequency
reduce_gc_frequency()
sys.path.insert(0, {str(Path(__file__).parents[1])!r})
from support.trainers import JOBS
JOBS[sys.argv[1]](*sys.argv[2:])
"""


def make_cli_arguments(program, store_path, run_path):
    """Return the arguments that train two flow stages, or interpolation with a flow prior."""
    subcommand = ["stage", "--k", "0,1"]
    if program == "vfi":
        prior_path = save_network(make_untrained_prior(), store_path.parent / "prior.safetensors")
        subcommand = ["finetune", "--prior-mode", "both", "--flow-prior", prior_path]
    options = ["--data", store_path, "--run", run_path, "--preset", "smoke", "--steps", STEPS]
    return list(map(str, [*subcommand, *options, "--device", "cpu"]))


def make_job_command(job_name, *arguments):
    """Return the command that runs one of `JOBS`."""
    return [sys.executable, "-c", JOB_SCRIPT, job_name, *map(str, arguments)]


def count_logged_steps(run_path):
    """Count the training steps in all logs of a run."""
    return sum(log_path.read_bytes().count(b'"losses"') for log_path in run_path.glob("*.jsonl"))


def record_steps(store_path, directory, batch_size, hardware):
    """Return the loss and gradient of each step of both trainers, at a rate too low to change weights."""
    schedule, steps = Schedule(2, batch_size, 1e-30), {}
    original_step, network_class = Optimizer.step, initialization.EmaVfi

    def record_step(optimizer, loss, gradients, learning_rate):
        flat_gradient = torch.cat([gradient.flatten() for gradient in gradients if gradient is not None])
        steps[f"step {len(steps)}"] = loss, flat_gradient
        return original_step(optimizer, loss, gradients, learning_rate)

    flow_config = replace(
        QUICK_TRAINING_CONFIG,
        schedule=schedule,
        loss=LossConfig(matching=1, upsample_every_iteration=False),
        network=replace(TINY_NETWORK_CONFIG, refinements=1),
    )
    vfi_config = replace(SMOKE, schedule=schedule, balanced=True, validation_triplets=1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Optimizer, "step", record_step)
        patch.setattr(initialization, "EmaVfi", lambda config: randomize_weights(network_class(config)))
        train_stages([store_path], directory / "flow", [0, 1], flow_config, hardware=hardware)
        finetuning.finetune(
            store_path,
            directory / "vfi",
            vfi_config,
            prior_mode="both",
            flow_prior=directory / "flow",
            hardware=hardware,
        )
    return steps


def _save_steps(store_path, directory):
    with joined("fp32", "cpu") as hardware:
        steps = record_steps(store_path, Path(directory), 2, hardware)
        torch.save((steps, torch.get_num_threads()), Path(directory) / f"{distributed.get_rank()}.pt")


def _run_with_slow_checkpoints(program, *arguments):
    """Write a checkpoint at every step, slowly enough that kills often interrupt one."""
    trainer.CHECKPOINT_INTERVAL_SECONDS = 0
    checkpoints.sync_file = lambda path: time.sleep(0.05)
    PROGRAMS[program](arguments)


def _fail_on_rank_1(*arguments):
    original_draw_sample = StageSampler.draw_sample

    def draw_sample(sampler, rng):
        if distributed.get_rank() == 1:
            raise LongflowError("Cannot read a shard.")
        return original_draw_sample(sampler, rng)

    StageSampler.draw_sample = draw_sample
    flow_cli.main(arguments)


JOBS = {"steps": _save_steps, "command": _run_with_slow_checkpoints, "fail": _fail_on_rank_1}
