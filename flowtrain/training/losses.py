"""The training losses. Masks are applied as weights, since boolean indexing would synchronize with the GPU.

Q is the number of queries: the source feature pixels whose match distributions are supervised.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from longflow.flowtrain.config import LossConfig
from longflow.flowtrain.network.photometric import compute_local_mean
from longflow.ops.coordinates import make_coordinate_grid, normalize_coordinates
from longflow.runtime.compilation import compilable
from longflow.training import distributed

RARITY_BLOCK_SIZE = 32  # a pixel's surroundings are 3x3 blocks of this many pixels per side
MAX_RARITY = 64
MAX_RARITY_FLOW = 2000  # in pixels; float32 cannot resolve the variance of larger flow


@compilable
def compute_distance_loss(
    flows: Sequence[Tensor], true_flow: Tensor, distance: Tensor, config: LossConfig
) -> Tensor:
    """Return the sum over iterations i of gamma^(M - i) mean(w |flow_i - true_flow|), over known pixels.

    `true_flow` is (B, 2, H, W), NaN where unknown, and `distance` is (B, H, W) in pixels of a 4K frame. All
    vectors are in image pixels; a flow of lower resolution is compared at the centers of its pixels.
    """
    true_flow = true_flow.contiguous()
    valid = true_flow.isfinite().all(dim=1, keepdim=True)
    weight = (1 - config.beta * distance[:, None].clamp(max=config.zeta) / config.zeta) * valid
    true_flow = torch.where(valid, true_flow, 0)
    if config.small_objects:
        weight = weight * compute_motion_rarity(true_flow, valid) ** config.small_objects
    strides = [true_flow.shape[3] // flow.shape[3] for flow in flows]
    normalized_weights = {
        stride: _subsample_centers(weight, stride) / (2 * _count_valid(_subsample_centers(valid, stride)))
        for stride in sorted(set(strides))
    }
    loss = true_flow.new_zeros(())
    for iteration, (flow, stride) in enumerate(zip(flows, strides, strict=True), 1):
        error = (flow - _subsample_centers(true_flow, stride)).abs()
        if config.precision:
            error = error + config.precision * torch.log1p(4 * error)
        loss = loss + config.gamma ** (len(flows) - iteration) * (error * normalized_weights[stride]).sum()
    return loss


def compute_motion_rarity(flow: Tensor, valid: Tensor) -> Tensor:
    """Estimate 1 / p, (B, 1, H, W), where p is the fraction of a pixel's surroundings that shares its motion.

    `flow` (B, 2, H, W) is finite, and counts where `valid` (B, 1, H, W). Among two motions, the squared
    deviation from the local mean is (1 - p) / p times the local variance.
    """
    flow = flow.clamp(-MAX_RARITY_FLOW, MAX_RARITY_FLOW)
    moments = torch.cat([flow, flow.square().sum(dim=1, keepdim=True), torch.ones_like(flow[:, :1])], dim=1)
    sums, valid_fraction = compute_local_mean(moments * valid, RARITY_BLOCK_SIZE).split([3, 1], dim=1)
    mean, mean_square = (sums / valid_fraction.clamp(min=1e-6)).split([2, 1], dim=1)
    variance = (mean_square - mean.square().sum(dim=1, keepdim=True)).clamp(min=0)
    squared_deviation = (flow - mean).square().sum(dim=1, keepdim=True)
    return torch.clamp(1 + squared_deviation / (variance + 1), max=MAX_RARITY)


def compute_matching_loss(log_probabilities: Tensor, true_matches: Tensor, valid: Tensor) -> Tensor:
    """Return the cross-entropy with the true match, distributed bilinearly over four target feature pixels.

    `log_probabilities` is (B, Q, h, w), `true_matches` (B, Q, 2) in feature pixels, and `valid` (B, Q).
    """
    x, y = true_matches.unbind(dim=-1)
    grid = normalize_coordinates(x, y, log_probabilities).flatten(0, 1)[:, None, None]
    log_likelihood = functional.grid_sample(
        log_probabilities.flatten(0, 1)[:, None], grid, padding_mode="border", align_corners=False
    )
    return _compute_masked_mean(-log_likelihood.view_as(valid), valid)


def compute_distillation_loss(
    log_probabilities: Tensor, teacher_probabilities: Tensor, remaining_flow: Tensor, valid: Tensor
) -> Tensor:
    """Return the KL divergence from the teacher's shifted match distribution to the student's.

    `log_probabilities` (B, Q, h, w) is over the target frame and `teacher_probabilities` over the
    intermediate frame. `remaining_flow` (B, Q, 2), in feature pixels, moves each query's true match from
    there to the target frame. `valid` is (B, Q).
    """
    coordinates = make_coordinate_grid(teacher_probabilities)[0].permute(1, 2, 0)
    x, y = (coordinates - remaining_flow[:, :, None, None]).unbind(dim=-1)
    grid = normalize_coordinates(x, y, teacher_probabilities).flatten(0, 1)
    shifted = functional.grid_sample(teacher_probabilities.flatten(0, 1)[:, None], grid, align_corners=False)
    shifted = functional.normalize(shifted.view_as(teacher_probabilities).flatten(2), p=1, dim=2)
    divergence = functional.kl_div(log_probabilities.flatten(2), shifted, reduction="none").sum(dim=2)
    return _compute_masked_mean(divergence, valid)


def compute_feature_distillation_loss(
    maps: Sequence[Tensor],
    positions: Sequence[Tensor],
    teacher_maps: Sequence[Tensor],
    teacher_positions: Sequence[Tensor],
    valid: Tensor,
) -> Tensor:
    """Return the mean cosine distance between the student's and the teacher's features, summed over frames.

    Each of the feature maps (B, C, h, w) is sampled at its positions (B, Q, 2), in feature pixels. `valid`
    is (B, Q).
    """
    student, teacher = (
        torch.stack(list(map(_sample_features, *arguments)))
        for arguments in ((maps, positions), (teacher_maps, teacher_positions))
    )
    return _compute_masked_mean((1 - functional.cosine_similarity(student, teacher, dim=2)).sum(dim=0), valid)


def _sample_features(feature_map: Tensor, positions: Tensor) -> Tensor:
    x, y = positions.unbind(dim=-1)
    grid = normalize_coordinates(x, y, feature_map)[:, None]
    return functional.grid_sample(feature_map, grid, padding_mode="border", align_corners=False)[:, :, 0]


def _subsample_centers(pixels: Tensor, stride: int) -> Tensor:
    return pixels[..., stride // 2 :: stride, stride // 2 :: stride]


def _compute_masked_mean(values: Tensor, valid: Tensor) -> Tensor:
    return torch.where(valid, values, 0).sum() / _count_valid(valid)


def _count_valid(valid: Tensor) -> Tensor:
    """Return the count averaged over processes, so that their mean loss is the global masked mean."""
    return distributed.all_reduce_mean(valid.sum()).clamp(min=1 / distributed.get_world_size())
