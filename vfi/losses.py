"""The paper's Laplacian pyramid loss, and an additional flow loss."""

from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from longflow.ops.warping import warp
from longflow.training import distributed

PYRAMID_LEVELS = 5
CROP_SIZE_MULTIPLE = 2**PYRAMID_LEVELS
MIN_CROP_SIZE = 2 * CROP_SIZE_MULTIPLE
_ERROR_FLOOR = 2 / 255  # smaller errors are imperceptible


def laplacian_loss(
    prediction: Tensor, target: Tensor, low_pass: bool = False, weight: Tensor | float = 1
) -> Tensor:
    """Sum the mean absolute difference of two (B, 3, H, W) images over five Laplacian pyramid levels.

    The published loss ignores a constant brightness error; `low_pass` adds the low-pass residual.
    """
    level = (prediction - target) * weight  # the pyramid is linear, so one of the difference suffices
    loss = level.new_zeros(())
    for _ in range(PYRAMID_LEVELS):
        downsampled = _blur_images(level)[..., ::2, ::2]
        upsampled = torch.zeros_like(level)
        upsampled[..., ::2, ::2] = 4 * downsampled
        loss = loss + (level - _blur_images(upsampled)).abs().mean()
        level = downsampled
    return loss + level.abs().mean() if low_pass else loss


def rms_loss(prediction: Tensor, target: Tensor, weight: Tensor | float = 1) -> Tensor:
    """Average each sample's root mean square difference of two (B, 3, H, W) images."""
    mean_squares = ((prediction - target) * weight).square().mean(dim=(1, 2, 3))
    return (mean_squares + 1e-8).sqrt().mean()  # the constant keeps the gradient finite


def compute_sample_weights(prediction: Tensor, target: Tensor) -> Tensor:
    """Compute (B, 1, 1, 1) weights under which halving any sample's error counts equally, as in PSNR."""
    weights = 1 / ((prediction.detach() - target).abs().mean(dim=(1, 2, 3), keepdim=True) + _ERROR_FLOOR)
    return weights / distributed.all_reduce_mean(weights.mean())


def flow_loss(flow: Tensor, label: Tensor, inputs: tuple[Tensor, Tensor], target: Tensor) -> Tensor:
    """Compute the mean of |flow - label| in pixels, as zero where the label has no lower warping error.

    Ground-truth flow is not always best for interpolation: it ignores shadows, reflections and occlusion.
    `flow` and `label` are (B, 4, H, W), from `target` to each of `inputs`. NaN marks an unknown label.
    """
    losses = []
    for image, predicted_flow, label_flow in zip(
        inputs, flow.chunk(2, dim=1), label.chunk(2, dim=1), strict=True
    ):
        with torch.no_grad():
            is_valid = label_flow.isfinite().all(dim=1, keepdim=True)
            label_flow = torch.where(is_valid, label_flow, 0)
            label_error, predicted_error = (
                (warp(image, candidate) - target).abs().sum(1, keepdim=True)
                for candidate in (label_flow, predicted_flow)
            )
        mask = is_valid & (label_error < predicted_error)
        losses.append(((predicted_flow - label_flow).abs() * mask).mean())
    return (losses[0] + losses[1]) / 2


def _blur_images(images: Tensor) -> Tensor:
    """Apply the 5x5 binomial filter as one depthwise convolution, the fastest form on a CPU."""
    planes = F.pad(images.flatten(0, 1), (2, 2, 2, 2), mode="reflect")
    kernel = _get_binomial_kernel(images.device, images.dtype).expand(len(planes), 1, 5, 5)
    with torch.autocast(images.device.type, enabled=False):
        return F.conv2d(planes, kernel, groups=len(planes)).view(images.shape)


@cache  # a host-to-device copy synchronizes with the GPU
@torch.inference_mode(False)
def _get_binomial_kernel(device: torch.device, dtype: torch.dtype) -> Tensor:
    taps = torch.tensor([1, 4, 6, 4, 1], dtype=dtype, device=device) / 16
    return torch.outer(taps, taps)
