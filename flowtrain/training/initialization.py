"""The weights that a stage starts from."""

import logging
from collections.abc import Sequence
from pathlib import Path

import torch

from longflow.config import to_dict
from longflow.errors import LongflowError
from longflow.flowtrain.config import TrainingConfig
from longflow.flowtrain.network import WEIGHTS_KIND, FlowNetwork, find_flow_weights
from longflow.flowtrain.network.loading import read_network
from longflow.flowtrain.network.pretrained_backbone import load_pretrained_backbone
from longflow.flowtrain.network.scale_conversion import convert_to_scale_16
from longflow.io.hashing import compute_short_digest
from longflow.io.paths import StrPath
from longflow.io.resume import diff_settings
from longflow.io.run_directory import RunDirectory, list_run_weights
from longflow.io.weights import load_tensors, read_weights
from longflow.training_record import TrainingRecord, get_training_record, set_training_record

log = logging.getLogger(__name__)


def find_initial_weights(run: RunDirectory, stages: Sequence[int], init: StrPath | None) -> Path | None:
    """Return the weights file that the first of `stages` starts from, or None for random weights."""
    if init is not None:
        # The best stage of the run `init` may have changed since this stage started from it.
        if start_digest := run.read_resume_settings(f"stage{stages[0]}").get("start"):
            for path in list_run_weights(init, WEIGHTS_KIND):
                if compute_start_digest(path) == start_digest:
                    return path
        return find_flow_weights(init)
    if stages[0] == 0:
        return None
    previous_stage = stages[0] - 1
    if f"stage{previous_stage}" not in run.list_finished_phases():
        raise LongflowError(
            f"Stage {stages[0]} starts from stage {previous_stage}, which is not finished in {run.path}. "
            f"Train it too (--k 0..{stages[-1]}), skip it explicitly (--k 0,{stages[-1]}), or pass --init."
        )
    return run.get_weights_path(f"stage{previous_stage}")


def find_fine_tuned_predecessor(run: RunDirectory, stage: int) -> Path | None:
    """Return the weights of the stage before `stage`, if `run` was started with `--init`."""
    phases, previous_phase = run.list_finished_phases(), f"stage{stage - 1}"
    if previous_phase in phases and run.read_settings()[phases[0]].get("start"):
        return run.get_weights_path(previous_phase)
    return None


def compute_start_digest(weights_path: Path | None) -> str | None:
    """Return the `start` setting of a stage, which identifies its initial weights."""
    if weights_path is None:
        return None
    # A file whose header was extended after a release states its earlier digest, so that runs still resume.
    earlier_digest = read_weights(weights_path, WEIGHTS_KIND).notes.get("start_digest")
    return str(earlier_digest or compute_short_digest(weights_path.read_bytes()))


def build_initial_network(
    config: TrainingConfig, weights_path: Path | None, *, is_resumed: bool = False
) -> FlowNetwork:
    """Build a seeded network, and load the tensors and the training record of `weights_path`.

    The config may add layers. It may discard trained tensors only to change the scale, or if `is_resumed`.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.schedule.seed)
        network = FlowNetwork(config.network)
    if weights_path is None:
        if config.backbone_weights is not None and not is_resumed:
            load_pretrained_backbone(network.feature_encoder, config.backbone_weights)
        set_training_record(network, TrainingRecord())
        return network
    pretrained, random_tensors = read_network(weights_path), network.state_dict()
    if pretrained.config.scale == 8 and config.network.scale == 16 and config.network.wide_stem:
        pretrained = convert_to_scale_16(pretrained)
    loaded_tensors = {
        name: tensor
        for name, tensor in pretrained.state_dict().items()
        if name in random_tensors and tensor.shape == random_tensors[name].shape
    }
    discarded_names = pretrained.state_dict().keys() - loaded_tensors.keys()
    if pretrained.config.scale != config.network.scale:
        discarded_names = {name for name in discarded_names if not name.startswith("upsampler.logits")}
    if discarded_names and not is_resumed:
        differences = diff_settings(
            {"network": to_dict(pretrained.config)}, {"network": to_dict(config.network)}
        )
        raise LongflowError(
            f"{len(discarded_names)} trained tensors of {weights_path}, such as {min(discarded_names)}, do "
            f"not fit this run's network: {'; '.join(differences)}. Use the preset, --model and network keys "
            "that it was trained with."
        )
    new_names = ", ".join(name for name in random_tensors if name not in loaded_tensors)
    log.info("Starting from %s%s.", weights_path, new_names and f"; these tensors are new: {new_names}")
    load_tensors(network, random_tensors | loaded_tensors, weights_path)
    set_training_record(network, get_training_record(pretrained))
    return network
