"""Reading a run directory. A run has phases, such as flow stages, with up to four files each.

run.json             format version, kind, and the resolved settings of each phase
PHASE.jsonl          the training log
PHASE.checkpoint     network, optimizer and step, while the phase is unfinished
PHASE.safetensors    the weights, once the phase is finished
PHASE-snapshot.safetensors    the best weights among validations at intervals, if there were any

A run that compares its phases also has best.safetensors, a copy of the best one's weights.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError
from longflow.io.paths import StrPath

FORMAT_VERSION = 1
BEST_WEIGHTS_NAME = "best"


@dataclass(frozen=True)
class RunDirectory:
    """The paths and contents of a training run."""

    path: Path
    kind: str
    """The task, "flow" or "interpolation", as in the run's weights files."""

    @property
    def index_path(self) -> Path:
        """Return the path of the file that lists the phases and their settings."""
        return self.path / "run.json"

    def get_weights_path(self, phase: str) -> Path:
        """Return the path of the weights of `phase`."""
        return self.path / f"{phase}.safetensors"

    def get_snapshot_path(self, phase: str) -> Path:
        """Return the path of the best intermediate weights of `phase`."""
        return self.get_weights_path(f"{phase}-snapshot")

    def list_phase_weights(self, phase: str) -> list[Path]:
        """Return the snapshot and the final weights of `phase`, as far as they exist."""
        return [
            path for path in (self.get_snapshot_path(phase), self.get_weights_path(phase)) if path.exists()
        ]

    def get_checkpoint_path(self, phase: str) -> Path:
        """Return the path of the checkpoint of `phase`."""
        return self.path / f"{phase}.checkpoint"

    def get_log_path(self, phase: str) -> Path:
        """Return the path of the training log of `phase`."""
        return self.path / f"{phase}.jsonl"

    def read_settings(self) -> dict[str, dict[str, Any]]:
        """Return the settings of every phase that was started, by phase."""
        if not self.index_path.exists():
            return {}
        try:
            index = json.loads(self.index_path.read_bytes())
            if index["version"] > FORMAT_VERSION:
                raise LongflowError(
                    f"{self.path} has format version {index['version']}, and this longflow reads up to "
                    f"{FORMAT_VERSION}; upgrade longflow."
                )
            if index["kind"] != self.kind:
                raise LongflowError(f"{self.path} is a run for {index['kind']}, not for {self.kind}.")
            return dict(index["phases"])
        except (ValueError, KeyError, TypeError) as error:
            raise LongflowError(
                f"{self.index_path} is not a longflow run's index; choose another directory."
            ) from error

    def read_resume_settings(self, phase: str) -> dict[str, Any]:
        """Return the settings of `phase` if it has a checkpoint or weights, else an empty dictionary."""
        has_progress = self.get_checkpoint_path(phase).exists() or self.get_weights_path(phase).exists()
        return self.read_settings().get(phase, {}) if has_progress else {}

    def list_finished_phases(self) -> list[str]:
        """Return the phases that have weights, with `stage2` before `stage10`."""
        phases = (phase for phase in self.read_settings() if self.get_weights_path(phase).exists())
        return sorted(phases, key=lambda phase: (len(phase), phase))

    def read_log(self, phase: str) -> list[dict[str, Any]]:
        """Return records of `step`, `seconds`, `waiting`, `learning_rate`, `skipped` and mean `losses`.

        A finished phase ends with a record of `step` and `scores`. The log can be read during training.
        """
        *lines, _incomplete_line = self.get_log_path(phase).read_bytes().split(b"\n")
        return [json.loads(line) for line in lines]


def find_weights(file_or_run: StrPath, kind: str) -> Path:
    """Return a weights file unchanged, or for a run directory its best weights, else its latest."""
    path = Path(file_or_run)
    if path.is_file():
        return path
    if not path.is_dir():
        raise LongflowError(f"{path} does not exist; expected a weights file or a run directory.")
    run = RunDirectory(path, kind)
    if not (phases := run.list_finished_phases()):
        raise LongflowError(f"{path} holds no finished {kind} training; finish it, or pass a weights file.")
    best_path = run.get_weights_path(BEST_WEIGHTS_NAME)
    return best_path if best_path.exists() else run.get_weights_path(phases[-1])


def list_run_weights(path: StrPath, kind: str) -> list[Path]:
    """Return all weights of each finished phase of the run at `path`; none if `path` is not a run."""
    run = RunDirectory(Path(path), kind)
    return [weights for phase in run.list_finished_phases() for weights in run.list_phase_weights(phase)]
