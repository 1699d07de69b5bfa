"""Conversion of the official checkpoints of github.com/MCG-NJU/EMA-VFI."""

import re
from collections.abc import Mapping

from torch import Tensor

from longflow.vfi.network.config import EmaVfiConfig

_STEM_WEIGHT_KEY = "feature_bone.block1.conv.0.weight"
# Two cached buffers, and a bias that cancels in a difference.
_UNUSED_KEY_PATTERN = re.compile(r"\.(attn_mask|HW|cor_embed\.bias)$")
_KEY_REPLACEMENTS = {
    "feature_bone.patch_embed4.layers.": "frame_encoder.taps.",
    "feature_bone.patch_embed4.proj.": "frame_encoder.embed.",
    "feature_bone.patch_embed4.": "frame_encoder.",
    "feature_bone.patch_embed2.": "frame_encoder.levels.1.0.",
    "feature_bone.patch_embed3.": "frame_encoder.levels.2.0.",
    **{
        f"feature_bone.block{level + 1}.conv.{layer}.": (
            f"frame_encoder.levels.{level}.{layer // 2 + (level > 0)}.{layer % 2}."
        )
        for level in range(3)
        for layer in range(4)
    },
    "feature_bone.block4.": "pair_encoder.eighth.blocks.",
    "feature_bone.norm4.": "pair_encoder.eighth.norm.",
    "feature_bone.patch_embed5.proj.": "pair_encoder.embed.",
    "feature_bone.patch_embed5.": "pair_encoder.",
    "feature_bone.block5.": "pair_encoder.sixteenth.blocks.",
    "feature_bone.norm5.": "pair_encoder.sixteenth.norm.",
    ".attn.q.": ".attention.query.",
    ".attn.kv.": ".attention.key_value.",
    ".attn.proj.": ".attention.project.",
    ".attn.cor_embed.": ".attention.embed_position.",
    ".attn.motion_proj.": ".attention.project_motion.",
    ".mlp.fc1.": ".expand.",
    ".mlp.dwconv.dwconv.": ".depthwise.",
    ".mlp.fc2.": ".contract.",
    "block.0.conv.2.": "coarse_head.output.",
    "block.0.conv.": "coarse_head.units.",
    "block.1.conv.2.": "fine_head.output.",
    "block.1.conv.": "fine_head.units.",
    **{
        f"unet.down{level}.conv{layer + 1}.": f"unet.down.{level}.{layer}."
        for level in range(4)
        for layer in range(2)
    },
    **{f"unet.up{level}.": f"unet.up.{level}." for level in range(4)},
    "unet.conv.": "unet.output.",
}


def is_official_checkpoint(tensors: Mapping[str, Tensor]) -> bool:
    """Return whether `tensors` has the keys of an official checkpoint, without the `module.` prefix."""
    return _STEM_WEIGHT_KEY in tensors


def convert_official_checkpoint(tensors: Mapping[str, Tensor]) -> tuple[EmaVfiConfig, dict[str, Tensor]]:
    """Return the config and the RGB state dict for an official checkpoint without the `module.` prefix."""
    base_channels = len(tensors[_STEM_WEIGHT_KEY])
    depth = sum(re.fullmatch(r"feature_bone\.block4\.\d+\.norm1\.weight", key) is not None for key in tensors)
    # Official weights use BGR. Each value is (channel axis, first color channel, image count).
    color_channels = {
        "frame_encoder.levels.0.0.0.weight": (1, 0, 1),
        "coarse_head.units.0.0.weight": (1, 4 * base_channels, 2),
        "fine_head.units.0.0.weight": (1, 2 * base_channels, 4),
        "unet.down.0.0.0.weight": (1, 0, 4),
        "unet.output.weight": (0, 0, 1),
        "unet.output.bias": (0, 0, 1),
    }
    state_dict = {
        _convert_key(key): tensor for key, tensor in tensors.items() if not _UNUSED_KEY_PATTERN.search(key)
    }
    for key in color_channels.keys() & state_dict.keys():
        state_dict[key] = _convert_bgr_to_rgb(state_dict[key], *color_channels[key])
    return EmaVfiConfig(base_channels, depth), state_dict


def _convert_key(key: str) -> str:
    for official_name, name in _KEY_REPLACEMENTS.items():
        key = key.replace(official_name, name)
    return key


def _convert_bgr_to_rgb(tensor: Tensor, axis: int, first_channel: int, image_count: int) -> Tensor:
    converted = tensor.clone()
    for start in range(first_channel, first_channel + 3 * image_count, 3):
        converted.narrow(axis, start, 3).copy_(tensor.narrow(axis, start, 3).flip(axis))
    return converted
