"""Recovery of the motion that a network misses at 1/8 scale. Nothing here has learned parameters."""

import torch
from torch import Tensor

from longflow.flowtrain.network.residual import compute_residual
from longflow.flowtrain.network.small_objects import match_small_objects
from longflow.flowtrain.network.static_regions import detect_bars, detect_overlays


def recover_missed_motion(flow: Tensor, source: Tensor, target: Tensor) -> Tensor:
    """Correct `flow` (B, 2, H, W), in pixels, on small or thin objects, static overlays and letterbox bars.

    `source` and `target` are (B, 3, H, W) RGB in [0, 1]. Every other pixel keeps its flow exactly.
    """
    with torch.autocast(flow.device.type, enabled=False):
        flow, source, target = (tensor.float().contiguous() for tensor in (flow, source, target))
        residual = compute_residual(flow, source, target)
        is_overlay = detect_overlays(source, target, residual)
        is_static = is_overlay | detect_bars(source, target, residual.noise)
        return match_small_objects(flow, source, residual, is_static).masked_fill(is_static, 0)
