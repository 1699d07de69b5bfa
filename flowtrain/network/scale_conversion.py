"""Conversion of a trained network from 1/8 to 1/16 scale that preserves its function."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.config import check_value
from longflow.flowtrain.network.raft import FlowNetwork
from longflow.training_record import get_training_record, set_training_record


def convert_to_scale_16(network: FlowNetwork) -> FlowNetwork:
    """Return a 1/16 network that estimates the flow that the 1/8 `network` does on half-size images.

    The stems absorb the 2x2 average pooling of the images, and the upsampler the enlargement of the flow.
    Both operate at the full resolution, so that training can add the detail that half-size images lack.
    """
    config = network.config
    check_value(
        "network.scale",
        config.scale,
        is_valid=config.scale == 8 and not (config.wide_stem or config.borrowing),
        expected="8, without wide_stem and borrowing, for a conversion to 16",
    )
    tensors = network.state_dict()
    for name, tensor in tensors.items():
        if name.endswith("encoder.stem.weight"):
            tensors[name] = functional.interpolate(tensor, scale_factor=2) / 4
        elif name.startswith("upsampler.logits."):
            tensors[name] = _enlarge_mask(tensor)
    with torch.random.fork_rng(devices=[]):
        converted = FlowNetwork(config.to_wide_stem())
    converted.load_state_dict(tensors)
    set_training_record(converted, get_training_record(network))
    return converted.train(network.training)


def _enlarge_mask(tensor: Tensor) -> Tensor:
    """Interpolate the weight or bias (9 * 8 * 8, ...) of the upsampling mask to (9 * 16 * 16, ...)."""
    masks = tensor.reshape(9, 8, 8, -1).permute(0, 3, 1, 2)
    enlarged = functional.interpolate(masks, scale_factor=2, mode="bilinear")
    return enlarged.permute(0, 2, 3, 1).reshape(-1, *tensor.shape[1:])
