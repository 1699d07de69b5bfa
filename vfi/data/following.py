"""Training on a store that another process is still rendering."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from longflow.dataset import Clip
from longflow.dataset.fingerprints import compute_clip_fingerprints
from longflow.flowtrain.data.store_follower import ClipsByStore
from longflow.io.run_directory import RunDirectory
from longflow.training.run_data import describe_followed_data
from longflow.training_record import (
    FrameFingerprint,
    TrainingRecord,
    compute_content_digest,
    get_training_record,
    merge_training_records,
    set_training_record,
)
from longflow.vfi.data.triplets import TripletDataset


def describe_followed_clips(
    run: RunDirectory, phase: str, clips: Sequence[Clip]
) -> tuple[dict[str, Any], TrainingRecord]:
    """Return the settings that identify the growing store of `clips`, and their record."""
    fingerprints = compute_clip_fingerprints(clips)
    digests = [compute_content_digest([frames]) for frames in fingerprints]
    return describe_followed_data(run, phase, digests), _build_record(fingerprints)


def add_followed_clips(model: nn.Module, dataset: TripletDataset, clips_by_store: ClipsByStore) -> None:
    """Add new clips to `dataset`, after adding them to the record that `model` is saved with."""
    (clips,) = clips_by_store
    record = _build_record(compute_clip_fingerprints(clips))
    set_training_record(model, merge_training_records([get_training_record(model), record]))
    dataset.add_clips(clips)


def _build_record(fingerprints: Sequence[Sequence[FrameFingerprint]]) -> TrainingRecord:
    return TrainingRecord.from_fingerprints([frame for frames in fingerprints for frame in frames], [])
