"""Backward and forward warping. Flow is (B, 2, H, W) in pixels, x then y, with pixel centers at integers.

Coordinates are always float32: bfloat16 would displace samples by 2 pixels in a 1080p frame.
"""

from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from longflow.ops import dispatch, warping_numba


def warp(image: Tensor, flow: Tensor, top: int = 0) -> Tensor:
    """Sample `image` (B, C, H, W) bilinearly at pixel + `flow`, replicating its border.

    `flow` may cover only some rows, starting at row `top`.
    """
    if dispatch.supports_kernels(image):
        return cast(Tensor, dispatch.import_kernels().warp(image, flow, top))
    if _is_cpu_inference(image) and image.shape[1] <= warping_numba.MAX_CHANNELS:
        return warping_numba.warp(image.float(), flow.float(), top).to(image.dtype)
    return _warp_with_grid_sample(image, flow, top, "bilinear")


def warp_cubic(image: Tensor, flow: Tensor) -> Tensor:
    """Warp like `warp` with bicubic sampling, which preserves detail at fractional positions."""
    return _warp_with_grid_sample(image, flow, 0, "bicubic")


def splat(values: Tensor, flow: Tensor) -> Tensor:
    """Add each pixel of `values` (B, C, H, W) bilinearly at pixel + `flow`, and return the sums.

    Contributions outside the frame are dropped. The sums are not normalized.
    """
    if _is_cpu_inference(values):
        return warping_numba.splat(values.float(), flow.float()).to(values.dtype)
    batch_size, channels, height, width = values.shape
    x, y = compute_target_coordinates(flow)
    left, top = x.floor(), y.floor()
    sums = values.new_zeros(batch_size, channels, height * width)
    for column, weight_x in (left, left + 1 - x), (left + 1, x - left):
        for row, weight_y in (top, top + 1 - y), (top + 1, y - top):
            is_inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
            index = torch.where(is_inside, row.long() * width + column.long(), 0).flatten(1)[:, None]
            weighted = torch.where(is_inside[:, None], values * (weight_x * weight_y)[:, None], 0).flatten(2)
            sums.scatter_add_(2, index.expand_as(weighted), weighted.to(sums.dtype))
    return sums.view_as(values)


def compute_target_coordinates(flow: Tensor, top: int = 0) -> tuple[Tensor, Tensor]:
    """Return x and y (B, H, W) of pixel + `flow`, whose first row is row `top` of the image."""
    height, width = flow.shape[-2:]
    flow_x, flow_y = flow.float().unbind(1)
    rows = torch.arange(top, top + height, device=flow.device)
    return flow_x + torch.arange(width, device=flow.device), flow_y + rows[:, None]


def _warp_with_grid_sample(image: Tensor, flow: Tensor, top: int, mode: str) -> Tensor:
    height, width = image.shape[-2:]
    x, y = compute_target_coordinates(flow, top)
    grid = torch.stack([x * (2 / max(width - 1, 1)) - 1, y * (2 / max(height - 1, 1)) - 1], dim=-1)
    strip_count = _count_strips(image, grid)
    if strip_count == 1:
        return F.grid_sample(image.float(), grid, mode, "border", align_corners=True).to(image.dtype)
    copies, grids = image.float().expand(strip_count, -1, -1, -1), grid[0].unflatten(0, (strip_count, -1))
    strips = F.grid_sample(copies, grids, mode, "border", align_corners=True)
    return torch.cat(strips.split(1), dim=2).to(image.dtype)


def _is_cpu_inference(image: Tensor) -> bool:
    return image.is_cpu and not (torch.is_grad_enabled() or torch.compiler.is_compiling())


def _count_strips(image: Tensor, grid: Tensor) -> int:
    """On a CPU, `grid_sample` has one thread for each batch item, so a single image is sampled in strips."""
    if len(image) > 1 or not _is_cpu_inference(image):
        return 1
    return max(count for count in range(1, torch.get_num_threads() + 1) if grid.shape[1] % count == 0)
