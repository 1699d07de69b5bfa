"""Indexing of images at a fixed number of points. Points are (B, 2, N) integers, x then y."""

import torch
from torch import Tensor


def gather_pixels(images: Tensor, index: Tensor) -> Tensor:
    """Return the pixels (B, C, ...) of `images` (B, C, H, W) at the row-major `index` (B, ...)."""
    flat_index = index.flatten(1)[:, None].expand(-1, images.shape[1], -1)
    pixels: Tensor = images.flatten(2).gather(2, flat_index).unflatten(2, index.shape[1:])
    return pixels


def find_largest(scores: Tensor, max_count: int) -> Tensor:
    """Return the row-major index (B, N) of the `max_count` largest `scores` (B, 1, H, W), or of all."""
    return scores.flatten(1).topk(min(max_count, scores[0].numel())).indices


def to_points(index: Tensor, width: int) -> Tensor:
    """Convert the row-major `index` (B, N) of an image of `width` to points."""
    return torch.stack([index % width, index // width], dim=1)


def to_index(points: Tensor, offsets: Tensor, image: Tensor) -> Tensor:
    """Return the row-major index (B, N, M) of `points` plus `offsets` (2, M), clamped to `image`."""
    height, width = image.shape[2:]
    x, y = (points[..., None] + offsets[:, None]).unbind(dim=1)
    return y.clamp(0, height - 1) * width + x.clamp(0, width - 1)


def make_square(side: int, device: torch.device) -> Tensor:
    """Return the offsets (2, side, side) of the pixels of a square from its pixel `side // 2`."""
    steps = torch.arange(side, device=device) - side // 2
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"))
