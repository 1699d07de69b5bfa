"""Tileable fractal noise and interpolation functions."""

import cv2
import numpy as np

from longflow.scenes.type_aliases import Array


def generate_fractal_noise(
    rng: np.random.Generator, size: int, base_size: int = 4, gain: float = 0.6
) -> Array:
    """Return tileable noise (size, size) with a standard deviation near 1.

    `size` and `base_size`, the resolution of the first octave, are powers of two. `gain` is the amplitude
    ratio of successive octaves. A larger `size` adds finer octaves and consumes no more of `rng`.
    """
    octave_rng = np.random.default_rng(rng.integers(1 << 62))
    noise: Array = np.zeros((min(base_size, size),) * 2, np.float32)
    amplitude = float(np.sqrt(1 - min(gain, 0.9) ** 2)) * 4
    while True:
        noise += amplitude * (octave_rng.random(noise.shape, np.float32) - 0.5)
        if len(noise) >= size:
            return noise
        padded = cv2.copyMakeBorder(noise, 2, 2, 2, 2, cv2.BORDER_WRAP)
        noise = cv2.resize(padded, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)[4:-4, 4:-4]
        amplitude *= gain


def sample_periodic_field(field: Array, x: Array, y: Array) -> Array:
    """Sample the square `field` bilinearly at the 2-D coordinate arrays `x` and `y`, with period 1."""
    columns, rows = ((axis % 1 * len(field)).astype(np.float32) for axis in np.broadcast_arrays(x, y))
    return cv2.remap(field, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_WRAP)


def smoothstep(values: Array, low: float, high: float) -> Array:
    """Map `values` to [0, 1] with a cubic Hermite step from `low` to `high`."""
    fraction = np.clip((values - low) / (high - low), 0, 1)
    return np.asarray(fraction * fraction * (3 - 2 * fraction))


def mix_colors(start_color: object, end_color: object, weight: Array) -> Array:
    """Interpolate linearly between two colors (3,) or images (..., 3) by `weight` (...)."""
    start, end = np.asarray(start_color, np.float32), np.asarray(end_color, np.float32)
    return np.asarray(start + (end - start) * weight[..., None])
