"""Content fingerprints of triplet datasets, for `longflow.training_record`."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path

from longflow.dataset import Clip, View
from longflow.dataset.fingerprints import compute_clip_fingerprints, compute_view_fingerprint, map_clips
from longflow.runtime.jobs import run_jobs
from longflow.training_record import (
    FrameFingerprint,
    TrainingRecord,
    compute_content_digest,
    merge_training_records,
)
from longflow.vfi.data.triplets import AnyClip, Triplet, TripletDataset
from longflow.vfi.data.unlabelled_clip import ImageClip, UnlabelledClip


def identify_training_data(
    train_dataset: TripletDataset, test_dataset: TripletDataset
) -> tuple[TrainingRecord, str]:
    """Return the record of `train_dataset`, and a digest of its content that is independent of names."""
    test_frames: dict[Hashable, list[FrameFingerprint]] = defaultdict(list)
    for clip in test_dataset.clips:
        if isinstance(clip, UnlabelledClip) and clip.shot_key is not None:
            test_frames[clip.shot_key] += _compute_unlabelled_fingerprints(clip)
    fingerprints = _compute_fingerprints(train_dataset.clips)
    # A shot that is divided between the splits has its own record, which exempts its test frames.
    train_frames: dict[Hashable, list[FrameFingerprint]] = defaultdict(list)
    for clip, frames in zip(train_dataset.clips, fingerprints, strict=True):
        shot_key = clip.shot_key if isinstance(clip, UnlabelledClip) else None
        train_frames[shot_key if shot_key in test_frames else None] += frames
    records = [TrainingRecord.from_fingerprints(train_frames[key], test_frames[key]) for key in train_frames]
    return merge_training_records(records), compute_content_digest(fingerprints)


def find_trained_triplets(record: TrainingRecord, triplets: Sequence[Triplet]) -> list[bool]:
    """Return for each of `triplets` whether `record` has one of its frames."""
    if not record.frame_hashes and not record.scene_keys:
        return [False] * len(triplets)

    @cache
    def get_fingerprint(clip: AnyClip, view: View) -> FrameFingerprint:
        if isinstance(clip, Clip):
            return compute_view_fingerprint(clip, view)
        return clip.get_fingerprint(view.frame)

    samples = run_jobs(
        lambda triplet: [get_fingerprint(triplet.clip, view) for view in triplet.views], triplets
    )
    return record.find_trained_samples(list(samples))


def _compute_fingerprints(clips: Sequence[AnyClip]) -> list[list[FrameFingerprint]]:
    if store_clips := [clip for clip in clips if isinstance(clip, Clip)]:
        return compute_clip_fingerprints(store_clips)
    unlabelled_clips = [clip for clip in clips if isinstance(clip, UnlabelledClip)]
    return map_clips(_compute_unlabelled_fingerprints, unlabelled_clips, _list_image_files)


def _list_image_files(clip: UnlabelledClip) -> list[Path]:
    return (
        clip.list_paths() if isinstance(clip, ImageClip) else []
    )  # a video's scan computes its fingerprints


def _compute_unlabelled_fingerprints(clip: UnlabelledClip) -> list[FrameFingerprint]:
    return [clip.get_fingerprint(index) for index in range(clip.frames)]
