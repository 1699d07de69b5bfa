"""Random draws that the augmentations share."""

import math

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]

MAX_DEFORMATION = 0.2


def draw_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a value from `low` to `high`. `rng.uniform` takes four times as long for a scalar."""
    return low + (high - low) * rng.random()


def draw_log_uniform(low: float, high: float, rng: np.random.Generator) -> float:
    """Draw a value from `low` to `high` whose logarithm is uniform."""
    return low * math.pow(high / low, rng.random())


def draw_clipped_normal(limit: float, rng: np.random.Generator) -> float:
    """Draw a standard normal value, clipped to [-`limit`, `limit`]."""
    return min(max(rng.standard_normal(), -limit), limit)


def draw_direction(length: float, rng: np.random.Generator) -> tuple[float, float]:
    """Draw a vector (x, y) of `length` with a uniform angle."""
    angle = 2 * math.pi * rng.random()
    return length * math.cos(angle), length * math.sin(angle)


def draw_deformation(scale: float, rng: np.random.Generator) -> list[float]:
    """Draw a row-major 2x2 velocity gradient: zoom and rotation of about `scale`, less stretch and shear."""
    factor = min(scale, MAX_DEFORMATION) * rng.random()
    zoom, rotation = factor * draw_clipped_normal(2, rng), factor * draw_clipped_normal(2, rng)
    stretch, shear = 0.4 * factor * draw_clipped_normal(2, rng), 0.4 * factor * draw_clipped_normal(2, rng)
    return [zoom + stretch, shear - rotation, shear + rotation, zoom - stretch]
