"""Flow propagation: each feature pixel replaces its flow with a learned weighted mean of other pixels' flow.

Convolutions copy a neighbor's flow only approximately, and only at the magnitudes seen in training. A
weighted mean copies it exactly at any magnitude, which occluded and out-of-frame pixels require.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from longflow.ops.convolution import make_same_conv

KEY_CHANNELS = 32
CENTER_INDEX = 4  # in a flattened 3x3 neighborhood
CENTER_LOGIT = 4.0  # at initialization, a pixel's own flow has a weight of about 6/7
DISTANCE_EXPONENT = 3  # above 2, the sum of the weights converges, so crops and whole frames behave alike
MIN_CONFIDENCE = 1e-7
DISTANCE_PRIOR_SCALE = 2  # in feature pixels


def compute_distance_prior(features: Tensor, log: bool = False) -> Tensor:
    """Return a weight (h, w, h, w) that falls as 1 / distance for all pixel pairs of `features`, or its log.

    The weight breaks ties in favor of short motion, but does not suppress a clear distant match.
    """
    y, x = (torch.arange(side, device=features.device) for side in features.shape[2:])
    weights = torch.rsqrt(1 + (x.square() + y[:, None].square()) / DISTANCE_PRIOR_SCALE**2)
    # The weight depends only on the offset, and copying it is ten times faster than computing it.
    rows = (weights.log() if log else weights)[:, (x - x[:, None]).abs()]
    pairs = functional.embedding((y - y[:, None]).abs(), rows.flatten(1))
    return pairs.view(len(y), len(y), len(x), len(x)).transpose(1, 2)


def gather_neighbors(flow: Tensor, dilation: int = 1, padding_mode: str = "replicate") -> Tensor:
    """Return the 3x3 neighborhoods (B, h, w, 2, 9) of `flow` (B, 2, h, w), with pixels `dilation` apart."""
    size = 2 * dilation + 1
    windows = functional.pad(flow, (dilation,) * 4, mode=padding_mode).unfold(2, size, 1).unfold(3, size, 1)
    return windows[..., ::dilation, ::dilation].permute(0, 2, 3, 1, 4, 5).flatten(4)


def encode_relative_flow(flow: Tensor) -> Tensor:
    """Encode `flow` (B, 2, h, w) as features (B, 4, h, w) that stay small under any motion.

    The channels are the compressed difference from the local mean flow, and the saturated flow.
    """
    local_mean = functional.avg_pool2d(flow, 5, stride=1, padding=2, count_include_pad=False)
    difference = 4 * (flow - local_mean)
    return torch.cat([difference * torch.rsqrt(1 + difference.abs()) / 2, torch.tanh(2 * flow)], dim=1)


class FlowPropagation(nn.Module):
    """Mixes the flow of each pixel's 3x3 neighbors.

    With `context_channels` there is one more candidate: the confidence-weighted mean flow of the pixels with
    similar context in the whole frame.
    """

    def __init__(self, head_channels: int, context_channels: int | None) -> None:
        super().__init__()
        self.keys = (
            None if context_channels is None else make_same_conv(context_channels, 2 * KEY_CHANNELS, 1)
        )
        # The logits of the 9 neighbors, then of the global candidate and of the pixel's confidence.
        self.choice = make_same_conv(head_channels, 9 if self.keys is None else 11, 3)
        with torch.no_grad():
            self.get_parameter("choice.bias")[CENTER_INDEX] = CENTER_LOGIT

    def precompute_context(self, context: Tensor) -> Tensor | None:
        """Return the affinity (B, h * w, h * w) of `context`, or None without a global candidate."""
        if self.keys is None:
            return None
        queries, keys = self.keys(context).float().flatten(2).chunk(2, dim=1)
        with torch.autocast(context.device.type, enabled=False):
            logits: Tensor = (queries * KEY_CHANNELS**-0.5).mT @ keys
            log_prior = compute_distance_prior(context, log=True)
            pairs = logits.view(-1, *log_prior.shape)
            # Autograd copies the whole tensor for an in-place change of a view.
            add = pairs.add if logits.requires_grad else pairs.add_
            return add(log_prior, alpha=DISTANCE_EXPONENT).reshape_as(logits).softmax(dim=2)

    def forward(self, features: Tensor, flow: Tensor, affinity: Tensor | None) -> Tensor:
        """Return the propagated `flow` (B, 2, h, w), weighted by `features` (B, head_channels, h, w)."""
        logits: Tensor = self.choice(features).float().permute(0, 2, 3, 1)
        candidates = gather_neighbors(flow, dilation=2 if affinity is None else 1)
        with torch.autocast(flow.device.type, enabled=False):
            if affinity is not None:
                logits, confidence = logits[..., :-1], logits[..., -1:].sigmoid() + MIN_CONFIDENCE
                weighted_flow = torch.cat([candidates[..., CENTER_INDEX] * confidence, confidence], dim=3)
                # With three columns, a CPU multiplies a column-major matrix twice as fast.
                sums = (affinity @ weighted_flow.flatten(1, 2).mT.contiguous().mT).view_as(weighted_flow)
                candidates = torch.cat([candidates, (sums[..., :2] / sums[..., 2:])[..., None]], dim=4)
            return (candidates * logits.softmax(dim=3)[..., None, :]).sum(dim=4).permute(0, 3, 1, 2)
