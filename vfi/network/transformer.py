"""Inter-frame attention, which yields both appearance and motion features.

Tokens are (2B, H, W, C): all first frames, then all second frames.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from longflow.runtime.cuda_graph import retain_for_graph
from longflow.vfi.network.tiling import apply_in_strips
from longflow.vfi.network.window_partition import WindowPartition, get_window_partition

HEAD_CHANNELS = 32
_LAYER_NORM_EPSILON = 1e-6


class InterFrameAttention(nn.Module):
    """Windowed cross-attention from each frame to the other."""

    def __init__(self, channels: int, motion_channels: int) -> None:
        super().__init__()
        self.head_count = channels // HEAD_CHANNELS
        self.query = nn.Linear(channels, channels)
        self.key_value = nn.Linear(channels, 2 * channels)
        self.project = nn.Linear(channels, channels)
        self.embed_position = nn.Linear(2, motion_channels, bias=False)  # a bias cancels in the displacement
        self.project_motion = nn.Linear(motion_channels, motion_channels)

    def forward(self, tokens: Tensor, partition: WindowPartition) -> tuple[Tensor, Tensor]:
        """Return the output for `tokens` (2B, windows, 49, C) and the float32 attention weights."""
        query = self.query(tokens).unflatten(-1, (self.head_count, -1)).transpose(2, 3)
        keys_values = self.key_value(tokens).unflatten(-1, (2, self.head_count, -1)).permute(3, 0, 1, 4, 2, 5)
        key, value = torch.cat(keys_values.chunk(2, dim=1)[::-1], dim=1)
        # A fused kernel is no faster on 49 keys, and would round the displacements to the values' precision.
        logits = (query @ key.mT).float().mul_(HEAD_CHANNELS**-0.5)
        logits[:, partition.masked_windows] += partition.masks
        attention = logits.softmax(dim=-1)
        return self.project((attention @ value).transpose(2, 3).flatten(3)), attention

    def compute_motion_features(self, attention: Tensor, partition: WindowPartition) -> Tensor:
        """Embed each token's attention-weighted displacement as (2B, tokens, motion channels).

        The position embedding is linear, so it is applied after averaging, folded into the projection.
        """
        with torch.autocast(attention.device.type, enabled=False):
            positions = (attention.flatten(2, 3) @ partition.coordinates).unflatten(2, (self.head_count, -1))
            displacements = (positions - partition.coordinates[:, None]).transpose(2, 3).flatten(3)
            folded_weight = self.project_motion.weight @ torch.block_diag(
                *self.embed_position.weight.chunk(self.head_count)
            )
            return F.linear(partition.merge_windows(displacements), folded_weight, self.project_motion.bias)


class TransformerBlock(nn.Module):
    """Inter-frame attention followed by an MLP with a depthwise convolution."""

    def __init__(self, channels: int, motion_channels: int, shifted: bool) -> None:
        super().__init__()
        self.shifted = shifted
        self.norm1 = nn.LayerNorm(channels, _LAYER_NORM_EPSILON)
        self.attention = InterFrameAttention(channels, motion_channels)
        self.norm2 = nn.LayerNorm(channels, _LAYER_NORM_EPSILON)
        self.expand = nn.Linear(channels, 4 * channels)
        self.depthwise = nn.Conv2d(4 * channels, 4 * channels, 3, padding=1, groups=4 * channels)
        self.contract = nn.Linear(4 * channels, channels)

    def forward(self, tokens: Tensor, with_motion: bool) -> tuple[Tensor, Tensor | None]:
        """Return the updated tokens (2B, H, W, C), and channels-last motion features if `with_motion`."""
        grid_size = tokens.shape[1:3]
        partition = retain_for_graph(
            get_window_partition(grid_size[0], grid_size[1], self.shifted, tokens.device)
        )
        normalized = self.norm1(partition.split_windows(tokens.flatten(1, 2)))
        attended, attention = self.attention(normalized, partition)
        motion = None
        if with_motion:
            motion = self.attention.compute_motion_features(attention, partition).unflatten(1, grid_size)
        # Unlike the paper's formula, the official code adds the residual to the normalized tokens.
        tokens = partition.merge_windows(normalized + attended).unflatten(1, grid_size)
        del normalized, attended, attention

        def apply_mlp(rows: slice) -> Tensor:
            hidden = self.depthwise(self.expand(self.norm2(tokens[:, rows])).permute(0, 3, 1, 2))
            output: Tensor = tokens[:, rows] + self.contract(F.gelu(hidden.permute(0, 2, 3, 1)))
            return output.permute(0, 3, 1, 2)

        output = apply_in_strips(apply_mlp, tokens.permute(0, 3, 1, 2), 8 * tokens.shape[3], margin=2)
        return output.permute(0, 2, 3, 1), motion


class TransformerStage(nn.Module):
    """`depth` blocks at one resolution, alternating between regular and shifted windows."""

    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            TransformerBlock(channels, channels // depth, shifted=index % 2 == 1) for index in range(depth)
        )
        self.norm = nn.LayerNorm(channels, _LAYER_NORM_EPSILON)

    def forward(self, tokens: Tensor, with_motion: bool) -> tuple[Tensor, Tensor | None]:
        """Return appearance features and, if `with_motion`, motion features, each (2B, C, H, W)."""
        motions = []
        for block in self.blocks:
            tokens, motion = block(tokens, with_motion)
            motions.append(motion)
        appearance = self.norm(tokens).permute(0, 3, 1, 2)
        return appearance, torch.cat(motions, dim=3).permute(0, 3, 1, 2) if with_motion else None
