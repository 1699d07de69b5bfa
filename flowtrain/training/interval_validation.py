"""Validation at intervals during a stage, which keeps the best weights so far as a snapshot."""

import json
import logging
import math
from collections.abc import Mapping
from typing import Any

from longflow.flowtrain.training.comparison import StageComparison, get_ranking_error
from longflow.io.weights import save_weights
from longflow.training import TrainingTask
from longflow.training.trainer import LogCallback
from longflow.training_record import get_training_record

log = logging.getLogger(__name__)


class IntervalValidator:
    """A `LogCallback` that validates at the first log record of every `interval` steps; 0 disables it."""

    def __init__(
        self,
        task: TrainingTask,
        comparison: StageComparison,
        phase: str,
        interval: int,
        on_log: LogCallback | None,
    ) -> None:
        self._task, self._comparison, self._phase = task, comparison, phase
        self._interval, self._on_log = interval, on_log or (lambda _: None)
        self._previous_step: int | None = None

    def __call__(self, record: Mapping[str, Any]) -> None:
        """Pass `record` on to `on_log`, and validate if it is the first of an interval."""
        self._on_log(record)
        if not self._interval or "losses" not in record:
            return
        if self._previous_step is None:  # the log ends with `record`, and is longer after a resume
            *earlier_records, _ = self._comparison.run.read_log(self._phase)
            self._previous_step = earlier_records[-1]["step"] if earlier_records else 0
        if record["step"] // self._interval > self._previous_step // self._interval:
            self._validate(record["step"])
        self._previous_step = record["step"]

    def _validate(self, step: int) -> None:
        task, run = self._task, self._comparison.run
        task.network.eval()
        metrics = task.validate()
        task.network.train()
        error, best_error = get_ranking_error(metrics["gaps"]), math.inf
        log.info("%s, step %d: EPE %.2f px on %s.", self._phase, step, error, metrics["measured_on"])
        record = {"step": step, "scores": metrics}
        with run.get_log_path(self._phase).open("a", encoding="utf-8") as file:
            file.write(json.dumps(record) + "\n")
        self._on_log(record)
        if (path := run.get_snapshot_path(self._phase)).exists():
            best_error = get_ranking_error(self._comparison.get_result(self._phase, path).scores)
        if error < best_error:
            notes = {"settings": task.settings, **record, **get_training_record(task.network).to_notes()}
            save_weights(path, task.network, run.kind, task.config, notes)
