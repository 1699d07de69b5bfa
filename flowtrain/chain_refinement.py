"""Direct refinement of a chained flow against its two end frames, weighted per pixel by confidence."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.chaining import Chain
from longflow.flowtrain.network.photometric import (
    compute_in_frame_mask,
    compute_length,
    compute_local_mean,
    normalize_contrast,
    resize_flow,
    resize_images,
)
from longflow.ops.coordinates import make_coordinate_grid
from longflow.ops.warping import warp

SMOOTHING_BLOCK_COUNT = 32  # along the longer side
MAX_LOCAL_DEVIATION = 0.25  # from the polynomial, as a fraction of the longer side
FIT_ITERATIONS = 4
FIT_STRIDE = 4

# The logit of the refined flow's weight. These were chosen on held-out renders.
ERROR_BLOCK_SIZE = 8
INTENSITY_ERROR_SCALE = 10  # relative to the error of the contrast-normalized images
PHOTOMETRIC_LOGIT_SCALE = 20
REFINED_LOGIT_BIAS = 0.8
DISTANCE_LOGIT_SCALE = 0.8


def refine_chained_flow(
    predict_flow: Callable[[Tensor, Tensor], Tensor], chain: Chain, source: Tensor, target: Tensor
) -> Tensor:
    """Return the flow (1, 2, H, W) between RGB images (1, 3, H, W), which may be larger than `chain`.

    `predict_flow` runs once, against `target` warped by the smoothed chain. That removes the large motion
    and the change of scale; the chain itself would tear the image at each of its errors.
    """
    size = source.shape[2], source.shape[3]
    initial_flow = resize_flow(_smooth_chain(chain), size)
    residual = predict_flow(source, warp(target, initial_flow))
    refined_flow = residual + warp(initial_flow, residual)
    weight = _compute_refined_weight(chain, refined_flow, source, target)
    return resize_flow(chain.flow, size).lerp(
        refined_flow, functional.interpolate(weight, size, mode="bilinear")
    )


def _smooth_chain(chain: Chain) -> Tensor:
    """Return a robust quadratic fit plus the local mean of its residual, both from the tracked pixels."""
    flow, side = chain.flow, max(chain.flow.shape[2:])
    weight = compute_in_frame_mask(flow) / (1 + chain.lost_count).square() + 1e-4
    x, y = make_coordinate_grid(flow)[0] * (2 / side) - 1
    basis = torch.stack([torch.ones_like(x), x, y, x * x, x * y, y * y])
    sample_basis, samples, prior_weights = (
        field[:, ::FIT_STRIDE, ::FIT_STRIDE].flatten(1).cpu().double()
        for field in (basis, flow[0], weight[0])
    )
    weights = prior_weights
    for _ in range(FIT_ITERATIONS):
        weighted_basis = sample_basis * weights / weights.sum()
        normal_matrix = weighted_basis @ sample_basis.T + 1e-7 * torch.eye(len(basis))
        coefficients = torch.linalg.solve(normal_matrix, weighted_basis @ samples.T).T
        weights = prior_weights / (torch.hypot(*(coefficients @ sample_basis - samples)) + 2)
    polynomial: Tensor = (coefficients.to(flow) @ basis.flatten(1)).reshape(flow.shape)
    deviation = (flow - polynomial).clamp(-MAX_LOCAL_DEVIATION * side, MAX_LOCAL_DEVIATION * side)
    means = torch.cat([deviation * weight, weight], dim=1)
    for _ in range(2):
        means = compute_local_mean(means, max(side // SMOOTHING_BLOCK_COUNT, 1))
    return polynomial + means[:, :2] / (means[:, 2:] + 0.01)


def _compute_refined_weight(chain: Chain, refined_flow: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Return the probability (1, 1, h, w), at the size of `chain`, that `refined_flow` is the better flow.

    It rises with the photometric gain, and falls with the distance in units of the chain's likely drift,
    which rejects matches with a repetition of a pattern.
    """
    size = chain.flow.shape[2], chain.flow.shape[3]
    source, target = (resize_images(image.mean(dim=1, keepdim=True), size) for image in (source, target))
    refined_flow, normalized_source = resize_flow(refined_flow, size), normalize_contrast(source)

    def compute_error(flow: Tensor) -> Tensor:
        warped = warp(target, flow)
        intensity_error = (INTENSITY_ERROR_SCALE * (warped - source)).abs().clamp(max=1)
        return (normalize_contrast(warped) - normalized_source).abs().clamp(max=1) + intensity_error

    is_refined_in_frame = compute_in_frame_mask(refined_flow)
    is_comparable = is_refined_in_frame & compute_in_frame_mask(chain.flow)
    gain = (compute_error(chain.flow) - compute_error(refined_flow)) * is_comparable
    drift = chain.model_error * (1 + chain.lost_count / 2) + 0.5
    logits = (
        REFINED_LOGIT_BIAS
        + PHOTOMETRIC_LOGIT_SCALE * compute_local_mean(gain, ERROR_BLOCK_SIZE)
        - DISTANCE_LOGIT_SCALE * (compute_length(refined_flow - chain.flow) / drift).square().log1p()
    )
    return logits.sigmoid() * is_refined_in_frame
