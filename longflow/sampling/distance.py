"""The distance transform of a match mask, for the distance-weighted loss."""

import torch
from torch import Tensor
from torch.nn import functional

BLOCK_SIZE = 8
UNREACHABLE = 1e6  # a squared distance in blocks, if nothing is matched


def compute_match_distance(match: Tensor) -> Tensor:
    """Return the distance in pixels to the nearest true pixel of `match` (B, H, W).

    It is measured between blocks of 8x8 pixels, with an error under 10 pixels. H and W are multiples of 8.
    """
    squared_distance = UNREACHABLE * (1 - functional.max_pool2d(match.float(), BLOCK_SIZE))
    for _ in range(2):  # the transform is separable
        indices = torch.arange(squared_distance.shape[2], device=match.device)
        squared_distance = (squared_distance[:, :, None] + (indices[:, None] - indices).square()).amin(-1).mT
    distance: Tensor = functional.interpolate(squared_distance.sqrt()[:, None], scale_factor=BLOCK_SIZE)
    return distance[:, 0] * BLOCK_SIZE * ~match
