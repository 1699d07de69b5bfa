import pytest
import torch

from longflow.ops.warping import splat, warp, warp_cubic


def make_constant_flow(flow_x, flow_y, height, width):
    return torch.tensor([flow_x, flow_y], dtype=torch.float32).view(1, 2, 1, 1).expand(1, 2, height, width)


def test_warp_samples_at_pixel_plus_flow_and_replicates_border():
    y, x = torch.meshgrid(torch.arange(5.0), torch.arange(8.0), indexing="ij")
    warped = warp(torch.stack([x, y])[None], make_constant_flow(1.25, -0.5, 5, 8))
    expected = torch.stack([(x + 1.25).clamp(max=7), (y - 0.5).clamp(min=0)])
    assert torch.allclose(warped[0], expected, atol=1e-5)


@pytest.mark.parametrize("size", [(1, 1), (1, 4), (4, 1)])
def test_warp_accepts_a_single_row_or_column(size):
    image = torch.rand(1, 3, *size)
    assert torch.allclose(warp(image, make_constant_flow(0, 0, *size)), image, atol=1e-6)


def test_bicubic_warp_is_more_accurate_than_bilinear_at_half_pixels():
    image, expected = (torch.sin(torch.arange(40.0) + shift).expand(1, 1, 6, 40) for shift in (0, 0.5))
    bilinear_error, bicubic_error = (
        (warp_function(image, make_constant_flow(0.5, 0, 6, 40)) - expected)[..., 2:-2].abs().max()
        for warp_function in (warp, warp_cubic)
    )
    assert bicubic_error < 0.03 < 0.1 < bilinear_error
    shifted = warp_cubic(image, make_constant_flow(3, 0, 6, 40))
    assert torch.allclose(shifted[..., :-3], image[..., 3:], atol=1e-4)


def test_bfloat16_images_are_sampled_at_float32_coordinates():
    stripes = (torch.arange(4000) % 2).expand(1, 1, 2, 4000).bfloat16()
    warped = warp(stripes, make_constant_flow(1, 0, 2, 4000).bfloat16())
    assert warped.dtype == torch.bfloat16
    assert (warped[..., :-1] - stripes[..., 1:]).abs().max() < 0.01


def test_splat_distributes_bilinearly_and_drops_out_of_frame_values():
    values = torch.zeros(1, 1, 3, 4)
    values[0, 0, 0, 0], values[0, 0, 2, 2] = 8, 16
    sums = splat(values, make_constant_flow(1.25, 0.5, 3, 4))
    assert sums[0, 0].tolist() == [[0, 3, 1, 0], [0, 3, 1, 0], [0, 0, 0, 6]]


def test_splat_is_the_adjoint_of_warp():
    generator = torch.Generator().manual_seed(0)
    image, values = torch.rand(2, 2, 3, 9, 11, generator=generator)
    values = torch.nn.functional.pad(values[..., 2:-2, 2:-2], (2, 2, 2, 2))  # their border handling differs
    flow = torch.rand(2, 2, 9, 11, generator=generator) * 4 - 2
    assert torch.isclose((warp(image, flow) * values).sum(), (image * splat(values, flow)).sum())


@pytest.mark.parametrize("warp_function", [warp, warp_cubic, splat])
@pytest.mark.parametrize("shape", [(1, 3, 260, 256), (2, 1, 7, 1), (1, 6, 8, 9)])
def test_inference_matches_the_differentiable_path(warp_function, shape):
    torch.manual_seed(0)
    image = torch.rand(shape).contiguous(memory_format=torch.channels_last)
    flow = 5 * torch.randn(shape[0], 4, *shape[2:])[:, 2:]
    with torch.no_grad():
        actual = warp_function(image, flow)
    torch.testing.assert_close(actual, warp_function(image, flow), atol=1e-4, rtol=0)
