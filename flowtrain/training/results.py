"""The results of a flow run: the loss curve and metrics of each stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from longflow.flowtrain.network import WEIGHTS_KIND
from longflow.io.run_directory import RunDirectory
from longflow.io.weights import read_weights_notes
from longflow.training_record import HELD_OUT_LABEL, NOTES_KEY, UNVERIFIED_LABEL


@dataclass(frozen=True)
class StageResult:
    """The weights, loss curve and metrics of one finished stage."""

    stage: int
    """The stage index."""
    gap: int
    """The frame gap that the stage was trained on."""
    weights: Path
    """The weights file."""
    curve: list[dict[str, Any]]
    """The log records, each with `step`, `seconds` and `losses`."""
    measured_on: str
    """The relation of the validation data to the training data, such as "held-out data"."""
    validation_digest: str | None
    """Identifies the validated pairs, if that was recorded."""
    scores: dict[int, dict[str, Any]]
    """The metrics by gap: at the run's first gap, the stage's gap and the run's last gap."""

    @property
    def preview_path(self) -> Path:
        """An image of one validated pair: its source, the true flow and the estimate."""
        return get_preview_path(self.weights)

    @property
    def held_out(self) -> bool:
        """Whether the weights are known not to be trained on the data of `scores`."""
        return self.measured_on == HELD_OUT_LABEL

    def __str__(self) -> str:
        """Return one line with the EPE at each validated gap."""
        gap_texts = [
            f"{metrics['epe']:.2f} px at gap {gap} (zero flow {metrics['zero_flow_epe']:.2f})"
            for gap, summary in self.scores.items()
            if (metrics := summary["all"])
        ]
        return f"Stage {self.stage}, EPE on {self.measured_on}: {', '.join(gap_texts)}."


def get_preview_path(weights_path: Path) -> Path:
    """Return the path of the preview image of the stage whose weights are at `weights_path`."""
    return weights_path.with_suffix(".jpg")


def read_stage_results(run: RunDirectory) -> dict[int, StageResult]:
    """Read the recorded result of every finished stage, by stage index. No tensors are loaded."""
    results = (
        read_stage_result(run, phase, run.get_weights_path(phase)) for phase in run.list_finished_phases()
    )
    return {result.stage: result for result in results}


def read_stage_result(
    run: RunDirectory, phase: str, weights_path: Path, metrics: Mapping[str, Any] | None = None
) -> StageResult:
    """Read the result of weights of `phase`. `metrics`, from `validate_stage`, replace the recorded ones."""
    stage, notes = int(phase.removeprefix("stage")), read_weights_notes(weights_path, WEIGHTS_KIND)
    metrics = metrics or notes["scores"]
    is_unverified = metrics["measured_on"] == HELD_OUT_LABEL and NOTES_KEY not in notes
    return StageResult(
        stage=stage,
        gap=notes["settings"]["gaps"][stage],
        weights=weights_path,
        curve=[record for record in run.read_log(phase) if record.get("losses")],
        measured_on=UNVERIFIED_LABEL if is_unverified else metrics["measured_on"],
        validation_digest=metrics.get("validation_digest"),
        scores={int(gap): summary for gap, summary in metrics["gaps"].items()},
    )
