from dataclasses import replace

import numpy as np
import torch

from longflow.flowtrain.config import PACKAGED
from longflow.flowtrain.data import sampler
from longflow.flowtrain.data.reader import ViewReader
from longflow.ops.warping import warp
from longflow.training.data_loader import collate_samples
from support.flow import NO_AUGMENTATION, QUICK_TRAINING_CONFIG, draw_flow_batch
from support.sampling import CPU
from support.synthetic import make_sliding_store

CONFIG = replace(QUICK_TRAINING_CONFIG, augmentation=NO_AUGMENTATION, replay=0)


def test_intermediate_flow_is_proportional_to_teacher_gap(sliding_store):
    batch = draw_flow_batch(sliding_store.split("train"), CONFIG, stage=3, teacher_gap=3, sample_count=8)
    torch.testing.assert_close(batch["intermediate_query_flow"], batch["target_query_flow"] * 3 / 4)
    assert batch["target_query_flow"].flatten(1).any(dim=1).all()


def test_static_sample_has_identical_images_and_zero_flow(sliding_store):
    config = replace(CONFIG, augmentation=replace(NO_AUGMENTATION, still=1))
    batch = draw_flow_batch(sliding_store.split("train"), config, stage=3, teacher_gap=3, sample_count=4)
    assert torch.equal(batch["source"], batch["target"])
    assert not batch["flow"].any()


def test_distance_is_converted_from_crop_pixels_to_4k_pixels(sliding_store, monkeypatch):
    monkeypatch.setattr(sampler, "compute_match_distance", lambda match: torch.ones(match.shape))
    config = replace(CONFIG, augmentation=replace(NO_AUGMENTATION, zoom=(2, 2)))
    batch = draw_flow_batch(sliding_store.split("train"), config, stage=4, teacher_gap=None, sample_count=2)
    assert (batch["distance"] == 3840 / 96 / 2).all()


def test_clips_of_different_sizes_share_a_batch(sliding_store, tmp_path):
    larger_store = make_sliding_store(tmp_path / "data", clip_count=1, test_clip_count=0, size=(200, 56))
    clips = [*sliding_store.split("train"), *larger_store.values()]
    batch = draw_flow_batch(clips, CONFIG, stage=0, teacher_gap=None, sample_count=12)
    source, target, flow = (batch[name].permute(0, 3, 1, 2).float() for name in ("source", "target", "flow"))
    assert (warp(target, flow) - source).abs().flatten(1).quantile(0.6, dim=1).max() < 0.1


def test_mixed_gaps_sample_every_gap(sliding_store):
    config = replace(CONFIG, gaps=(1, 2, 4), mixed_gaps=True)
    batch = draw_flow_batch(sliding_store.split("train"), config, stage=0, teacher_gap=None, sample_count=24)
    speeds = batch["flow"].abs().flatten(1).amax(dim=1)
    assert set((speeds / speeds.min()).tolist()) == {1, 2, 4}


def test_augmentation_reads_no_tensor_value_on_an_accelerator(sliding_store):
    """Meta tensors have no values, so a synchronization raises, as does an operand on the CPU."""
    clips = sliding_store.split("train")
    config = replace(CONFIG, augmentation=replace(PACKAGED.augmentation, pieces=2))
    stage_sampler = sampler.StageSampler(clips, ViewReader(clips, config.network, CPU), config, 1, 1)
    samples = [stage_sampler.draw_sample(np.random.default_rng(seed)) for seed in range(2)]
    batch = stage_sampler.augment_batch(collate_samples(samples, torch.device("meta")))
    assert all(tensor.is_meta for tensor in batch.values())
    assert batch["intermediate"].shape == (2, 48, 64, 3)
