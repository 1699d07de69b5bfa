import copy

import pytest
import torch
from torch import nn

from longflow.training import Schedule
from longflow.training.optimizer import Optimizer, orthogonalize

MUON_SCHEDULE = Schedule(1, 1, 0.01, weight_decay=0.1, orthogonal=True)


def build_network():
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 16, 3), nn.Tanh(), nn.Conv2d(16, 16, 3), nn.Tanh(), nn.Conv2d(16, 2, 1)
    return nn.Sequential(*layers).to(memory_format=torch.channels_last)


def run_step(network, optimizer, seed=0, loss_scale=1.0):
    """Return the loss, and whether the step was skipped."""
    images = torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    loss = (network(images) - images[:, :2, 2:-2, 2:-2]).square().mean() * loss_scale
    gradients = torch.autograd.grad(loss, list(network.parameters()))
    return loss.item(), optimizer.step(loss, gradients, MUON_SCHEDULE.learning_rate).item()


@pytest.mark.parametrize("shape", [(16, 90), (90, 16)])
def test_orthogonalize_normalizes_singular_values_and_keeps_singular_vectors(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(3, *shape), full_matrices=False)
    diagonalized = left.mT @ orthogonalize(left * torch.logspace(-1, 1, 16) @ right) @ right.mT
    singular_values = diagonalized.diagonal(dim1=1, dim2=2)
    assert 0.6 < singular_values.min() <= singular_values.max() < 1.25
    torch.testing.assert_close(diagonalized, singular_values.diag_embed(), atol=1e-3, rtol=0)


def test_muon_matches_adamw_update_size_and_converges():
    network = build_network()
    initial_weight, optimizer = network[2].weight.detach().clone(), Optimizer(network, MUON_SCHEDULE)
    losses = [run_step(network, optimizer)[0]]
    assert (network[2].weight - initial_weight).square().mean().sqrt().item() == pytest.approx(0.002, rel=0.3)
    losses += [run_step(network, optimizer, seed)[0] for seed in range(1, 100)]
    assert losses[-1] < 0.1 * losses[0]


def test_skipped_steps_and_state_reloads_do_not_change_weights():
    reference, network = build_network(), build_network()
    reference_optimizer, optimizer = Optimizer(reference, MUON_SCHEDULE), Optimizer(network, MUON_SCHEDULE)
    for seed in range(3):
        run_step(reference, reference_optimizer, seed)
        run_step(network, optimizer, seed)
        assert run_step(network, optimizer, loss_scale=torch.nan)[1]
        state, optimizer = copy.deepcopy(optimizer.state_dict()), Optimizer(network, MUON_SCHEDULE)
        optimizer.load_state_dict(state)
    torch.testing.assert_close(network.state_dict(), reference.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("rank", [1, 8, 32])
def test_gram_iteration_matches_direct_iteration(monkeypatch, rank):
    generator = torch.Generator().manual_seed(rank)
    matrices = torch.randn(3, 32, rank, generator=generator) @ torch.randn(3, rank, 288, generator=generator)
    actual = orthogonalize(matrices)
    monkeypatch.setattr("longflow.training.optimizer.MIN_GRAM_ASPECT_RATIO", 100)
    expected = orthogonalize(matrices)
    assert (actual - expected).norm() < 0.01 * expected.norm()
