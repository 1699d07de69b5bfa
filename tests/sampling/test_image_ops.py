import cv2
import numpy as np
import pytest
import torch
from scipy.ndimage import distance_transform_edt

from longflow.sampling.distance import compute_match_distance
from longflow.sampling.image_ops import apply_gaussian_blur, apply_motion_blur, reflect_points, sample_image
from longflow.sampling.photometric import generate_noise


def test_gaussian_blur_matches_opencv_and_zero_sigma_is_identity():
    images = torch.rand(2, 3, 20, 24, generator=torch.Generator().manual_seed(0))
    blurred = apply_gaussian_blur(images, torch.tensor([0, 1.2]))
    expected = cv2.GaussianBlur(images[1, 0].numpy(), (11, 11), 1.2, borderType=cv2.BORDER_REPLICATE)
    torch.testing.assert_close(blurred[0], images[0])
    np.testing.assert_allclose(blurred[1, 0], expected, atol=1e-5)


def test_motion_blur_is_a_centered_box_filter():
    impulse = torch.zeros(1, 1, 3, 41)
    impulse[..., 1, 20] = 1
    expected = torch.tensor([0] * 12 + [0.5] + [1] * 15 + [0.5] + [0] * 12) / 16
    torch.testing.assert_close(apply_motion_blur(impulse, torch.tensor([[16.0, 0]]))[0, 0, 1], expected)


def test_noise_is_standard_normal_and_uncorrelated():
    noise = generate_noise(torch.tensor([5, 2**29], dtype=torch.int32), 50_000).numpy()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.02)
    correlations = np.corrcoef([noise[0, :-1], noise[0, 1:], noise[1, :-1]])
    np.testing.assert_allclose(correlations, np.eye(3), atol=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_match_distance_approximates_euclidean_distance(seed):
    match = np.random.default_rng(seed).random((96, 128)) < 3e-4
    distance = compute_match_distance(torch.from_numpy(match)[None])[0]
    np.testing.assert_allclose(distance, distance_transform_edt(~match), atol=10)
    assert distance.max() > 30


def test_reflected_points_match_reflection_padding():
    generator = torch.Generator().manual_seed(0)
    image = torch.rand(2, 3, 10, 14, generator=generator)
    points = 30 * torch.randn(2, 2, 8, 8, generator=generator)
    expected = sample_image(image, points, padding="reflection")
    torch.testing.assert_close(
        sample_image(image, reflect_points(points, 10, 14)), expected, atol=1e-4, rtol=0
    )


def test_sampling_does_not_depend_on_thread_count(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    image, points = (
        torch.rand(1, 3, 10, 14, generator=generator),
        12 * torch.rand(1, 2, 16, 9, generator=generator),
    )
    results = []
    for thread_count in 1, 2:
        monkeypatch.setattr(torch, "get_num_threads", lambda thread_count=thread_count: thread_count)
        results.append(sample_image(image, points, "bicubic"))
    assert torch.equal(*results)
