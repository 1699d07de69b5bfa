"""Transitions, blur, fog, color jitter and noise. They leave the labels unchanged."""

import math
from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from longflow.runtime.compilation import compilable
from longflow.sampling.config import AugmentationConfig, SamplingConfig
from longflow.sampling.distributions import FloatArray, draw_log_uniform, draw_uniform
from longflow.sampling.image_ops import apply_gaussian_blur, apply_motion_blur, may_be_nonzero

Array = TypeVar("Array")

FADE_LEVELS = 0.8, -0.4, 0.6  # the most that saturation, contrast and brightness lose by `fade`
TINT_STRENGTH, GAMMA_OCTAVES = 0.375, 0.875  # per unit of `colour`
MAX_DISSOLVE_WEIGHT = 0.2  # the labels are those of the dominant image
MAX_MOTION_BLUR = 36  # in pixels
FOG_GRID_SIZE = 4, 5
MAX_NOISE = 8 / 255


class PhotometricParameters(NamedTuple, Generic[Array]):
    """One sample's parameters as NumPy arrays, or a batch's as tensors with a leading batch axis."""

    transition_weights: Array
    """(V,) weight of the image that the transition leads to."""
    transition_target: Array
    """(2,) gain and bias that turn the texture into that image: black, white or the texture itself."""
    defocus: Array
    """(V,) standard deviation in pixels."""
    motion_blur: Array
    """(V, 2) displacement in pixels."""
    fog_logits: Array
    """(V, 4, 5), to be upsampled."""
    fog: Array
    """(2,) maximum density, and gray level."""
    color_matrices: Array
    """(V, 3, 4), applied to R, G, B and the mean of the reference image."""
    gamma: Array
    """(V,)"""
    noise_level: Array
    """() standard deviation."""
    noise_seeds: Array
    """(V,) int32"""


def draw_photometric(
    times: FloatArray, camera_shift: FloatArray, config: SamplingConfig, rng: np.random.Generator
) -> PhotometricParameters[NDArray[Any]]:
    """Draw the parameters of the views at `times` (V,). Motion blur partly follows `camera_shift` (2,)."""
    augmentation, view_count = config.augmentation, len(times)
    transition_weights, transition_target = np.zeros(view_count), np.zeros(2)
    if rng.random() < augmentation.transition:
        strength = draw_log_uniform(0.03, 0.5, rng)
        is_dissolve = rng.random() < 0.4 and strength < MAX_DISSOLVE_WEIGHT
        transition_weights = strength * np.abs(rng.integers(2) - (times - times.min()))
        transition_target[:] = (1, 0) if is_dissolve else (0, rng.random() < 0.3)
    fog_logits, fog = np.zeros((view_count, *FOG_GRID_SIZE)), np.zeros(2)
    if rng.random() < augmentation.fog:
        fog_logits = rng.normal(size=FOG_GRID_SIZE) + rng.normal(0, config.asymmetry, fog_logits.shape)
        fog[:] = draw_uniform(0.14, 1.12, rng), draw_uniform(0.3, 0.9, rng)
    defocus, motion_blur = _draw_blur(view_count, camera_shift, config, rng)
    color_matrices, gamma = _draw_colors(view_count, config, rng)
    return PhotometricParameters(
        transition_weights=transition_weights,
        transition_target=transition_target,
        defocus=defocus,
        motion_blur=motion_blur,
        fog_logits=fog_logits,
        fog=fog,
        color_matrices=color_matrices,
        gamma=gamma,
        noise_level=np.array((rng.random() < augmentation.noise) * rng.random() ** 2 * MAX_NOISE),
        noise_seeds=np.array([int(rng.random() * 2**30) for _ in range(view_count)], np.int32),
    )


@compilable
def apply_photometric(
    images: Sequence[Tensor],
    parameters: PhotometricParameters[Tensor],
    texture: Tensor,
    config: AugmentationConfig,
) -> list[Tensor]:
    """Return each view's `images` (B, 3, H, W), not clamped. Dissolves lead to `texture` (B, 3, h, w)."""
    size, results = images[0].shape[2:], []
    if config.transition and may_be_nonzero(parameters.transition_weights):
        gain, bias = _split_scalars(parameters.transition_target)
        target = torch.addcmul(bias, gain, functional.interpolate(texture, size, mode="bilinear"))
        weights = _split_scalars(parameters.transition_weights)
        images = [image.lerp(target, weight) for image, weight in zip(images, weights, strict=True)]
    mean = images[0].mean(dim=(1, 2, 3), keepdim=True)
    fog_density, fog_level = _split_scalars(parameters.fog)
    for view, image in enumerate(images):
        if config.blur:
            image = apply_gaussian_blur(image, parameters.defocus[:, view])
            image = apply_motion_blur(image, parameters.motion_blur[:, view])
        if config.fog and may_be_nonzero(fog_density):
            fog = functional.interpolate(parameters.fog_logits[:, view, None], size, mode="bicubic").sigmoid()
            image = image.lerp(fog_level, (fog * fog_density).clamp(max=0.9))
        image = _transform_colors(image, parameters.color_matrices[:, view], mean)
        if config.colour:
            image = image.clamp_(min=1e-4).log_().mul_(_split_scalars(parameters.gamma)[view]).exp_()
        if config.noise and may_be_nonzero(parameters.noise_level):
            noise = generate_noise(parameters.noise_seeds[:, view], image[0].numel()).view(image.shape)
            image = image.addcmul(parameters.noise_level[:, None, None, None], noise)
        results.append(image)
    return results


def generate_noise(seeds: Tensor, count: int) -> Tensor:
    """Return standard normal values (B, `count`) as a hash of int32 `seeds` (B,), with no generator state."""
    state = seeds[:, None] + torch.arange(count, dtype=torch.int32, device=seeds.device)
    for shift, multiplier in (16, 0x7FEB352D), (15, 0x046CA68B), (16, 0x2C1B3C6D):
        state = (state ^ (state >> shift)) * multiplier  # overflow wraps around
    return (state * (0.9999 / 2**31)).erfinv_().mul_(math.sqrt(2))


def _draw_blur(
    view_count: int, camera_shift: FloatArray, config: SamplingConfig, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draw the defocus (V,) and the motion blur (V, 2), of which at most one is nonzero."""
    defocus, motion_blur = np.zeros(view_count), np.zeros((view_count, 2))
    if rng.random() >= config.augmentation.blur:
        return defocus, motion_blur
    factors = np.array([1 + 1.5 * config.asymmetry * draw_uniform(-1, 1, rng) for _ in range(view_count)])
    if rng.random() < 0.5:
        return draw_log_uniform(0.4, 2.2, rng) * factors, motion_blur
    displacement = camera_shift * draw_uniform(0, 0.4, rng) + 4 * rng.standard_normal(2)
    return defocus, factors[:, None] * displacement * min(MAX_MOTION_BLUR / math.hypot(*displacement), 1)


def _draw_colors(
    view_count: int, config: SamplingConfig, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Draw the color matrices (V, 3, 4) and the gammas (V,)."""
    augmentation, asymmetry = config.augmentation, (rng.random() < config.asymmetry) * rng.random()
    shared_jitter, *view_jitters = (augmentation.colour * (2 * rng.random((view_count + 1, 7)) - 1)).tolist()
    is_faded, is_reversed = rng.random() < augmentation.fade, rng.random() < config.channel_reversal
    levels = [1 - is_faded * rng.random() * level for level in FADE_LEVELS]
    rows, gammas = [], []
    for view_jitter in view_jitters:
        jitter = [a + asymmetry * (b - a) for a, b in zip(shared_jitter, view_jitter, strict=True)]
        saturation, contrast, brightness = (level * (1 + jitter[index]) for index, level in enumerate(levels))
        for channel in range(3):
            gain = brightness * (1 + TINT_STRENGTH * jitter[3 + channel])
            row = [gain * contrast * (1 - saturation) / 3] * 3 + [gain * (1 - contrast)]
            row[2 - channel if is_reversed else channel] += gain * contrast * saturation
            rows.append(row)
        gammas.append(2 ** (GAMMA_OCTAVES * jitter[6]))
    return np.array(rows).reshape(view_count, 3, 4), np.array(gammas)


def _transform_colors(image: Tensor, matrix: Tensor, mean: Tensor) -> Tensor:
    *columns, mean_column = matrix[..., None, None, :].unbind(-1)
    result = (mean_column * mean).expand_as(image).contiguous()
    for column, channel in zip(columns, image.split(1, dim=1), strict=True):
        result.addcmul_(column, channel)
    return result


def _split_scalars(values: Tensor) -> tuple[Tensor, ...]:
    """Split (B, N) into N tensors (B, 1, 1, 1) that broadcast over images."""
    return values[..., None, None, None].unbind(1)
