from dataclasses import replace

import torch

from support.flow import TINY_NETWORK_CONFIG, build_tiny_network


@torch.no_grad()
def test_bidirectional_flow_equals_two_estimates():
    network = build_tiny_network(replace(TINY_NETWORK_CONFIG, second_scale=True))
    first, second = map(network.encode, torch.rand(2, 2, 3, 40, 70))
    expected = network.estimate_flow(first, second), network.estimate_flow(second, first)
    torch.testing.assert_close(
        network.estimate_bidirectional_flow(first, second), expected, atol=1e-3, rtol=0
    )
