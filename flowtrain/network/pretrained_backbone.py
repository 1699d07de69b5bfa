"""Initialization of a `SharedEncoder` from an ImageNet ResNet-18, in timm's or torchvision's format."""

from pathlib import Path

import huggingface_hub
import torch
from torch import nn

from longflow.errors import LongflowError
from longflow.flowtrain.network.checkpoint_conversion import StateDict, fold_batch_norm
from longflow.flowtrain.network.config import RESNET18_WIDTHS
from longflow.io.weights import load_tensors, read_weights

HUB_PREFIX = "hf:"
IMAGENET_MEAN = 0.485, 0.456, 0.406
IMAGENET_STD = 0.229, 0.224, 0.225
# About ten times that of a new layer. The step of AdamW and Muon is independent of a weight's magnitude, so
# the pretrained filters change a tenth as fast.
FILTER_RMS = 0.15
MIN_GAIN = 0.02  # for the channels whose filter is zero


def load_pretrained_backbone(encoder: nn.Module, source: str) -> None:
    """Load the stem and the blocks of a `SharedEncoder`, and keep its heads.

    `source` is a weights file, or a model of the Hugging Face hub such as "hf:timm/resnet18.a1_in1k".
    """
    checkpoint = read_weights(_find_checkpoint(source), "backbone").tensors
    try:
        tensors = _convert_resnet({name: tensor.float() for name, tensor in checkpoint.items()})
    except KeyError as error:
        raise LongflowError(f"{source} is not a ResNet-18: missing tensor {error.args[0]}.") from None
    except (RuntimeError, IndexError) as error:
        raise LongflowError(f"{source} is not a ResNet-18: its tensor shapes differ.") from error
    if "layer1.2.conv1.weight" in checkpoint:
        raise LongflowError(f"{source} is not a ResNet-18: layer1 has more than 2 blocks.")
    load_tensors(encoder, encoder.state_dict() | tensors, source)


def _find_checkpoint(source: str) -> Path:
    if not source.startswith(HUB_PREFIX):
        if not Path(source).is_file():
            raise LongflowError(
                f"The backbone {source} is not a file; expected a weights file, or a hub model such as "
                f"{HUB_PREFIX}timm/resnet18.a1_in1k."
            )
        return Path(source)
    try:
        return Path(huggingface_hub.hf_hub_download(source.removeprefix(HUB_PREFIX), "model.safetensors"))
    except (OSError, ValueError) as error:
        raise LongflowError(f"Cannot download the backbone {source}: {error}") from error


def _convert_resnet(checkpoint: StateDict) -> StateDict:
    layers = [("conv1", "bn1", "stem")]  # ResNet's convolution, ResNet's norm, converted convolution
    for block_index in range(2 * len(RESNET18_WIDTHS)):
        old_block, new_block = f"layer{block_index // 2 + 1}.{block_index % 2}", f"blocks.{block_index}"
        layers += [
            (f"{old_block}.conv{index + 1}", f"{old_block}.bn{index + 1}", f"{new_block}.convs.{index}")
            for index in range(2)
        ]
        if block_index > 0 and block_index % 2 == 0:
            layers.append((f"{old_block}.downsample.0", f"{old_block}.downsample.1", f"{new_block}.shortcut"))

    converted = {}
    for conv_name, norm_name, new_name in layers:
        weight, bias = fold_batch_norm(
            checkpoint, norm_name, checkpoint[f"{conv_name}.weight"], torch.zeros(1)
        )
        if new_name == "stem":  # receives 2 * images - 1 in place of (images - mean) / std
            mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
            weight, bias = weight / (2 * std), bias + (weight * (0.5 - mean) / std).sum(dim=(1, 2, 3))
        gain = (weight.square().mean(dim=(1, 2, 3)).sqrt() / FILTER_RMS).clamp(min=MIN_GAIN)
        converted[f"{new_name}.weight"] = weight / gain[:, None, None, None]
        converted[f"{new_name}.bias"] = bias / gain
        converted[f"{new_name}.gain"] = gain
    return converted
