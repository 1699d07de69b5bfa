"""Staged training: each stage uses a larger frame gap, and starts from the previous stage's weights."""

import copy
import logging
import os
import zlib
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from longflow.config import check_value, to_dict
from longflow.dataset import Clip, open_store
from longflow.dataset.fingerprints import compute_clip_fingerprints, compute_view_fingerprint
from longflow.errors import LongflowError
from longflow.flowtrain.config import TrainingConfig
from longflow.flowtrain.data.reader import ViewReader
from longflow.flowtrain.data.sampler import StageSampler
from longflow.flowtrain.data.store_follower import ClipsByStore, StoreFollower
from longflow.flowtrain.network import WEIGHTS_KIND, FlowNetwork
from longflow.flowtrain.network.loading import read_network
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.training.comparison import StageComparison
from longflow.flowtrain.training.initialization import (
    build_initial_network,
    compute_start_digest,
    find_initial_weights,
)
from longflow.flowtrain.training.interval_validation import IntervalValidator
from longflow.flowtrain.training.objective import compute_flow_losses
from longflow.flowtrain.training.report import render_run_report
from longflow.flowtrain.training.results import (
    StageResult,
    get_preview_path,
)
from longflow.flowtrain.training.tensorboard_log import open_tensorboard_log
from longflow.flowtrain.training.validation import ValidationSet, select_validation_set, validate_stage
from longflow.io.hashing import compute_short_digest
from longflow.io.paths import StrPath
from longflow.io.run_directory import BEST_WEIGHTS_NAME, RunDirectory, list_run_weights
from longflow.io.weights import read_weights_notes
from longflow.reporting.html_page import write_page
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.training import Schedule, distributed, lock_run, train
from longflow.training.data_loader import TrainingBatch
from longflow.training.run_data import describe_followed_data, describe_phase_data, is_legacy_phase
from longflow.training_record import (
    TrainingRecord,
    compute_content_digest,
    get_training_record,
    merge_training_records,
    set_training_record,
)

__all__ = ["StageResult", "train_stages"]

log = logging.getLogger(__name__)

REPORT_FILENAME = "report.html"


@dataclass(frozen=True)
class StageTask:
    """The `TrainingTask` of one stage."""

    network: FlowNetwork
    teacher: FlowNetwork | None
    sampler: Sequence[StageSampler]
    """One for each crop size."""
    training_config: TrainingConfig
    settings: Mapping[str, Any]
    """Recorded in run.json, and compared when the stage resumes."""
    stage: int
    validation_set: ValidationSet
    hardware: DeviceConfig
    preview_path: Path

    @property
    def config(self) -> Mapping[str, Any]:
        """The network config that is stored in the weights file."""
        return to_dict(self.network.config)

    def compute_losses(self, batch: TrainingBatch) -> Mapping[str, Tensor]:
        """Return the total `loss` of `batch` and its terms."""
        return compute_flow_losses(self.network, self.teacher, batch, self.training_config)

    def validate(self) -> Mapping[str, Any]:
        """Return the metrics of the current weights, and write the preview image."""
        predictor = FlowPredictor(self.network, self.hardware)
        stage_gap = self.training_config.gaps[self.stage]
        return validate_stage(predictor, self.validation_set, stage_gap, self.preview_path)


def train_stages(
    stores: StrPath | Sequence[StrPath],
    run_directory: StrPath,
    stages: Sequence[int],
    config: TrainingConfig,
    *,
    init: StrPath | None = None,
    validation_store: StrPath | None = None,
    hardware: DeviceConfig | None = None,
    tensorboard: bool = False,
    follow: bool = False,
) -> list[StageResult]:
    """Train `stages` in order, resuming any work in `run_directory`, and return their results.

    The first stage starts from the weights `init`. Without `init`, stage 0 starts from random weights and
    stage k from the run's stage k - 1. The data of all stages is checked before training starts. The
    clips of `validation_store` replace the test split of `stores`. With `follow`, training waits for the
    first training clip, and then adds the clips that another process finishes; such a run does not repeat.
    """
    hardware = hardware or select_device_config()
    run = RunDirectory(Path(run_directory), WEIGHTS_KIND)
    _check_no_unrelated_outputs(run)
    _check_stage_indices(stages, config)
    initial_weights = find_initial_weights(run, stages, init)
    stores = [stores] if isinstance(stores, str | os.PathLike) else stores
    follower = StoreFollower(stores) if follow else None
    clips_by_store = (
        follower.clips_by_store if follower else [list(open_store(store).values()) for store in stores]
    )
    clips = [clip for store_clips in clips_by_store for clip in store_clips]
    training_clips = [clip for clip in clips if clip.split == "train"]
    if not training_clips:
        raise LongflowError(
            f"There is no training clip in {', '.join(map(str, stores))}; render or import some."
        )
    reader = ViewReader(training_clips, config.network, hardware.device)
    config = _fit_crop_to_frames(config, reader.working_sizes)
    stage_configs = {stage: _get_stage_config(config, run, stage) for stage in stages}
    samplers = _build_samplers(_repeat_training_clips(clips_by_store, config), reader, stage_configs)
    clip_keys = [(clip.name, clip.eyes, clip.frames, clip.width, clip.height) for clip in training_clips]
    data_record, data_digest, clip_digests = _identify_training_data(training_clips)
    run_record = merge_training_records([data_record, *_read_training_records(run, initial_weights)])
    test_clips = _list_test_clips(clips, validation_store, config)
    validation_set = select_validation_set(test_clips, training_clips, data_digest, run_record, config)
    comparison = StageComparison(run, validation_set, hardware)

    with lock_run(run):
        for stage, stage_samplers in zip(stages, samplers, strict=True):
            phase, teacher_gap = f"stage{stage}", stage_samplers[0].teacher_gap
            is_resumed = bool(run.read_resume_settings(phase))
            if not is_resumed and distributed.is_main_process():
                run.get_snapshot_path(phase).unlink(missing_ok=True)  # of an attempt without a checkpoint
            network = build_initial_network(config, initial_weights, is_resumed=is_resumed)
            data_settings, record = describe_phase_data(run, phase, data_record, data_digest, clip_keys)
            if follower:
                data_settings = describe_followed_data(run, phase, clip_digests)
            set_training_record(network, merge_training_records([get_training_record(network), record]))
            teacher = None if teacher_gap is None else copy.deepcopy(network).to(hardware.device)
            settings = {
                **to_dict(stage_configs[stage]),
                **data_settings,
                "teacher_gap": teacher_gap,
                "start": compute_start_digest(initial_weights),
            }
            preview_path = get_preview_path(run.get_weights_path(phase))
            task = StageTask(
                network,
                teacher,
                stage_samplers,
                config,
                settings,
                stage,
                validation_set,
                hardware,
                preview_path,
            )
            with ExitStack() as stack:
                tensorboard_log = open_tensorboard_log(run.path / "tensorboard" / phase, preview_path)
                on_log = stack.enter_context(tensorboard_log) if tensorboard else None
                if follower:
                    stack.enter_context(follower.watch(partial(_add_clips, network, samplers, config)))
                on_record = IntervalValidator(task, comparison, phase, config.validation_interval, on_log)
                schedule = _get_stage_schedule(config, stage)
                initial_weights = train(
                    task,
                    schedule,
                    run,
                    phase,
                    hardware,
                    on_record,
                    compiled_modules=_list_compiled_modules(network),
                )
            results, best_result = distributed.run_on_main_process(lambda: _write_run_outputs(comparison))
            log.info("%s", results[stage])
    best_path = run.get_weights_path(BEST_WEIGHTS_NAME)
    log.info(
        "Best at gap %d: %s, copied to %s.", validation_set.gaps[-1], best_result.weights.stem, best_path
    )
    return [results[stage] for stage in stages]


def _check_no_unrelated_outputs(run: RunDirectory) -> None:
    for path in run.get_weights_path(BEST_WEIGHTS_NAME), run.path / REPORT_FILENAME:
        if path.exists() and not run.read_settings():
            raise LongflowError(
                f"{path} does not belong to a run and would be overwritten; use another --run."
            )


def _check_stage_indices(stages: Sequence[int], config: TrainingConfig) -> None:
    if not stages or list(stages) != sorted(set(stages)) or stages[0] < 0 or stages[-1] >= config.stage_count:
        raise LongflowError(
            f"stages (--k) is {list(stages)}; it must be increasing and within 0..{config.stage_count - 1}, "
            + ("since mixed_gaps is true." if config.mixed_gaps else f"since gaps is {list(config.gaps)}.")
        )


def _repeat_training_clips(clips_by_store: Sequence[Sequence[Clip]], config: TrainingConfig) -> list[Clip]:
    """List each training clip as many times as its store's weight, since pairs are sampled uniformly."""
    weights = config.store_weights or (1,) * len(clips_by_store)
    check_value(
        "store_weights",
        weights,
        is_valid=len(weights) == len(clips_by_store),
        expected=f"one weight for each of the {len(clips_by_store)} stores (--data)",
    )
    return [
        clip
        for clips, weight in zip(clips_by_store, weights, strict=True)
        for clip in list(clips) * weight
        if clip.split == "train"
    ]


def _add_clips(
    network: FlowNetwork,
    samplers: Sequence[Sequence[StageSampler]],
    config: TrainingConfig,
    clips_by_store: ClipsByStore,
) -> None:
    """Add new clips to the record of `network`, which later stages inherit, and then to all `samplers`."""
    clips = [clip for store_clips in clips_by_store for clip in store_clips]
    frames = [compute_view_fingerprint(clip, view) for clip in clips for view in clip.views]
    records = [get_training_record(network), TrainingRecord.from_fingerprints(frames)]
    set_training_record(network, merge_training_records(records))
    repeated_clips = _repeat_training_clips(clips_by_store, config)
    for stage_samplers in samplers:
        for sampler in stage_samplers:
            sampler.add_clips(repeated_clips)


def _list_compiled_modules(network: FlowNetwork) -> list[nn.Module]:
    names = "feature_encoder", "context_encoder", "update_block", "upsampler"
    return [module for path, module in network.named_modules() if path.rpartition(".")[2] in names]


def _list_test_clips(
    clips: Sequence[Clip], validation_store: StrPath | None, config: TrainingConfig
) -> list[Clip]:
    if validation_store is None:
        return [clip for clip in clips if clip.split != "train"]
    store = open_store(validation_store)
    if not set(store.gaps) & set(config.gaps):
        raise LongflowError(
            f"The validation store {validation_store} has the gaps {store.gaps}; expected at least one of "
            f"{list(config.gaps)}."
        )
    return list(store.values())


def _fit_crop_to_frames(config: TrainingConfig, frame_sizes: set[tuple[int, int]]) -> TrainingConfig:
    scale = config.network.scale
    min_width, min_height = (min(sides) for sides in zip(*frame_sizes, strict=True))
    if min(min_width, min_height) < 2 * scale:
        raise LongflowError(
            f"The smallest training frames are {min_width}x{min_height}; they must be at least "
            f"{2 * scale}x{2 * scale}. Render larger frames."
        )
    crops = [
        (min(width, min_width) // scale * scale, min(height, min_height) // scale * scale)
        for width, height in config.crops
    ]
    for crop, requested_crop in zip(crops, config.crops, strict=True):
        if crop != requested_crop:
            log.info("Crops are %dx%d, since %dx%d does not fit the smallest frames.", *crop, *requested_crop)
    return replace(config, crop=crops[0], extra_crops=tuple(crops[1:]))


def _get_stage_config(config: TrainingConfig, run: RunDirectory, stage: int) -> TrainingConfig:
    """A stage that the first release started resumes without the augmentations that it lacked."""
    if not is_legacy_phase(run, f"stage{stage}"):
        return config
    return replace(config, augmentation=replace(config.augmentation, overlay=0, transition=0, fog=0))


def _build_samplers(
    clips: Sequence[Clip], reader: ViewReader, stage_configs: Mapping[int, TrainingConfig]
) -> list[list[StageSampler]]:
    """Return the samplers of each stage, one for each crop size."""
    samplers = []
    for previous_stage, stage in pairwise([min(stage_configs) - 1, *stage_configs]):
        config = stage_configs[stage]
        crop_configs = [replace(config, crop=crop) for crop in config.crops]
        teacher_gap = config.gaps[previous_stage] if stage > 0 and config.loss.alpha > 0 else None
        samplers.append([StageSampler(clips, reader, item, stage, teacher_gap) for item in crop_configs])
    return samplers


def _identify_training_data(clips: Sequence[Clip]) -> tuple[TrainingRecord, str, list[str]]:
    """Return the record of `clips`, a digest of their content, and one of each clip's first frame."""
    fingerprints = compute_clip_fingerprints(clips)
    # The labels of a rendered clip follow from its scene. The same images can be imported with any labels.
    label_checksums = [
        zlib.crc32(clip.flow(*pair).tobytes())
        for clip in clips
        if not clip.has_geometry and clip.gaps
        for pair in clip.pairs(clip.gaps[0])[:1]
    ]
    digest = compute_short_digest(f"{compute_content_digest(fingerprints)}{label_checksums}".encode())
    record = TrainingRecord.from_fingerprints([frame for frames in fingerprints for frame in frames])
    return record, digest, [compute_content_digest([frames[:1]]) for frames in fingerprints]


def _read_training_records(run: RunDirectory, initial_weights: Path | None) -> list[TrainingRecord]:
    """Read the records of the initial weights and of the finished stages."""
    paths = list_run_weights(run.path, WEIGHTS_KIND)
    records = [TrainingRecord.from_notes(read_weights_notes(path, WEIGHTS_KIND), path) for path in paths]
    return (
        records if initial_weights is None else [*records, get_training_record(read_network(initial_weights))]
    )


def _get_stage_schedule(config: TrainingConfig, stage: int) -> Schedule:
    schedule = replace(config.schedule, seed=config.schedule.seed * len(config.gaps) + stage)
    if config.shared_schedule:
        return replace(schedule, part=(stage, config.stage_count))
    return replace(schedule, learning_rate=schedule.learning_rate * config.rate_decay**stage)


def _write_run_outputs(comparison: StageComparison) -> tuple[dict[int, StageResult], StageResult]:
    """Update best.safetensors and the report. Return the results of all finished stages, and the best."""
    run, best_result = comparison.run, comparison.copy_best_weights()
    results = [
        comparison.get_result(phase, run.get_weights_path(phase)) for phase in run.list_finished_phases()
    ]
    write_page(run.path / REPORT_FILENAME, render_run_report(run.path.resolve().name, results))
    return {result.stage: result for result in results}, best_result
