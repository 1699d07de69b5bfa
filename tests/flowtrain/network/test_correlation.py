"""Each lookup is compared with the dense lookup, and the dense lookup with RAFT's definition."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from longflow.flowtrain.network import correlation
from longflow.flowtrain.network.correlation import (
    build_dense_lookup,
    build_hybrid_lookup,
    build_pyramid,
    build_sampled_lookup,
)
from longflow.flowtrain.network.correlation_numba import build_numba_lookup
from support.flow import compute_output_and_gradients


@pytest.mark.parametrize("build_lookup", [build_numba_lookup, build_sampled_lookup, build_hybrid_lookup])
@pytest.mark.parametrize("seed", range(6))
def test_lookup_output_and_gradients_match_dense_lookup(monkeypatch, build_lookup, seed):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    batch_size, radius = int(rng.integers(1, 3)), int(rng.integers(2, 5))
    size = [(1, 1), (2, 9), (13, 18)][seed % 3]
    monkeypatch.setattr(correlation, "SAMPLED_VALUES_PER_CHUNK", 100_000)
    monkeypatch.setattr(correlation, "MAX_DENSE_BYTES", 2 * batch_size * np.prod(size) ** 2)
    # The windows move by zero, by subpixel steps, by a few pixels, and out of the frame.
    steps = [torch.randn(batch_size, 2, *size) * std for std in (5, 0, 0.1, 0.5, 2, 0.1, 30)]
    trajectory = torch.stack(steps).cumsum(dim=0) + 4
    features = torch.randn(2, batch_size, 19, *size)

    def evaluate_trajectory(builder):
        def run_lookups(source, target):
            lookup = builder(source, build_pyramid(target, 4), radius)
            return torch.stack([lookup(positions) for positions in trajectory])

        return compute_output_and_gradients(run_lookups, features)

    expected = evaluate_trajectory(build_dense_lookup)
    torch.testing.assert_close(evaluate_trajectory(build_lookup), expected, atol=1e-3, rtol=1e-4)


def test_dense_lookup_returns_row_major_windows_of_pooled_volume():
    torch.manual_seed(0)
    source, target = torch.randn(2, 1, 8, 12, 12)
    volume = torch.einsum("c,chw->hw", source[0, :, 3, 5], target[0])
    positions = torch.tensor([6.0, 4.0]).view(1, 2, 1, 1).expand(1, 2, 12, 12)
    windows = build_dense_lookup(source, build_pyramid(target, 2), 2)(positions)[0, :, 3, 5].view(2, 5, 5)
    torch.testing.assert_close(windows[0], volume[2:7, 4:9])
    torch.testing.assert_close(windows[1], functional.avg_pool2d(volume[None], 2)[0, 0:5, 1:6])


@pytest.mark.parametrize("position", [torch.nan, torch.inf, -1e30])
def test_numba_lookup_is_zero_at_non_finite_and_huge_positions(position):
    def run_lookup(source, target):
        return build_numba_lookup(source, build_pyramid(target, 4), 4)(torch.full((1, 2, 6, 6), position))

    tensors = compute_output_and_gradients(run_lookup, torch.ones(2, 1, 8, 6, 6))
    assert not any(tensor.any() for tensor in tensors)
