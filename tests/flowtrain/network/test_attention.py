import pytest
import torch

from longflow.flowtrain.network import attention
from longflow.flowtrain.network.attention import (
    build_cached_attention,
    build_dense_attention,
    build_fused_attention,
)
from support.flow import compute_output_and_gradients


@pytest.mark.parametrize("max_cache_bytes", [0, 10_000, 10**9])
def test_cached_and_dense_attention_match_fused_attention(monkeypatch, max_cache_bytes):
    monkeypatch.setattr(attention, "WEIGHTS_PER_CHUNK", 1000)
    monkeypatch.setattr(attention, "MAX_CACHE_BYTES", max_cache_bytes)
    torch.manual_seed(0)
    inputs = torch.randn(3, 2, 50, 16)

    def evaluate_attention(builder):
        return compute_output_and_gradients(lambda query, key, values: builder(query, key)(values), inputs)

    expected = evaluate_attention(build_fused_attention)
    torch.testing.assert_close(evaluate_attention(build_cached_attention), expected)
    torch.testing.assert_close(evaluate_attention(build_dense_attention), expected)
    for batch_size in (1, 2):
        query, key, values = inputs[:, :batch_size]
        torch.testing.assert_close(build_cached_attention(query, key)(values), expected[0][:batch_size])
