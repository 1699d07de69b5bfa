"""Small networks and synthetic frames for the interpolation tests."""

from dataclasses import replace

import numpy as np
import torch

from longflow.flowtrain.network import COMPACT, FlowNetwork
from longflow.runtime.devices import select_device_config
from longflow.vfi.network import EmaVfiConfig
from support.synthetic import make_texture

TINY_VFI_CONFIG = EmaVfiConfig(width=4, depth=2)
CPU_FLOAT32 = select_device_config("fp32", "cpu")


def randomize_weights(network):
    """Set deterministic non-zero weights, so that every layer affects the output, and return `network`."""
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for weight in network.parameters():
            if weight.dim() > 1:
                weight.normal_(std=weight[0].numel() ** -0.5, generator=generator)
            elif weight.dim() == 1:
                weight.uniform_(0, 0.2, generator=generator)
    return network


def make_untrained_prior():
    """Return a small flow network with deterministic random weights."""
    torch.manual_seed(0)
    return FlowNetwork(replace(COMPACT, encoder_widths=(8, 8, 8), feature_width=16, iterations=1)).eval()


def make_panning_frames(height, width, speed, offsets):
    """Return a (1, 3, H, W) frame per offset, of a texture moving right at `speed` px per frame."""
    margin = speed * max(map(abs, offsets))
    texture = make_texture(np.random.default_rng(0), height, width + 2 * margin)
    scene = torch.from_numpy(texture).permute(2, 0, 1)[None] / 255
    return [scene.narrow(3, margin - speed * offset, width) for offset in offsets]
