"""The longflow worker of flow_speed.py. Each measurement is a separate process, to isolate peak memory.

usage: flow_worker.py predict|train REPORT_PATH DEVICE WEIGHTS PRECISION [ARGUMENT ...]
"""

import copy
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import torch
from timing import write_timing_report

from longflow.flowtrain.config import PAPER
from longflow.flowtrain.network import load_network
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.training.objective import compute_flow_losses
from longflow.images import read_pixels
from longflow.runtime.devices import select_device_config
from longflow.runtime.malloc import retain_freed_memory
from longflow.training.optimizer import Optimizer
from longflow.training.trainer import make_gradient_function, train_step


def prepare_prediction(network, hardware, iterations, first_path, second_path):
    """Return a function that predicts the flow of one image pair."""
    predictor = FlowPredictor(network, hardware, int(iterations))
    images = read_pixels(first_path), read_pixels(second_path)
    predictor(*(image[:32, :32] for image in images))  # loads the compiled kernels
    return lambda: predictor(*images)


def prepare_training(network, hardware, width, height, batch_size, use_teacher):
    """Return a function that runs one step of the `paper` preset on a random batch."""
    network.to(hardware.device).train()
    teacher = copy.deepcopy(network) if use_teacher == "True" else None
    task = SimpleNamespace(
        network=network, compute_losses=lambda batch: compute_flow_losses(network, teacher, batch, PAPER)
    )
    compute_gradients, optimizer = make_gradient_function(task, hardware), Optimizer(network, PAPER.schedule)
    shape = int(batch_size), int(height), int(width)
    feature_pixel_count = shape[1] * shape[2] // network.config.scale**2
    query_indices = torch.randperm(feature_pixel_count)[: PAPER.loss.rows].repeat(shape[0], 1)
    batch = {
        "source": torch.randint(256, (*shape, 3), dtype=torch.uint8),
        "flow": torch.randn(*shape, 2),
        "distance": torch.rand(shape) * 500,
        "query_indices": query_indices,
    }
    for view_name in ("target", "intermediate") if teacher else ("target",):
        batch[view_name] = torch.randint(256, (*shape, 3), dtype=torch.uint8)
        batch[f"{view_name}_query_flow"] = torch.randn(*query_indices.shape, 2)
        batch[f"{view_name}_query_match"] = torch.ones_like(query_indices, dtype=torch.bool)
    batch = {name: tensor.to(hardware.device) for name, tensor in batch.items()}

    def run_step():
        _, is_skipped = train_step(compute_gradients, batch, optimizer, PAPER.schedule.learning_rate)
        assert not is_skipped

    return run_step


if __name__ == "__main__":
    job, report_path, device, weights, precision, *job_arguments, repeats = sys.argv[1:]
    prepare_job = {"predict": prepare_prediction, "train": prepare_training}[job]
    with retain_freed_memory() if job == "train" else nullcontext():  # as in the training loop
        run_job = prepare_job(load_network(weights), select_device_config(precision, device), *job_arguments)
        write_timing_report(run_job, int(repeats), report_path)
