"""Unoptimized float32 EMA-VFI in the official order of operations: speed baseline and test reference.

It reads a checkpoint in the official layout, takes BGR input, and shares no code with the package.
"""

from functools import cache

import torch
import torch.nn.functional as F

WINDOW_SIZE, SHIFT_SIZE, HEAD_CHANNELS = 7, 3, 32
# (level, stride, dilation)
EMBEDDING_TAPS = (2, 2, 1), (1, 4, 1), (1, 4, 2), (0, 8, 1), (0, 8, 2), (0, 8, 3), (0, 8, 4)


def resize_image(image, scale):
    """Resize a (B, C, H, W) image bilinearly."""
    return F.interpolate(image, scale_factor=scale, mode="bilinear")


@cache
def get_coordinate_grid(height, width, device):
    """Return (1, H, W, 2) x and y in [-1, 1]."""
    axes = (torch.linspace(-1, 1, side, device=device) for side in (width, height))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), dim=2)[None]


def warp_image(image, flow):
    """Backward-warp a (B, C, H, W) image along `flow` (B, 2, H, W) in pixels."""
    height, width = flow.shape[2:]
    offsets = torch.stack([flow[:, 0] / ((width - 1) / 2), flow[:, 1] / ((height - 1) / 2)], dim=3)
    grid = get_coordinate_grid(height, width, flow.device) + offsets
    return F.grid_sample(image, grid, padding_mode="border", align_corners=True)


def warp_frames(frames, flow):
    """Warp each of two frames (2, C, H, W) along its two channels of `flow` (1, 4, H, W)."""
    return [warp_image(frames[:1], flow[:, :2]), warp_image(frames[1:], flow[:, 2:])]


def split_windows(tokens):
    """Reshape (B, H, W, C) to (B * windows, 49, C)."""
    batch_size, height, width, channels = tokens.shape
    shape = batch_size, height // WINDOW_SIZE, WINDOW_SIZE, width // WINDOW_SIZE, WINDOW_SIZE, channels
    return tokens.reshape(shape).transpose(2, 3).reshape(-1, WINDOW_SIZE**2, channels)


@cache
def get_attention_mask(height, width, shift, device):
    """Return the additive (windows, 49, 49) mask that separates padding and wrapped regions."""

    def label_regions(token_count):
        padding = -token_count % WINDOW_SIZE
        slots = torch.arange(token_count + padding)
        edges = [padding // 2, padding // 2 + token_count, len(slots) - WINDOW_SIZE, len(slots) - SHIFT_SIZE]
        return sum(slots >= edge for edge in edges[: 4 if shift else 2])

    labels = split_windows((label_regions(height)[:, None] * 5 + label_regions(width))[None, :, :, None])
    return ((labels != labels.mT) * -100.0).to(device)


class ReferenceEmaVfi:
    """A functional EMA-VFI that looks up each layer's tensors by their official key."""

    def __init__(self, checkpoint, device="cpu"):
        self._state = {key.removeprefix("module."): tensor.to(device) for key, tensor in checkpoint.items()}

    @torch.no_grad()
    def __call__(self, first, second, times, downscale=1, tta=False):
        """Return one (1, 3, H, W) frame for each of `times`. The backbone runs once for all of them."""
        padding_y, padding_x = (-side % max(32, 16 * downscale) for side in first.shape[2:])
        padding = padding_x // 2, padding_x - padding_x // 2, padding_y // 2, padding_y - padding_y // 2
        frames = F.pad(torch.cat([first, second]), padding, mode="replicate")
        outputs = self._interpolate_frames(frames, times, downscale)
        if tta:
            rotated_outputs = self._interpolate_frames(frames.flip(2, 3), times, downscale)
            outputs = [
                (output + rotated.flip(2, 3)) / 2
                for output, rotated in zip(outputs, rotated_outputs, strict=True)
            ]
        return [F.pad(output, [-side for side in padding]) for output in outputs]

    def _interpolate_frames(self, frames, times, downscale):
        downscaled, features = frames, self._extract_features(frames)
        appearance = features[0]
        if downscale > 1:
            downscaled = resize_image(frames, 1 / downscale)
            features = self._extract_features(downscaled)
        outputs = []
        for t in times:
            flow, logit = self._estimate_motion(downscaled, *features, t)
            if downscale > 1:
                flow, logit = resize_image(flow, downscale) * downscale, resize_image(logit, downscale)
            outputs.append(self._synthesize_frame(frames, appearance, flow, logit))
        return outputs

    def _get_parameters(self, name):
        return self._state[f"{name}.weight"], self._state[f"{name}.bias"]

    def _conv_prelu(self, x, name, index=0, stride=1):
        x = F.conv2d(x, *self._get_parameters(f"{name}.{index}"), stride, 1)
        return F.prelu(x, self._state[f"{name}.{index + 1}.weight"])

    def _layer_norm(self, x, name, epsilon=1e-6):
        return F.layer_norm(x, x.shape[-1:], *self._get_parameters(name), epsilon)

    def _extract_features(self, x):
        appearance, motion = [], []
        for stage in 1, 2, 3:
            x = self._conv_prelu(x, f"feature_bone.patch_embed{stage}", stride=2) if stage > 1 else x
            for index in 0, 2:
                x = self._conv_prelu(x, f"feature_bone.block{stage}.conv", index)
            appearance.append(x)
        taps = []
        for index, (level, stride, dilation) in enumerate(EMBEDDING_TAPS):
            parameters = self._get_parameters(f"feature_bone.patch_embed4.layers.{index}")
            taps.append(F.conv2d(appearance[level], *parameters, stride, dilation, dilation))
        x = torch.cat(taps, dim=1)
        for stage, stride, padding in (4, 1, 0), (5, 2, 1):
            x = F.conv2d(x, *self._get_parameters(f"feature_bone.patch_embed{stage}.proj"), stride, padding)
            x = self._layer_norm(x.permute(0, 2, 3, 1), f"feature_bone.patch_embed{stage}.norm", 1e-5)
            block_motions = []
            while f"{(name := f'feature_bone.block{stage}.{len(block_motions)}')}.norm1.bias" in self._state:
                x, block_motion = self._run_block(x, name, SHIFT_SIZE * (len(block_motions) % 2))
                block_motions.append(block_motion.permute(0, 3, 1, 2).contiguous())
            x = self._layer_norm(x, f"feature_bone.norm{stage}").permute(0, 3, 1, 2).contiguous()
            appearance.append(x)
            motion.append(torch.cat(block_motions, dim=1))
        return appearance, motion

    def _run_block(self, x, name, shift):
        batch_size, height, width, channels = x.shape
        padding_y, padding_x = -height % WINDOW_SIZE, -width % WINDOW_SIZE
        top, left = padding_y // 2, padding_x // 2

        def partition_tokens(tokens):
            tokens = F.pad(tokens, (0, 0, left, padding_x - left, top, padding_y - top))
            return split_windows(tokens.roll((-shift, -shift), (1, 2)) if shift else tokens)

        def merge_windows(windows):
            tokens = windows.unflatten(0, (batch_size, (height + padding_y) // WINDOW_SIZE, -1))
            tokens = (
                tokens.unflatten(3, (WINDOW_SIZE, WINDOW_SIZE)).transpose(2, 3).flatten(3, 4).flatten(1, 2)
            )
            tokens = tokens.roll((shift, shift), (1, 2)) if shift else tokens
            return tokens[:, top : top + height, left : left + width].contiguous()

        def apply_linear(tokens, layer):
            return F.linear(tokens, *self._get_parameters(f"{name}.{layer}"))

        def split_heads(tokens):
            return tokens.unflatten(2, (channels // HEAD_CHANNELS, -1)).transpose(1, 2)

        normalized = self._layer_norm(partition_tokens(x), f"{name}.norm1")
        swapped = torch.cat(normalized.chunk(2)[::-1])
        key, value = map(split_heads, apply_linear(swapped, "attn.kv").chunk(2, dim=2))
        logits = split_heads(apply_linear(normalized, "attn.q")) @ key.mT * HEAD_CHANNELS**-0.5
        mask = get_attention_mask(height, width, shift, x.device)
        logits = logits.unflatten(0, (batch_size, -1)) + mask[:, None]
        attention = logits.flatten(0, 1).softmax(dim=3)
        coordinates = get_coordinate_grid(height, width, x.device).expand(batch_size, -1, -1, -1)
        positions = apply_linear(partition_tokens(coordinates), "attn.cor_embed")
        attended, attended_positions = (
            (attention @ values).transpose(1, 2).flatten(2) for values in (value, split_heads(positions))
        )
        x = merge_windows(normalized + apply_linear(attended, "attn.proj"))
        hidden = apply_linear(self._layer_norm(x, f"{name}.norm2"), "mlp.fc1").permute(0, 3, 1, 2)
        depthwise_parameters = self._get_parameters(f"{name}.mlp.dwconv.dwconv")
        hidden = F.conv2d(hidden, *depthwise_parameters, padding=1, groups=4 * channels)
        x = x + apply_linear(F.gelu(hidden.permute(0, 2, 3, 1)), "mlp.fc2")
        return x, merge_windows(apply_linear(attended_positions - positions, "attn.motion_proj"))

    def _estimate_motion(self, frames, appearance, motion, t):
        images, flow_inputs, flow, logit = list(frames.split(1)), [], 0, 0
        for head_index, stride in (0, 4), (1, 2):
            head_motion, head_appearance = motion[-1 - head_index], appearance[-1 - head_index]
            x = torch.cat([t * head_motion[:1], (1 - t) * head_motion[1:], *head_appearance.split(1)], dim=1)
            x = F.pixel_shuffle(F.pixel_shuffle(x, 2), 2)
            if head_index:
                images += [*warp_frames(frames, flow), logit]
                flow_inputs = [resize_image(flow, 1 / stride) / stride]
            x = torch.cat([x, resize_image(torch.cat(images, dim=1), 1 / stride), *flow_inputs], dim=1)
            for layer in range(3):
                x = self._conv_prelu(x, f"block.{head_index}.conv.{layer}")
            x = resize_image(x, stride)
            flow, logit = flow + x[:, :4] * stride, logit + x[:, 4:]
        return flow, logit

    def _synthesize_frame(self, frames, appearance, flow, logit):
        warped = warp_frames(frames, flow)
        x, context, skips = torch.cat([*frames.split(1), *warped, logit, flow], dim=1), [], []
        for features in appearance:
            context.append(warp_frames(features, flow))
            flow = resize_image(flow, 0.5) * 0.5
        for level in range(4):
            x = self._conv_prelu(torch.cat([x, *context[level]], dim=1), f"unet.down{level}.conv1", stride=2)
            skips.append(x := self._conv_prelu(x, f"unet.down{level}.conv2"))
        for level, skip in enumerate([context[4], skips[2:3], skips[1:2], skips[:1]]):
            x = F.conv_transpose2d(
                torch.cat([x, *skip], dim=1), *self._get_parameters(f"unet.up{level}.0"), 2, 1
            )
            x = F.prelu(x, self._state[f"unet.up{level}.1.weight"])
        residual = F.conv2d(x, *self._get_parameters("unet.conv"), padding=1).sigmoid() * 2 - 1
        mask = logit.sigmoid()
        return (warped[0] * mask + warped[1] * (1 - mask) + residual).clamp(0, 1)
