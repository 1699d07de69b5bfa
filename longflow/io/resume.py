"""The check that an interrupted job resumes only with the settings that it started with."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically

MAX_REPORTED_DIFFERENCES = 6


def check_resume_settings(
    recorded: Mapping[str, Any], current: Mapping[str, Any], *, subject: str, remedy: str
) -> None:
    """Raise if `current` differs from `recorded`. The message starts with `subject`, ends with `remedy`."""
    if differences := diff_settings(recorded, current):
        summary = "; ".join(differences[:MAX_REPORTED_DIFFERENCES])
        if (omitted_count := len(differences) - MAX_REPORTED_DIFFERENCES) > 0:
            summary += f"; and {omitted_count} more"
        raise LongflowError(f"{subject} was created with different settings: {summary}. {remedy}")


def diff_settings(recorded: Mapping[str, Any], current: Mapping[str, Any]) -> list[str]:
    """Describe each differing key, as in "schedule.steps was 3, now 4". Values are compared as JSON.

    A key that `recorded` lacks equals a current value that is false, zero or empty: an option that was added
    later, and is disabled.
    """
    return list(_iter_differences(json.loads(_to_json(recorded)), json.loads(_to_json(current))))


def read_resume_record(path: Path) -> dict[str, Any]:
    """Return the settings recorded at `path`, or an empty dictionary if the file is missing or corrupt."""
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return {}


def write_resume_record(path: Path, settings: Mapping[str, Any]) -> None:
    """Write `settings` to `path` as JSON, atomically."""
    with write_atomically(path) as partial_path:
        partial_path.write_text(_to_json(settings), encoding="utf-8")


def _to_json(settings: Mapping[str, Any]) -> str:
    return json.dumps(dict(settings), default=str)


def _iter_differences(recorded: dict[str, Any], current: dict[str, Any], prefix: str = "") -> Iterator[str]:
    for key in sorted(recorded.keys() | current.keys()):
        old_value, new_value = recorded.get(key), current.get(key)
        if isinstance(old_value, dict) and isinstance(new_value, dict):
            yield from _iter_differences(old_value, new_value, f"{prefix}{key}.")
        elif old_value != new_value and (key in recorded or new_value):
            yield f"{prefix}{key} was {old_value!r:.80}, now {new_value!r:.80}"
