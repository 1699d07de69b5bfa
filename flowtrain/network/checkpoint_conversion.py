"""Conversion of the official RAFT, RAFT-small and GMA checkpoints to a `FlowNetwork` state dict.

Each helper pops the tensors that it converts from `remaining`, so that unexpected tensors are detected.
"""

import torch
from torch import Tensor

from longflow.errors import LongflowError
from longflow.flowtrain.network.config import GMA, PYRAMID_LEVELS, RAFT, RAFT_SMALL, NetworkConfig
from longflow.io.paths import StrPath

BATCH_NORM_EPSILON = 1e-5

StateDict = dict[str, Tensor]


def convert_official_checkpoint(checkpoint: StateDict, path: StrPath) -> tuple[NetworkConfig, StateDict]:
    """Detect the architecture of `checkpoint`, and return its config and the converted state dict.

    A missing or unexpected tensor raises a `LongflowError` that names `path`.
    """
    config = _detect_config(checkpoint)
    # GMA stores position embeddings that its released models do not use.
    remaining = {
        name: tensor.float()
        for name, tensor in checkpoint.items()
        if not name.endswith("num_batches_tracked") and not name.startswith("att.pos_emb.")
    }
    message = f"{path} is neither a longflow weights file nor an official RAFT, RAFT-small or GMA checkpoint"
    try:
        converted = {
            **_convert_encoder(remaining, "fnet", "feature_encoder", config),
            **_convert_encoder(remaining, "cnet", "context_encoder", config),
            **_convert_update_block(remaining, config),
        }
    except KeyError as error:
        raise LongflowError(f"{message}: missing tensor {error.args[0]}.") from None
    except (RuntimeError, IndexError) as error:
        raise LongflowError(f"{message}: tensor shapes differ from those of {config.title}.") from error
    if remaining:
        raise LongflowError(f"{message}: unexpected tensor {next(iter(remaining))}.")
    return config, converted


def _detect_config(checkpoint: StateDict) -> NetworkConfig:
    config = GMA if "att.to_qk.weight" in checkpoint else RAFT
    if "update_block.gru.convz.weight" in checkpoint:
        config = RAFT_SMALL
    if "fnet.layer4.0.conv1.weight" in checkpoint:  # the official code with a fourth encoder stage
        config = config.to_scale_16()
    return config


def _convert_conv(remaining: StateDict, old_name: str, new_name: str) -> StateDict:
    return {f"{new_name}.{key}": remaining.pop(f"{old_name}.{key}") for key in ("weight", "bias")}


def _convert_encoder(
    remaining: StateDict, old_prefix: str, new_prefix: str, config: NetworkConfig
) -> StateDict:
    conv_count = 3 if config.bottleneck else 2
    layers = [("conv1", "norm1", "stem")]  # official convolution, official norm, converted convolution
    for block_index in range(2 * len(config.encoder_widths)):
        old_block, new_block = f"layer{block_index // 2 + 1}.{block_index % 2}", f"blocks.{block_index}"
        layers += [
            (f"{old_block}.conv{index + 1}", f"{old_block}.norm{index + 1}", f"{new_block}.convs.{index}")
            for index in range(conv_count)
        ]
        if block_index > 0 and block_index % 2 == 0:
            layers.append((f"{old_block}.downsample.0", f"{old_block}.downsample.1", f"{new_block}.shortcut"))
            # The checkpoint stores the shortcut's norm under a second name as well.
            for key in ("weight", "bias", "running_mean", "running_var"):
                remaining.pop(f"{old_prefix}.{old_block}.norm{conv_count + 1}.{key}", None)

    converted = _convert_conv(remaining, f"{old_prefix}.conv2", f"{new_prefix}.head")
    for conv_name, norm_name, new_name in layers:
        weight, bias = _convert_conv(remaining, f"{old_prefix}.{conv_name}", new_name).values()
        if old_prefix == "cnet":
            if not config.bottleneck:
                weight, bias = fold_batch_norm(remaining, f"{old_prefix}.{norm_name}", weight, bias)
            converted[f"{new_prefix}.{new_name}.bias"] = bias
        converted[f"{new_prefix}.{new_name}.weight"] = weight
    return converted


def fold_batch_norm(
    remaining: StateDict, norm_name: str, weight: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor]:
    """Pop the batch norm `norm_name`, and return the convolution's `weight` and `bias` that include it."""
    norm_weight, variance, mean, norm_bias = (
        remaining.pop(f"{norm_name}.{key}") for key in ("weight", "running_var", "running_mean", "bias")
    )
    gain = norm_weight * (variance + BATCH_NORM_EPSILON).rsqrt()
    return weight * gain[:, None, None, None], (bias - mean) * gain + norm_bias


def _convert_update_block(remaining: StateDict, config: NetworkConfig) -> StateDict:
    conv_names = {
        f"encoder.convc{index + 1}": f"update_block.motion.lookup.{index}"
        for index in range(len(config.lookup_widths))
    }
    conv_names |= {f"encoder.convf{index + 1}": f"update_block.motion.flow.{index}" for index in range(2)}
    conv_names |= {"encoder.conv": "update_block.motion.joint"}
    conv_names |= {"flow_head.conv1": "update_block.head", "flow_head.conv2": "update_block.change"}
    if config.mask_width is not None:
        conv_names |= {"mask.0": "upsampler.head", "mask.2": "upsampler.logits"}
    converted: StateDict = {}
    for old_name, new_name in conv_names.items():
        converted |= _convert_conv(remaining, f"update_block.{old_name}", new_name)

    # The official lookup window is column-major; `correlation.Lookup` is row-major.
    name, window_size = "update_block.motion.lookup.0.weight", 2 * config.radius + 1
    windows = converted[name].unflatten(1, (PYRAMID_LEVELS, window_size, window_size))
    converted[name] = windows.transpose(2, 3).flatten(1, 3)

    for index, suffix in enumerate(["1", "2"] if config.separable_gru else [""]):
        converted |= _convert_gru(remaining, suffix, f"update_block.grus.{index}", config)

    if config.attention:
        prefix = "update_block.aggregator"
        converted[f"{prefix}.query_and_key.weight"] = remaining.pop("att.to_qk.weight")
        converted[f"{prefix}.value.weight"] = remaining.pop(f"{prefix}.to_v.weight")
        converted[f"{prefix}.gain"] = remaining.pop(f"{prefix}.gamma")
    return converted


def _convert_gru(remaining: StateDict, old_suffix: str, new_prefix: str, config: NetworkConfig) -> StateDict:
    """Merge the update (z) and reset (r) gates, and split the context channels from each convolution."""
    converted = {}
    split_indices = [config.hidden_width, config.hidden_width + config.context_width]
    for new_name, gate_letters in (("gates", "zr"), ("candidate", "q")):
        old_names = [f"update_block.gru.conv{letter}{old_suffix}" for letter in gate_letters]
        weight, bias = (
            torch.cat([remaining.pop(f"{name}.{key}") for name in old_names]) for key in ("weight", "bias")
        )
        hidden_weight, context_weight, motion_weight = weight.tensor_split(split_indices, dim=1)
        converted[f"{new_prefix}.{new_name}.weight"] = torch.cat([hidden_weight, motion_weight], dim=1)
        converted[f"{new_prefix}.context_{new_name}.weight"] = context_weight
        converted[f"{new_prefix}.context_{new_name}.bias"] = bias
    return converted
