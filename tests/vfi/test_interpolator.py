from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from longflow.errors import LongflowError
from longflow.runtime.devices import select_device_config
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import InterpolationModel
from longflow.vfi.network import EmaVfi
from support.synthetic import make_texture
from support.vfi import CPU_FLOAT32, TINY_VFI_CONFIG, make_untrained_prior, randomize_weights


@pytest.fixture(scope="module")
def model():
    return InterpolationModel(randomize_weights(EmaVfi(TINY_VFI_CONFIG)))


@pytest.fixture(scope="module")
def model_with_prior():
    network = EmaVfi(replace(TINY_VFI_CONFIG, seeded=True, aligned=True))
    return InterpolationModel(randomize_weights(network), make_untrained_prior())


def make_images(height, width, count=2):
    return [make_texture(np.random.default_rng(seed), height, width) for seed in range(count)]


@pytest.mark.parametrize(
    ("size", "downscale"), [((1, 1), 1), ((33, 7), 1), ((45, 70), 2), ((90, 50), 4), ((5, 9), 8)]
)
def test_output_size_equals_input_size(model_with_prior, size, downscale):
    frame = Interpolator(model_with_prior, downscale=downscale)(*make_images(*size))
    assert (frame.shape, frame.dtype) == ((*size, 3), np.float32)
    assert 0 <= frame.min() <= frame.max() <= 1


def test_padding_replicates_edges_with_odd_pixel_at_bottom_right(model):
    first, second = make_images(27, 61)
    tensors = (torch.from_numpy(image).permute(2, 0, 1)[None] / 255 for image in (first, second))
    padded = (F.pad(tensor, (1, 2, 2, 3), mode="replicate") for tensor in tensors)
    with torch.no_grad():
        expected = model.network(*padded, torch.tensor(0.3)).frame[0, :, 2:-3, 1:-2].permute(1, 2, 0)
    assert np.allclose(Interpolator(model, hardware=CPU_FLOAT32)(first, second, 0.3), expected, atol=1e-5)


def test_sequence_encodes_each_frame_and_each_pair_once(model_with_prior):
    interpolator = Interpolator(model_with_prior, hardware=CPU_FLOAT32)  # CUDA graph replays call no hooks
    frames, times = make_images(32, 48, 3), [0.25, 0.5, 0.75]
    expected = [interpolator(frames[index], frames[index + 1], t) for index in range(2) for t in times]
    network, prior = model_with_prior.network, model_with_prior.prior
    modules, called_modules = [network.frame_encoder, network.pair_encoder, prior.feature_encoder], []
    hooks = [
        module.register_forward_hook(lambda module, *_: called_modules.append(module)) for module in modules
    ]
    encoded = [interpolator.encode(frame) for frame in frames]
    actual = [
        frame for index in range(2) for frame in interpolator.between(*encoded[index : index + 2], times)
    ]
    for hook in hooks:
        hook.remove()
    assert np.array_equal(actual, expected)
    assert [called_modules.count(module) for module in modules] == [3, 2, 3]


def test_tta_averages_with_rotated_result(model):
    first, second = make_images(32, 64)
    interpolator = Interpolator(model, hardware=CPU_FLOAT32)
    unrotated = interpolator(first, second, 0.3)
    rotated = interpolator(first[::-1, ::-1], second[::-1, ::-1], 0.3)[::-1, ::-1]
    assert np.abs(unrotated - rotated).max() > 0.01
    actual = Interpolator(model, tta=True, hardware=CPU_FLOAT32)(first, second, 0.3)
    assert np.allclose(actual, (unrotated + rotated) / 2, atol=1e-5)


def test_best_quality_averages_passes_and_is_a_resume_setting(model):
    images = make_images(32, 64)
    best, tta = (
        Interpolator(model, hardware=CPU_FLOAT32, **options)
        for options in ({"quality": "best"}, {"tta": True})
    )
    assert np.array_equal(best(*images), tta(*images))
    assert best.get_settings() != Interpolator(model, hardware=CPU_FLOAT32).get_settings()
    with pytest.raises(LongflowError, match="quality is 'fast'; it must be one of standard, best"):
        Interpolator(model, quality="fast")


def test_t_zero_and_one_return_the_inputs(model):
    images = make_images(8, 8)
    for t, image in enumerate(images):
        assert np.array_equal(np.rint(Interpolator(model)(*images, t) * 255), image)


def test_output_is_independent_of_input_dtype_and_channel_count(model):
    interpolator = Interpolator(model, hardware=CPU_FLOAT32)
    gray = [image[..., 0] for image in make_images(16, 16)]
    expected = interpolator(*(np.dstack([image] * 3) for image in gray))
    for images in gray, [image * np.uint16(257) for image in gray], [image / 255 for image in gray]:
        assert np.allclose(interpolator(*images), expected, atol=1e-5)


def test_invalid_argument_errors_name_the_value(model):
    first, second = make_images(8, 12)
    with pytest.raises(LongflowError, match="12x8 and 11x8"):
        Interpolator(model)(first, second[:, 1:])
    for t in -0.1, 1.5, np.nan:
        with pytest.raises(LongflowError, match=f"t is {t}"):
            Interpolator(model)(first, second, t)
    with pytest.raises(LongflowError, match="7680x4320; interpolation supports at most"):
        Interpolator(model).encode(np.broadcast_to(np.uint8(0), (4320, 7680, 3)))
    with pytest.raises(LongflowError, match="downscale is 3"):
        Interpolator(model, downscale=3)


def test_fp16_overflow_raises():
    network = randomize_weights(EmaVfi(TINY_VFI_CONFIG))
    network.unet.up[-1][0].weight.data.mul_(1e7)
    interpolator = Interpolator(InterpolationModel(network), hardware=select_device_config("fp16", "cpu"))
    with pytest.raises(LongflowError, match="overflowed on cpu in fp16"):
        interpolator(*make_images(8, 8))
