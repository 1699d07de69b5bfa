"""Loading of a flow network from a weights file, an official checkpoint or a run directory."""

import logging
from pathlib import Path

from longflow.config import from_dict
from longflow.flowtrain.network.checkpoint_conversion import convert_official_checkpoint
from longflow.flowtrain.network.config import NetworkConfig
from longflow.flowtrain.network.raft import FlowNetwork
from longflow.flowtrain.network.torchvision_names import rename_torchvision_tensors
from longflow.io.paths import StrPath
from longflow.io.run_directory import find_weights
from longflow.io.weights import load_tensors, read_weights
from longflow.training_record import TrainingRecord, set_training_record

log = logging.getLogger(__name__)

WEIGHTS_KIND = "flow"
DEFAULT_RUN_DIRECTORY = Path("runs/flow")
PACKAGED_WEIGHTS = Path(__file__).parents[1] / "packaged.safetensors"


def find_flow_weights(weights: StrPath | None) -> Path:
    """Return the weights file for `weights`: a file, a run directory, or None for the packaged weights."""
    return find_weights(PACKAGED_WEIGHTS if weights is None else weights, WEIGHTS_KIND)


def load_network(weights: StrPath | None = None) -> FlowNetwork:
    """Read the network that `find_flow_weights` selects, and log its path."""
    path = find_flow_weights(weights)
    network = read_network(path)
    log.info("Flow weights: %s (%s).", path, network.config.title)
    return network


def read_network(path: Path) -> FlowNetwork:
    """Read a weights file or an official or torchvision checkpoint, on the CPU and in evaluation mode."""
    weights = read_weights(path, WEIGHTS_KIND)
    if weights.config is None:
        config, tensors = convert_official_checkpoint(rename_torchvision_tensors(weights.tensors), path)
    else:
        config, tensors = from_dict(NetworkConfig, weights.config, str(path)), weights.tensors
    network = FlowNetwork(config)
    load_tensors(network, tensors, path)
    set_training_record(network, TrainingRecord.from_notes(weights.notes, path))
    return network.eval()
