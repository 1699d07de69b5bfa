"""EMA-VFI (Zhang et al., CVPR 2023), split into per-frame, per-pair and per-timestep computation.

Frames are (B, 3, H, W) RGB in [0, 1]. H and W are multiples of 16, also after downscaling, unless the
network is compact.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from longflow.flowtrain.network.photometric import resize_images
from longflow.ops.warping import warp, warp_cubic
from longflow.vfi.network.alignment import Aligner
from longflow.vfi.network.backbone import FrameEncoder, FrameFeatures, PairEncoder
from longflow.vfi.network.blending import BlendFields, blend_frames
from longflow.vfi.network.blending_numba import blend_frames_numba
from longflow.vfi.network.compositor import Compositor
from longflow.vfi.network.compositor_input import CompositorInput
from longflow.vfi.network.config import EmaVfiConfig, compute_working_size
from longflow.vfi.network.flow_prior import COARSE_STRIDE, PriorFlows, PriorGate, compute_cross_fade_logit
from longflow.vfi.network.layers import resize_bilinear, squash_flow, zero_parameters
from longflow.vfi.network.motion import (
    Layer,
    Motion,
    MotionHead,
    MotionHeadInput,
    compute_photometric_error,
    compute_residual_gate,
    warp_pair,
)
from longflow.vfi.network.unet import UNet


class EncodedFrame(NamedTuple):
    """A frame and its features."""

    frame: Tensor
    working: FrameFeatures
    """At the size at which motion is estimated."""
    full: FrameFeatures | None
    """At the frame's size, if the U-Net needs them and that size differs."""


class EncodedPair(NamedTuple):
    """The features of a frame pair that do not depend on t."""

    frames: tuple[Tensor, Tensor]
    appearance: list[tuple[Tensor, ...]]
    downscaled_frames: tuple[Tensor, Tensor]
    coarse_input: MotionHeadInput
    fine_input: MotionHeadInput
    prior: PriorFlows | None
    compositor_input: CompositorInput | None


@dataclass(frozen=True)
class EmaVfiOutput:
    """The interpolated frame, and the intermediate results that the losses need."""

    frame: Tensor  # (B, 3, H, W) in [0, 1]
    motions: tuple[Motion, Motion]  # the coarse head's, at its resolution, and the final one
    blend: Tensor | None = None  # (B, 3, H, W): the frame without the U-Net's residual
    layers: tuple[Layer, ...] = ()  # what a compact network draws over the blend along the final motion


class EmaVfi(nn.Module):
    """Output layers start at zero, so an untrained network blends its inputs, along the prior flow if any."""

    def __init__(self, config: EmaVfiConfig) -> None:
        super().__init__()
        self.config = config
        base_channels, hidden_channels = config.width, 4 * config.width
        self.frame_encoder = FrameEncoder(base_channels)
        self.pair_encoder = PairEncoder(base_channels, config.depth)
        self.coarse_head = MotionHead(4 * base_channels + 6, hidden_channels)
        self.fine_head = MotionHead(2 * base_channels + 17, hidden_channels)
        self.gate = PriorGate(hidden_channels) if config.seeded else None
        self.coarse_aligner = Aligner(hidden_channels) if config.aligned else None
        self.fine_aligner = Aligner(hidden_channels) if config.aligned else None
        self.unet = None if config.compact else UNet(base_channels)
        self.compositor = Compositor(hidden_channels) if config.compact else None
        for module in filter(None, (self.frame_encoder, self.pair_encoder, self.unet)):
            module.apply(_init_weights)
        if self.unet is not None:
            zero_parameters(self.unet.output)

    def forward(
        self, first: Tensor, second: Tensor, t: Tensor, prior_flows: tuple[Tensor, Tensor] | None = None
    ) -> EmaVfiOutput:
        """Interpolate between two (B, 3, H, W) frames at time `t`."""
        pair = self.encode_pair(self.encode_frame(first), self.encode_frame(second), prior_flows)
        return self.synthesize_frame(pair, t)

    def encode_frame(self, frame: Tensor, downscale: float = 1) -> EncodedFrame:
        """Encode a (B, 3, H, W) frame. Motion is estimated at 1 / `downscale`, which extends its range."""
        frame = frame.contiguous(memory_format=torch.channels_last)
        if self.config.compact:
            size = compute_working_size(frame.shape[2], frame.shape[3], downscale)
            return EncodedFrame(frame, self.frame_encoder(resize_images(frame, size)), None)
        full = self.frame_encoder(frame)
        if downscale == 1:
            return EncodedFrame(frame, full, None)
        return EncodedFrame(frame, self.frame_encoder(resize_bilinear(frame, 1 / downscale)), full)

    def encode_pair(
        self, first: EncodedFrame, second: EncodedFrame, prior_flows: tuple[Tensor, Tensor] | None = None
    ) -> EncodedPair:
        """Run inter-frame attention.

        `prior_flows` are the forward and backward flow (B, 2, H, W) between the downscaled frames, in pixels.
        """
        if self.config.seeded != (prior_flows is not None):
            expected = "two flows" if self.config.seeded else "None"
            raise ValueError(f"config.seeded is {self.config.seeded}, so prior_flows must be {expected}.")
        downscaled = full = self.pair_encoder(first.working, second.working, with_motion=True)
        if first.full and second.full:
            full = self.pair_encoder(first.full, second.full, with_motion=False)
        frames, working_frames, compositor_input = (first.frame, second.frame), downscaled.frames, None
        prior = None if prior_flows is None else PriorFlows.from_flows(working_frames, prior_flows)
        if self.config.compact:
            flows = prior_flows or (torch.zeros_like(working_frames[0][:, :2]),) * 2
            coarse = prior or PriorFlows.from_flows(working_frames, flows)
            compositor_input = CompositorInput.from_frames(frames, working_frames, flows, coarse)
            working_frames = compositor_input.frames[0][:, :3], compositor_input.frames[1][:, :3]
            prior = prior and prior._replace(frames=compositor_input.exposure.equalize_frames(prior.frames))
        fine_input, coarse_input = (
            MotionHeadInput.from_features(
                motion, appearance, [resize_bilinear(frame, scale) for frame in working_frames]
            )
            for motion, appearance, scale in zip(
                downscaled.motion, downscaled.appearance[3:], (0.5, 0.25), strict=True
            )
        )
        appearance = [] if self.config.compact else full.appearance
        return EncodedPair(
            frames, appearance, working_frames, coarse_input, fine_input, prior, compositor_input
        )

    def synthesize_frame(self, pair: EncodedPair, t: Tensor) -> EmaVfiOutput:
        """Synthesize the frame at `t`, of shape (B,) or scalar: 0 is the first frame and 1 the second."""
        t = t.float().view(-1, 1, 1, 1)
        coarse = self._estimate_coarse_motion(pair, t)
        if pair.compositor_input is not None:
            fields = self._predict_blend_fields(pair, pair.compositor_input, coarse, t)
            frame, motion, static_weight = blend_frames(pair.compositor_input.sources, fields, t)
            no_motion = Motion(t.new_zeros(len(frame), 4, 1, 1), compute_cross_fade_logit(t))
            layers = fields.objects, Layer(no_motion, static_weight)
            return EmaVfiOutput(frame.clamp(0, 1), (coarse, motion), layers=layers)
        fine = self._estimate_fine_motion(pair, coarse, t)[0]
        if (downscale := pair.frames[0].shape[-1] // fine.flow.shape[-1]) > 1:
            fine = fine.resize(downscale)
        residual = cast(UNet, self.unet)(
            [*pair.frames, pair.frames, fine.logit, self._encode_flow(fine.flow)], pair.appearance, fine.flow
        )
        warp_function = warp_cubic if self.config.cubic else warp
        first_warped, second_warped = map(warp_function, pair.frames, fine.flow.chunk(2, dim=1))
        blend = fine.blend((first_warped, second_warped))
        if self.config.guarded:
            error = compute_photometric_error(first_warped.detach(), second_warped.detach())
            residual = residual * compute_residual_gate(error)
        return EmaVfiOutput((blend + residual).clamp(0, 1), (coarse, fine), blend)

    def render_frame(self, pair: EncodedPair, t: Tensor) -> Tensor:
        """Return only the `frame` of `synthesize_frame`, for one pair and without gradients."""
        if pair.compositor_input is None or not t.is_cpu:
            return self.synthesize_frame(pair, t).frame
        t = t.float().view(1, 1, 1, 1)
        fields = self._predict_blend_fields(
            pair, pair.compositor_input, self._estimate_coarse_motion(pair, t), t
        )
        return blend_frames_numba(pair.compositor_input.sources, fields, t.item())

    def _predict_blend_fields(
        self, pair: EncodedPair, compositor_input: CompositorInput, coarse: Motion, t: Tensor
    ) -> BlendFields:
        fine, hidden = self._estimate_fine_motion(pair, coarse, t)
        fields: BlendFields = cast(Compositor, self.compositor)(compositor_input, fine, hidden, t)
        return fields

    def _estimate_coarse_motion(self, pair: EncodedPair, t: Tensor) -> Motion:
        motion: Motion
        motion, hidden = self.coarse_head(pair.coarse_input, t)
        if self.config.cross_fade:
            motion = Motion(motion.flow, motion.logit + compute_cross_fade_logit(t))
        if self.gate is not None:
            motion = self.gate(motion, hidden, pair.prior, t)
        if self.coarse_aligner is not None:
            motion += self.coarse_aligner(motion.flow, hidden, pair.coarse_input.frames, t)
        return motion

    def _estimate_fine_motion(self, pair: EncodedPair, coarse: Motion, t: Tensor) -> tuple[Motion, Tensor]:
        coarse = coarse.resize(COARSE_STRIDE)
        warped_frames = warp_pair(pair.downscaled_frames, coarse.flow)
        half_motion = coarse.resize(0.5)
        half_frames = [resize_bilinear(frame, 0.5) for frame in warped_frames]
        correction, hidden = self.fine_head(
            pair.fine_input, t, *half_frames, half_motion.logit, self._encode_flow(half_motion.flow)
        )
        if self.fine_aligner is not None:
            correction += self.fine_aligner(half_motion.flow, hidden, pair.fine_input.frames, t)
        return coarse + correction.resize(2), hidden

    def _encode_flow(self, flow: Tensor) -> Tensor:
        return squash_flow(flow) if self.config.bounded_flow else flow


def _init_weights(layer: nn.Module) -> None:
    if any(weight.is_meta for weight in layer.parameters(recurse=False)):
        return  # loaded from a file later; `normal_` on meta tensors imports PyTorch's compiler (2 s)
    if isinstance(layer, nn.Linear):
        nn.init.normal_(layer.weight, std=0.02)
    elif isinstance(layer, nn.Conv2d):
        fan_out = math.prod(layer.kernel_size) * layer.out_channels / layer.groups
        nn.init.normal_(layer.weight, std=math.sqrt(2 / fan_out))
    else:
        return
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
