import pytest
import torch

from longflow.flowtrain.camera_motion import fit_camera_motion
from longflow.ops.coordinates import make_coordinate_grid


def project_scene(pixels, depth, frame):
    """Project static points of frame 0 for a camera that accelerates forward and sideways, and pans."""
    x, y, z = *((pixels - torch.tensor([[48.0], [32.0]])) / 80 * depth), depth
    x, z, angle = x - 0.1 * frame, z - 0.3 * frame - 0.03 * frame**2, 0.01 * frame + 0.01 * frame**2
    return torch.stack([x + angle * z, y]) / (z - angle * x) * 80 + torch.tensor([[48.0], [32.0]])


@pytest.fixture
def flows():
    pixels = make_coordinate_grid(torch.zeros(1, 1, 64, 96))[0].flatten(1)
    depth = 3 + 10 * torch.rand(64 * 96, generator=torch.Generator().manual_seed(0))
    return [(project_scene(pixels, depth, frame) - pixels).reshape(1, 2, 64, 96) for frame in (-1, 1)]


def test_points_outside_the_image_are_extrapolated_despite_a_moving_object(flows):
    flows[0][..., :20, :20], flows[1][..., :20, :20] = 5, -9
    motion = fit_camera_motion(*flows, torch.ones(1, 1, 64, 96, dtype=torch.bool))
    pixels, depth = torch.tensor([[-30.0, 130, 50], [80, 10, 90]]), torch.tensor([4.0, 3, 9])
    velocity, expected = pixels - project_scene(pixels, depth, -1), project_scene(pixels, depth, 1) - pixels
    assert (velocity - expected).abs().max() > 6
    torch.testing.assert_close(motion.predict_velocity(pixels, velocity), expected, atol=1, rtol=0)


def test_static_camera_keeps_the_velocity():
    zero_flow = torch.zeros(1, 2, 64, 96)
    motion = fit_camera_motion(zero_flow, zero_flow, torch.ones(1, 1, 64, 96, dtype=torch.bool))
    velocity = torch.tensor([[3.0, 0], [-2, 0]])
    predicted = motion.predict_velocity(torch.tensor([[10.0, 60], [20, 40]]), velocity)
    torch.testing.assert_close(predicted, velocity, atol=0.3, rtol=0)


def test_no_model_without_reliable_flow(flows):
    assert fit_camera_motion(*flows, torch.zeros(1, 1, 64, 96, dtype=torch.bool)) is None
