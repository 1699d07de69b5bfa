"""Batched 4x4 transforms. The world's z axis points up, lengths are in metres and angles in radians."""

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.type_aliases import Array

UP = np.array([0.0, 0.0, 1.0])


def make_vectors(*components: ArrayLike) -> Array:
    """Broadcast `components` and stack them along a new last axis."""
    return np.asarray(np.stack(np.broadcast_arrays(*components), axis=-1), float)


def normalize_vectors(vectors: Array) -> Array:
    """Scale `vectors` (..., 3) to unit length; zero vectors stay zero."""
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12))


def make_circle_points(angle: ArrayLike, radius: ArrayLike = 1.0, height: ArrayLike = 0.0) -> Array:
    """Convert cylindrical coordinates about the z axis to points (..., 3)."""
    return make_vectors(np.cos(angle) * np.asarray(radius), np.sin(angle) * np.asarray(radius), height)


def make_rotation(axis: int, angle: ArrayLike) -> Array:
    """Return rotations (..., 4, 4) by `angle` (...) about `axis`: 0 for x, 1 for y, 2 for z."""
    cos, sin = np.cos(angle), np.sin(angle)
    i, j = (axis + 1) % 3, (axis + 2) % 3
    matrix = np.zeros((*cos.shape, 4, 4))
    matrix[..., axis, axis] = matrix[..., 3, 3] = 1
    matrix[..., i, i] = matrix[..., j, j] = cos
    matrix[..., i, j], matrix[..., j, i] = -sin, sin
    return matrix


def make_pose(position: ArrayLike = (0, 0, 0), yaw: ArrayLike = 0.0, scale: ArrayLike = 1.0) -> Array:
    """Return poses (..., 4, 4) that scale uniformly, rotate about z and translate to `position` (..., 3)."""
    position, scale = np.asarray(position), np.asarray(scale)
    batch_shape = np.broadcast_shapes(position.shape[:-1], np.shape(yaw), scale.shape)
    matrix = make_rotation(2, np.broadcast_to(yaw, batch_shape))
    matrix[..., :3, :3] *= scale[..., None, None]
    matrix[..., :3, 3] = position
    return matrix


def transform_points(matrix: Array, points: Array) -> Array:
    """Apply `matrix` (..., 4, 4) to `points` (..., n, 3)."""
    return np.asarray(points @ np.swapaxes(matrix[..., :3, :3], -1, -2) + matrix[..., None, :3, 3])
