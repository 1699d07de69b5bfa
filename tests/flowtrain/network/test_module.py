from dataclasses import replace

import pytest
import torch

from longflow.errors import LongflowError
from longflow.flowtrain.network import COMPACT_REFINED, FlowModule
from support.flow import TINY_NETWORK_CONFIG, build_tiny_network

CONFIGS = {"refined": COMPACT_REFINED, "gma": replace(TINY_NETWORK_CONFIG, attention=True)}


@pytest.mark.parametrize("name", CONFIGS)
def test_training_returns_each_iteration_and_reaches_every_parameter(name):
    module = FlowModule(build_tiny_network(CONFIGS[name])).train()
    flows = module(*torch.rand(2, 2, 3, 37, 50), iterations=3)
    assert [flow.shape for flow in flows] == [(2, 2, 37, 50)] * (3 + CONFIGS[name].refinements)
    sum((flow - 1).abs().mean() for flow in flows).backward()
    assert [name for name, weight in module.named_parameters() if not weight.grad.any()] == []


def test_evaluation_returns_prediction():
    network, images = build_tiny_network(), torch.rand(2, 1, 3, 37, 50)
    (flow,) = FlowModule(network)(*images)
    torch.testing.assert_close(flow, network(*images))
    torch.testing.assert_close(FlowModule(network).train()(*images)[-1], flow)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (torch.zeros(3, 8, 8), r"second is .* shape \(3, 8, 8\)"),
        (torch.zeros(1, 3, 8, 8, dtype=torch.uint8), "torch.uint8"),
        (torch.zeros(1, 3, 8, 9), r"second has \(1, 3, 8, 9\)"),
    ],
)
def test_invalid_batch_is_rejected(second, message):
    with pytest.raises(LongflowError, match=message):
        FlowModule(build_tiny_network())(torch.zeros(1, 3, 8, 8), second)
