"""The settings that identify a phase's training data, so that a run resumes only on the same data."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from longflow.io.hashing import compute_short_digest
from longflow.io.run_directory import RunDirectory
from longflow.training_record import TrainingRecord

CONTENT_KEY = "data_content"


def is_legacy_phase(run: RunDirectory, phase: str) -> bool:
    """Return whether `phase` resumes work of the first release, which identified data by name."""
    settings = run.read_resume_settings(phase)
    return bool(settings) and CONTENT_KEY not in settings


def describe_followed_data(run: RunDirectory, phase: str, clip_digests: Sequence[str]) -> dict[str, Any]:
    """Return the settings that identify growing stores: the content digest of one clip that they keep."""
    recorded_digest = run.read_resume_settings(phase).get(CONTENT_KEY)
    digest = recorded_digest if recorded_digest in clip_digests else clip_digests[0]
    return {"data": "growing (--follow)", CONTENT_KEY: digest}


def describe_phase_data(
    run: RunDirectory, phase: str, record: TrainingRecord, content_digest: str, clip_keys: Sequence[object]
) -> tuple[dict[str, Any], TrainingRecord]:
    """Return the settings that identify the data of `phase`, and the record of that data.

    `clip_keys` are the names and shapes of the clips. A legacy phase is compared by those alone, so its
    earlier steps may have used other content, and its record is incomplete.
    """
    if not is_legacy_phase(run, phase):
        return {"data": f"{len(clip_keys)} clips", CONTENT_KEY: content_digest}, record
    names_digest = compute_short_digest(repr(clip_keys).encode())
    return {"data": f"{len(clip_keys)} clips ({names_digest})"}, replace(record, is_complete=False)
