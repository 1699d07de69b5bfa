"""Renaming of torchvision's `raft_large` and `raft_small` tensors to those of the official checkpoints."""

import re

from torch import Tensor

# Applied in order. torchvision wraps a convolution (index 0) and its norm (index 1) in one module.
_SUBSTITUTIONS = (
    (r"^feature_encoder\.", "fnet."),
    (r"^context_encoder\.", "cnet."),
    (r"net\.conv\.", "net.conv2."),
    (r"\.convnormrelu\.", ".convnormrelu1."),
    (r"\.convnormrelu(\d)\.0\.", r".conv\1."),
    (r"\.convnormrelu(\d)\.1\.", r".norm\1."),
    (r"\.motion_encoder\.conv(?:(c)orr|(f)low)(\d)\.0\.", r".encoder.conv\1\2\3."),
    (r"\.motion_encoder\.conv\.0\.", ".encoder.conv."),
    (r"\.recurrent_block\.convgru(\d)\.(conv[zrq])\.", r".gru.\2\1."),
    (r"^mask_predictor\.convrelu\.0\.", "update_block.mask.0."),
    (r"^mask_predictor\.conv\.", "update_block.mask.2."),
)
_SINGLE_GRU_SUBSTITUTION = r"(\.gru\.conv[zrq])1\.", r"\1."


def rename_torchvision_tensors(checkpoint: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return a torchvision `checkpoint` with the official names, and any other checkpoint unchanged."""
    if "update_block.recurrent_block.convgru1.convz.weight" not in checkpoint:
        return checkpoint
    has_single_gru = "update_block.recurrent_block.convgru2.convz.weight" not in checkpoint
    for pattern, replacement in (*_SUBSTITUTIONS, *[_SINGLE_GRU_SUBSTITUTION] * has_single_gru):
        checkpoint = {re.sub(pattern, replacement, name): tensor for name, tensor in checkpoint.items()}
    return checkpoint
