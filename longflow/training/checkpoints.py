"""Checkpoints: the network, the optimizer and the step of an unfinished phase."""

import io
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.checksums import check_zip_checksums
from longflow.io.run_directory import RunDirectory
from longflow.io.weights import check_finite
from longflow.training import distributed
from longflow.training.optimizer import Optimizer

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Checkpoint:
    """Saves and restores the training state of one phase."""

    run: RunDirectory
    phase: str
    network: nn.Module
    optimizer: Optimizer

    @property
    def path(self) -> Path:
        """Return the path of the checkpoint file."""
        return self.run.get_checkpoint_path(self.phase)

    def save(self, step: int, elapsed_seconds: float) -> None:
        """Atomically write the state after `step` steps, with the current size of the log."""
        check_finite(self.network.state_dict(), f"{self.phase} stopped at step {step}")
        state = {
            "network": self.network.state_dict(),
            "optimiser": self.optimizer.state_dict(),
            "step": step,
            "seconds": elapsed_seconds,
            "log_size": self.run.get_log_path(self.phase).stat().st_size,
        }
        # When it writes to a file, torch.save replaces ENOSPC and KeyboardInterrupt with its own error.
        torch.save(state, buffer := io.BytesIO())
        with write_atomically(self.path) as partial_path:
            partial_path.write_bytes(buffer.getbuffer())
            sync_file(partial_path)  # it is about to replace the only other copy

    def restore(self) -> tuple[int, float]:
        """Load the checkpoint, if any, truncate the log to it, and return its step and elapsed seconds."""
        step, elapsed_seconds, log_size = 0, 0.0, 0
        if (state := distributed.run_on_main_process(self._read_state)) is not None:
            with self._translate_load_errors():
                self.network.load_state_dict(state["network"])
                self.optimizer.load_state_dict(state["optimiser"])
                step, log_size = int(state["step"]), int(state["log_size"])
                elapsed_seconds = float(state["seconds"])
                if min(step, log_size) < 0:
                    raise ValueError(f"step is {step} and log_size is {log_size}; expected 0 or more")
            logger.info("Resuming %s after step %d.", self.phase, step)
        if distributed.is_main_process():
            with self.run.get_log_path(self.phase).open("ab") as file:
                file.truncate(min(log_size, file.tell()))
        return step, elapsed_seconds

    def _read_state(self) -> dict[str, Any] | None:
        if not self.path.exists():
            return None
        with (
            self.path.open("rb") as file,
            self._translate_load_errors(),
            warnings.catch_warnings(action="ignore"),
        ):
            check_zip_checksums(self.path)
            return dict(torch.load(file, map_location="cpu", weights_only=True))

    @contextmanager
    def _translate_load_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # unpickling corrupt bytes raises arbitrary exceptions
            raise LongflowError(
                f"{self.path} is corrupt; delete it to train {self.phase} from its start."
            ) from error


def sync_file(path: Path) -> None:
    """Flush the file at `path` to the storage device."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())
