from dataclasses import replace

import pytest
import torch
from torch.nn import functional

from longflow.errors import LongflowError
from longflow.flowtrain.network.scale_conversion import convert_to_scale_16
from longflow.flowtrain.training.initialization import build_initial_network
from support.flow import QUICK_TRAINING_CONFIG, build_tiny_network, save_network


def estimate_flow(network, source, target):
    *_, estimate = network.iterate_estimates(source, *map(network.extract_features, (source, target)))
    return estimate.flow, estimate.upsample()


@pytest.mark.parametrize("overrides", [{"attention": True}, {"bottleneck": True, "mask_width": None}])
@torch.no_grad()
def test_converted_network_reproduces_flow_of_half_size_images(overrides):
    network, images = build_tiny_network(scale=8, **overrides), torch.rand(2, 1, 3, 64, 96)
    if network.config.mask_width:  # each pixel selects the neighbor on its side, so that the layout matters
        offsets = torch.arange(-1, 2).view(3, 1, 1, 1), torch.linspace(-4, 4, 8)
        logits = offsets[0] * offsets[1][:, None] + 2 * offsets[0].view(3, 1, 1) * offsets[1]
        network.upsampler.logits.bias.copy_(logits.flatten())
    expected_coarse, expected = estimate_flow(network, *(functional.avg_pool2d(x, 2) for x in images))
    coarse_flow, flow = estimate_flow(convert_to_scale_16(network), *images)
    torch.testing.assert_close(coarse_flow, expected_coarse, atol=1e-4, rtol=0)
    assert (functional.avg_pool2d(flow, 2) / 2 - expected).abs().mean() < 0.02 * expected.abs().mean()


def test_training_starts_from_converted_weights(tmp_path):
    network = build_tiny_network(scale=8)
    config = replace(QUICK_TRAINING_CONFIG, network=network.config.to_wide_stem())
    initial_network = build_initial_network(config, save_network(network, tmp_path / "weights.safetensors"))
    torch.testing.assert_close(initial_network.state_dict(), convert_to_scale_16(network).state_dict())


def test_network_of_scale_16_is_rejected():
    with pytest.raises(LongflowError, match=r"network\.scale is 16; it must be 8"):
        convert_to_scale_16(build_tiny_network())
