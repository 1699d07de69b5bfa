"""Fusion and refinement of flow by photometric error. Nothing here has learned parameters.

Gray images are (B, 1, H, W) in [0, 1]. Flow is (B, 2, H, W) in its own pixels.
"""

import math
from collections.abc import Callable
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn import functional

from longflow.ops.warping import compute_target_coordinates, warp

Size = tuple[int, int]
"""Height and width."""

# Block sizes in pixels. A local mean covers 3x3 blocks.
NORMALIZATION_BLOCK_SIZE = 2
REFINEMENT_BLOCK_SIZE = 6
FUSION_BLOCK_SIZE = 8

MIN_VARIANCE = 1e-5  # about the square of one 8-bit level
DAMPING = 0.005  # suppresses updates in textureless regions and along edges
OUTLIER_SCALE = 0.4  # a larger residual of the normalized images indicates occlusion

FUSION_DOWNSCALE = 4
OUT_OF_FRAME_ERROR = 0.6  # between a match and a mismatch, since such flow cannot be verified
AGREEMENT_DISTANCE = 2.0  # in downscaled pixels
AGREEMENT_BIAS = 0.1
FUSION_LOGIT_SCALE = 50.0


def limit_area(size: Size, max_pixels: int) -> Size:
    """Return `size`, reduced at the same aspect ratio to about `max_pixels` if it is larger."""
    factor = min(math.sqrt(max_pixels / (size[0] * size[1])), 1)
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def compute_length(flow: Tensor) -> Tensor:
    """Return the length (B, 1, ...) of the vectors of `flow` (B, 2, ...). `norm` is far slower on a CPU."""
    return torch.addcmul(flow[:, :1].square(), flow[:, 1:], flow[:, 1:]).sqrt()


def resize_images(images: Tensor, size: Size) -> Tensor:
    """Resize `images` (B, C, H, W) bilinearly, with antialiasing."""
    if images.shape[2:] == size:
        return images
    resized: Tensor = functional.interpolate(images, size, mode="bilinear", antialias=True)
    return resized


def resize_flow(flow: Tensor, size: Size, mode: str = "bilinear") -> Tensor:
    """Resize `flow` and rescale its vectors to the pixels of `size`."""
    if flow.shape[2:] == size:
        return flow
    flow = torch.stack([flow[:, axis] * (size[1 - axis] / flow.shape[3 - axis]) for axis in range(2)], dim=1)
    resized: Tensor = functional.interpolate(flow, size, mode=mode)
    return resized


def fuse_flows(fine_flow: Tensor, coarse_flow: Tensor, source_gray: Tensor, target_gray: Tensor) -> Tensor:
    """Blend the more precise `fine_flow` with the longer-range `coarse_flow`, at the size of `fine_flow`.

    `fine_flow` is selected where the two agree, or where its photometric error is clearly lower.
    """
    height, width = fine_flow.shape[2:]
    small_size = max(height // FUSION_DOWNSCALE, 1), max(width // FUSION_DOWNSCALE, 1)
    source, target = (
        normalize_contrast(resize_images(image, small_size)) for image in (source_gray, target_gray)
    )
    small_flows = resize_flow(fine_flow, small_size), resize_flow(coarse_flow, small_size)
    fine_error, coarse_error = (_compute_photometric_error(flow, source, target) for flow in small_flows)
    distance = compute_length(small_flows[0] - small_flows[1])
    bias = AGREEMENT_BIAS * (AGREEMENT_DISTANCE - distance) / (AGREEMENT_DISTANCE + distance)
    margin = compute_local_mean(coarse_error - fine_error + bias, FUSION_BLOCK_SIZE)
    fine_weight = torch.sigmoid(FUSION_LOGIT_SCALE * margin)
    fine_weight = functional.interpolate(fine_weight, (height, width), mode="bilinear")
    return torch.lerp(resize_flow(coarse_flow, (height, width)), fine_flow, fine_weight)


def refine_lucas_kanade(flow: Tensor, source_gray: Tensor, target_gray: Tensor, steps: int) -> Tensor:
    """Apply `steps` damped Lucas-Kanade steps to `flow`, which remove errors of up to about 1 pixel."""
    source, target_gray = normalize_contrast(_blur_3x3(source_gray)), _blur_3x3(target_gray)
    for _ in range(steps):
        target = normalize_contrast(warp(target_gray, flow))
        residual = target - source
        weight = compute_in_frame_mask(flow) / (1 + _blur_3x3(residual.square()) / OUTLIER_SCALE**2).square()
        # Central differences of the mean of the two images.
        half_mean = functional.pad((source + target) / 4, (1, 1, 1, 1), mode="replicate")
        gradient_x = half_mean[..., 1:-1, 2:] - half_mean[..., 1:-1, :-2]
        gradient_y = half_mean[..., 2:, 1:-1] - half_mean[..., :-2, 1:-1]
        window_mean = partial(_compute_weighted_block_means, weight)
        flow_error = solve_lucas_kanade(gradient_x, gradient_y, residual, DAMPING, window_mean)
        flow = flow - _upsample_blocks(flow_error, REFINEMENT_BLOCK_SIZE, flow)
    return flow


def solve_lucas_kanade(
    gradient_x: Tensor,
    gradient_y: Tensor,
    residual: Tensor,
    damping: float,
    window_mean: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return the least-squares shift (B, 2, h, w), in pixels, that explains `residual` by the gradients.

    `window_mean` maps a product of the inputs to its local means (B, 1, h, w).
    """
    xx, xy = window_mean(gradient_x * gradient_x), window_mean(gradient_x * gradient_y)
    yy = window_mean(gradient_y * gradient_y)
    xr, yr = window_mean(gradient_x * residual), window_mean(gradient_y * residual)
    xx, yy = xx + damping, yy + damping
    return torch.cat([yy * xr - xy * yr, xx * yr - xy * xr], dim=1) / (xx * yy - xy * xy)


def _compute_photometric_error(flow: Tensor, source: Tensor, target: Tensor) -> Tensor:
    error = (warp(target, flow) - source).abs().clamp(max=1)
    return torch.where(compute_in_frame_mask(flow), error, OUT_OF_FRAME_ERROR)


def _compute_weighted_block_means(weight: Tensor, values: Tensor) -> Tensor:
    return _compute_block_means(weight * values, REFINEMENT_BLOCK_SIZE)


def normalize_contrast(gray: Tensor) -> Tensor:
    """Remove the local mean and variance, which change between frames."""
    detail = gray - compute_local_mean(gray, NORMALIZATION_BLOCK_SIZE)
    return detail * torch.rsqrt(compute_local_mean(detail.square(), NORMALIZATION_BLOCK_SIZE) + MIN_VARIANCE)


def compute_in_frame_mask(flow: Tensor) -> Tensor:
    """Return the mask (B, 1, H, W) of the pixels whose `flow` ends inside the frame."""
    x, y = compute_target_coordinates(flow)
    return ((x >= 0) & (x <= flow.shape[3] - 1) & (y >= 0) & (y <= flow.shape[2] - 1))[:, None]


def _blur_3x3(image: Tensor) -> Tensor:
    image = functional.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = (image[..., :-2, :] + image[..., 2:, :]).add(image[..., 1:-1, :], alpha=4)
    return (rows[..., :-2] + rows[..., 2:]).add(rows[..., 1:-1], alpha=4) / 36


def compute_local_mean(image: Tensor, block_size: int) -> Tensor:
    """Return the mean of `image` (B, C, H, W) over about 3x3 blocks of `block_size` around each pixel."""
    return _upsample_blocks(_compute_block_means(image, block_size), block_size, image)


def _compute_block_means(image: Tensor, block_size: int) -> Tensor:
    """Return one value per block: the mean over the block and its eight neighbors."""
    height, width = image.shape[2:]
    padding = block_size, block_size + -width % block_size, block_size, block_size + -height % block_size
    padded = functional.pad(image, padding, mode="replicate")
    # On a CPU, these vectorized sums are several times faster than `avg_pool2d`.
    rows = padded.unflatten(2, (-1, block_size)).sum(dim=3)
    rows = rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]
    blocks: Tensor = reduce(torch.add, rows.unflatten(3, (-1, block_size)).unbind(dim=4))
    return (blocks[..., :-2] + blocks[..., 1:-1] + blocks[..., 2:]) / (3 * block_size) ** 2


def _upsample_blocks(blocks: Tensor, block_size: int, reference: Tensor) -> Tensor:
    """Interpolate one value per block to the height and width of `reference`."""
    pixels: Tensor = functional.interpolate(blocks, scale_factor=block_size, mode="bilinear")
    return pixels[..., : reference.shape[2], : reference.shape[3]]
