"""Batches: samples are read on threads, then collated and augmented on the training device."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, nullcontext
from functools import partial
from itertools import chain
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from longflow.runtime.compilation import enable_compilation
from longflow.runtime.cuda_graph import CudaGraphFunction
from longflow.runtime.prefetch import prefetch_map
from longflow.training import distributed
from longflow.training.schedule import Schedule

TrainingBatch = dict[str, Tensor]
_Augmenter = Callable[[Any], TrainingBatch]

MAX_THREADS = 8
_CPU = torch.device("cpu")


class Sampler(Protocol):
    """The source of a task's batches."""

    def draw_sample(self, rng: np.random.Generator) -> Any:
        """Return nested arrays and tensors of fixed shapes, which depend only on `rng`. Thread-safe."""

    def augment_batch(self, samples: Any) -> TrainingBatch:
        """Turn collated samples into a batch, treating each independently. Runs in a CUDA graph on a GPU."""


def list_samplers(samplers: Sampler | Sequence[Sampler]) -> Sequence[Sampler]:
    """Return the samplers that a task's steps use in rotation, for example one for each crop size."""
    return samplers if isinstance(samplers, Sequence) else [samplers]


def iterate_batches(
    samplers: Sampler | Sequence[Sampler], schedule: Schedule, steps: range, device: torch.device
) -> Generator[TrainingBatch, None, None]:
    """Yield the batch of each of `steps`, on `device`. Step s uses the sampler s modulo their count.

    A sample depends only on the seed, the step and its index in the global batch. The step is therefore the
    whole data position, and the numbers of threads and processes do not affect the result.
    """
    sampler_list = list_samplers(samplers)
    first_index = distributed.get_rank() * schedule.batch_size
    indices = range(first_index, first_index + schedule.batch_size)

    def augment_batch(sampler: Sampler, samples: Any) -> TrainingBatch:
        with enable_compilation() if schedule.is_compiled_on(device) else nullcontext():
            return sampler.augment_batch(samples)

    functions = [CudaGraphFunction(partial(augment_batch, sampler), nn.Module()) for sampler in sampler_list]

    def draw_samples(step: int) -> tuple[_Augmenter, list[Any]]:
        sampler_index = step % len(sampler_list)
        rngs = (np.random.default_rng([schedule.seed, step, index]) for index in indices)
        return functions[sampler_index], [sampler_list[sampler_index].draw_sample(rng) for rng in rngs]

    thread_count = min(max(distributed.get_cores_per_process() // 2, 1), MAX_THREADS)
    with closing(prefetch_map(draw_samples, steps, workers=thread_count, depth=thread_count + 1)) as groups:
        if device.type == "cuda":
            yield from _augment_on_side_stream(groups, device)
            return
        for augment, samples in groups:
            # One sample fits a CPU's cache, and skips the augmentations that it has not drawn.
            batches = [augment(collate_samples([sample], _CPU)) for sample in samples]
            yield {key: torch.cat([batch[key] for batch in batches]).to(device) for key in batches[0]}


def collate_samples(samples: Sequence[Any], device: torch.device) -> Any:
    """Stack the corresponding arrays of `samples` as tensors on `device`. float64 becomes float32.

    A sample is an array, a scalar or a tensor, or a named tuple, list or dictionary of samples. PyTorch's
    `default_collate` converts each array separately, which takes several times as long.
    """
    first = samples[0]
    if isinstance(first, dict):
        return {key: collate_samples([sample[key] for sample in samples], device) for key in first}
    if isinstance(first, tuple | list):
        fields = [collate_samples(values, device) for values in zip(*samples, strict=True)]
        return type(first)(*fields) if hasattr(first, "_fields") else fields
    tensor = torch.stack(list(samples)) if isinstance(first, Tensor) else torch.from_numpy(np.array(samples))
    tensor = tensor.float() if tensor.dtype == torch.float64 else tensor
    if tensor.is_cpu and device.type == "cuda":
        tensor = tensor.pin_memory()
    return tensor.to(device, non_blocking=True)


def _augment_on_side_stream(
    groups: Iterator[tuple[_Augmenter, list[Any]]], device: torch.device
) -> Iterator[TrainingBatch]:
    """Augment each batch while the GPU trains on the previous one."""
    main_stream, side_stream = torch.cuda.current_stream(device), torch.cuda.Stream(device)
    inputs: Any = None
    batch: TrainingBatch | None = None
    try:
        for group in chain(groups, [None]):
            # The waits also keep either stream from reusing memory that the other one still reads.
            main_stream.wait_stream(side_stream)
            finished_batch = batch
            if group is not None:
                augment, samples = group
                inputs = collate_samples(samples, device)
                side_stream.wait_stream(main_stream)
                with torch.cuda.stream(side_stream):
                    batch = augment(inputs)
            if finished_batch is not None:
                yield finished_batch
    finally:
        side_stream.synchronize()  # before the graphs and `inputs` are freed
