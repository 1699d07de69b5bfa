"""The training objective: L = L_dis + alpha L_KD, plus the matching loss if it is enabled."""

from collections.abc import Sequence

import torch
from torch import Tensor

from longflow.flowtrain.config import TrainingConfig
from longflow.flowtrain.network import FlowNetwork
from longflow.flowtrain.training.losses import (
    compute_distance_loss,
    compute_distillation_loss,
    compute_feature_distillation_loss,
    compute_matching_loss,
)
from longflow.training.data_loader import TrainingBatch


def compute_flow_losses(
    network: FlowNetwork, teacher: FlowNetwork | None, batch: TrainingBatch, config: TrainingConfig
) -> dict[str, Tensor]:
    """Return the total `loss` and its unweighted terms, for a batch of `StageSampler` samples."""
    loss_config, scale, query_indices = config.loss, network.config.scale, batch["query_indices"]
    images = {
        name: batch[name].permute(0, 3, 1, 2) / 255
        for name in ("source", "target", "intermediate")
        if name in batch
    }
    if teacher is not None:  # runs before the student's activations are allocated, to lower peak memory
        with torch.no_grad():
            teacher_maps = [teacher.extract_features(images[name])[0] for name in ("source", "intermediate")]

    source_features = network.extract_features(images["source"])
    target_features = network.extract_features(images["target"])
    estimates = list(
        network.iterate_estimates(images["source"], source_features, target_features, config.iterations)
    )
    flows = [
        estimate.upsample()
        if loss_config.upsample_every_iteration or estimate is estimates[-1]
        else estimate.flow
        for estimate in estimates
    ]
    width = images["source"].shape[3]
    flows = [flow if flow.shape[3] == width else flow * (width // flow.shape[3]) for flow in flows]
    true_flow = batch["flow"].permute(0, 3, 1, 2)
    losses = {"distance": compute_distance_loss(flows, true_flow, batch["distance"], loss_config)}
    total = losses["distance"]

    if not loss_config.matching and teacher is None:
        return {"loss": total, **losses}
    maps = source_features[0], target_features[0]
    feature_width = maps[0].shape[3]
    positions = torch.stack([query_indices % feature_width, query_indices // feature_width], dim=2).float()
    target_flow, target_match = _get_query_labels(batch, "target", scale)
    if loss_config.matching:
        log_probabilities = _compute_log_probabilities(maps, query_indices, network.logit_scale)
        losses["matching"] = compute_matching_loss(log_probabilities, positions + target_flow, target_match)
        total = total + loss_config.matching * losses["matching"]
    if teacher is not None:
        intermediate_flow, intermediate_match = _get_query_labels(batch, "intermediate", scale)
        valid = target_match & intermediate_match
        if loss_config.distill_features:
            losses["distillation"] = compute_feature_distillation_loss(
                maps,
                (positions, positions + target_flow),
                teacher_maps,
                (positions, positions + intermediate_flow),
                valid,
            )
        else:
            temperature = loss_config.temperature or 1
            if temperature != 1 or not loss_config.matching:
                logit_scale = network.logit_scale / temperature
                log_probabilities = _compute_log_probabilities(maps, query_indices, logit_scale)
            teacher_probabilities = _compute_log_probabilities(
                teacher_maps, query_indices, teacher.logit_scale / temperature
            ).exp()
            # The factor keeps the gradient's magnitude independent of the temperature (Hinton et al., 2015).
            losses["distillation"] = temperature**2 * compute_distillation_loss(
                log_probabilities, teacher_probabilities, target_flow - intermediate_flow, valid
            )
        total = total + loss_config.alpha * losses["distillation"]
    return {"loss": total, **losses}


def _compute_log_probabilities(maps: Sequence[Tensor], query_indices: Tensor, logit_scale: float) -> Tensor:
    """Return the log match distribution (B, Q, h, w) over `maps[1]` of the queries (B, Q) of `maps[0]`."""
    source, target = maps
    with torch.autocast(source.device.type, enabled=False):
        queries = source.flatten(2).mT.gather(1, query_indices[..., None].expand(-1, -1, source.shape[1]))
        logits = (queries * logit_scale) @ target.flatten(2)
    log_probabilities: Tensor = logits.log_softmax(dim=2).unflatten(2, target.shape[2:])
    return log_probabilities


def _get_query_labels(batch: TrainingBatch, view_name: str, scale: int) -> tuple[Tensor, Tensor]:
    """Return the queries' flow (B, Q, 2) in feature pixels, zero where unknown, and match mask (B, Q)."""
    return batch[f"{view_name}_query_flow"].nan_to_num() / scale, batch[f"{view_name}_query_match"]
