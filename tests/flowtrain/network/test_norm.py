import pytest
import torch
from torch.nn import functional

from longflow.flowtrain.network.norm import apply_instance_norm
from support.flow import compute_output_and_gradients


@pytest.mark.parametrize("batch_size", [1, 3])
def test_output_and_gradient_match_torch_instance_norm(batch_size):
    torch.manual_seed(0)
    images = (torch.randn(batch_size, 5, 7, 6) * 3 + 2).contiguous(memory_format=torch.channels_last)
    expected = compute_output_and_gradients(functional.instance_norm, [images])
    torch.testing.assert_close(compute_output_and_gradients(apply_instance_norm, [images]), expected)
    torch.testing.assert_close(apply_instance_norm(images.clone()), expected[0])
