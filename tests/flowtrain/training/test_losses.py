"""Each loss is compared with a value that is computed from its formula."""

from math import log

import pytest
import torch

from longflow.flowtrain.config import LossConfig
from longflow.flowtrain.training.losses import (
    MAX_RARITY,
    compute_distance_loss,
    compute_distillation_loss,
    compute_matching_loss,
    compute_motion_rarity,
)

VALID = torch.ones(1, 1, dtype=torch.bool)


def make_distribution(*probabilities):
    """Return the match distribution of one query over a target of height 1."""
    return torch.tensor(probabilities).view(1, 1, 1, -1)


def test_distance_loss_and_gradient_match_formula():
    true_flow = torch.tensor([[1.0, 2, 1000, torch.nan], [0, -4, 0, 0]]).view(1, 2, 1, 4)
    distance = torch.tensor([0.0, 184, 5000, 0]).view(1, 1, 4)
    flows = [torch.zeros(1, 2, 1, 4, requires_grad=True), torch.ones(1, 2, 1, 4, requires_grad=True)]
    loss = compute_distance_loss(flows, true_flow, distance, LossConfig())
    # The weights are 1, 1 - 0.8 / 2 and 1 - 0.8. Three pixels are valid, including the one with 1000 px.
    first_loss, second_loss = (1 + 0.6 * 6 + 0.2 * 1000) / 6, (1 + 0.6 * 6 + 0.2 * (999 + 1)) / 6
    assert loss.item() == pytest.approx(0.85 * first_loss + second_loss)
    loss.backward()
    expected_gradient = [-0.85 * weight / 6 for weight in (1, 0.6, 0.2, 0)]
    assert flows[0].grad[0, 0, 0].tolist() == pytest.approx(expected_gradient)


def test_coarse_flow_is_compared_at_pixel_centers():
    true_flow = torch.arange(16.0).view(1, 1, 4, 4).expand(1, 2, 4, 4)
    loss = compute_distance_loss([torch.zeros(1, 2, 2, 2)], true_flow, torch.zeros(1, 4, 4), LossConfig())
    assert loss.item() == pytest.approx((5 + 7 + 13 + 15) / 4)


def test_loss_is_zero_without_valid_pixels():
    unknown_flow = torch.full((1, 2, 2, 2), torch.nan)
    assert (
        compute_distance_loss([torch.ones(1, 2, 2, 2)], unknown_flow, torch.zeros(1, 2, 2), LossConfig()) == 0
    )
    assert compute_matching_loss(make_distribution(0.5, 0.5).log(), torch.zeros(1, 1, 2), ~VALID) == 0


def test_matching_loss_is_bilinear_cross_entropy():
    loss = compute_matching_loss(make_distribution(0.1, 0.6, 0.3).log(), torch.tensor([[[1.25, 0]]]), VALID)
    assert loss.item() == pytest.approx(-0.75 * log(0.6) - 0.25 * log(0.3))


@pytest.mark.parametrize(
    ("shift", "shifted_teacher"),
    [(0, [0.8, 0.2, 0, 0]), (2, [0, 0, 0.8, 0.2]), (0.5, [0.4, 0.5, 0.1, 0]), (3, [0, 0, 0, 1])],
)
@pytest.mark.parametrize("vertical", [False, True])
def test_distillation_loss_is_kl_divergence_from_shifted_teacher(shift, shifted_teacher, vertical):
    student = [0.1, 0.2, 0.3, 0.4]
    distributions = [make_distribution(*student).log(), make_distribution(0.8, 0.2, 0, 0)]
    remaining_flow = torch.tensor([[[shift, 0.0]]])
    if vertical:
        distributions, remaining_flow = [tensor.mT for tensor in distributions], remaining_flow.flip(2)
    expected = sum(p * log(p / q) for p, q in zip(shifted_teacher, student, strict=True) if p)
    loss = compute_distillation_loss(*distributions, remaining_flow, VALID)
    assert loss.item() == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("background_flow", [0.0, 500.0])
def test_motion_rarity_is_inverse_fraction_of_valid_surroundings(background_flow):
    flow, valid = torch.full((1, 2, 96, 96), background_flow), torch.ones(1, 1, 96, 96, dtype=torch.bool)
    flow[..., 40:56, 40:56] += 40
    assert compute_motion_rarity(flow, valid)[0, 0, 48, 48].item() == pytest.approx(36, rel=0.1)
    flow[..., :24, :], valid[..., :24, :] = 0, False
    rarity = compute_motion_rarity(flow, valid)[0, 0]
    assert [rarity[48, 48].item(), rarity[30, 48].item()] == pytest.approx([27, 1], rel=0.1)


def test_small_objects_raises_only_the_weight_of_a_small_object():
    true_flow = torch.zeros(1, 2, 96, 96)
    true_flow[..., 46:50, 46:50] = 40
    flow = torch.ones(1, 2, 96, 96, requires_grad=True)
    compute_distance_loss([flow], true_flow, torch.zeros(1, 96, 96), LossConfig(small_objects=0.5)).backward()
    weights = flow.grad[0, 0].abs() * flow.numel()
    assert [weights[48, 48].item(), weights[10, 10].item()] == pytest.approx([MAX_RARITY**0.5, 1], rel=0.01)
