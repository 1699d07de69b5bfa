"""Validation of a finished stage on whole frames, since a model can fit small crops and fail on frames."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Clip
from longflow.dataset.fingerprints import compute_clip_fingerprints
from longflow.flowtrain.config import TrainingConfig
from longflow.flowtrain.data.pairs import ViewPair, list_pairs, subsample_evenly
from longflow.flowtrain.metrics import ErrorSums, compute_error_sums, summarize_metrics
from longflow.flowtrain.predictor import Flow, FlowPredictor
from longflow.images import write_image
from longflow.io.hashing import compute_short_digest
from longflow.pictures import flow_picture, flow_scale
from longflow.training_record import (
    TRAINING_LABEL,
    TrainingRecord,
    compute_content_digest,
    get_training_record,
)

log = logging.getLogger(__name__)

MAX_PREVIEW_SIDE = 640


@dataclass(frozen=True)
class ValidationSet:
    """The clips and gaps on which all stages of a run are compared."""

    clips: Sequence[Clip]
    is_training_data: bool
    gaps: Sequence[int]
    """The gaps of the run that `clips` have labels for, in increasing order."""
    max_megapixels: float
    """Total frame area that is validated at each gap."""
    content_digest: str

    @cached_property
    def digest(self) -> str:
        """Identifies the validated pairs. Metrics are comparable only if their digests are equal."""
        pair_counts = [len(list_pairs(self.clips, gap)) for gap in self.gaps]
        key = self.content_digest, self.is_training_data, list(self.gaps), pair_counts, self.max_megapixels
        return compute_short_digest(repr(key).encode())


def select_validation_set(
    test_clips: Sequence[Clip],
    training_clips: Sequence[Clip],
    training_digest: str,
    record: TrainingRecord,
    config: TrainingConfig,
) -> ValidationSet:
    """Select the test clips that have a gap of the run and are not in `record`, else the training clips."""
    test_clips = [clip for clip in test_clips if set(clip.gaps) & set(config.gaps)]
    fingerprints = compute_clip_fingerprints(test_clips)
    trained_flags = record.find_trained_samples(fingerprints)
    if any(trained_flags):
        log.info(
            "%d of %d test clips, such as %s, show training data and are excluded from validation.",
            sum(trained_flags),
            len(test_clips),
            test_clips[trained_flags.index(True)].name,
        )
    clips, content_digest = training_clips, training_digest
    if indices := [index for index, is_trained in enumerate(trained_flags) if not is_trained]:
        clips = [test_clips[index] for index in indices]
        content_digest = compute_content_digest([fingerprints[index] for index in indices])
    gaps = sorted({gap for clip in clips for gap in clip.gaps} & set(config.gaps))
    return ValidationSet(clips, not indices, gaps, config.validation_megapixels, content_digest)


def validate_stage(
    predictor: FlowPredictor, validation_set: ValidationSet, stage_gap: int, preview_path: Path
) -> dict[str, Any]:
    """Return the metrics at the set's first and last gap and at `stage_gap`, and write a preview image."""
    gaps = validation_set.gaps
    preview_gap = stage_gap if stage_gap in gaps else gaps[-1]
    metrics_by_gap = {}
    for gap in sorted({gaps[0], preview_gap, gaps[-1]}):
        pair_sums: list[ErrorSums] = []
        for pair in _select_pairs(validation_set.clips, gap, validation_set.max_megapixels):
            source, target, labels = pair.read()
            flow = predictor(source, target)
            if gap == preview_gap and not pair_sums:
                write_image(preview_path, _render_preview(source, labels.flow, flow))
            pair_sums.append(compute_error_sums(flow, labels.flow, labels.status))
        if pair_sums:
            metrics_by_gap[str(gap)] = summarize_metrics(pair_sums)
    test_label = get_training_record(predictor.network).get_data_label()
    return {
        "measured_on": TRAINING_LABEL if validation_set.is_training_data else test_label,
        "validation_digest": validation_set.digest,
        "gaps": metrics_by_gap,
    }


def _select_pairs(clips: Sequence[Clip], gap: int, max_megapixels: float) -> list[ViewPair]:
    """Select the same pairs at every stage, so that the metrics of stages are comparable."""
    if not (pairs := list_pairs(clips, gap)):
        return []
    megapixels_per_pair = float(np.mean([pair.clip.width * pair.clip.height for pair in pairs])) / 1e6
    return subsample_evenly(pairs, max(int(min(len(pairs), max_megapixels / megapixels_per_pair)), 1))


def _render_preview(source: NDArray[np.uint8], true_flow: Flow, flow: Flow) -> NDArray[np.uint8]:
    stride = math.ceil(max(source.shape) / MAX_PREVIEW_SIDE)
    source, true_flow, flow = (
        source[::stride, ::stride],
        true_flow[::stride, ::stride],
        flow[::stride, ::stride],
    )
    color_scale = flow_scale(true_flow)
    return np.hstack([source, flow_picture(true_flow, color_scale), flow_picture(flow, color_scale)])
