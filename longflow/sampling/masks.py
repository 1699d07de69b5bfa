"""Procedural alpha masks for occluders. Each is a function of its seed, so that it can be cached."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.sampling.distributions import FloatArray, draw_log_uniform

Mask = NDArray[np.uint8]

MASK_SIZE = 256


def render_shape_mask(seed: int) -> Mask:
    """Render (1, 256, 256): wires, scattered blobs, or one blob with limbs and holes."""
    rng, mask = np.random.default_rng([0, seed]), np.zeros((MASK_SIZE, MASK_SIZE), np.uint8)
    kind = rng.random()
    if kind < 0.1:
        for _ in range(rng.integers(1, 4)):
            _paint_polyline(mask, rng.uniform(0.02, 0.98, (rng.integers(2, 4), 2)), int(rng.integers(1, 5)))
        if rng.random() < 0.3:
            center, radius = (MASK_SIZE // 2,) * 2, int(rng.uniform(0.125, 0.48) * MASK_SIZE)
            cv2.circle(mask, center, radius, (255,), int(rng.integers(1, 5)), cv2.LINE_AA)
    elif kind < 0.21:
        for _ in range(rng.integers(3, 12)):
            _paint_blob(mask, rng.uniform(0.15, 0.85, 2), rng.uniform(0.03, 0.14), 255, rng)
    else:
        limb_count = rng.integers(6)
        _paint_blob(mask, np.full(2, 0.5), 0.49 * (rng.uniform(0.35, 1) if limb_count else 1), 255, rng)
        for _ in range(limb_count):
            thickness = draw_log_uniform(0.012, 0.18, rng)
            joints = rng.uniform(-0.49, 0.49, (3, 2)) * (1 - thickness)
            joints[0] *= 0.2  # a limb starts inside the body
            _paint_polyline(mask, joints + 0.5, round(thickness * MASK_SIZE))
        for _ in range(rng.integers(1, 4) * (rng.random() < 0.3)):
            _paint_blob(mask, rng.uniform(0.3, 0.7, 2), rng.uniform(0.04, 0.18), 0, rng)
    return mask[None]


def render_text_mask(seed: int) -> Mask:
    """Render (2, 256, 256): random text, and the same text with its outline if it has one."""
    rng = np.random.default_rng([1, seed])
    fill, outline = np.zeros((2, MASK_SIZE, MASK_SIZE), np.uint8)
    outline_width = int(rng.integers(2, 5)) * (rng.random() < 0.5)
    for _ in range(rng.integers(1, 4)):
        text = "".join(map(chr, rng.integers(33, 123, rng.integers(3, 28))))
        origin = int(rng.integers(4, MASK_SIZE // 3)), int(rng.integers(30, MASK_SIZE - 10))
        font, font_scale, thickness = int(rng.integers(4)), rng.uniform(0.3, 1), int(rng.integers(1, 3))
        for mask, width in (fill, thickness), (outline, thickness + outline_width):
            cv2.putText(mask, text, origin, font, font_scale, (255,), width, cv2.LINE_AA)
    if rng.random() < 0.4:
        first_corner, second_corner = rng.integers(4, MASK_SIZE - 4, (2, 2)).tolist()
        cv2.rectangle(fill, first_corner, second_corner, (255,), int(rng.integers(1, 7)))
    return np.stack([fill, np.maximum(fill, outline)])


def _paint_polyline(mask: Mask, points: FloatArray, thickness: int) -> None:
    """`points` (N, 2) are fractions of the mask's side, and `thickness` is in pixels."""
    cv2.polylines(mask, [(points * MASK_SIZE).astype(np.int32)], False, (255,), thickness, cv2.LINE_AA)


def _paint_blob(mask: Mask, center: FloatArray, radius: float, value: int, rng: np.random.Generator) -> None:
    """Fill a polygon with a random smooth radius. `center` and `radius` are fractions of the mask's side."""
    vertex_count = rng.choice([3, 4, 5, 8, 40, 40])
    angles = (np.arange(vertex_count) + rng.random(vertex_count)) * 2 * math.pi / vertex_count
    harmonics, phases = np.arange(1, 7)[:, None], 2 * math.pi * rng.random((6, 1))
    radii = np.exp((rng.normal(0, 0.3, (6, 1)) / harmonics * np.cos(harmonics * angles + phases)).sum(axis=0))
    directions = np.stack([np.cos(angles), np.sin(angles) * rng.uniform(0.4, 1)], axis=1)
    points = center + directions * (radii * radius / radii.max())[:, None]
    cv2.fillPoly(mask, [(points * MASK_SIZE).astype(np.int32)], (value,), cv2.LINE_AA)
