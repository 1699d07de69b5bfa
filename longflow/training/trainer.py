"""The training loop. On a CPU, a resumed run gives bit-identical weights to an uninterrupted run."""

import json
import logging
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, nullcontext
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from longflow.config import to_dict
from longflow.errors import LongflowError
from longflow.io.resume import diff_settings
from longflow.io.run_directory import RunDirectory
from longflow.io.weights import save_weights
from longflow.progress import track_progress
from longflow.runtime.compilation import enable_compilation
from longflow.runtime.cuda_graph import CudaGraphFunction
from longflow.runtime.devices import DeviceConfig
from longflow.runtime.malloc import retain_freed_memory
from longflow.training import distributed
from longflow.training.checkpoints import Checkpoint, sync_file
from longflow.training.data_loader import Sampler, TrainingBatch, iterate_batches, list_samplers
from longflow.training.optimizer import Optimizer
from longflow.training.run_writer import lock_run, register_phase
from longflow.training.schedule import Schedule
from longflow.training.wait_timer import WaitTimer
from longflow.training_record import get_training_record

logger = logging.getLogger(__name__)

CHECKPOINT_INTERVAL_SECONDS = 60.0
MAX_LOG_INTERVAL_STEPS = 25
MAX_CONSECUTIVE_SKIPS = 10

LogCallback = Callable[[Mapping[str, Any]], None]
"""Receives each log record as it is written."""
GradientFunction = Callable[[TrainingBatch], tuple[dict[str, Tensor], list[Tensor | None]]]
"""Maps a batch to its losses and the gradients of the trainable parameters, averaged over processes."""


class TrainingTask(Protocol):
    """A network with its data and losses. Only its sampler may be random: no RNG state is checkpointed."""

    @property
    def network(self) -> nn.Module:
        """Return the module to save. Its parameters that require gradients are trained."""

    @property
    def config(self) -> Mapping[str, Any]:
        """Return the JSON data that rebuilds the network, for the weights file."""

    @property
    def settings(self) -> Mapping[str, Any]:
        """Return all that determines the result, as JSON data. Resuming with other settings is rejected."""

    @property
    def sampler(self) -> Sampler | Sequence[Sampler]:
        """Return the source of the batches, or several that the steps use in rotation."""

    def compute_losses(self, batch: TrainingBatch) -> Mapping[str, Tensor]:
        """Return scalars to log, of which `loss` is minimized. Runs under autocast, in a CUDA graph on a GPU.

        They are averaged over processes, so a divisor that depends on the samples needs `all_reduce_mean`.
        """

    def validate(self) -> Mapping[str, Any]:
        """Return the metrics of the trained network, as JSON data."""


def train(
    task: TrainingTask,
    schedule: Schedule,
    run: RunDirectory,
    phase: str,
    hardware: DeviceConfig,
    on_log: LogCallback | None = None,
    *,
    compiled_modules: Sequence[nn.Module] = (),
) -> Path:
    """Train `phase`, resuming it or skipping it if `run` holds earlier work, and return its weights path.

    `compiled_modules` are the parts of the network that `schedule.compile` applies to.
    """
    weights_path = run.get_weights_path(phase)
    global_batch_size = schedule.batch_size * distributed.get_world_size()
    settings = {**task.settings, "schedule": to_dict(schedule) | {"batch_size": global_batch_size}}

    def write_record(record: Mapping[str, Any]) -> None:
        if distributed.is_main_process():
            with run.get_log_path(phase).open("a", encoding="utf-8") as file:
                file.write(json.dumps(record) + "\n")
            if on_log is not None:
                on_log(record)

    def validate_and_save(step_count: int) -> None:
        with torch.no_grad():
            metrics = task.validate()
        write_record({"step": step_count, "scores": metrics})
        notes = {"settings": settings, "scores": metrics, **get_training_record(task.network).to_notes()}
        save_weights(weights_path, task.network, run.kind, task.config, notes)
        sync_file(weights_path)  # before the checkpoint is deleted

    if differences := diff_settings(distributed.run_on_main_process(lambda: settings), settings):
        raise LongflowError(
            f"The settings of rank {distributed.get_rank()} differ from those of rank 0: {differences[0]}."
        )
    with lock_run(run):
        distributed.run_on_main_process(lambda: register_phase(run, phase, settings))
        if distributed.run_on_main_process(weights_path.exists):
            logger.info("%s is already finished: %s", phase, weights_path)
        else:
            task.network.to(hardware.device).train()
            step_count = _run_steps(task, schedule, run, phase, hardware, write_record, compiled_modules)
            task.network.eval()
            distributed.run_on_main_process(lambda: validate_and_save(step_count))
        distributed.run_on_main_process(lambda: run.get_checkpoint_path(phase).unlink(missing_ok=True))
    return weights_path


def make_gradient_function(
    task: TrainingTask, hardware: DeviceConfig, compiled_modules: Sequence[nn.Module] | None = None
) -> GradientFunction:
    """Return the forward and backward pass of `task`, which is captured as a CUDA graph on a GPU.

    Unless `compiled_modules` is None, those modules and the `compilable` functions run compiled.
    """
    parameters = list(task.network.parameters())

    def compute_gradients(batch: TrainingBatch) -> tuple[dict[str, Tensor], list[Tensor | None]]:
        compilation = nullcontext() if compiled_modules is None else enable_compilation(compiled_modules)
        with hardware.autocast(), compilation:
            losses = task.compute_losses(batch)
        losses["loss"].backward()
        gradients = [parameter.grad for parameter in parameters if parameter.requires_grad]
        task.network.zero_grad()
        detached_losses = {name: loss.detach() for name, loss in losses.items()}
        distributed.all_reduce_mean_inplace(
            [*detached_losses.values(), *(gradient for gradient in gradients if gradient is not None)]
        )
        return detached_losses, gradients

    return CudaGraphFunction(compute_gradients, task.network)


def train_step(
    compute_gradients: GradientFunction, batch: TrainingBatch, optimizer: Optimizer, learning_rate: float
) -> tuple[dict[str, Tensor], Tensor]:
    """Return the losses and whether the step was skipped as non-finite, without synchronizing with a GPU."""
    losses, gradients = compute_gradients(batch)
    return losses, optimizer.step(losses["loss"], gradients, learning_rate)


def _run_steps(
    task: TrainingTask,
    schedule: Schedule,
    run: RunDirectory,
    phase: str,
    hardware: DeviceConfig,
    write_record: LogCallback,
    compiled_modules: Sequence[nn.Module],
) -> int:
    """Train until the schedule is finished, and return the total number of steps."""
    is_compiled = schedule.is_compiled_on(hardware.device)
    gradient_functions = [  # a CUDA graph has fixed shapes
        make_gradient_function(task, hardware, compiled_modules if is_compiled else None)
        for _ in list_samplers(task.sampler)
    ]
    optimizer = Optimizer(task.network, schedule)
    checkpoint = Checkpoint(run, phase, task.network, optimizer)
    step, elapsed_seconds = checkpoint.restore()
    if schedule.is_finished(step, elapsed_seconds):
        return step
    step_count = schedule.steps if schedule.time_limit is None else None
    log_interval = min(max(schedule.steps // 50, 1), MAX_LOG_INTERVAL_STEPS)
    step_results: list[tuple[dict[str, Tensor], Tensor]] = []
    consecutive_skips, wait_timer, progress_note = 0, WaitTimer(hardware.device), ""
    checkpoint_time = time.monotonic()
    start_time, steps = checkpoint_time - elapsed_seconds, range(step, step_count or sys.maxsize)
    with (
        track_progress(phase, step_count, "steps", step) as advance,
        retain_freed_memory(),
        closing(iterate_batches(task.sampler, schedule, steps, hardware.device)) as batches,
    ):
        for batch in wait_timer.track(batches):
            compute_gradients = gradient_functions[step % len(gradient_functions)]
            learning_rate = schedule.get_learning_rate(step, elapsed_seconds)
            step_results.append(train_step(compute_gradients, batch, optimizer, learning_rate))
            step, elapsed_seconds = step + 1, time.monotonic() - start_time
            if schedule.time_limit is not None:  # all processes must use the same rate and stop together
                elapsed_seconds = distributed.run_on_main_process(lambda: time.monotonic() - start_time)
            is_finished = schedule.is_finished(step, elapsed_seconds)
            if step % log_interval == 0 or is_finished:
                losses, skipped_count = _summarize_steps(step_results)
                consecutive_skips = 0 if losses else consecutive_skips + skipped_count
                if consecutive_skips >= min(MAX_CONSECUTIVE_SKIPS, schedule.steps):
                    raise LongflowError(
                        f"{phase} diverged: the {consecutive_skips} steps up to step {step} had a non-finite "
                        "loss or gradient. Lower the learning rate, or check the data."
                    )
                if schedule.time_limit is None:  # the summary has waited for the GPU
                    elapsed_seconds = time.monotonic() - start_time
                write_record(
                    {
                        "step": step,
                        "seconds": round(elapsed_seconds, 3),
                        "waiting": round(wait_timer.pop_seconds(), 3),
                        "learning_rate": learning_rate,
                        "skipped": skipped_count,
                        "losses": losses,
                    }
                )
                step_results = []
                progress_note = f"loss {losses['loss']:.4g}" if losses else "loss not finite"
                is_checkpoint_due = time.monotonic() - checkpoint_time >= CHECKPOINT_INTERVAL_SECONDS
                if (is_checkpoint_due or is_finished) and distributed.is_main_process():
                    checkpoint.save(step, elapsed_seconds)
                    checkpoint_time = time.monotonic()
            advance(progress_note)
            if is_finished:
                break
    return step


def _summarize_steps(step_results: list[tuple[dict[str, Tensor], Tensor]]) -> tuple[dict[str, float], int]:
    """Return the mean losses of the applied steps and the number skipped. This synchronizes with a GPU."""
    skip_flags = torch.stack([skipped for _, skipped in step_results]).tolist()
    applied = [losses for (losses, _), skipped in zip(step_results, skip_flags, strict=True) if not skipped]
    means = {
        name: torch.stack([losses[name] for losses in applied if name in losses]).float().mean().item()
        for name in dict.fromkeys(name for losses in applied for name in losses)
    }
    return means, sum(skip_flags)
