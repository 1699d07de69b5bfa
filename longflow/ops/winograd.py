"""Winograd convolution in float32 on a CPU, with up to 4x fewer multiplications (Lavin and Gray, 2016).

An image tile and the filter are evaluated as polynomials at a few points, multiplied there, and interpolated
back. PyTorch's convolution already reaches the CPU's peak throughput, so only fewer operations are faster.
Images are contiguous (B, H, W, C). The stride is 1, and zero padding preserves the size.
"""

from functools import cache
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from numba.np.unsafe.ndarray import to_fixed_tuple
from numpy.typing import NDArray
from torch import Tensor

from longflow.runtime.jit import jit_fastmath_kernel, jit_inline
from longflow.runtime.openmp import run_on_torch_threads

INTERPOLATION_POINTS = (0, 1, -1, 2, -0.5, 0.5, -2)  # and infinity; these keep rounding errors small
OUTPUT_TILE_SIZE = 4
TILES_PER_BATCH = 128  # fits in the cache, and amortizes reading all filters
MIN_VECTOR_LENGTH = 128  # tiles are grouped up to this many values, because shorter loops vectorize poorly

AxisMatrices = tuple[NDArray[np.float32], NDArray[np.float32]]
"""The transform along y, and the transform along x."""

_to_fixed_tuple: Any = to_fixed_tuple


class _Transforms(NamedTuple):
    """Along one axis, a tile's output is `outputs.T @ ((filters @ filter) * (inputs @ tile))`."""

    inputs: AxisMatrices
    outputs: AxisMatrices
    filters: Tensor
    """(points, taps), the Kronecker product of both axes."""


@cache
def _get_transforms(kernel_size: tuple[int, ...]) -> _Transforms:
    def make_vandermonde(point_count: int, term_count: int) -> Any:
        finite_rows = np.vander(INTERPOLATION_POINTS[: point_count - 1], term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    def make_axis_matrices(tap_count: int) -> list[NDArray[np.float32]]:
        tile_size = OUTPUT_TILE_SIZE if tap_count > 1 else 1
        point_count = tile_size + tap_count - 1
        matrices = (
            np.linalg.inv(make_vandermonde(point_count, point_count)).T,
            make_vandermonde(point_count, tile_size),
            make_vandermonde(point_count, tap_count),
        )
        return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]

    inputs, outputs, filters = zip(*map(make_axis_matrices, kernel_size), strict=True)
    return _Transforms(inputs, outputs, torch.from_numpy(np.kron(*filters)))


def transform_filters(weight: Tensor) -> Tensor:
    """Transform `weight` (out_channels, in_channels, kH, kW) to (points, in_channels, out_channels)."""
    taps = weight.detach().permute(2, 3, 1, 0).flatten(0, 1)
    return torch.einsum("pt,tio->pio", _get_transforms(weight.shape[2:]).filters, taps)


def convolve(
    images: Tensor,
    filters: Tensor,
    kernel_size: tuple[int, ...],
    bias: Tensor | None = None,
    output_padding: int = 0,
) -> Tensor:
    """Convolve `images` (B, H, W, C) with `filters` from `transform_filters`; `kernel_size` is (kH, kW).

    The output has `output_padding` additional rows at the bottom and columns at the right.
    """
    transforms, (batch_size, height, width, _) = _get_transforms(kernel_size), images.shape
    output = images.new_empty(batch_size, height + output_padding, width + output_padding, filters.shape[2])
    bias_array = (output.new_zeros(filters.shape[2]) if bias is None else bias.detach()).numpy()
    matrix_y, matrix_x = (np.ascontiguousarray(matrix.T) for matrix in transforms.outputs)

    def convolve_tiles(tiles: range) -> None:
        transformed = _transform_tiles(images, transforms.inputs, kernel_size, tiles, output_padding)
        products = torch.bmm(transformed, filters).numpy()
        scratch = _allocate_scratch(products)
        _output_transform_kernel(
            products, products.ravel(), matrix_y, matrix_x, bias_array, tiles.start, output.numpy(), scratch
        )

    run_on_torch_threads(convolve_tiles, _split_tiles(output, transforms))
    return output


def compute_weight_gradient(images: Tensor, grad_output: Tensor, kernel_size: tuple[int, ...]) -> Tensor:
    """Return the gradient (out_channels, in_channels, kH, kW), given that of `convolve`'s output."""
    transforms, thread_count = _get_transforms(kernel_size), torch.get_num_threads()
    tile_batches = _split_tiles(images, transforms)
    sums = images.new_zeros(thread_count, len(transforms.filters), images.shape[3], grad_output.shape[3])

    def accumulate_partition(index: int) -> None:  # a static partition keeps the sums bitwise reproducible
        for tiles in tile_batches[index::thread_count]:
            inputs = _transform_tiles(images, transforms.inputs, kernel_size, tiles)
            sums.data[index].baddbmm_(
                inputs.mT, _transform_tiles(grad_output, transforms.outputs, (1, 1), tiles)
            )

    run_on_torch_threads(accumulate_partition, range(thread_count))
    taps = torch.einsum("pt,pio->tio", transforms.filters, sums.sum(dim=0))
    return taps.reshape(*kernel_size, *taps.shape[1:]).permute(3, 2, 0, 1)


def _split_tiles(images: Tensor, transforms: _Transforms) -> list[range]:
    """Split the tile indices, row-major over all images, into an equal number of batches per thread."""
    (batch_size, height, width, _), (matrix_y, matrix_x) = images.shape, transforms.outputs
    tile_count = batch_size * -(-height // matrix_y.shape[1]) * -(-width // matrix_x.shape[1])
    thread_count = torch.get_num_threads()
    batch_count = min(-(-tile_count // (thread_count * TILES_PER_BATCH)) * thread_count, tile_count)
    boundaries = (tile_count * index // batch_count for index in range(batch_count + 1))
    return [range(start, end) for start, end in pairwise(boundaries)]


def _transform_tiles(
    images: Tensor,
    matrices: AxisMatrices,
    kernel_size: tuple[int, ...],
    tiles: range,
    output_padding: int = 0,
) -> Tensor:
    """Return (points, tiles, C). Adjacent tiles overlap by `kernel_size` minus one."""
    values = images.new_empty(len(matrices[0]) * len(matrices[1]), len(tiles), images.shape[3]).numpy()
    kernel_height, kernel_width = kernel_size
    geometry = kernel_height, kernel_width, output_padding, tiles.start
    scratch = _allocate_scratch(values)
    _input_transform_kernel(images.detach().numpy(), *matrices, *geometry, values, values.ravel(), scratch)
    return torch.from_numpy(values)


def _allocate_scratch(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Return two buffers for a group of tiles: its pixels, and the result of transforming one axis."""
    return np.empty((2, len(values) * (MIN_VECTOR_LENGTH + values.shape[2])), np.float32)


@jit_inline
def _sum_weighted_rows(
    weights: Any,
    source: Any,
    source_start: int,
    source_stride: int,
    target: Any,
    target_start: int,
    length: int,
) -> None:
    for index in range(length):
        total = np.float32(0)
        for term in range(len(weights)):  # only unsigned indices are vectorized
            total += weights[term] * source[np.uintp(source_start + term * source_stride + index)]
        target[np.uintp(target_start + index)] = total


@jit_inline
def _multiply_strided(
    matrix: Any,
    source: Any,
    source_start: int,
    source_stride: int,
    target: Any,
    target_start: int,
    target_stride: int,
    length: int,
) -> None:
    """Multiply `matrix` by strided rows of `length` values. As a tuple, the weights stay in registers."""
    for row in range(len(matrix)):
        weights = matrix[row]
        arguments = source, source_start, source_stride, target, target_start + row * target_stride, length
        if len(weights) == 1:
            _sum_weighted_rows(_to_fixed_tuple(weights, 1), *arguments)
        elif len(weights) == 4:
            _sum_weighted_rows(_to_fixed_tuple(weights, 4), *arguments)
        elif len(weights) == 5:
            _sum_weighted_rows(_to_fixed_tuple(weights, 5), *arguments)
        elif len(weights) == 6:
            _sum_weighted_rows(_to_fixed_tuple(weights, 6), *arguments)
        else:
            _sum_weighted_rows(_to_fixed_tuple(weights, 8), *arguments)


@jit_inline
def _locate_tile(
    tile_index: int, images: Any, output_padding: int, stride_y: int, stride_x: int
) -> tuple[int, int, int]:
    """Return the image index, and the top and left of the tile's output."""
    row, column = divmod(tile_index, -(-(images.shape[2] + output_padding) // stride_x))
    image_index, row = divmod(row, -(-(images.shape[1] + output_padding) // stride_y))
    return image_index, row * stride_y, column * stride_x


@jit_fastmath_kernel
def _input_transform_kernel(
    images: Any,
    matrix_y: Any,
    matrix_x: Any,
    kernel_height: int,
    kernel_width: int,
    output_padding: int,
    first_tile: int,
    values: Any,
    flat_values: Any,
    scratch: Any,
) -> None:
    (_, tile_count, channels), patches, intermediate = values.shape, scratch[0], scratch[1]
    tile_height, tile_width = matrix_y.shape[1], matrix_x.shape[1]
    stride_y, stride_x = tile_height - kernel_height + 1, tile_width - kernel_width + 1
    max_group_size = -(-MIN_VECTOR_LENGTH // channels)
    for group_start in range(0, tile_count, max_group_size):
        group_size = min(max_group_size, tile_count - group_start)
        vector_length = group_size * channels
        row_length = tile_width * vector_length
        for tile in range(group_size):
            image_index, top, left = _locate_tile(
                first_tile + group_start + tile, images, output_padding, stride_y, stride_x
            )
            for row in range(tile_height):
                for column in range(tile_width):
                    y, x = top + row - kernel_height // 2, left + column - kernel_width // 2
                    offset = (row * tile_width + column) * vector_length + tile * channels
                    if 0 <= y < images.shape[1] and 0 <= x < images.shape[2]:
                        for channel in range(channels):
                            patches[np.uintp(offset + channel)] = images[image_index, y, x, channel]
                    else:
                        for channel in range(channels):
                            patches[np.uintp(offset + channel)] = 0
        _multiply_strided(matrix_y, patches, 0, row_length, intermediate, 0, row_length, row_length)
        for row in range(len(matrix_y)):
            source_start, point_stride = row * row_length, tile_count * channels
            offset = (row * len(matrix_x) * tile_count + group_start) * channels
            _multiply_strided(
                matrix_x,
                intermediate,
                source_start,
                vector_length,
                flat_values,
                offset,
                point_stride,
                vector_length,
            )


@jit_fastmath_kernel
def _output_transform_kernel(
    values: Any,
    flat_values: Any,
    matrix_y: Any,
    matrix_x: Any,
    bias: Any,
    first_tile: int,
    images: Any,
    scratch: Any,
) -> None:
    (_, tile_count, channels), patches, intermediate = values.shape, scratch[0], scratch[1]
    tile_height, tile_width = len(matrix_y), len(matrix_x)
    max_group_size = -(-MIN_VECTOR_LENGTH // channels)
    for group_start in range(0, tile_count, max_group_size):
        group_size = min(max_group_size, tile_count - group_start)
        vector_length = group_size * channels
        row_length = tile_width * vector_length
        for row in range(matrix_y.shape[1]):
            target_start, point_stride = row * row_length, tile_count * channels
            offset = (row * matrix_x.shape[1] * tile_count + group_start) * channels
            _multiply_strided(
                matrix_x,
                flat_values,
                offset,
                point_stride,
                intermediate,
                target_start,
                vector_length,
                vector_length,
            )
        _multiply_strided(matrix_y, intermediate, 0, row_length, patches, 0, row_length, row_length)
        for tile in range(group_size):
            image_index, top, left = _locate_tile(
                first_tile + group_start + tile, images, 0, tile_height, tile_width
            )
            for row in range(min(tile_height, images.shape[1] - top)):
                for column in range(min(tile_width, images.shape[2] - left)):
                    offset = (row * tile_width + column) * vector_length + tile * channels
                    for channel in range(channels):
                        value = patches[np.uintp(offset + channel)] + bias[channel]
                        images[image_index, top + row, left + column, channel] = value
