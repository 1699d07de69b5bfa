"""Lookup of correlations in a window around the current match of each feature pixel, at several levels.

As in RAFT, level l is sampled bilinearly at position / 2^l, with zeros outside the map. Pooling the target
features is equivalent to pooling the correlation volume, so no implementation has to build the whole volume.

The `build_*_lookup` functions take source features (B, C, h, w) and a pyramid of target features.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from longflow.flowtrain.network.correlation_numba import build_numba_lookup, build_numba_volume_lookup
from longflow.ops.coordinates import normalize_coordinates
from longflow.runtime.devices import supports_triton

Lookup = Callable[[Tensor], Tensor]
"""Maps positions (B, 2, h, w), in target feature pixels, to correlations (B, channels, h, w).

The channels are ordered by level, then window row, then window column.
"""

SAMPLED_VALUES_PER_CHUNK = 2**26
MAX_DENSE_BYTES = 1_500_000_000


def build_pyramid(features: Tensor, level_count: int) -> list[Tensor]:
    """Return `features` (B, C, h, w) followed by `level_count - 1` successive 2x2 average poolings.

    A side of length 1 is not pooled; RAFT would reduce it to 0 and return NaN.
    """
    pyramid = [features]
    for _ in range(level_count - 1):
        height, width = pyramid[-1].shape[2:]
        pyramid.append(functional.avg_pool2d(pyramid[-1], (min(height, 2), min(width, 2))))
    return pyramid


def compute_correlation_volume(source: Tensor, target: Tensor) -> Tensor:
    """Return all dot products (B, h * w, H, W) of `source` (B, C, h, w) and `target` (B, C, H, W)."""
    volume: Tensor = (source.flatten(2).mT @ target.flatten(2)).unflatten(2, target.shape[2:])
    return volume


def build_volume_lookup(volumes: Sequence[Tensor], radius: int, first_level: int = 0) -> Lookup:
    """Build a lookup in precomputed `volumes` (B, h * w, H, W), one for each level from `first_level`."""

    def lookup(positions: Tensor) -> Tensor:
        windows = []
        for level, volume in enumerate(volumes, first_level):
            grid = _make_window_grid(positions / 2**level, radius, volume).flatten(0, 1)[:, None]
            window = _sample_bilinear(volume.flatten(0, 1)[:, None], grid)
            windows.append(window.reshape(*volume.shape[:2], -1))
        return _concatenate_windows(windows, positions)

    return lookup


def build_constant_volume_lookup(volumes: Sequence[Tensor], radius: int, first_level: int) -> Lookup:
    """Build the fastest `build_volume_lookup` for `volumes` that need no gradient."""
    use_numba = volumes[0].is_cpu and not torch.compiler.is_exporting()
    return (build_numba_volume_lookup if use_numba else build_volume_lookup)(volumes, radius, first_level)


def build_dense_lookup(
    source: Tensor, target_pyramid: Sequence[Tensor], radius: int, first_level: int = 0
) -> Lookup:
    """Build a lookup in the full volumes. It is fastest for GPU training, and can be exported to ONNX."""
    volumes = [compute_correlation_volume(source, target) for target in target_pyramid]
    return build_volume_lookup(volumes, radius, first_level)


def build_sampled_lookup(source: Tensor, target_pyramid: Sequence[Tensor], radius: int) -> Lookup:
    """Build a lookup that samples the target features in chunks in each call, with linear memory."""
    values_per_pixel = source.shape[0] * source.shape[1] * (2 * radius + 1) ** 2
    chunk_size = max(SAMPLED_VALUES_PER_CHUNK // values_per_pixel, 1)

    def correlate_chunk(source_chunk: Tensor, target: Tensor, grid: Tensor) -> Tensor:
        return (_sample_bilinear(target, grid) * source_chunk[..., None]).sum(dim=1)

    def lookup(positions: Tensor) -> Tensor:
        windows = []
        for level, target in enumerate(target_pyramid):
            grids = _make_window_grid(positions / 2**level, radius, target).split(chunk_size, dim=1)
            correlations = [
                checkpoint(
                    correlate_chunk, chunk, target, grid, use_reentrant=False, preserve_rng_state=False
                )
                for chunk, grid in zip(source.flatten(2).split(chunk_size, dim=2), grids, strict=True)
            ]
            windows.append(torch.cat(correlations, dim=1))
        return _concatenate_windows(windows, positions)

    return lookup


def build_hybrid_lookup(source: Tensor, target_pyramid: Sequence[Tensor], radius: int) -> Lookup:
    """Build a lookup that is dense for the coarse levels that fit in `MAX_DENSE_BYTES`, else sampled."""
    level_count = len(target_pyramid)
    volume_bytes = [source[:, 0].nbytes * target[0, 0].numel() for target in target_pyramid]
    sampled_count = sum(sum(volume_bytes[level:]) > MAX_DENSE_BYTES for level in range(level_count))
    lookups = [build_sampled_lookup(source, target_pyramid[:sampled_count], radius)] if sampled_count else []
    if sampled_count < level_count:
        lookups.append(build_dense_lookup(source, target_pyramid[sampled_count:], radius, sampled_count))
    return lambda positions: torch.cat([lookup(positions) for lookup in lookups], dim=1)


def build_lookup(source: Tensor, target_pyramid: Sequence[Tensor], radius: int) -> Lookup:
    """Build the fastest lookup for the device of `source` and for the current mode."""
    if torch.compiler.is_exporting():
        return build_dense_lookup(source, target_pyramid, radius)
    if source.is_cpu:
        return build_numba_lookup(source, target_pyramid, radius)
    if source.requires_grad or not supports_triton(source.device):
        return build_hybrid_lookup(source, target_pyramid, radius)
    from longflow.flowtrain.network.correlation_triton import build_triton_lookup  # Triton is optional

    return build_triton_lookup(source, target_pyramid, radius)


def _make_window_grid(positions: Tensor, radius: int, target: Tensor) -> Tensor:
    """Map `positions` (B, 2, h, w) in `target` to a `grid_sample` grid (B, h * w, window area, 2)."""
    offsets = torch.arange(-radius, radius + 1, dtype=positions.dtype, device=positions.device)
    offset_y, offset_x = (axis.flatten() for axis in torch.meshgrid(offsets, offsets, indexing="ij"))
    x, y = positions.flatten(2)[..., None].unbind(dim=1)
    return normalize_coordinates(x + offset_x, y + offset_y, target)


def _sample_bilinear(values: Tensor, grid: Tensor) -> Tensor:
    # align_corners=False supports a side of 1, and avoids cuDNN's sampler, which fails on large batches.
    return functional.grid_sample(values, grid, align_corners=False)


def _concatenate_windows(windows: list[Tensor], positions: Tensor) -> Tensor:
    """Map windows (B, h * w, window area), one for each level, to (B, channels, h, w)."""
    correlations: Tensor = torch.cat(windows, dim=2).unflatten(1, positions.shape[2:]).permute(0, 3, 1, 2)
    return correlations
