import numpy as np
import pytest
import torch

from longflow.training import Schedule, trainer
from longflow.training.optimizer import Optimizer
from longflow.vfi.initialization import build_initial_model
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi
from longflow.vfi.presets import PAPER, SMOKE
from longflow.vfi.task import InterpolationTask
from support.vfi import CPU_FLOAT32, TINY_VFI_CONFIG, make_panning_frames, make_untrained_prior


def make_task(model, use_flow_loss=True, teacher=None):
    return InterpolationTask(model, use_flow_loss, teacher, None, None, PAPER, {}, CPU_FLOAT32)


def make_batch(frames, flow, t=0.5):
    """Return a batch of one sample from three (1, 3, H, W) frames in time order, with constant flow."""
    first, middle, second = (frame.movedim(1, -1) * 255 for frame in frames)
    flow = torch.tensor(flow).view(2, 1, 1, 2).expand(1, 2, *middle.shape[1:3], 2)
    return {"middle": middle, "inputs": torch.stack([first, second], 1), "flow": flow, "t": torch.tensor([t])}


def make_ramp_frames():
    """Return three frames of a ramp of slope 0.01 per pixel in x that moves right by 2 px per frame."""
    return [0.01 * (torch.arange(64.0) + 10 - 2 * index).expand(1, 3, 64, 64) for index in range(3)]


def test_losses_match_analytic_values():
    first, middle, second = make_ramp_frames()
    checkerboard = 0.001 * (-1.0) ** (torch.arange(64)[:, None] + torch.arange(64))
    batch = make_batch([first, middle + checkerboard, second], [-2.0, 0, 2, 0])
    # Untrained, the frame and both blends are the inputs' mean, whose only error is the checkerboard. The
    # flow error is 2 px in two of four channels, and the label warps better in 63 of 64 columns.
    flow_loss = 2 * (2 / 4) * (63 / 64)
    expected = {"frame": 0.001, "blends": 0.002, "flow": flow_loss, "averaging": 0.001}
    expected["loss"] = 0.001 + 0.5 * 0.002 + 0.005 * flow_loss
    model = InterpolationModel(EmaVfi(TINY_VFI_CONFIG))
    losses = make_task(model).compute_losses(batch)
    assert {name: loss.item() for name, loss in losses.items()} == pytest.approx(expected, rel=1e-3)
    image_losses = make_task(model, use_flow_loss=False).compute_losses(batch)
    assert image_losses["loss"].item() == pytest.approx(0.002, rel=1e-3)


def test_teacher_estimates_flow_from_middle_frame_to_each_input():
    class RampFlowNetwork:
        def encode(self, image, multi_scale):
            return image

        def estimate_flow(self, source, target):
            return (source - target)[:, :2] * torch.tensor([100, 0]).view(2, 1, 1)

    batch, model = make_batch(make_ramp_frames(), [np.nan] * 4), InterpolationModel(EmaVfi(TINY_VFI_CONFIG))
    assert make_task(model).compute_losses(batch)["flow"] == 0
    losses = make_task(model, teacher=RampFlowNetwork()).compute_losses(batch)
    assert losses["flow"].item() == pytest.approx(63 / 64, rel=1e-4)


@pytest.mark.parametrize(("with_prior", "step_count"), [(False, 40), (True, 20)])
def test_network_overfits_two_samples(with_prior, step_count):
    vertical_frames = [frame.mT.flip(1) for frame in make_panning_frames(64, 64, 1, (1, 0, -3))]
    samples = [
        make_batch(make_panning_frames(64, 64, 1, (-2, 0, 2)), [-2.0, 0, 2, 0]),
        make_batch(vertical_frames, [0, 1.0, 0, -3], t=0.25),
    ]
    batch = {key: torch.cat([sample[key] for sample in samples]) for key in samples[0]}
    if with_prior:
        model = build_initial_model(SMOKE, None, make_untrained_prior())
    else:
        model = InterpolationModel(EmaVfi(TINY_VFI_CONFIG))
    optimizer = Optimizer(model, Schedule(1, 2, 3e-3))
    compute_gradients = trainer.make_gradient_function(make_task(model, with_prior), CPU_FLOAT32)
    losses = [trainer.train_step(compute_gradients, batch, optimizer, 3e-3)[0] for _ in range(step_count)]
    assert losses[-1]["frame"] < 0.25 * min(losses[0]["frame"], losses[0]["averaging"])
