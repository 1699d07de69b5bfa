from dataclasses import replace

import huggingface_hub
import pytest
import torch
from safetensors.torch import save_file
from torch.nn import functional

from longflow.errors import LongflowError
from longflow.flowtrain.network import LARGE, FlowNetwork
from longflow.flowtrain.network.encoder import SharedEncoder
from longflow.flowtrain.network.pretrained_backbone import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    load_pretrained_backbone,
)

BLOCK_NAMES = [f"layer{layer}.{block}" for layer in (1, 2, 3) for block in (0, 1)]
NORM_KEYS = "running_mean", "running_var", "weight", "bias"


@pytest.fixture(scope="module")
def checkpoint():
    """Seeded layers 1 to 3 of a ResNet-18, with one zero filter as in the published weights."""
    torch.manual_seed(0)
    shapes, in_channels = {("conv1", "bn1"): (64, 3, 7, 7)}, 64
    for block, channels in zip(BLOCK_NAMES, (64, 64, 128, 128, 256, 256), strict=True):
        shapes[f"{block}.conv1", f"{block}.bn1"] = channels, in_channels, 3, 3
        shapes[f"{block}.conv2", f"{block}.bn2"] = channels, channels, 3, 3
        if channels != in_channels:
            shapes[f"{block}.downsample.0", f"{block}.downsample.1"] = channels, in_channels, 1, 1
        in_channels = channels
    tensors = {}
    for (conv_name, norm_name), shape in shapes.items():
        tensors[f"{conv_name}.weight"] = torch.randn(shape) * 0.03
        tensors |= {f"{norm_name}.{key}": torch.rand(shape[0]) + 0.5 for key in NORM_KEYS}
    tensors["conv1.weight"][0] = 0
    return tensors


@pytest.fixture(scope="module")
def encoder():
    return SharedEncoder(LARGE)


def run_reference_resnet(tensors, images):
    def apply_layer(x, conv_name, norm_name, stride=1, padding=1):
        x = functional.conv2d(x, tensors[f"{conv_name}.weight"], None, stride, padding)
        return functional.batch_norm(x, *(tensors[f"{norm_name}.{key}"] for key in NORM_KEYS))

    mean, std = (torch.tensor(values)[:, None, None] for values in (IMAGENET_MEAN, IMAGENET_STD))
    x = (functional.pad(images, [3] * 4, value=0.5) - mean) / std  # the stem pads with middle gray
    x = functional.max_pool2d(apply_layer(x, "conv1", "bn1", 2, 0).relu(), 3, 2, 1)
    for block in BLOCK_NAMES:
        stride = 2 if f"{block}.downsample.0.weight" in tensors else 1
        residual = apply_layer(x, f"{block}.conv1", f"{block}.bn1", stride).relu()
        if stride == 2:
            x = apply_layer(x, f"{block}.downsample.0", f"{block}.downsample.1", 2, 0)
        x = (x + apply_layer(residual, f"{block}.conv2", f"{block}.bn2")).relu()
    return x


@pytest.mark.parametrize("is_hub_model", [False, True])
def test_backbone_reproduces_resnet(checkpoint, tmp_path, monkeypatch, is_hub_model):
    save_file(checkpoint, path := tmp_path / "resnet.safetensors")
    hub_files = {("owner/resnet", "model.safetensors"): str(path)}
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", lambda *key: hub_files[key])
    encoder, images = SharedEncoder(LARGE), torch.rand(1, 3, 32, 48)
    load_pretrained_backbone(encoder, "hf:owner/resnet" if is_hub_model else str(path))
    with torch.no_grad():
        features, _, context, _ = encoder(images)
        expected = encoder.head(run_reference_resnet(checkpoint, images))
    torch.testing.assert_close(torch.cat([features, context], dim=1), expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"layer2.0.bn1.bias": None}, r"missing tensor layer2\.0\.bn1\.bias"),
        ({"layer1.2.conv1.weight": torch.ones(1)}, "more than 2 blocks"),
        ({"bn1.weight": torch.ones(7)}, "shapes differ"),
        ({"layer1.0.conv1.weight": torch.ones(64, 64, 1, 1)}, r"blocks\.0\.convs\.0\.weight is"),
    ],
)
def test_other_architecture_is_rejected(checkpoint, encoder, tmp_path, overrides, message):
    tensors = {name: tensor for name, tensor in (checkpoint | overrides).items() if tensor is not None}
    save_file(tensors, path := tmp_path / "other.safetensors")
    with pytest.raises(LongflowError, match=message):
        load_pretrained_backbone(encoder, str(path))


def test_hub_name_without_prefix_is_rejected(encoder):
    with pytest.raises(LongflowError, match=r"timm/resnet18 is not a file.* hf:timm/"):
        load_pretrained_backbone(encoder, "timm/resnet18")


def test_backbone_requires_resnet_widths():
    with pytest.raises(LongflowError, match=r"resnet_backbone is true.*\[64, 128, 256\]"):
        replace(LARGE, encoder_widths=(32, 64, 96))


def test_large_network_fits_16_megabytes_and_trains_its_whole_encoder():
    network = FlowNetwork(LARGE)
    assert 2 * sum(tensor.numel() for tensor in network.state_dict().values()) < 15.9e6
    source, target = torch.rand(2, 1, 3, 32, 48)
    estimates = network.iterate_estimates(source, *map(network.extract_features, (source, target)), 1)
    sum(estimate.upsample().square().sum() for estimate in estimates).backward()
    encoder_parameters = network.feature_encoder.named_parameters()
    assert [name for name, parameter in encoder_parameters if not parameter.grad.any()] == []
