"""GMA's global motion aggregation: each feature pixel adds the motion of pixels with similar context."""

from collections.abc import Callable
from itertools import chain

import torch
from torch import Tensor, nn
from torch.nn import functional

from longflow.flowtrain.network.correlation_numba import flatten_spatial
from longflow.ops.convolution import make_same_conv
from longflow.runtime.malloc import trim_heap

WEIGHTS_PER_CHUNK = 2**24
MAX_CACHE_BYTES = 1_200_000_000
MAX_GPU_MEMORY_FRACTION = 1 / 8

Attention = Callable[[Tensor], Tensor]
"""Maps values (B, N, C) to their attention-weighted means, for fixed queries and keys (B, N, C)."""


class MotionAggregator(nn.Module):
    """Single-head self-attention with queries and keys from the context, and values from the motion."""

    def __init__(self, context_channels: int, motion_channels: int) -> None:
        super().__init__()
        self.query_and_key = make_same_conv(context_channels, 2 * motion_channels, 1, bias=False)
        self.value = make_same_conv(motion_channels, motion_channels, 1, bias=False)
        self.gain = nn.Parameter(torch.zeros(1))

    def precompute_context(self, context: Tensor) -> Attention:
        """Build the attention of `context` (B, context_channels, h, w) once for all calls of `forward`."""
        query, key = map(flatten_spatial, self.query_and_key(context).chunk(2, dim=1))
        return build_attention(query, key)

    def forward(self, motion: Tensor, attention: Attention) -> Tensor:
        """Add the aggregated motion features to `motion` (B, motion_channels, h, w)."""
        aggregated = attention(flatten_spatial(self.value(motion)))
        aggregated = aggregated.unflatten(1, motion.shape[2:]).permute(0, 3, 1, 2)
        return torch.addcmul(motion, aggregated, self.gain.to(motion.dtype))


def build_attention(query: Tensor, key: Tensor) -> Attention:
    """Build the fastest implementation for the device, dtype and size of `query` and `key`."""
    if torch.compiler.is_exporting():
        return build_fused_attention(query, key)
    if key.is_cpu:
        return build_cached_attention(query, key)
    max_bytes = torch.cuda.get_device_properties(key.device).total_memory * MAX_GPU_MEMORY_FRACTION
    if key.dtype == torch.float32 and key[..., 0].nbytes * key.shape[1] <= max_bytes:
        return build_dense_attention(query, key)
    return build_fused_attention(query, key)


def build_dense_attention(query: Tensor, key: Tensor) -> Attention:
    """Store all (B, N, N) weights. This is fastest on a GPU in float32."""
    weights: Tensor = torch.softmax((query * key.shape[2] ** -0.5) @ key.mT, dim=2)
    return weights.matmul


def build_fused_attention(query: Tensor, key: Tensor) -> Attention:
    """Store no weights. This is fastest on a GPU in 16-bit precision."""
    return lambda values: functional.scaled_dot_product_attention(
        query[:, None], key[:, None], values[:, None]
    )[:, 0]


def build_cached_attention(query: Tensor, key: Tensor) -> Attention:
    """Cache the rows of weights that fit in `MAX_CACHE_BYTES`, and recompute the others in each call."""
    batch_size, pixel_count, channels = key.shape
    rows_per_chunk = max(WEIGHTS_PER_CHUNK // (batch_size * pixel_count), 1)
    query_chunks = (query * channels**-0.5).split(rows_per_chunk, dim=1)

    def compute_weights(query_chunk: Tensor) -> Tensor:
        logits = _multiply_transposed(query_chunk, key)
        return torch.softmax(logits, dim=2, out=None if logits.requires_grad else logits)

    chunk_bytes = batch_size * rows_per_chunk * pixel_count * key.element_size()
    # Autograd would retain one copy of the recomputed weights per iteration, so training caches all.
    cached_count = len(query_chunks) if key.requires_grad else MAX_CACHE_BYTES // chunk_bytes
    uncached_chunks = query_chunks[cached_count:]
    if uncached_chunks:
        trim_heap()
    cached_weights = [compute_weights(chunk) for chunk in query_chunks[:cached_count]]

    def apply_attention(values: Tensor) -> Tensor:
        if uncached_chunks:
            trim_heap()
        # Filled in place: a list of small results would fragment the heap blocks that the weights free.
        transposed_values, output = values.mT.contiguous(), torch.empty_like(values)
        for index, weights in enumerate(chain(cached_weights, map(compute_weights, uncached_chunks))):
            rows = slice(index * rows_per_chunk, (index + 1) * rows_per_chunk)
            output[:, rows] = _multiply_transposed(weights, transposed_values)
        return output

    return apply_attention


def _multiply_transposed(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right.mT`. Inference uses a convolution, which AMD processors run twice as fast."""
    if len(left) > 1 or left.requires_grad:
        return left @ right.mT
    return functional.conv2d(left[None].permute(0, 3, 1, 2), right[0, :, :, None, None])[:, :, 0].mT
