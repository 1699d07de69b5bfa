"""Small flow networks and training configs for tests."""

from dataclasses import replace

import numpy as np
import torch

from longflow.config import to_dict
from longflow.flowtrain.cli import main
from longflow.flowtrain.config import SMOKE
from longflow.flowtrain.data.reader import ViewReader
from longflow.flowtrain.data.sampler import StageSampler
from longflow.flowtrain.network import WEIGHTS_KIND, FlowNetwork, NetworkConfig
from longflow.io.weights import save_weights
from longflow.sampling import AugmentationConfig
from support.cli import invoke_cli
from support.sampling import CPU, draw_batch
from support.synthetic import make_texture

TINY_NETWORK_CONFIG = NetworkConfig(
    scale=16,
    encoder_widths=(16, 24, 32),
    blocks_per_stage=1,
    feature_width=32,
    hidden_width=32,
    context_width=16,
    radius=2,
    lookup_widths=(32, 24),
    flow_widths=(16, 8),
    motion_width=32,
    head_width=32,
    mask_width=16,
    iterations=2,
)
NO_AUGMENTATION = AugmentationConfig(zoom=(1, 1), stretch=0, flip_across=0, flip_down=0, colour=0, erase=0)
QUICK_TRAINING_CONFIG = replace(
    SMOKE,
    network=TINY_NETWORK_CONFIG,
    crop=(64, 48),
    schedule=replace(SMOKE.schedule, steps=2),
    validation_megapixels=0.01,
)


def build_tiny_network(config=TINY_NETWORK_CONFIG, **overrides):
    """Build a seeded network in evaluation mode. GMA's gain is 1, so that attention affects the output."""
    torch.manual_seed(0)
    network = FlowNetwork(replace(config, **overrides)).eval()
    if network.config.attention:
        torch.nn.init.ones_(network.update_block.aggregator.gain)
    return network


def save_network(network, path):
    """Write `network` as a flow weights file and return `path`."""
    save_weights(path, network, WEIGHTS_KIND, to_dict(network.config), {})
    return path


def invoke_flowtrain(*arguments, error=None):
    """Run `flowtrain`, which must succeed, or fail with a message that contains `error`."""
    return invoke_cli(main, *arguments, error=error)


def draw_flow_batch(clips, config, stage, teacher_gap, sample_count):
    """Draw the first batch of `stage`."""
    sampler = StageSampler(clips, ViewReader(clips, config.network, CPU), config, stage, teacher_gap)
    return draw_batch(sampler, sample_count)


def make_frames(frame_count, height=48, width=64):
    """Return seeded, independent uint8 RGB textures."""
    rng = np.random.default_rng(0)
    return [make_texture(rng, height, width) for _ in range(frame_count)]


def compute_output_and_gradients(function, inputs):
    """Return `function(*inputs)`, and the gradients of a seeded random projection of it."""
    leaves = [tensor.clone().requires_grad_() for tensor in inputs]
    output = function(*leaves)
    weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    return output, *torch.autograd.grad((output * weights).sum(), leaves)
