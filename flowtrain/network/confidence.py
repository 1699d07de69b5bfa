"""Per-pixel confidence of a flow, from its consistency, its smoothness and its photometric error."""

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.network.photometric import (
    compute_length,
    compute_local_mean,
    limit_area,
    resize_flow,
    resize_images,
)
from longflow.flowtrain.network.residual import compute_local_range
from longflow.ops.warping import warp

MAX_PIXELS = 1280 * 720  # the window sizes below suit frames up to this area


def estimate_confidence(flow: Tensor, backward_flow: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Estimate the probability (B, 1, H, W) that the endpoint error of `flow` is below 1 pixel.

    The flows are (B, 2, H, W) in pixels. `source` and `target` are (B, C, H, W) in [0, 1], RGB or gray.
    """
    height, width = flow.shape[2:]
    size = limit_area((height, width), MAX_PIXELS)
    with torch.autocast(flow.device.type, enabled=False):
        flow, backward_flow = (resize_flow(vectors.float(), size) for vectors in (flow, backward_flow))
        source, target = (
            resize_images(image.float().mean(1, keepdim=True), size) for image in (source, target)
        )
        input_pixels = width / size[1]
        inconsistency = (input_pixels * compute_length(flow + warp(backward_flow, flow)) + 0.05).log()
        lower, upper = compute_local_range(flow)
        variation = input_pixels * compute_local_mean(compute_length(upper - lower), 2)
        # The coefficients are those of a gamma regression of the endpoint error on held-out renders.
        log_error = (
            0.29 * compute_local_mean(inconsistency, 8)
            + 0.55 * compute_local_mean(inconsistency, 24)
            + 0.33 * (variation + 0.02).log()
            + 0.2 * ((warp(target, flow) - source).abs() + 0.01).log()
        )
        logits = functional.interpolate(-1.5 - 1.39 * log_error, (height, width), mode="bilinear")
        return torch.sigmoid(logits)
