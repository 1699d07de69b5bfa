"""Selection of a run's best weights. All candidates are compared on one validation set."""

import logging
import math
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from longflow.flowtrain.network.loading import read_network
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.training.results import StageResult, read_stage_result
from longflow.flowtrain.training.validation import ValidationSet, validate_stage
from longflow.io.atomic import write_atomically
from longflow.io.run_directory import BEST_WEIGHTS_NAME, RunDirectory
from longflow.runtime.devices import DeviceConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StageComparison:
    """Gives the results of a run's weights files on `validation_set`."""

    run: RunDirectory
    validation_set: ValidationSet
    hardware: DeviceConfig
    _revalidated: dict[Path, StageResult] = field(default_factory=dict)

    def get_result(self, phase: str, weights_path: Path) -> StageResult:
        """Return the recorded result if it is from `validation_set`, and otherwise validate the weights."""
        result = read_stage_result(self.run, phase, weights_path)
        if result.validation_digest == self.validation_set.digest:
            return result
        if weights_path not in self._revalidated:
            log.info("Validating %s on the current validation set.", weights_path)
            predictor = FlowPredictor(read_network(weights_path), self.hardware)
            metrics = validate_stage(predictor, self.validation_set, result.gap, result.preview_path)
            self._revalidated[weights_path] = read_stage_result(self.run, phase, weights_path, metrics)
        return self._revalidated[weights_path]

    def copy_best_weights(self) -> StageResult:
        """Copy the best weights of the finished stages to best.safetensors. A tie selects the later ones."""
        results = [
            self.get_result(phase, path)
            for phase in self.run.list_finished_phases()
            for path in self.run.list_phase_weights(phase)
        ]
        best_result = min(reversed(results), key=lambda result: get_ranking_error(result.scores))
        with write_atomically(self.run.get_weights_path(BEST_WEIGHTS_NAME)) as partial_path:
            shutil.copyfile(best_result.weights, partial_path)
        return best_result


def get_ranking_error(scores: Mapping[Any, Mapping[str, Any]]) -> float:
    """Return the EPE at the largest gap of `scores`, the metrics by gap."""
    metrics = scores[max(scores, key=int)]["all"] if scores else None
    return float(metrics["epe"]) if metrics else math.inf
