from dataclasses import replace

import numpy as np
import pytest
import torch

from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi
from longflow.vfi.network.blending import BlendFields, BlendSources, blend_frames, compute_similarity
from longflow.vfi.network.blending_numba import blend_frames_numba
from longflow.vfi.network.config import compute_working_size
from longflow.vfi.network.exposure import Exposure
from longflow.vfi.network.motion import Motion
from support.synthetic import make_texture
from support.vfi import (
    CPU_FLOAT32,
    TINY_VFI_CONFIG,
    make_panning_frames,
    make_untrained_prior,
    randomize_weights,
)

COMPACT_CONFIG = replace(TINY_VFI_CONFIG, compact=True, seeded=True, cubic=True)


@pytest.fixture(scope="module")
def model():
    return InterpolationModel(randomize_weights(EmaVfi(COMPACT_CONFIG)), make_untrained_prior())


@pytest.mark.parametrize("seed", range(6))
def test_numba_kernel_matches_torch_blend(seed):
    torch.manual_seed(seed)
    size, field_size = torch.randint(1, 40, (2, 2)).tolist()
    first, second = torch.rand(2, 1, 3, *size)
    flow, logit, detail, offset, static = torch.randn(1, 12, *field_size).split([4, 1, 1, 3, 3], dim=1)
    fields = BlendFields(
        Motion(flow * 3**seed / 3, logit), detail.sigmoid(), offset / 10, static, objects=None
    )
    sources = BlendSources((first, second), compute_similarity(first - second))
    expected = blend_frames(sources, fields, torch.full((1, 1, 1, 1), 0.3)).frame.clamp(0, 1)
    torch.testing.assert_close(blend_frames_numba(sources, fields, 0.3), expected, atol=2e-3, rtol=0)


@pytest.mark.parametrize(
    ("size", "expected"),
    [((1, 1), (32, 32)), ((128, 192), (128, 192)), ((480, 854), (224, 400)), ((2160, 3840), (608, 1088))],
)
def test_working_size_grows_more_slowly_than_the_frame(size, expected):
    assert compute_working_size(*size) == expected


@pytest.mark.parametrize(("size", "downscale"), [((1, 1), 1), ((33, 7), 1), ((45, 70), 2)])
def test_any_size_is_interpolated_alike_with_and_without_extra_channels(model, size, downscale):
    images = [make_texture(np.random.default_rng(seed), *size) for seed in range(2)]
    interpolator = Interpolator(model, downscale=downscale, hardware=CPU_FLOAT32)
    (frame,) = interpolator.between(
        *(interpolator.encode(image, np.ones((*size, 1))) for image in images), [0.3]
    )
    np.testing.assert_allclose(frame[..., :3], interpolator(*images, 0.3), atol=2e-3)
    np.testing.assert_allclose(frame[..., 3], 1, atol=1e-5)


def test_best_quality_leaves_the_model_unchanged(model):
    images = [make_texture(np.random.default_rng(seed), 32, 48) for seed in range(2)]
    standard = Interpolator(model, hardware=CPU_FLOAT32)
    expected = standard(*images)
    best = Interpolator(model, quality="best", hardware=CPU_FLOAT32)(*images)
    assert best.shape == expected.shape and np.abs(best - expected).max() > 0.01
    assert np.array_equal(standard(*images), expected)


def test_gradients_reach_every_parameter(model):
    first, second = make_panning_frames(32, 48, 2, [-1, 1])
    pair = model.encode_pair(model.encode_frame(first), model.encode_frame(second))
    frame = model.network.synthesize_frame(pair, torch.tensor(0.4)).frame
    gradients = torch.autograd.grad(frame.square().mean(), list(model.network.parameters()))
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients)


def test_exposure_is_measured_along_the_flow():
    first, second = make_panning_frames(32, 64, 3, [-1, 1])
    flow, weight = torch.zeros(1, 2, 32, 64), torch.ones(1, 1, 32, 64)
    flow[:, 0], weight[..., -6:] = 6, 0
    frames = first, 0.6 * second + 0.1
    exposure = Exposure.from_frames(frames, flow, weight)
    equalized = exposure.equalize_frames(frames)
    torch.testing.assert_close(equalized[0][..., :-6], equalized[1][..., 6:], atol=0.01, rtol=0)
    torch.testing.assert_close(exposure.predict_change(equalized[0]), 0.1 - 0.4 * first, atol=0.01, rtol=0)
