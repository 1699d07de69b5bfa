import math
from dataclasses import replace

import pytest
import torch

from longflow.vfi.initialization import build_initial_model
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi
from longflow.vfi.network.flow_prior import COARSE_STRIDE, PriorFlows
from longflow.vfi.presets import SMOKE
from support.vfi import TINY_VFI_CONFIG, make_panning_frames, make_untrained_prior, randomize_weights

PRIOR_INITIALIZED_CONFIG = replace(TINY_VFI_CONFIG, seeded=True, cross_fade=True)


def make_horizontal_flows(forward_x, backward_x, width=256):
    """Return constant forward and backward flow (1, 2, 64, width)."""
    forward, backward = torch.zeros(2, 1, 2, 64, width)
    forward[:, 0], backward[:, 0] = forward_x, backward_x
    return forward, backward


def compute_prior_motion(flows, t):
    frame = torch.zeros(1, 3, *flows[0].shape[2:])
    motion, _ = PriorFlows.from_flows((frame, frame), flows).splat_motion(torch.full((1, 1, 1, 1), t))
    return motion.resize(COARSE_STRIDE)


def test_constant_flow_is_split_at_t_including_holes():
    motion = compute_prior_motion(make_horizontal_flows(320, -320), 0.25)
    assert torch.allclose(motion.flow, torch.tensor([-80, 0, 240, 0.0]).view(1, 4, 1, 1), atol=0.05)


def test_inconsistent_flows_are_weighted_by_temporal_distance():
    motion = compute_prior_motion(make_horizontal_flows(16, -32), 0.25)
    # Both errors are 4 feature pixels, so weight = tolerance / (tolerance + 16), where
    # tolerance = 0.25 + 0.01 |flow|^2.
    weight0, weight1 = 0.41 / 16.41, 0.89 / 16.89
    velocity = (0.75 * weight0 * 16 + 0.25 * weight1 * 32) / (0.75 * weight0 + 0.25 * weight1)
    expected = [-0.25 * velocity, 0, 0.75 * velocity, 0]
    assert motion.flow[0, :, 32, 128].tolist() == pytest.approx(expected, abs=0.01)


def test_object_moves_to_t_and_occluded_background_uses_visible_input():
    forward, backward = make_horizontal_flows(0, 0)
    forward[:, 0, :, 64:160], backward[:, 0, :, 128:224] = 64, -64
    motion = compute_prior_motion((forward, backward), 0.5)
    flow_x, logit = motion.flow[0, 2, 32], motion.logit[0, 0, 32]
    assert flow_x[[30, 80, 110, 180, 208, 240]].tolist() == pytest.approx([0, 0, 32, 32, 0, 0], abs=1.5)
    assert logit[[30, 80, 144, 208]].tolist() == pytest.approx([0, -math.log(4), 0, math.log(4)], abs=1e-3)


def test_untrained_network_uses_correct_prior_beyond_attention_range():
    first, middle, second = make_panning_frames(64, 640, 50, (-1, 0, 3))
    flows = make_horizontal_flows(200, -200, width=640)
    with torch.no_grad():
        frame = EmaVfi(PRIOR_INITIALIZED_CONFIG)(first, second, torch.tensor(0.25), flows).frame
    baseline_error = (first.lerp(second, 0.25) - middle).abs().mean()
    assert (frame - middle)[..., 64:-160].abs().mean() < 0.1 * baseline_error


def test_incorrect_prior_does_not_move_static_scene():
    (image,) = make_panning_frames(64, 256, 0, (0,))
    flows = make_horizontal_flows(40, -40)
    with torch.no_grad():
        frame = EmaVfi(PRIOR_INITIALIZED_CONFIG)(image, image, torch.tensor(0.5), flows).frame
    assert (frame - image).abs().mean() < 1 / 255


def test_added_gate_preserves_pretrained_output_and_has_gradient():
    pretrained = InterpolationModel(randomize_weights(EmaVfi(TINY_VFI_CONFIG)))
    first, middle, second = make_panning_frames(64, 256, 8, (-1, 0, 1))
    network = build_initial_model(SMOKE, pretrained, make_untrained_prior()).network
    frame = network(first, second, torch.tensor(0.5), make_horizontal_flows(16, -16)).frame
    assert torch.allclose(frame, pretrained.network(first, second, torch.tensor(0.5)).frame, atol=1e-5)
    (frame - middle).abs().mean().backward()
    assert network.gate.opening.grad < 0
