import numpy as np
import pytest
import torch
from scipy.ndimage import convolve

from longflow.vfi.losses import compute_sample_weights, flow_loss, laplacian_loss


def iter_laplacian_levels(plane):
    """Yield the levels of the published Laplacian pyramid of an (H, W) plane."""
    kernel = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1]) / 256
    for _ in range(5):
        downsampled = convolve(plane, kernel, mode="mirror")[::2, ::2]
        upsampled = np.zeros_like(plane)
        upsampled[::2, ::2] = downsampled
        yield plane - convolve(upsampled, 4 * kernel, mode="mirror")
        plane = downsampled


def test_checkerboard_contributes_only_to_first_level():
    checkerboard = 0.1 * (-1.0) ** (torch.arange(64)[:, None] + torch.arange(64)).expand(1, 3, 64, 64)
    assert laplacian_loss(checkerboard, torch.zeros_like(checkerboard)).item() == pytest.approx(0.1)


def test_brightness_offset_counts_only_with_low_pass():
    target = torch.rand(2, 3, 64, 64)
    assert laplacian_loss(target + 0.25, target).item() == pytest.approx(0, abs=1e-6)
    assert laplacian_loss(target + 0.25, target, low_pass=True).item() == pytest.approx(0.25, abs=1e-6)


def test_pyramid_of_difference_matches_published_loss():
    def compute_plane_loss(*planes):
        levels = zip(*map(iter_laplacian_levels, planes), strict=True)
        return sum(np.abs(predicted_level - target_level).mean() for predicted_level, target_level in levels)

    prediction, target = np.random.default_rng(0).random((2, 6, 64, 96))
    expected = np.mean(list(map(compute_plane_loss, prediction, target)))
    actual = laplacian_loss(
        *(torch.tensor(image).float().view(2, 3, 64, 96) for image in (prediction, target))
    )
    assert actual.item() == pytest.approx(expected, rel=1e-5)


def test_flow_loss_counts_only_valid_labels_with_lower_warping_error():
    ramp = torch.arange(8.0).expand(1, 3, 1, 8)
    inputs, target = (ramp + 2, ramp - 1), ramp  # the true flows are -2 px and +1 px in x
    flow = torch.zeros(1, 4, 1, 8, requires_grad=True)
    label = torch.zeros(1, 4, 1, 8)
    label[0, 0, 0] = torch.tensor([-2, -2, -2, -2, np.nan, 3, -1, -2])  # the first is clamped, so no better
    label[0, 2, 0] = 1  # the last is clamped
    loss = flow_loss(flow, label, inputs, target)
    assert loss.item() == pytest.approx(((2 + 2 + 2 + 1 + 2) + 7) / (4 * 8))
    loss.backward()
    assert (flow.grad[0, 0, 0] * 32).tolist() == [0, 1, 1, 1, 0, 0, 1, 1]


def test_sample_weights_equalize_small_and_large_errors():
    errors = torch.tensor([0.1, 0.4]).view(2, 1, 1, 1).expand(2, 3, 4, 4)
    weighted_errors = (compute_sample_weights(errors, torch.zeros_like(errors)) * errors).mean(dim=(1, 2, 3))
    assert weighted_errors[0].item() == pytest.approx(weighted_errors[1].item(), rel=0.06)
