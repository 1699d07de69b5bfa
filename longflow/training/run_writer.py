"""Locking a run directory and registering its phases. `longflow.io.run_directory` has the layout."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.io.locking import lock_directory
from longflow.io.resume import check_resume_settings
from longflow.io.run_directory import FORMAT_VERSION, RunDirectory
from longflow.training.distributed import is_main_process

_locked_run: ContextVar[RunDirectory | None] = ContextVar("locked_run", default=None)


@contextmanager
def lock_run(run: RunDirectory) -> Iterator[None]:
    """Exclude other writers from the run directory. Blocks on the same `RunDirectory` object may nest."""
    if not is_main_process() or _locked_run.get() is run:
        yield
        return
    if run.path.is_file():
        raise LongflowError(f"{run.path} is a file; --run takes a directory, and --init takes weights.")
    with lock_directory(run.path, message=f"Another command is training in {run.path}; use another --run."):
        token = _locked_run.set(run)
        try:
            yield
        finally:
            _locked_run.reset(token)


def register_phase(run: RunDirectory, phase: str, settings: Mapping[str, Any]) -> None:
    """Record the settings of `phase`. Raise if it has a checkpoint or weights from different settings."""
    phases = run.read_settings()
    if run.get_checkpoint_path(phase).exists() or run.get_weights_path(phase).exists():
        if phase not in phases:
            raise LongflowError(
                f"{run.path} holds files of {phase}, which run.json does not list; use another --run."
            )
        remedy = "Restore those to resume, or start again with another --run."
        if phases[phase].get("schedule", {}).get("batch_size") != settings["schedule"]["batch_size"]:
            remedy = f"The batch size is the total over all processes. {remedy}"
        recorded = _add_disabled_settings(phases[phase], settings)
        check_resume_settings(recorded, settings, subject=f"{phase} in {run.path}", remedy=remedy)
    phases[phase] = dict(settings)
    index = {"format": "longflow-run", "version": FORMAT_VERSION, "kind": run.kind, "phases": phases}
    with write_atomically(run.index_path) as partial_path:
        partial_path.write_text(json.dumps(index, indent=2) + "\n", encoding="utf-8")


def _add_disabled_settings(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> dict[str, Any]:
    """Add to `recorded` the keys that are 0 or false in `current`: settings newer than a run were off."""
    completed = {key: value for key, value in current.items() if not value} | dict(recorded)
    for key, value in recorded.items():
        if isinstance(value, Mapping) and isinstance(current.get(key), Mapping):
            completed[key] = _add_disabled_settings(value, current[key])
    return completed
