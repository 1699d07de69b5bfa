"""Sharpening of motion boundaries, which upsampling from the heads' resolution has blurred."""

import torch
import torch.nn.functional as F
from torch import Tensor

from longflow.vfi.network.layers import sum_windows
from longflow.vfi.network.motion import warp_pair

_CANDIDATE_POSITIONS = (1, 1), (0, 1), (2, 1), (1, 0), (1, 2)  # in a 3x3 grid, the center first
_WINDOW_SIZE = 3
_MIN_ERROR = 0.005  # smaller differences are noise
_ERROR_EXPONENT = 5
_CENTER_WEIGHT = 5.0  # in an occlusion no flow matches, and the pixel's own should stay


def snap_flow(flow: Tensor, gray_frames: tuple[Tensor, Tensor], distance: int) -> Tensor:
    """Mix `flow` (B, 4, H, W) with that of four pixels `distance` away, by how well each aligns the frames.

    `gray_frames` are (B, 1, H, W). The weights get no gradient.
    """
    height, width = flow.shape[2:]
    padded = F.pad(flow, (distance,) * 4, mode="replicate")
    corners = [(row * distance, column * distance) for row, column in _CANDIDATE_POSITIONS]
    candidates = torch.stack([padded[..., top : top + height, left : left + width] for top, left in corners])
    with torch.no_grad():
        frames = tuple(frame.expand(len(corners), -1, -1, -1, -1).flatten(0, 1) for frame in gray_frames)
        difference = torch.sub(*warp_pair(frames, candidates.flatten(0, 1))).abs_()
        error = sum_windows(difference, _WINDOW_SIZE).div_(_WINDOW_SIZE**2 * _MIN_ERROR).add_(1)
        weights = error.log_().mul_(-_ERROR_EXPONENT).exp_().unflatten(0, (len(corners), -1))
        weights[0] *= _CENTER_WEIGHT
    snapped: Tensor = (candidates * weights).sum(dim=0) / weights.sum(dim=0)
    return snapped
