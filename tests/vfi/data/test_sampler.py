import numpy as np
import pytest
import torch

from longflow.ops.coordinates import make_coordinate_grid
from longflow.ops.warping import warp
from longflow.sampling import DeviceCache, occluders
from longflow.vfi.data.extra_augmentation import ExtraAugmentationConfig
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.data.sampler import TripletSampler
from support.sampling import CPU, draw_batch
from support.synthetic import make_sliding_store

PAPER_CONFIG = ExtraAugmentationConfig()


def draw_triplet_batch(path, config=PAPER_CONFIG, needs_flow=True, capacity_bytes=None, sample_count=24):
    dataset, _ = open_triplets(path, range(2, 7))
    sampler = TripletSampler(dataset, 64, config, needs_flow, DeviceCache(CPU, capacity_bytes))
    return draw_batch(sampler, sample_count)


def compute_warping_errors(batch, flow_offset=0):
    """Return the error (B, H, W), the larger of both inputs and NaN out of bounds, in 8-bit levels."""
    middle, errors = batch["middle"].permute(0, 3, 1, 2), []
    for image, flow in zip(*(batch[key].movedim(-1, 2).unbind(1) for key in ("inputs", "flow")), strict=True):
        is_inside = ((make_coordinate_grid(flow) + flow - 31.5).abs() < 31.6).all(dim=1)
        error = (warp(image.float(), flow + flow_offset) - middle).abs().mean(dim=1)
        errors.append(error.where(is_inside, torch.nan))
    return torch.maximum(*errors)


def assert_flow_matches_t(batch):
    """All motion is linear, so the two flows determine t."""
    t = batch["t"].view(-1, 1, 1, 1)
    torch.testing.assert_close(batch["flow"][:, 0] * (1 - t), -batch["flow"][:, 1] * t, atol=1e-3, rtol=1e-4)


def test_paper_augmentation_only_permutes_pixels_and_covers_all_directions(sliding_store):
    batch = draw_triplet_batch(sliding_store.path, sample_count=64)
    assert compute_warping_errors(batch).flatten(1).nanmedian(dim=1).values.max() < 0.01
    assert_flow_matches_t(batch)
    velocities = (batch["flow"][:, 1] - batch["flow"][:, 0])[:, 0, 0]
    assert len(torch.nn.functional.normalize(velocities).round(decimals=2).unique(dim=0)) >= 8


def test_still_sample_has_motion_that_is_consistent_with_flow_and_t(sliding_store, monkeypatch):
    monkeypatch.setattr(occluders, "MAX_BLUR_LENGTH", 0)
    config = ExtraAugmentationConfig(still=1, pieces=2, colour=0.3, fade=0.5, zoom_octaves=0.5)
    batch = draw_triplet_batch(sliding_store.path, config)
    assert_flow_matches_t(batch)
    assert batch["flow"].abs().flatten(1).median(dim=1).values.max() > 0.1
    assert compute_warping_errors(batch).nanmedian() < 0.5 * compute_warping_errors(batch, 1).nanmedian()


def test_windows_follow_large_motion_with_and_without_the_cache(tmp_path):
    make_sliding_store(
        tmp_path / "data", clip_count=1, test_clip_count=0, frames=3, size=(400, 256), speed=50
    )
    batch = draw_triplet_batch(tmp_path / "data")
    errors = compute_warping_errors(batch)
    assert (errors.isfinite().float().mean(dim=(1, 2)) >= 0.45).float().mean() > 0.8
    assert errors.nanmedian() < 0.5 * compute_warping_errors(batch, 1).nanmedian()
    assert_flow_matches_t(batch)
    torch.testing.assert_close(draw_triplet_batch(tmp_path / "data", capacity_bytes=1), batch, rtol=0, atol=0)


@pytest.mark.parametrize("capacity_bytes", [None, 1])
def test_unlabelled_batch_has_no_flow(make_vimeo_dataset, capacity_bytes):
    batch = draw_triplet_batch(make_vimeo_dataset("tri", 3), needs_flow=False, capacity_bytes=capacity_bytes)
    shapes = {name: tensor.shape for name, tensor in batch.items()}
    assert shapes == {"middle": (24, 64, 64, 3), "inputs": (24, 2, 64, 64, 3), "t": (24,)}
    np.testing.assert_equal(batch["t"].numpy(), 0.5)
