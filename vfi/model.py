"""The contents of an interpolation weights file: EMA-VFI and its optional flow prior."""

import logging
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from longflow.config import check_value, config_dataclass, from_dict
from longflow.errors import LongflowError
from longflow.flowtrain.network import FlowNetwork
from longflow.flowtrain.network import NetworkConfig as FlowNetworkConfig
from longflow.flowtrain.network.raft import EncodedImage
from longflow.io.paths import StrPath
from longflow.io.run_directory import find_weights
from longflow.io.weights import load_tensors, read_weights
from longflow.training_record import TrainingRecord, set_training_record
from longflow.vfi import KIND
from longflow.vfi.network import EmaVfi, EmaVfiConfig, EncodedFrame, EncodedPair
from longflow.vfi.network.checkpoint_conversion import convert_official_checkpoint, is_official_checkpoint

log = logging.getLogger(__name__)

PACKAGED_WEIGHTS = Path(__file__).with_name("packaged.safetensors")


@config_dataclass
class ModelConfig:
    """The config stored in a weights file."""

    network: EmaVfiConfig
    """Architecture of EMA-VFI."""
    prior: FlowNetworkConfig | None = None
    """Architecture of the flow prior; present exactly if `network.seeded`."""

    def __post_init__(self) -> None:
        check_value(
            "network.seeded",
            self.network.seeded,
            is_valid=self.network.seeded == (self.prior is not None),
            expected="true with a flow prior and false without one",
        )

    def format_for_digest(self) -> str:
        """Serialize the config for resume digests. The labels are a stored format, not class names."""
        fields = [item for item in asdict(self.network).items() if item != ("compact", False)]
        network = ", ".join(f"{key}={value!r}" for key, value in fields)
        return f"ModelConfig(network=NetworkConfig({network}), prior={self.prior!r})"


class ModelFrameFeatures(NamedTuple):
    """A frame's features in both networks. In a video, two consecutive pairs share them."""

    network: EncodedFrame
    prior: EncodedImage | None


class InterpolationModel(nn.Module):
    """EMA-VFI, and the frozen flow network that initializes its motion if `network.config.seeded`."""

    def __init__(self, network: EmaVfi, prior: FlowNetwork | None = None) -> None:
        super().__init__()
        self.config = ModelConfig(network.config, prior.config if prior else None)
        self.network: EmaVfi = network.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.prior = prior.requires_grad_(False).eval() if prior else None

    def train(self, mode: bool = True) -> Self:
        """Set the training mode of EMA-VFI only, so that the prior's batch statistics stay frozen."""
        self.training = self.network.train(mode).training
        return self

    def extend_prior(self) -> "InterpolationModel":
        """Return a model with the same weights, whose prior runs at two scales and twice as long."""
        if self.prior is None:
            return self
        prior, config = copy(self.prior), self.prior.config
        prior.config = replace(
            config, iterations=2 * config.iterations, refinements=2 * config.refinements, second_scale=True
        )
        return InterpolationModel(self.network, prior).eval()

    def encode_frame(self, frame: Tensor, downscale: float = 1) -> ModelFrameFeatures:
        """Encode a (B, 3, H, W) RGB frame in [0, 1] with both networks."""
        features = self.network.encode_frame(frame, downscale)
        if self.prior is None:
            return ModelFrameFeatures(features, None)
        with torch.no_grad():
            prior_features = self.prior.encode(features.working.frame, multi_scale=not self.training)
        return ModelFrameFeatures(features, prior_features)

    def encode_pair(self, first: ModelFrameFeatures, second: ModelFrameFeatures) -> EncodedPair:
        """Estimate the prior's forward and backward flow, and run inter-frame attention."""
        prior_flows = None
        if self.prior and first.prior and second.prior:
            with torch.no_grad():
                if self.config.network.compact:
                    prior_flows = self.prior.estimate_bidirectional_flow(first.prior, second.prior)
                else:  # in turn, since one batch would double the peak memory at 4K
                    prior_flows = (
                        self.prior.estimate_flow(first.prior, second.prior),
                        self.prior.estimate_flow(second.prior, first.prior),
                    )
        return self.network.encode_pair(first.network, second.network, prior_flows)


def load_model(weights: StrPath | None = None) -> InterpolationModel:
    """Load a weights file, a run directory or an official checkpoint; None selects the packaged weights."""
    path = find_weights(PACKAGED_WEIGHTS if weights is None else weights, KIND)
    stored = read_weights(path, KIND)
    if stored.config is not None:
        config, tensors = from_dict(ModelConfig, stored.config, str(path)), stored.tensors
    elif is_official_checkpoint(stored.tensors):
        network_config, state_dict = convert_official_checkpoint(stored.tensors)
        config = ModelConfig(network_config)
        tensors = {f"network.{key}": tensor for key, tensor in state_dict.items()}
    else:
        raise LongflowError(
            f"{path} is not an EMA-VFI checkpoint; expected an official one or weights from `vfi finetune`."
        )
    with torch.device("meta"):  # random initialization of 66 million weights takes seconds
        network = EmaVfi(config.network)
    empty_tensors = {key: torch.empty(tensor.shape) for key, tensor in network.state_dict().items()}
    network.load_state_dict(empty_tensors, assign=True)  # `to_empty` would import SymPy
    model = InterpolationModel(network, FlowNetwork(config.prior) if config.prior else None)
    load_tensors(model, tensors, path)
    record = TrainingRecord.from_notes(stored.notes, path)  # it includes the prior's training data
    for module in filter(None, (model, model.prior)):
        set_training_record(module, record)
    log.info("Interpolation weights: %s%s.", path, " (with a flow prior)" if config.prior else "")
    return model.eval()
