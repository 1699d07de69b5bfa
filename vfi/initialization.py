"""The model that `finetune` starts from."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from longflow.config import from_dict
from longflow.errors import LongflowError
from longflow.flowtrain.network import FlowNetwork, load_network
from longflow.io.paths import StrPath
from longflow.training_record import get_training_record, set_training_record
from longflow.vfi.model import PACKAGED_WEIGHTS, InterpolationModel, load_model
from longflow.vfi.network import EmaVfi, EmaVfiConfig
from longflow.vfi.presets import FinetuneConfig

COMPACT_PRIOR_ITERATIONS = 3
SUPERSEDED_PACKAGED_DIGESTS = ("76abe47797e7b0c4",)  # the packaged weights of earlier releases


def is_superseded_start(init: StrPath | None, resumed_settings: Mapping[str, Any]) -> bool:
    """Return whether the run being resumed started from the packaged weights of an earlier release."""
    is_packaged = init is not None and Path(init) == PACKAGED_WEIGHTS
    return is_packaged and resumed_settings.get("init") in SUPERSEDED_PACKAGED_DIGESTS


def load_initial_weights(init: StrPath, resumed_settings: Mapping[str, Any]) -> InterpolationModel:
    """Load `init`. For a superseded start, only the architecture matters: the run has the weights."""
    model = load_model(init)
    if not is_superseded_start(init, resumed_settings):
        return model
    network = EmaVfi(from_dict(EmaVfiConfig, resumed_settings["network"], "the run's settings"))
    placeholder = InterpolationModel(network, load_network())
    set_training_record(placeholder, get_training_record(model))
    return placeholder


def build_initial_model(
    config: FinetuneConfig, pretrained: InterpolationModel | None, prior: FlowNetwork | None
) -> InterpolationModel:
    """Build a copy of `pretrained`, or a random network, whose motion is initialized by `prior` if given.

    A prior gate that is added to `pretrained` starts disabled, so that the output is initially unchanged.
    With `network.compact`, an untrained compositor replaces the U-Net of `pretrained`.
    """
    network_config = config.network
    if pretrained:
        stored_config = pretrained.config.network
        network_config = replace(stored_config, compact=stored_config.compact or config.network.compact)
    if network_config.seeded and not prior:
        raise LongflowError(
            f"network.seeded is true in {'the --init weights' if pretrained else 'the config'}, which "
            "requires a flow prior; use --flow-prior with --prior-mode init or both."
        )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(config.schedule.seed)
        network = EmaVfi(replace(network_config, seeded=prior is not None))
    if pretrained:
        if network.gate:
            network.gate.disable_prior()
        initial, stored = network.state_dict(), pretrained.network.state_dict()
        network.load_state_dict({name: stored.get(name, tensor) for name, tensor in initial.items()})
    return InterpolationModel(network, _shorten_prior(prior) if prior and network_config.compact else prior)


def _shorten_prior(prior: FlowNetwork) -> FlowNetwork:
    """Return a copy without the passes whose gain the motion heads and the compositor also achieve."""
    config, shortened = prior.config, deepcopy(prior)
    # Without a global match to start from, large motion needs every iteration.
    iterations = (
        min(config.iterations, COMPACT_PRIOR_ITERATIONS) if config.global_matching else config.iterations
    )
    shortened.config = replace(
        config,
        iterations=iterations,
        refinements=min(config.refinements, 1),
        enlargement=1,
        second_scale=False,
        polishing=0,
    )
    return shortened
