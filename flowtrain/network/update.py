"""The recurrent update block: from correlation features to the next hidden state and flow."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from longflow.flowtrain.network.attention import Attention, MotionAggregator
from longflow.flowtrain.network.config import NetworkConfig
from longflow.ops.convolution import make_same_conv
from longflow.ops.flow_propagation import FlowPropagation, encode_relative_flow


class GruContext(NamedTuple):
    """The context's additive terms in the convolutions of one `ConvGru`."""

    gates: Tensor
    candidate: Tensor


class UpdateContext(NamedTuple):
    """The inputs of `UpdateBlock` that depend on the source image only, and serve every iteration."""

    gru_contexts: list[GruContext]
    attention: Attention | None
    affinity: Tensor | None


class MotionEncoder(nn.Module):
    """Encodes correlation features and the current flow as motion features."""

    def __init__(self, config: NetworkConfig, level_count: int) -> None:
        super().__init__()
        correlation_channels = level_count * (2 * config.radius + 1) ** 2
        first_channels, *later_channels = config.lookup_widths
        self.lookup = nn.ModuleList([make_same_conv(correlation_channels, first_channels, 1)])
        self.lookup.extend(make_same_conv(first_channels, channels, 3) for channels in later_channels)
        flow_in_channels = 4 if config.borrowing else 2
        flow_mid_channels, flow_out_channels = config.flow_widths
        self.flow = nn.ModuleList(
            [
                make_same_conv(flow_in_channels, flow_mid_channels, 7),
                make_same_conv(flow_mid_channels, flow_out_channels, 3),
            ]
        )
        self.joint = make_same_conv(
            config.lookup_widths[-1] + flow_out_channels, config.motion_width - flow_in_channels, 3
        )

    def forward(self, correlations: Tensor, flow: Tensor) -> Tensor:
        """Return motion features (B, motion_width, h, w), whose last channels are `flow`."""
        for conv in self.lookup:
            correlations = conv(correlations, relu=True)
        flow_features = flow
        for conv in self.flow:
            flow_features = conv(flow_features, relu=True)
        motion = self.joint(correlations, flow_features, relu=True)
        return torch.cat([motion, flow.to(motion.dtype)], dim=1)


class ConvGru(nn.Module):
    """A convolutional GRU. The context is constant, so its convolutions are separate and run once."""

    def __init__(
        self, hidden_channels: int, context_channels: int, motion_channels: int, kernel_size: tuple[int, int]
    ) -> None:
        super().__init__()
        in_channels = hidden_channels + motion_channels
        self.gates = make_same_conv(in_channels, 2 * hidden_channels, kernel_size, bias=False)
        self.candidate = make_same_conv(in_channels, hidden_channels, kernel_size, bias=False)
        self.context_gates = make_same_conv(context_channels, 2 * hidden_channels, kernel_size)
        self.context_candidate = make_same_conv(context_channels, hidden_channels, kernel_size)

    def precompute_context(self, context: Tensor) -> GruContext:
        """Convolve `context` (B, context_channels, h, w) once for all calls of `forward`."""
        return GruContext(self.context_gates(context), self.context_candidate(context))

    def forward(self, hidden: Tensor, motion: list[Tensor], context: GruContext) -> Tensor:
        """Return the next hidden state (B, hidden_channels, h, w). `motion` is concatenated by channel."""
        update_gate, reset_gate = self.gates(hidden, *motion, add=context.gates).sigmoid_().chunk(2, dim=1)
        candidate = self.candidate(reset_gate * hidden, *motion, add=context.candidate).tanh_()
        return torch.lerp(hidden, candidate, update_gate)


class UpdateBlock(nn.Module):
    """One RAFT iteration, optionally with GMA's motion aggregation and with flow propagation."""

    def __init__(self, config: NetworkConfig, level_count: int) -> None:
        super().__init__()
        self.motion = MotionEncoder(config, level_count)
        self.aggregator = (
            MotionAggregator(config.context_width, config.motion_width) if config.attention else None
        )
        motion_channels = config.motion_width * (2 if config.attention else 1)
        self.grus = nn.ModuleList(
            ConvGru(config.hidden_width, config.context_width, motion_channels, kernel_size)
            for kernel_size in ([(1, 5), (5, 1)] if config.separable_gru else [(3, 3)])
        )
        self.head = make_same_conv(config.hidden_width, config.head_width, 3)
        self.change = make_same_conv(config.head_width, 2, 3)  # predicts the flow residual
        affinity_channels = config.context_width if config.uses_global_propagation else None
        self.borrower = FlowPropagation(config.head_width, affinity_channels) if config.borrowing else None

    def precompute_context(self, context: Tensor) -> UpdateContext:
        """Process `context` (B, context_width, h, w) once for all calls of `forward`."""
        return UpdateContext(
            [cast(ConvGru, gru).precompute_context(context) for gru in self.grus],
            None if self.aggregator is None else self.aggregator.precompute_context(context),
            None if self.borrower is None else self.borrower.precompute_context(context),
        )

    def forward(
        self, hidden: Tensor, correlations: Tensor, flow: Tensor, context: UpdateContext
    ) -> tuple[Tensor, Tensor]:
        """Return the next hidden state and the next flow, (B, 2, h, w) float32 in feature pixels."""
        motion = [self.motion(correlations, flow if self.borrower is None else encode_relative_flow(flow))]
        if self.aggregator is not None:
            motion.append(self.aggregator(motion[0], context.attention))
        for gru, gru_context in zip(self.grus, context.gru_contexts, strict=True):
            hidden = gru(hidden, motion, gru_context)
        head_features = self.head(hidden, relu=True)
        if self.borrower is not None:
            flow = self.borrower(head_features, flow, context.affinity)
        return hidden, flow + self.change(head_features).float()
