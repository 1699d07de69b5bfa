"""For any random seed, the labels of a crop are consistent with its images."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_map

from longflow.ops.warping import warp
from longflow.sampling import (
    AugmentationConfig,
    DeviceCache,
    SamplingConfig,
    Views,
    augment_views,
    draw_raw_sample,
    occluders,
)
from longflow.training.data_loader import collate_samples
from support.sampling import CPU

WIDTH, HEIGHT = 240, 160
CACHE = DeviceCache(CPU)
PLAIN = AugmentationConfig(zoom=(1, 1), stretch=0, colour=0, erase=0)
GEOMETRIC = AugmentationConfig(zoom=(0.5, 2), flip_down=0.5, colour=0, follow_motion=True, shake=0.1)
PHOTOMETRIC_SETTINGS = {"colour": 0.4, "fade": 0.5, "blur": 0.6, "noise": 0.5, "fog": 0.5, "transition": 0.5}


def make_shifted_ramps(*shifts):
    """Return views whose colors encode source coordinates. The last 8 columns have no flow."""
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    images = [np.dstack([x - u, y - v, 0 * x]).clip(0, 255).astype(np.uint8) for u, v in ((0, 0), *shifts)]
    flows = [np.where((x < WIDTH - 8)[..., None], np.float32(shift), np.float32("nan")) for shift in shifts]
    matches = [(x < WIDTH - max(u, 8)) & (y + v >= 0) for u, v in shifts]
    return tree_map(torch.from_numpy, Views(images, flows, matches))


def make_smooth_texture(seed):
    """Return a texture that is smooth enough to survive resampling, and distinct between positions."""
    coarse = np.random.default_rng(seed).integers(0, 256, (HEIGHT // 12, WIDTH // 12, 3), np.uint8)
    return torch.from_numpy(cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC))


def make_static_views():
    zero_flow, match = torch.zeros(HEIGHT, WIDTH, 2), torch.ones(HEIGHT, WIDTH, dtype=torch.bool)
    return Views([make_smooth_texture(0)] * 3, [zero_flow] * 2, [match] * 2)


def augment(views, augmentation, seeds=range(20), crop_size=(96, 64)):
    """Return a batch of crops of `views`, which are at times 0, 1 and 0.25."""
    config = SamplingConfig(crop_size, augmentation, max_occluder_shift=0.35)
    times, texture = np.array([0, 1, 0.25][: len(views.images)]), make_smooth_texture(1)
    coarse_flow = views.flows[0][::8, ::8].numpy()
    samples = [
        draw_raw_sample(
            views, times, texture, CACHE, config, np.random.default_rng(seed), coarse_flow=coarse_flow
        )
        for seed in seeds
    ]
    return augment_views(collate_samples(samples, CPU), config)


def iterate_warping_errors(crops):
    """Yield the signed errors (B, H, W, 3) of each warped target, with its match mask."""
    for image, flow, match in zip(crops.images[1:], crops.flows, crops.matches, strict=True):
        warped = warp(image.permute(0, 3, 1, 2).float(), flow.nan_to_num().permute(0, 3, 1, 2))
        yield warped.permute(0, 2, 3, 1) - crops.images[0], match


def test_matched_pixels_are_photoconsistent_and_inputs_are_unmodified():
    views = make_shifted_ramps((24, -10), (12, -5))
    crops = augment(views, replace(GEOMETRIC, erase=0), range(40))
    for errors, match in iterate_warping_errors(crops):
        assert match.float().mean(dim=(1, 2)).min() > 0.15
        assert errors[match].abs().max() <= 2
        assert errors[match].mean(dim=0).abs().max() < 0.1
    assert crops.flows[0].isnan().any()
    assert crops.flows[0][crops.matches[0]].isfinite().all()
    torch.testing.assert_close(views, make_shifted_ramps((24, -10), (12, -5)), equal_nan=True)


def test_follow_motion_keeps_large_motion_inside_crop():
    views = make_shifted_ramps((70, 0))
    assert not augment(views, PLAIN, crop_size=(64, 64)).matches[0].any()
    assert (
        augment(views, replace(PLAIN, follow_motion=True), crop_size=(64, 64)).matches[0].float().mean() > 0.4
    )


def test_erased_pixels_are_unmatched():
    crops = augment(make_static_views(), replace(PLAIN, erase=1))
    is_changed = (crops.images[0] != crops.images[1]).any(dim=3)
    assert is_changed.flatten(1).any(dim=1).float().mean() > 0.9
    assert torch.equal(is_changed, ~crops.matches[0])


@pytest.mark.parametrize("name", PHOTOMETRIC_SETTINGS)
def test_photometric_augmentation_changes_images_and_preserves_labels(name):
    plain_crops, crops = (
        augment(make_static_views(), config, range(6)) for config in (PLAIN, replace(PLAIN, **{name: 1}))
    )
    assert (torch.stack(plain_crops.images).float() - torch.stack(crops.images)).abs().mean() > 1
    torch.testing.assert_close(plain_crops[1:], crops[1:])


def test_transition_is_linear_in_time():
    first, second, middle = augment(make_static_views(), replace(PLAIN, transition=1)).images
    assert (first.float().lerp(second.float(), 0.25) - middle).abs().max() <= 1


def test_occluders_are_photoconsistent_and_move_linearly_in_time(monkeypatch):
    monkeypatch.setattr(occluders, "MAX_BLUR_LENGTH", 0)
    config = replace(GEOMETRIC, zoom=(1, 2), shake=0.2, pieces=6, erase=0)
    crops = augment(make_static_views(), config, crop_size=(128, 96))
    torch.testing.assert_close(crops.flows[1], crops.flows[0] / 4)
    for errors, match in iterate_warping_errors(crops):
        for sample_errors, sample_match in zip(errors.abs().amax(dim=3), match, strict=True):
            assert sample_match.float().mean() > 0.1
            assert sample_errors[sample_match].median() <= 2
            assert (sample_errors[sample_match] > 30).float().mean() < 0.1  # occluders have soft edges


def test_occluders_move_independently_and_occlude_background():
    crops = augment(make_static_views(), replace(PLAIN, pieces=8))
    is_moving = crops.flows[0].any(dim=3)
    assert 0.05 < is_moving.float().mean() < 0.7
    assert (~crops.matches[0] & ~is_moving).float().mean() > 0.01
    errors, match = next(iterate_warping_errors(crops))
    assert errors[is_moving & match].abs().median() <= 2


def test_text_and_letterbox_bars_are_static_over_motion():
    crops = augment(make_shifted_ramps((9, -3)), replace(PLAIN, overlay=1))
    is_static = (crops.flows[0] == 0).all(dim=3)
    is_bar = (crops.images[0] == 0).all(dim=3) & (crops.images[1] == 0).all(dim=3)
    assert is_bar.float().mean() > 0.02
    assert (is_static & ~is_bar).float().mean() > 0.003
    assert crops.matches[0][is_static].all()


def test_batch_equals_its_samples_augmented_separately():
    config = replace(GEOMETRIC, pieces=4, overlay=0.5, **PHOTOMETRIC_SETTINGS)
    views, seeds = make_shifted_ramps((24, -10), (12, -5)), range(12)
    expected = tree_map(lambda *parts: torch.cat(parts), *(augment(views, config, [seed]) for seed in seeds))
    actual = augment(views, config, seeds)
    torch.testing.assert_close(actual.images, expected.images, rtol=0, atol=1)
    torch.testing.assert_close(actual[1:], expected[1:], rtol=0, atol=1e-3, equal_nan=True)


def test_restriction_to_occluder_regions_changes_no_pixel(monkeypatch):
    config = replace(PLAIN, pieces=3, overlay=0.5)
    actual = [augment(make_static_views(), config, [seed], (192, 128)) for seed in range(8)]
    monkeypatch.setattr(occluders, "REGION_MARGIN", 1000)
    for seed, crops in enumerate(actual):
        expected = augment(make_static_views(), config, [seed], (192, 128))
        torch.testing.assert_close(crops.images, expected.images, rtol=0, atol=1)
