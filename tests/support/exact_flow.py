"""A scene with closed-form motion, and a stand-in for `FlowPredictor` that knows its adjacent flows."""

from itertools import pairwise

import numpy as np
import torch

from longflow.flowtrain.predictor import Prediction
from longflow.runtime.devices import select_device_config
from support.synthetic import make_texture

HEIGHT, WIDTH, FRAME_COUNT = 48, 96, 9
BACKGROUND_VELOCITY, BAR_VELOCITY, BAR_WIDTH = 2, -7, 14  # pixels, along x


def get_bar_mask(frame):
    """Return the (W,) columns that a vertical bar covers as it passes in front of the background."""
    offsets = np.arange(WIDTH) - (70 + BAR_VELOCITY * frame)
    return (offsets >= 0) & (offsets < BAR_WIDTH)


def get_true_flow(source, target):
    """Return the (H, W, 2) flow between two frames."""
    flow = np.zeros((HEIGHT, WIDTH, 2), np.float32)
    flow[..., 0] = np.where(get_bar_mask(source), BAR_VELOCITY, BACKGROUND_VELOCITY) * (target - source)
    return flow


def make_bar_frames():
    """Return the scene's uint8 RGB frames."""
    background, bar = (make_texture(np.random.default_rng(seed), HEIGHT, WIDTH) for seed in (0, 1))
    return [
        np.where(
            get_bar_mask(frame)[:, None],
            np.roll(bar, BAR_VELOCITY * frame, axis=1),
            np.roll(background, BACKGROUND_VELOCITY * frame, axis=1),
        )
        for frame in range(FRAME_COUNT)
    ]


class ExactPredictor:
    """Gives the true adjacent flows plus `drift` pixels along y, and zero flow for any other pair."""

    network = None

    def __init__(self, drift=0.0):
        self.hardware, self.drift, self.adjacent_count = select_device_config("fp32", "cpu"), drift, 0

    def __call__(self, first, second):
        return torch.zeros_like(first[:, :2])

    def along(self, images, backward):
        drift = torch.tensor([0, self.drift]).view(1, 2, 1, 1)
        for (source, _), (target, _) in pairwise(enumerate(images)):
            self.adjacent_count += 1
            flows = get_true_flow(source, target), get_true_flow(target, source)
            forward, reverse = (torch.from_numpy(flow).permute(2, 0, 1)[None] for flow in flows)
            yield Prediction(forward + drift, reverse - drift)
