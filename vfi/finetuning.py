"""Fine-tuning EMA-VFI, or training it from scratch, with or without a flow prior."""

import logging
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

from longflow.config import from_dict, to_dict
from longflow.errors import LongflowError
from longflow.flowtrain.data.store_follower import StoreFollower
from longflow.io.paths import StrPath
from longflow.io.run_directory import RunDirectory
from longflow.io.weights import read_weights_notes
from longflow.runtime.devices import DeviceConfig, select_device_config
from longflow.training import distributed, train
from longflow.training.overrides import reject_ineffective_keys
from longflow.training.run_data import describe_phase_data, is_legacy_phase
from longflow.training_record import (
    HELD_OUT_LABEL,
    NOTES_KEY,
    UNVERIFIED_LABEL,
    get_training_record,
    merge_training_records,
    set_training_record,
)
from longflow.vfi import KIND
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.data.fingerprints import identify_training_data
from longflow.vfi.data.following import add_followed_clips, describe_followed_clips
from longflow.vfi.data.triplets import TripletDataset
from longflow.vfi.data.unlabelled_clip import ImageClip
from longflow.vfi.evaluation import InterpolationMetrics
from longflow.vfi.initialization import build_initial_model, is_superseded_start, load_initial_weights
from longflow.vfi.losses import CROP_SIZE_MULTIPLE, MIN_CROP_SIZE
from longflow.vfi.model import InterpolationModel
from longflow.vfi.presets import FinetuneConfig, PriorMode
from longflow.vfi.prior_selection import compute_settings_digest, select_flow_prior
from longflow.vfi.task import InterpolationTask

log = logging.getLogger(__name__)

PHASE = "finetune"
MIN_CLIPS_PER_SAMPLE, MIN_CLIP_COUNT = 4, 64  # in a subset of the data, so that few samples share a clip


@dataclass(frozen=True)
class Finetuned:
    """The result of `finetune`."""

    weights: Path
    """Path of the trained weights file."""
    scores: InterpolationMetrics
    """Metrics of the final validation."""
    curve: list[dict[str, Any]]
    """Training log records, with the keys `step`, `seconds` and `losses`."""


def finetune(
    data: StrPath,
    run: StrPath,
    config: FinetuneConfig,
    *,
    prior_mode: PriorMode | None = "init",
    flow_prior: StrPath | None = None,
    init: StrPath | None = None,
    overrides: StrPath | None = None,
    follow: bool = False,
    hardware: DeviceConfig | None = None,
) -> Finetuned:
    """Train or resume on `data` in the directory `run`, from the weights `init` or from scratch.

    `flow_prior` is a weights file or a run directory; `select_flow_prior` gives its default.
    `prior_mode=None` adds no prior, but `init` weights that contain one keep it. `overrides` is the TOML file
    that `config` was resolved from: a key in it that cannot take effect is an error. With `follow`, `data` is
    a store that may still grow: training waits for its first clip, and adds the others as they are finished.
    """
    if prior_mode not in get_args(PriorMode) and (prior_mode or flow_prior):
        raise LongflowError(f"prior_mode is {prior_mode!r}; a flow prior needs supervise, init or both.")
    hardware = hardware or select_device_config()
    run_directory = RunDirectory(Path(run), KIND)
    is_legacy_run = is_legacy_phase(run_directory, PHASE)
    resumed_settings = run_directory.read_resume_settings(PHASE)
    pretrained = None if init is None else load_initial_weights(init, resumed_settings)
    resumed_prior_digest = resumed_settings.get("flow_prior")
    prior = select_flow_prior(flow_prior, pretrained, resumed_prior_digest) if prior_mode else None
    if pretrained and pretrained.prior and not prior:
        prior, prior_mode = pretrained.prior, "init"
    prior = prior.to(hardware.device) if prior else None
    model = build_initial_model(config, pretrained, prior if prior_mode in ("init", "both") else None)
    spans, follower = range(2, config.longest_span + 1), StoreFollower([data]) if follow else None
    train_dataset, test_dataset = open_triplets(data, spans, is_legacy_run=is_legacy_run)
    if follower:
        followed_clips = [clip for clip in follower.clips_by_store[0] if clip.split == "train"]
        train_dataset = TripletDataset(followed_clips, spans)
    if not train_dataset:
        raise LongflowError(f"All triplets of {data} are in the test split; add training clips.")
    if not is_legacy_run:
        train_dataset = _limit_image_clips(train_dataset, config)
        reject_ineffective_keys(overrides, _list_ineffective_keys(config, model, prior_mode, train_dataset))
    if not test_dataset:
        log.info("%s has no test split, so metrics will be measured on training data.", data)
    use_flow_loss = prior_mode in ("supervise", "both")
    teacher = prior if use_flow_loss and not (train_dataset.has_flow and config.exact_labels) else None
    if use_flow_loss:
        log.info(
            "Flow labels: %s.", "the flow network's estimates" if teacher else "the store's ground truth"
        )
    config = replace(config, network=model.config.network, crop=_fit_crop_size(config.crop, train_dataset))
    if follower:
        data_settings, data_record = describe_followed_clips(run_directory, PHASE, followed_clips)
    else:
        clip_keys = [(clip.name, clip.frames) for clip in train_dataset.clips]
        data_settings, data_record = describe_phase_data(
            run_directory, PHASE, *identify_training_data(train_dataset, test_dataset), clip_keys
        )
    inherited_records = [
        get_training_record(source) for source in (pretrained, model.prior, teacher) if source
    ]
    set_training_record(model, merge_training_records([data_record, *inherited_records]))
    settings = {
        **to_dict(config),
        "prior_mode": prior_mode,
        **data_settings,
        "init": pretrained and compute_settings_digest(pretrained),
        "flow_prior": prior and compute_settings_digest(prior),
    }
    if is_superseded_start(init, resumed_settings):
        settings["init"] = resumed_settings["init"]
    task = InterpolationTask(
        model, use_flow_loss, teacher, train_dataset, test_dataset, config, settings, hardware
    )
    with follower.watch(partial(add_followed_clips, model, train_dataset)) if follower else nullcontext():
        train(task, config.schedule, run_directory, PHASE, hardware)
    return distributed.run_on_main_process(lambda: _read_result(run_directory))


def _limit_image_clips(dataset: TripletDataset, config: FinetuneConfig) -> TripletDataset:
    """Select evenly spaced clips for a run too short to use all, since identifying one decodes its images."""
    schedule = config.schedule
    sample_count = schedule.steps * schedule.batch_size * distributed.get_world_size()
    stride = len(dataset.clips) // max(MIN_CLIPS_PER_SAMPLE * sample_count, MIN_CLIP_COUNT)
    if stride < 2 or schedule.time_limit is not None or not isinstance(dataset.clips[0], ImageClip):
        return dataset
    log.info("Training draws %d samples, so it uses one clip in %d.", sample_count, stride)
    return TripletDataset(dataset.clips[::stride], range(2, config.longest_span + 1))


def _list_ineffective_keys(
    config: FinetuneConfig, model: InterpolationModel, prior_mode: PriorMode | None, dataset: TripletDataset
) -> dict[str, str]:
    """Return, by dotted key, why the other arguments of `finetune` leave a key without effect."""
    reasons = {}
    for name, value in to_dict(model.config.network).items():
        if value != getattr(config.network, name):
            source = "the flow prior and --prior-mode set" if name == "seeded" else "the --init weights set"
            reasons[f"network.{name}"] = f"{source} it to {str(value).lower()}"
    if not model.config.network.compact:
        reasons["reduction"] = "it requires network.compact"
    if prior_mode not in ("supervise", "both"):
        reasons |= dict.fromkeys(
            ["flow_weight", "exact_labels"], "it requires --prior-mode supervise or both"
        )
    elif config.exact_labels and not dataset.has_flow:
        reasons["exact_labels"] = "the data has no ground-truth flow"
    return reasons


def _read_result(run: RunDirectory) -> Finetuned:
    weights_path = run.get_weights_path(PHASE)
    notes = read_weights_notes(weights_path, KIND)
    metrics = from_dict(InterpolationMetrics, notes["scores"], str(weights_path))
    if metrics.measured_on == HELD_OUT_LABEL and NOTES_KEY not in notes:
        metrics = replace(metrics, measured_on=UNVERIFIED_LABEL)
    records = run.read_log(PHASE) if run.get_log_path(PHASE).exists() else []
    return Finetuned(weights_path, metrics, [record for record in records if record.get("losses")])


def _fit_crop_size(crop_size: int, dataset: TripletDataset) -> int:
    smallest_clip = dataset.find_smallest_clip()
    max_crop_size = min(smallest_clip.width, smallest_clip.height) // CROP_SIZE_MULTIPLE * CROP_SIZE_MULTIPLE
    description = f"{smallest_clip.name} is {smallest_clip.width}x{smallest_clip.height}"
    if max_crop_size < MIN_CROP_SIZE:
        raise LongflowError(
            f"Clip {description}; training needs frames of at least {MIN_CROP_SIZE}x{MIN_CROP_SIZE}."
        )
    if max_crop_size < crop_size:
        log.info("Reducing crop from %d to %d pixels, since clip %s.", crop_size, max_crop_size, description)
    return min(crop_size, max_crop_size)
