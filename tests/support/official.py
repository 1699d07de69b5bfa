"""Seeded checkpoints of the official networks and their reference outputs, stored in tests/parity."""

import json
from pathlib import Path

import numpy as np
import torch

from longflow.images import read_pixels

PARITY_DIRECTORY = Path(__file__).parents[1] / "parity"


def build_seeded_checkpoint(name):
    """Build the state dict that `name`.json describes. Its integer tensors do not affect any output."""
    tensors = {}
    for entry in json.loads((PARITY_DIRECTORY / f"{name}.json").read_text()):
        if entry["dtype"] == "float32":
            noise = np.random.RandomState(entry["seed"]).standard_normal(entry["shape"])
            tensors[entry["name"]] = torch.tensor(noise * entry["std"] + entry["mean"], dtype=torch.float32)
        else:
            tensors[entry["name"]] = torch.zeros(entry["shape"], dtype=torch.int64)
    return tensors


def read_parity_images():
    """Read the two input images of the reference outputs, each (1, 3, 128, 160) RGB in [0, 1]."""
    images = (read_pixels(PARITY_DIRECTORY / f"{name}.png") / 255 for name in ("first", "second"))
    return [torch.tensor(image, dtype=torch.float32).permute(2, 0, 1)[None] for image in images]
