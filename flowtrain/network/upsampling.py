"""Upsampling of flow from feature resolution to image resolution."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from longflow.ops.convolution import make_same_conv
from longflow.ops.flow_propagation import gather_neighbors

LOGIT_SCALE = 0.25  # as in RAFT, to balance the gradients of the mask and of the flow
LOGITS_PER_CHUNK = 2**19  # fits in a CPU cache


class BilinearUpsampler(nn.Module):
    """The parameter-free upsampler of RAFT-small."""

    def __init__(self, scale: int) -> None:
        super().__init__()
        self.scale = scale

    def forward(self, hidden: Tensor, flow: Tensor) -> Tensor:
        """Upsample `flow` (B, 2, h, w) and multiply its vectors by `scale`. `hidden` is unused."""
        size = flow.shape[2] * self.scale, flow.shape[3] * self.scale
        output: Tensor = functional.interpolate(flow * self.scale, size, mode="bilinear", align_corners=True)
        return output


class ConvexUpsampler(nn.Module):
    """Each output vector is a learned convex combination of the flow of 3x3 feature pixels.

    `padding_mode` extends the flow at the border: "constant" (zeros, as in RAFT) or "replicate".
    """

    def __init__(self, scale: int, hidden_channels: int, mask_channels: int, padding_mode: str) -> None:
        super().__init__()
        self.scale, self.padding_mode = scale, padding_mode
        self.head = make_same_conv(hidden_channels, mask_channels, 3)
        self.logits = make_same_conv(mask_channels, 9 * scale**2, 1)

    def forward(self, hidden: Tensor, flow: Tensor) -> Tensor:
        """Upsample `flow` (B, 2, h, w) to (B, 2, h * scale, w * scale), with a mask from `hidden`."""
        batch_size, _, height, width = flow.shape
        neighbors = gather_neighbors(flow * self.scale, 1, self.padding_mode).reshape(-1, 2, 9, 1)
        logits = self.logits(self.head(hidden, relu=True))
        logits = logits.permute(0, 2, 3, 1).reshape(len(neighbors), 1, 9, -1)
        use_chunks = flow.is_cpu and not torch.compiler.is_exporting()
        chunk_size = LOGITS_PER_CHUNK // logits[0].numel() if use_chunks else len(logits)
        chunks = list(map(_combine_neighbors, logits.split(chunk_size), neighbors.split(chunk_size)))
        upsampled = torch.cat(chunks).view(batch_size, height, width, 2, self.scale, self.scale)
        return upsampled.permute(0, 3, 1, 4, 2, 5).reshape(batch_size, 2, height * self.scale, -1)


def _combine_neighbors(logits: Tensor, neighbors: Tensor) -> Tensor:
    """Map `logits` (N, 1, 9, scale^2) and `neighbors` (N, 2, 9, 1) to flow (N, 2, scale^2)."""
    return (logits.mul(LOGIT_SCALE).softmax(dim=2, dtype=torch.float32) * neighbors).sum(dim=2)
