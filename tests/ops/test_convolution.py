import copy

import pytest
import torch
import torch.nn.functional as F

from longflow.ops import winograd
from longflow.ops.convolution import Upsample2x, make_same_conv
from longflow.runtime.openmp import HAS_OPENMP

pytestmark = pytest.mark.skipif(not HAS_OPENMP, reason="requires PyTorch with GNU OpenMP")
KERNEL_SIZES = [(3, 3), (1, 5), (5, 1)]


def convolve_in_float64(conv, images):
    bias = None if conv.bias is None else conv.bias.double()
    return F.conv2d(images.double(), conv.weight.double(), bias, padding=conv.padding)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    assert (actual - expected).abs().max() < 1e-4 * expected.abs().max()


@pytest.mark.parametrize("kernel_size", KERNEL_SIZES)
@pytest.mark.parametrize("shape", [(1, 48, 24, 32), (3, 50, 13, 19), (1, 131, 1, 523), (2, 64, 259, 1)])
def test_winograd_matches_reference_values_and_gradients(kernel_size, shape):
    torch.manual_seed(0)
    conv, images = make_same_conv(shape[1], 53, kernel_size), torch.randn(shape, requires_grad=True)
    actual, expected = conv(images), convolve_in_float64(conv, images)
    assert "Winograd" in actual.grad_fn.name()
    assert_close(actual, expected)
    inputs, grad_output = (images, conv.weight, conv.bias), torch.randn_like(actual)
    gradients = [torch.autograd.grad((output * grad_output).sum(), inputs) for output in (actual, expected)]
    for actual_gradient, expected_gradient in zip(*gradients, strict=True):
        assert_close(actual_gradient, expected_gradient)


@pytest.mark.parametrize("kernel_size", KERNEL_SIZES)
def test_winograd_accepts_images_smaller_than_a_tile(kernel_size):
    torch.manual_seed(0)
    conv, images = make_same_conv(3, 2, kernel_size, bias=False), torch.randn(1, 3, 1, 2)
    filters = winograd.transform_filters(conv.weight)
    actual = winograd.convolve(images.permute(0, 2, 3, 1).contiguous(), filters, kernel_size)
    assert_close(actual.permute(0, 3, 1, 2), convolve_in_float64(conv, images))


def test_filter_cache_is_refreshed_after_an_optimizer_step():
    torch.manual_seed(0)
    conv, images = make_same_conv(48, 48, 3), torch.randn(1, 48, 24, 24)
    with torch.inference_mode():
        initial_output = conv(images)
    initial_conv = copy.deepcopy(conv)
    conv(images).square().sum().backward()
    torch.optim.AdamW(conv.parameters(), 0.01, fused=True).step()
    assert_close(conv(images), convolve_in_float64(conv, images))
    assert torch.equal(initial_conv(images), initial_output)
    assert not torch.allclose(conv(images), initial_output, atol=0.01)


def test_inputs_are_concatenated_and_addition_precedes_relu():
    torch.manual_seed(0)
    conv, (first, second, addend) = make_same_conv(96, 48, 3), torch.randn(3, 1, 48, 24, 24)
    expected = (convolve_in_float64(conv, torch.cat([first, second], dim=1)) + addend).relu()
    assert_close(conv(first, second, add=addend, relu=True), expected)


@pytest.mark.parametrize("shape", [(1, 48, 24, 32), (3, 50, 13, 19), (1, 64, 1, 523)])
def test_upsample2x_matches_transposed_convolution(shape):
    torch.manual_seed(0)
    layer, images = Upsample2x(shape[1], 13), torch.randn(shape)
    expected = layer(images)
    with torch.no_grad():
        actual = layer(images)
    assert not torch.equal(actual, expected)  # rounding differs, which shows that Winograd ran
    assert_close(actual, expected)
