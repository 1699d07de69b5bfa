"""The correlation lookup for CPUs: Numba kernels that compute only the correlations that are read.

A window of (2r + 1)^2 bilinear samples covers (2r + 2)^2 target feature pixels. Each source feature pixel
caches its correlations with those, and computes new ones only when its window moves, which is rare once the
flow has converged.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch
from torch import Tensor

from longflow.runtime.jit import jit_fastmath_kernel, jit_inline
from longflow.runtime.openmp import run_on_torch_threads
from longflow.runtime.thread_pool import split_rows

MAX_COORDINATE = 2**20  # larger and non-finite positions are treated as outside the target
UNINITIALIZED_ORIGIN = -2 * MAX_COORDINATE  # overlaps no window


def build_numba_lookup(
    source: Tensor, target_pyramid: Sequence[Tensor], radius: int
) -> Callable[[Tensor], Tensor]:
    """Build a `correlation.Lookup` for CPU tensors. Positions get no gradient, since RAFT detaches them."""
    features = flatten_spatial(source), flatten_pyramid(target_pyramid)
    cache = _WindowCache(*features, np.array([target.shape[2:] for target in target_pyramid]), radius)
    token = _FeatureGradientFunction.apply(*features, cache)  # type: ignore[no-untyped-call]

    def lookup(positions: Tensor) -> Tensor:
        flat_positions = flatten_spatial(positions.detach()).numpy()
        samples: Tensor = _LookupFunction.apply(token, flat_positions, cache)  # type: ignore[no-untyped-call]
        return samples.view(len(positions), *positions.shape[2:], -1).permute(0, 3, 1, 2)

    return lookup


def build_numba_volume_lookup(
    volumes: Sequence[Tensor], radius: int, first_level: int
) -> Callable[[Tensor], Tensor]:
    """Build a `correlation.build_volume_lookup` for CPU tensors that need no gradient."""
    arrays, size = [volume.contiguous().numpy() for volume in volumes], 2 * radius + 1

    def lookup(positions: Tensor) -> Tensor:
        flat_positions = flatten_spatial(positions.detach()).numpy()
        samples = torch.empty(*flat_positions.shape[:2], len(arrays), size, size, dtype=torch.float32)

        def sample_range(pixel_range: tuple[int, int]) -> None:
            window = np.empty((size + 1, size + 1), np.float32)
            for index, volume in enumerate(arrays):
                level = first_level + index
                _sample_volume(*pixel_range, volume, level, flat_positions, samples.numpy(), index, window)

        run_on_torch_threads(sample_range, split_rows(flat_positions.shape[1]))
        return samples.view(len(positions), *positions.shape[2:], -1).permute(0, 3, 1, 2)

    return lookup


def flatten_spatial(tensor: Tensor) -> Tensor:
    """Convert (B, C, h, w) to a contiguous (B, h * w, C)."""
    return tensor.flatten(2).mT.contiguous()


def flatten_pyramid(pyramid: Sequence[Tensor]) -> Tensor:
    """Concatenate the feature pixels of all levels (B, C, h, w) to (B, total pixel count, C)."""
    return torch.cat([flatten_spatial(level) for level in pyramid], dim=1)


class _WindowCache:
    def __init__(self, source: Tensor, targets: Tensor, level_sizes: Any, radius: int) -> None:
        level_areas = level_sizes.prod(axis=1)
        # One row per level: its offset in `targets`, its height and its width.
        levels = np.column_stack([level_areas.cumsum() - level_areas, level_sizes])
        self._inputs = source.detach().numpy(), targets.detach().numpy(), levels
        self._shape, self._window_size = (*source.shape[:2], len(levels)), 2 * radius + 1
        self._origins = np.full((*self._shape, 2), UNINITIALIZED_ORIGIN, np.int32)
        self._correlations = np.empty(
            (*self._shape, self._window_size + 1, self._window_size + 1), np.float32
        )
        self.pending_gradients: list[tuple[Any, Tensor]] = []
        """The positions and the output gradient of each lookup whose backward pass is deferred."""

    def sample_windows(self, positions: Any) -> Tensor:
        """Return the correlations (B, h * w, channels) around `positions` (B, h * w, 2)."""
        samples = torch.empty(*self._shape, self._window_size, self._window_size, dtype=torch.float32)
        arguments = *self._inputs, positions, self._origins, self._correlations, samples.numpy()
        run_on_torch_threads(
            lambda pixel_range: _lookup_forward(*pixel_range, *arguments, self._allocate_window()),
            split_rows(self._shape[1]),
        )
        return samples.flatten(2)

    def compute_gradients(self) -> tuple[Tensor, Tensor]:
        """Consume `pending_gradients` and return the gradients of the source and target features."""
        positions = np.stack([lookup_positions for lookup_positions, _ in self.pending_gradients])
        grad_samples = torch.stack([gradient for _, gradient in self.pending_gradients])
        grad_samples = grad_samples.view(-1, *self._shape, self._window_size, self._window_size)
        self.pending_gradients.clear()
        source, targets, levels = self._inputs
        grad_source = grad_samples.new_zeros(len(levels), *source.shape)
        grad_targets = grad_samples.new_zeros(targets.shape)
        arguments = *self._inputs, positions, grad_samples.numpy(), grad_source.numpy(), grad_targets.numpy()
        # Jobs write to disjoint memory, so the sums do not depend on the thread count.
        jobs = product(range(len(source)), range(len(levels)))
        run_on_torch_threads(lambda job: _lookup_backward(*job, *arguments, self._allocate_window()), jobs)
        return grad_source.sum(dim=0), grad_targets

    def _allocate_window(self) -> Any:
        return np.zeros((self._window_size + 1, self._window_size + 1), np.float32)


class _FeatureGradientFunction(torch.autograd.Function):
    """Every lookup depends on the token returned here, so this backward pass runs last and batches them."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, targets: Tensor, cache: _WindowCache) -> Tensor:
        ctx.cache = cache
        return source.new_zeros(())

    @staticmethod
    def backward(ctx: Any, grad_token: Tensor) -> tuple[Tensor, Tensor, None]:
        cache: _WindowCache = ctx.cache
        return *cache.compute_gradients(), None


class _LookupFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, token: Tensor, positions: Any, cache: _WindowCache) -> Tensor:
        ctx.positions, ctx.cache = positions, cache
        return cache.sample_windows(positions)

    @staticmethod
    def backward(ctx: Any, grad_samples: Tensor) -> tuple[Tensor, None, None]:
        ctx.cache.pending_gradients.append((ctx.positions, grad_samples))
        return grad_samples.new_zeros(()), None, None


@jit_inline
def _locate_window(position: Any, level: int, radius: int) -> tuple[int, Any]:
    """Return the window's integer origin and fractional offset along one axis."""
    if not abs(position) < MAX_COORDINATE:  # also true for NaN
        return -MAX_COORDINATE, np.float32(0)
    scaled = position / (1 << level)
    integer_part = np.floor(scaled)
    return int(integer_part) - radius, np.float32(scaled - integer_part)


@jit_inline
def _compute_bilinear_weights(fraction_x: Any, fraction_y: Any) -> tuple[Any, Any, Any, Any]:
    """Return the weights of the top left, top right, bottom left and bottom right pixels."""
    left, top = np.float32(1) - fraction_x, np.float32(1) - fraction_y
    return left * top, fraction_x * top, left * fraction_y, fraction_x * fraction_y


@jit_inline
def _interpolate_window(window: Any, fraction_x: Any, fraction_y: Any, samples: Any) -> None:
    w00, w01, w10, w11 = _compute_bilinear_weights(fraction_x, fraction_y)
    for row in range(len(samples)):
        for column in range(len(samples)):
            upper = w00 * window[row, column] + w01 * window[row, column + 1]
            lower = w10 * window[row + 1, column] + w11 * window[row + 1, column + 1]
            samples[row, column] = upper + lower


@jit_fastmath_kernel
def _lookup_forward(
    start_pixel: int,
    stop_pixel: int,
    source: Any,
    targets: Any,
    levels: Any,
    positions: Any,
    origins: Any,
    correlations: Any,
    samples: Any,
    new_window: Any,
) -> None:
    """Update the cached windows of a range of source pixels, and interpolate `samples` from them."""
    size = samples.shape[3]
    for image in range(len(source)):
        for level in range(len(levels)):
            offset, height, width = levels[level]
            for pixel in range(start_pixel, stop_pixel):
                left, fraction_x = _locate_window(positions[image, pixel, 0], level, size // 2)
                top, fraction_y = _locate_window(positions[image, pixel, 1], level, size // 2)
                window, origin = correlations[image, pixel, level], origins[image, pixel, level]
                if left != origin[0] or top != origin[1]:
                    for row in range(size + 1):
                        for column in range(size + 1):
                            y, x, total = top + row, left + column, np.float32(0)
                            if 0 <= y - origin[1] <= size and 0 <= x - origin[0] <= size:
                                total = window[y - origin[1], x - origin[0]]
                            elif 0 <= y < height and 0 <= x < width:
                                index = np.uintp(offset + y * width + x)
                                for channel in range(source.shape[2]):
                                    total += source[image, pixel, channel] * targets[image, index, channel]
                            new_window[row, column] = total
                    for row in range(size + 1):  # slice assignment is slower, and takes seconds to compile
                        for column in range(size + 1):
                            window[row, column] = new_window[row, column]
                    origin[0], origin[1] = left, top
                _interpolate_window(window, fraction_x, fraction_y, samples[image, pixel, level])


@jit_fastmath_kernel
def _sample_volume(
    start_pixel: int,
    stop_pixel: int,
    volume: Any,
    level: int,
    positions: Any,
    samples: Any,
    output_index: int,
    window: Any,
) -> None:
    """Interpolate `samples[:, :, output_index]` of a range of source pixels from one level's `volume`."""
    size, (height, width) = samples.shape[3], volume.shape[2:]
    for image in range(len(volume)):
        for pixel in range(start_pixel, stop_pixel):
            left, fraction_x = _locate_window(positions[image, pixel, 0], level, size // 2)
            top, fraction_y = _locate_window(positions[image, pixel, 1], level, size // 2)
            for row in range(size + 1):
                for column in range(size + 1):
                    y, x = top + row, left + column
                    is_inside = 0 <= y < height and 0 <= x < width
                    window[row, column] = volume[image, pixel, y, x] if is_inside else 0
            _interpolate_window(window, fraction_x, fraction_y, samples[image, pixel, output_index])


@jit_fastmath_kernel
def _lookup_backward(
    image: int,
    level: int,
    source: Any,
    targets: Any,
    levels: Any,
    positions: Any,
    grad_samples: Any,
    grad_source: Any,
    grad_targets: Any,
    grad_window: Any,
) -> None:
    """Apply the adjoint of `_lookup_forward` for one level of one image.

    `grad_window` accumulates over consecutive lookups until the window moves.
    """
    lookup_count, size = len(positions), grad_samples.shape[4]
    offset, height, width = levels[level]
    for pixel in range(source.shape[1]):
        for lookup in range(lookup_count):
            left, fraction_x = _locate_window(positions[lookup, image, pixel, 0], level, size // 2)
            top, fraction_y = _locate_window(positions[lookup, image, pixel, 1], level, size // 2)
            w00, w01, w10, w11 = _compute_bilinear_weights(fraction_x, fraction_y)
            for row in range(size):
                for column in range(size):
                    gradient = grad_samples[lookup, image, pixel, level, row, column]
                    grad_window[row, column] += w00 * gradient
                    grad_window[row, column + 1] += w01 * gradient
                    grad_window[row + 1, column] += w10 * gradient
                    grad_window[row + 1, column + 1] += w11 * gradient
            if lookup + 1 < lookup_count:
                next_x, next_y = positions[lookup + 1, image, pixel]
                next_left = _locate_window(next_x, level, size // 2)[0]
                next_top = _locate_window(next_y, level, size // 2)[0]
                if (next_left, next_top) == (left, top):
                    continue
            for row in range(max(top, 0), min(top + size + 1, height)):
                for column in range(max(left, 0), min(left + size + 1, width)):
                    gradient = grad_window[row - top, column - left]
                    index = np.uintp(offset + row * width + column)
                    for channel in range(source.shape[2]):
                        grad_source[level, image, pixel, channel] += gradient * targets[image, index, channel]
                    for channel in range(source.shape[2]):
                        grad_targets[image, index, channel] += gradient * source[image, pixel, channel]
            grad_window[:] = 0
