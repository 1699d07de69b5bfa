from dataclasses import replace

import numpy as np
import pytest
import torch

from longflow.flowtrain.config import PAPER, LossConfig
from longflow.flowtrain.training.objective import compute_flow_losses
from support.flow import NO_AUGMENTATION, QUICK_TRAINING_CONFIG, build_tiny_network, draw_flow_batch

EXTENSIONS = {
    "cosine_features": True,
    "probability_pooling": True,
    "global_matching": True,
    "borrowing": True,
    "refinements": 1,
    "max_pixels": 10**5,
}
OVERFIT_STEPS = 160


def make_static_batch():
    image = torch.from_numpy(np.random.default_rng(0).integers(0, 256, (1, 48, 64, 3), np.uint8))
    batch = {
        "source": image,
        "flow": torch.zeros(1, 48, 64, 2),
        "distance": torch.zeros(1, 48, 64),
        "query_indices": torch.arange(12)[None],
    }
    for view_name in ("target", "intermediate"):
        batch[view_name] = image
        batch[f"{view_name}_query_flow"] = torch.zeros(1, 12, 2)
        batch[f"{view_name}_query_match"] = torch.ones(1, 12, dtype=torch.bool)
    return batch


def test_total_loss_is_weighted_sum_and_teacher_gets_no_gradient():
    teacher = build_tiny_network(cosine_features=True)
    config = replace(QUICK_TRAINING_CONFIG, loss=LossConfig(matching=2))
    losses = compute_flow_losses(build_tiny_network(), teacher, make_static_batch(), config)
    assert losses["distillation"] > 0.1
    expected = losses["distance"] + 0.3 * losses["distillation"] + 2 * losses["matching"]
    torch.testing.assert_close(losses["loss"], expected)
    losses["loss"].backward()
    assert all(parameter.grad is None for parameter in teacher.parameters())


def test_distillation_uses_only_queries_matched_in_both_pairs():
    network, batch = build_tiny_network(cosine_features=True), make_static_batch()

    def compute_distillation():
        return compute_flow_losses(network, network, batch, QUICK_TRAINING_CONFIG)["distillation"].item()

    assert compute_distillation() == pytest.approx(0, abs=1e-4)
    batch["target_query_flow"] += 16
    assert compute_distillation() > 1
    batch["target_query_match"][:, :4] = batch["intermediate_query_match"][:, 4:] = False
    assert compute_distillation() == 0


@pytest.mark.parametrize(
    ("overrides", "loss_config"),
    [({}, PAPER.loss), ({"attention": True}, PAPER.loss), (EXTENSIONS, QUICK_TRAINING_CONFIG.loss)],
    ids=["raft", "gma", "extensions"],
)
def test_network_overfits_small_batch(sliding_store, overrides, loss_config):
    config = replace(QUICK_TRAINING_CONFIG, augmentation=NO_AUGMENTATION, loss=loss_config, replay=0)
    batch = draw_flow_batch(sliding_store.split("train"), config, stage=2, teacher_gap=None, sample_count=4)
    network = build_tiny_network(**overrides).train()
    optimizer = torch.optim.Adam(network.parameters())
    for step in range(OVERFIT_STEPS):
        optimizer.param_groups[0]["lr"] = 3e-3 * min(1, 2 * (1 - step / OVERFIT_STEPS))
        compute_flow_losses(network, None, batch, config)["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()
    flow = network(*(batch[name].permute(0, 3, 1, 2) / 255 for name in ("source", "target")))
    true_flow = batch["flow"].permute(0, 3, 1, 2)
    assert (flow - true_flow).norm(dim=1).mean() < 0.25 * true_flow.norm(dim=1).mean()


def test_temperature_scales_logits_of_teacher_and_student():
    networks = build_tiny_network(), build_tiny_network(cosine_features=True)

    def compute_distillation(**loss):
        config = replace(QUICK_TRAINING_CONFIG, loss=LossConfig(matching=1, **loss))
        return compute_flow_losses(*networks, make_static_batch(), config)["distillation"].item()

    distillation = compute_distillation(temperature=2)
    for network in networks:
        network.logit_scale /= 2
    assert distillation == pytest.approx(4 * compute_distillation())


def test_feature_distillation_compares_features_at_true_matches():
    network, batch = build_tiny_network(), make_static_batch()
    config = replace(QUICK_TRAINING_CONFIG, loss=LossConfig(distill_features=True))
    batch["target_query_flow"][..., 0] = 16
    features = network.extract_features(batch["source"].permute(0, 3, 1, 2) / 255)[0]
    expected = 1 - torch.cosine_similarity(features[..., [1, 2, 3, 3]], features).mean()
    torch.testing.assert_close(compute_flow_losses(network, network, batch, config)["distillation"], expected)
