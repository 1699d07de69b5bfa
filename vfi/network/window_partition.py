"""Partition of a token grid into attention windows. Padding, shifting and splitting are one cached gather."""

from dataclasses import dataclass
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor

WINDOW_SIZE = 7
SHIFT_SIZE = 3
_MASK_LOGIT = -100.0


@dataclass(frozen=True)
class WindowPartition:
    """Gather indices and attention masks for one grid size."""

    token_indices: Tensor  # (windows * 49,) the token in each window slot; the token count for padding
    slot_indices: Tensor  # (tokens,) the window slot of each token
    coordinates: Tensor  # (windows, 49, 2) x and y in [-1, 1]; zero for padding
    masked_windows: Tensor  # (M,) indices of the windows that need a mask, all near the border
    masks: Tensor  # (M, 1, 49, 49) added to the attention logits of those windows

    def split_windows(self, tokens: Tensor) -> Tensor:
        """Gather (B, tokens, C) into (B, windows, 49, C)."""
        slots = F.pad(tokens, (0, 0, 0, 1)).index_select(1, self.token_indices)
        return torch.unflatten(slots, 1, (-1, WINDOW_SIZE**2))

    def merge_windows(self, windows: Tensor) -> Tensor:
        """Gather (B, windows, 49, C) into (B, tokens, C)."""
        return windows.flatten(1, 2).index_select(1, self.slot_indices)


@lru_cache(maxsize=16)
@torch.inference_mode(False)  # training may reuse tensors cached during inference
def get_window_partition(height: int, width: int, shifted: bool, device: torch.device) -> WindowPartition:
    """Return the cached partition of a grid of `height` x `width` tokens."""
    rows, row_labels = _partition_axis(height, shifted)
    columns, column_labels = _partition_axis(width, shifted)
    is_token = ((rows >= 0) & (rows < height))[:, None] & (columns >= 0) & (columns < width)
    token_indices = _split_grid(torch.where(is_token, rows[:, None] * width + columns, height * width))
    coordinates = torch.cartesian_prod(torch.linspace(-1, 1, height), torch.linspace(-1, 1, width)).flip(1)
    labels = _split_grid(row_labels[:, None] * 9 + column_labels)
    masked_windows = (labels != labels[:, :1]).any(dim=1).nonzero()[:, 0]
    is_masked = labels[masked_windows, None, :, None] != labels[masked_windows, None, None, :]
    return WindowPartition(
        token_indices=token_indices.flatten().to(device),
        slot_indices=token_indices.flatten().argsort()[: height * width].to(device),
        coordinates=F.pad(coordinates, (0, 0, 0, 1))[token_indices].to(device),
        masked_windows=masked_windows.to(device),
        masks=(is_masked * _MASK_LOGIT).to(device),
    )


def _partition_axis(token_count: int, shifted: bool) -> tuple[Tensor, Tensor]:
    """Return each slot's token index (out of range for padding) and region label (below 9) on one axis."""
    slot_count = -(-token_count // WINDOW_SIZE) * WINDOW_SIZE
    slots = torch.arange(slot_count)
    token_indices = slots - (slot_count - token_count) // 2
    labels = (token_indices >= 0).long() + (token_indices >= token_count)
    if not shifted:
        return token_indices, labels
    # The official code does not roll the padding labels with the tokens. Its weights depend on that bug.
    shift_labels = (slots >= slot_count - WINDOW_SIZE).long() + (slots >= slot_count - SHIFT_SIZE)
    return token_indices.roll(-SHIFT_SIZE), labels * 3 + shift_labels


def _split_grid(grid: Tensor) -> Tensor:
    windows = grid.unfold(0, WINDOW_SIZE, WINDOW_SIZE).unfold(1, WINDOW_SIZE, WINDOW_SIZE)
    return windows.reshape(-1, WINDOW_SIZE**2)
