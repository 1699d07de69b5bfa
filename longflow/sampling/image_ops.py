"""Batched resampling and blurring. Images are (B, C, H, W) and points (B, 2, H, W) in pixels, x then y."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from longflow.ops.coordinates import make_coordinate_grid

GAUSSIAN_RADIUS = 5
CPU_STRIP_COUNT = 8  # it divides the sides of all crops


def may_be_nonzero(values: Tensor) -> bool:
    """Return whether to run a step that `values` of 0 disable. On a GPU, checking would synchronize."""
    return not values.is_cpu or bool(values.any())


def transform_points(matrix: Tensor, points: Tensor) -> Tensor:
    """Apply linear (..., 2, 2) or affine (..., 2, 3) matrices to `points` (..., 2, H, W)."""
    # A matrix product could run in TF32, which rounds coordinates.
    x_column, y_column, *offset = matrix[..., None, None, :].unbind(-1)
    x, y = points.split(1, dim=-3)
    result: Tensor = (x_column * x).addcmul_(y_column, y)
    return result.add_(offset[0]) if offset else result


def sample_image(image: Tensor, points: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Return the values of `image` at `points`. `mode` and `padding` are those of `grid_sample`."""
    grid = points + 0.5  # x and y stay in separate planes: interleaving them takes as long as sampling
    grid[:, 0] *= 2 / image.shape[3]
    grid[:, 1] *= 2 / image.shape[2]
    return sample_normalized(image, grid.sub_(1), mode, padding)


def sample_normalized(image: Tensor, grid: Tensor, mode: str, padding: str) -> Tensor:
    """Call `grid_sample` with a `grid` (B, 2, H, W) of its coordinates, which span the image from -1 to 1."""
    grid = grid.permute(0, 2, 3, 1)
    if not image.is_cpu or len(image) > 1 or grid.shape[1] % CPU_STRIP_COUNT or torch.get_num_threads() == 1:
        return functional.grid_sample(image, grid, mode, padding, align_corners=False)
    # The CPU kernel divides only the batch among its threads.
    images, strips = image.expand(CPU_STRIP_COUNT, -1, -1, -1), grid[0].unflatten(0, (CPU_STRIP_COUNT, -1))
    values = functional.grid_sample(images, strips, mode, padding, align_corners=False)
    return values.transpose(0, 1).flatten(1, 2)[None].contiguous()


def reflect_points(points: Tensor, height: int, width: int) -> Tensor:
    """Mirror `points` into an image, in place. "reflection" padding would repeat this for each filter tap."""
    for axis, side in enumerate((width, height)):
        points[:, axis].add_(0.5).remainder_(2 * side).sub_(side).abs_().neg_().add_(side - 0.5)
    return points


def to_float_planes(pixels: Tensor) -> Tensor:
    """Convert `pixels` (B, H, W, C) to a new contiguous float32 image (B, C, H, W)."""
    return pixels.permute(0, 3, 1, 2).to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def apply_gaussian_blur(image: Tensor, sigma: Tensor, radius: int = GAUSSIAN_RADIUS) -> Tensor:
    """Blur each image with its standard deviation `sigma` (B,) in pixels, which may be 0."""
    if not may_be_nonzero(sigma):
        return image
    taps = torch.arange(-radius, radius + 1, device=image.device)
    kernels = (-0.5 * (taps / sigma[:, None].clamp(min=1e-3)).square()).softmax(dim=1)
    padded = functional.pad(image, (radius,) * 4, mode="replicate")
    if image.is_cpu:  # a CPU's depthwise convolution is slow for three channels
        first_weight, *weights = kernels[..., None, None, None].unbind(1)
        for axis in 2, 3:
            source, padded = padded, padded.narrow(axis, 0, image.shape[axis]) * first_weight
            for offset, weight in enumerate(weights, 1):
                padded.addcmul_(source.narrow(axis, offset, image.shape[axis]), weight)
        return padded
    kernels = kernels.repeat_interleave(image.shape[1], dim=0)[:, None]
    planes = padded.flatten(0, 1)[None]
    for kernel in kernels[:, :, None], kernels[..., None]:
        planes = functional.conv2d(planes, kernel, groups=len(kernels))
    return planes.reshape(image.shape)


def apply_motion_blur(image: Tensor, displacement: Tensor) -> Tensor:
    """Average 16 taps along the centered `displacement` (B, 2) in pixels, by recursive doubling."""
    if not may_be_nonzero(displacement):
        return image
    step = displacement / 16
    for tap_count in 1, 2, 4:
        image = image.lerp(_shift_image(image, tap_count * step), 0.5)
    # The image now averages the taps 0 to 7.
    return _shift_image(image, -7.5 * step).lerp(_shift_image(image, 0.5 * step), 0.5)


def _shift_image(image: Tensor, offset: Tensor) -> Tensor:
    """Sample `image` bilinearly at each pixel plus `offset` (B, 2), repeating its border."""
    if not image.is_cpu or len(image) > 1:
        return sample_image(image, make_coordinate_grid(image).contiguous() + offset[:, :, None, None])
    # Slices are several times faster than `grid_sample`.
    (x, y), (height, width) = offset[0].tolist(), image.shape[2:]
    left, top = math.floor(x), math.floor(y)
    padding = max(-left, 0), max(left + 1, 0), max(-top, 0), max(top + 1, 0)
    padded = functional.pad(image, padding, mode="replicate")[..., max(top, 0) :, max(left, 0) :]
    rows = padded[..., :height, :].lerp(padded[..., 1 : height + 1, :], y - top)
    return rows[..., :width].lerp(rows[..., 1 : width + 1], x - left)
