"""Pixel coordinates of feature maps."""

import torch
from torch import Tensor


def make_coordinate_grid(features: Tensor) -> Tensor:
    """Return the float32 (x, y) coordinates, (1, 2, h, w), of each pixel of `features` (B, C, h, w)."""
    y, x = (torch.arange(side, dtype=torch.float32, device=features.device) for side in features.shape[2:])
    return torch.stack(torch.meshgrid(x, y, indexing="xy"), dim=2)[None].permute(0, 3, 1, 2)


def normalize_coordinates(x: Tensor, y: Tensor, features: Tensor) -> Tensor:
    """Convert pixel coordinates in `features` to a grid (..., 2) for `grid_sample(align_corners=False)`."""
    height, width = features.shape[-2:]
    return torch.stack([(2 * x + 1) / width - 1, (2 * y + 1) / height - 1], dim=-1)
