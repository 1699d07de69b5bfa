from unittest.mock import Mock

import pytest
import torch

from support.flow import build_tiny_network


@pytest.mark.parametrize(
    ("module_name", "expected_call_count"),
    [
        ("", 3),
        ("grus.0", 3),
        ("aggregator", 3),
        ("borrower", 3),
        ("grus.0.context_gates", 1),
        ("borrower.keys", 1),
    ],
)
def test_forward_hook_runs_per_iteration_and_context_is_computed_once(module_name, expected_call_count):
    network = build_tiny_network(attention=True, borrowing=True, max_pixels=64 * 48)
    hook = Mock(return_value=None)
    with network.update_block.get_submodule(module_name).register_forward_hook(hook), torch.no_grad():
        network(*torch.rand(2, 1, 3, 48, 64), iterations=3)
    assert hook.call_count == expected_call_count
