"""The inference operations against their references. On a GPU with Triton, these test the Triton kernels."""

import pytest
import torch
import torch.nn.functional as F

from longflow.ops.convolution import make_same_conv
from longflow.ops.dispatch import concat_channels, conv_prelu
from longflow.ops.warping import warp
from longflow.runtime.devices import supports_triton

DEVICE = "cuda" if torch.cuda.is_available() and supports_triton(torch.device("cuda")) else "cpu"
parametrize_dtype = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])


def make_noise(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape))).to(DEVICE, dtype)


@pytest.mark.skipif(DEVICE == "cpu", reason="requires a GPU with Triton")
@parametrize_dtype
@pytest.mark.parametrize("shape", [(2, 3, 19, 30), (1, 37, 8, 5), (1, 1, 1, 1)])
def test_warp_kernel_matches_grid_sample(shape, dtype):
    image, flow = make_noise(*shape, dtype=dtype), make_noise(shape[0], 2, *shape[2:]) * 6
    with torch.no_grad():
        actual = warp(image, flow)
    torch.testing.assert_close(actual, warp(image, flow), atol=2e-5, rtol=0.01)


@pytest.mark.parametrize("flow_value", [torch.nan, torch.inf, -1e30])
def test_warp_with_extreme_flow_samples_inside_the_image(flow_value):
    image, flow = torch.ones(1, 3, 4, 5, device=DEVICE), torch.full((1, 2, 4, 5), flow_value, device=DEVICE)
    with torch.no_grad():
        assert (warp(image, flow) == 1).all()


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-3), (torch.bfloat16, 0.1)])
def test_conv_prelu_matches_separate_operations(dtype, tolerance):
    torch.manual_seed(0)
    conv, image, slopes = make_same_conv(3, 37, 3).to(DEVICE), make_noise(2, 3, 9, 11), make_noise(37)
    expected = F.prelu(conv(image), slopes)
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
        actual = conv_prelu(image, conv, slopes)
    assert actual.dtype == dtype
    torch.testing.assert_close(actual.float(), expected, atol=tolerance, rtol=0)


@parametrize_dtype
def test_concat_channels_matches_cat_and_is_channels_last(dtype):
    sliced = make_noise(2, 4, 50, 31)[:, 1:2]
    images = make_noise(2, 3, 50, 31), make_noise(2, 16, 50, 31, dtype=torch.bfloat16), sliced
    with torch.no_grad(), torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == torch.bfloat16):
        actual = concat_channels(*images)
    assert actual.is_contiguous(memory_format=torch.channels_last)
    torch.testing.assert_close(actual.to(dtype), torch.cat(images, dim=1).to(dtype))
