"""Lucas-Kanade steps that align the two warped inputs, as a correction to a motion head's flow.

A flow correction is a product of image differences and gradients. Plain convolutions need thousands of
training steps to learn that product; given it, a head only has to learn a per-pixel confidence.
"""

import torch
from torch import Tensor, nn

from longflow.flowtrain.network.photometric import solve_lucas_kanade
from longflow.ops.dispatch import concat_channels
from longflow.vfi.network.layers import run_in_float32, sum_windows, zero_parameters
from longflow.vfi.network.motion import Motion, compute_photometric_error, split_velocity, warp_pair

_ITERATION_COUNT = 2
_WINDOW_SIZE = 7
_DAMPING = 1e-4  # in squared gradient units; flatter regions get no update


class Aligner(nn.Module):
    """Weights a Lucas-Kanade step by a learned confidence (the layer `trust`)."""

    def __init__(self, hidden_channels: int) -> None:
        super().__init__()
        self.trust = nn.Conv2d(hidden_channels + 1, 1, 3, padding=1)
        zero_parameters(self.trust)

    def forward(self, flow: Tensor, hidden: Tensor, frames: tuple[Tensor, ...], t: Tensor) -> Motion:
        """Return a correction to `flow` (B, 4, H, W). `hidden` and `frames` have the same resolution."""
        with torch.no_grad():
            step = compute_alignment_step(frames, flow, t)
            error_before = compute_photometric_error(*warp_pair(frames, flow))
            error_after = compute_photometric_error(*warp_pair(frames, flow + step))
        confidence = run_in_float32(self.trust, concat_channels(hidden, (error_before / error_after).log()))
        return Motion(confidence * step, torch.zeros_like(confidence))


def compute_alignment_step(frames: tuple[Tensor, ...], flow: Tensor, t: Tensor) -> Tensor:
    """Compute the update of `flow` (B, 4, H, W), in pixels, that aligns `frames` at `t` for linear motion."""
    step = torch.zeros_like(flow)
    for _ in range(_ITERATION_COUNT):
        first, second = warp_pair(frames, flow + step)
        gradient_y, gradient_x = torch.gradient(torch.lerp(second, first, t), dim=(2, 3))
        velocity = solve_lucas_kanade(gradient_x, gradient_y, first - second, _DAMPING, _average_window)
        velocity = velocity.clamp(-1, 1)  # the linearization holds within one pixel
        step += split_velocity(velocity, t)
    return step


def _average_window(image: Tensor) -> Tensor:
    return sum_windows(image.mean(dim=1, keepdim=True), _WINDOW_SIZE) / _WINDOW_SIZE**2
