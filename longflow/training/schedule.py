"""Optimizer settings and the learning rate schedule."""

import math
from dataclasses import replace
from typing import Annotated, Literal, Self

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from longflow.config import check_value, config_dataclass
from longflow.errors import LongflowError


@config_dataclass
class Schedule:
    """AdamW or Muon, with a linear warm-up followed by a decay."""

    steps: PositiveInt
    """Number of optimizer steps."""
    batch_size: PositiveInt
    """Samples per step in each process."""
    learning_rate: PositiveFloat
    """Peak learning rate, reached at the end of the warm-up."""
    warmup: Annotated[float, Field(ge=0, lt=1)] = 0.05
    """Length of the warm-up, as a fraction of `steps`."""
    decay: Literal["linear", "cosine"] = "linear"
    """Shape of the learning rate decay after the warm-up."""
    final_rate: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Learning rate at the end of the decay, as a fraction of `learning_rate`."""
    weight_decay: NonNegativeFloat = 1e-4
    """Decoupled weight decay."""
    clip_norm: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = 1.0
    """Maximum gradient norm; `inf` or None disables clipping."""
    orthogonal: bool = False
    """Update weight matrices with Muon (orthogonalized momentum), which converges faster in a short run."""
    seed: NonNegativeInt = 0
    """Random seed of the weight initialization and the data sampling."""
    time_limit: PositiveFloat | None = None
    """Training time in seconds. If set, it replaces `steps`, and the learning rate follows the clock."""
    compile: bool = False
    """On a CUDA GPU, compile the network and the sampler with `torch.compile`, which delays the start."""
    part: tuple[NonNegativeInt, PositiveInt] | None = None
    """Index and count: the phase is that part of a schedule which is `count` times as long."""

    def __post_init__(self) -> None:
        is_valid = self.part is None or self.part[0] < self.part[1]
        check_value("part", self.part, is_valid=is_valid, expected="an index and a larger count")

    def is_compiled_on(self, device: torch.device) -> bool:
        """Return whether `compile` applies. On a CPU, it would disable the faster Winograd convolutions."""
        return self.compile and device.type == "cuda"

    def with_duration(self, steps: int | None, time_limit: float | None) -> Self:
        """Return this schedule with a duration of `steps` or of `time_limit` seconds, if either is given."""
        if steps is None:
            return self if time_limit is None else replace(self, time_limit=time_limit)
        if time_limit is not None:
            raise LongflowError(f"--steps is {steps} and --time-limit is {time_limit:g}; expected only one.")
        return replace(self, steps=steps, time_limit=None)

    def is_finished(self, step: int, elapsed_seconds: float) -> bool:
        """Return whether training ends after `step` steps that took `elapsed_seconds`."""
        return step >= self.steps if self.time_limit is None else elapsed_seconds >= self.time_limit

    def get_learning_rate(self, step: int, elapsed_seconds: float = 0.0) -> float:
        """Return the learning rate of the step with the zero-based index `step`, at `elapsed_seconds`."""
        part_index, part_count = self.part or (0, 1)
        if self.time_limit is None:
            end: float = part_count * self.steps
            position, warmup_end = float(part_index * self.steps + step), float(int(self.warmup * end))
            step_length = 1.0
        else:
            end = part_count * self.time_limit
            position, warmup_end = part_index * self.time_limit + elapsed_seconds, self.warmup * end
            step_length = elapsed_seconds / step if step else 1.0
        if position < warmup_end:
            return self.learning_rate * min(position + step_length, warmup_end) / warmup_end
        progress = (position - warmup_end) / (end - warmup_end)
        factor = 1 - progress if self.decay == "linear" else (1 + math.cos(math.pi * progress)) / 2
        return self.learning_rate * (self.final_rate + (1 - self.final_rate) * factor)
