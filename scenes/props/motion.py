"""Trajectories for objects that fly or swim around the camera."""

from collections.abc import Sequence

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.camera import SENSOR_WIDTH_MM
from longflow.scenes.geometry.mesh import Mesh
from longflow.scenes.geometry.transforms import (
    make_circle_points,
    make_pose,
    make_rotation,
    make_vectors,
    transform_points,
)
from longflow.scenes.type_aliases import Array, Range

REFERENCE_VIEW_WIDTH = SENSOR_WIDTH_MM / 28  # per metre of depth, with a 28 mm lens
VIEWS_PER_SPHERE = 16  # of that lens at 16:9
_R2_SEQUENCE_STEPS = np.array([0.7548776662, 0.5698402910])  # every prefix covers the unit square evenly
_JITTER = np.array([[0.04], [0.12]])  # hides the rows of that sequence


def add_flying_objects(
    builder: SceneBuilder,
    name: str,
    meshes: Sequence[Mesh],
    visible_count: int,
    depth_range: Range,
    size_range: Range,
    speed: float = 0.3,
) -> None:
    """Add spinning objects on closed orbits all around the camera. Raising `visible_count` moves none.

    `meshes` have about unit size, and `depth_range` is in metres. As seen with a 28 mm lens, about
    `visible_count` are in view, `size_range` is in image widths and `speed` in image widths per second.
    """
    rng, count, region = builder.spawn_rng(), VIEWS_PER_SPHERE * visible_count, builder.check_camera_region()
    sequence = rng.random(2) + np.arange(count)[:, None] * _R2_SEQUENCE_STEPS
    samples = rng.random((count, 13)).T  # drawn object by object, so that they do not depend on the count
    u, v = (sequence.T + samples[:2] * _JITTER) % 1
    directions = make_circle_points(2 * np.pi * u, np.sqrt(1 - (2 * v - 1) ** 2), 2 * v - 1)
    mesh_indices = (samples[2] * len(meshes)).astype(int)
    depth_quantiles, size_quantiles, speed_quantiles, radius_quantiles, spin_quantiles, *angles = samples[3:]
    depths = _interpolate_geometrically(depth_range, depth_quantiles)
    # Objects below the ground are moved towards the camera.
    origin = region.anchor_position
    depths = np.minimum(depths, 0.8 * abs(origin[2]) / np.maximum(-directions[:, 2], 1e-6))
    view_widths = depths * REFERENCE_VIEW_WIDTH
    anchors = origin + directions * depths[:, None]
    sizes = view_widths * _interpolate_geometrically(size_range, size_quantiles)
    relative_radii = 0.1 + 0.2 * radius_quantiles
    speeds = speed * _interpolate_geometrically((0.25, 2.5), speed_quantiles)
    orbit_radii = relative_radii * view_widths

    def add_visible_objects() -> None:
        camera, times = builder.camera, builder.frame_times
        is_visible = camera.find_visible_spheres(anchors[:, None], 1.5 * orbit_radii + 2 * sizes)
        is_visible &= depths > 1.5 * region.clearance
        rows = np.flatnonzero(is_visible)[:, None]
        yaw, tilt, spin_yaw, spin_tilt, phase = (2 * np.pi * angle[rows] for angle in angles)
        orbit_angles = times * speeds[rows] / relative_radii[rows]
        orbits = make_vectors(np.sin(orbit_angles), (1 - np.cos(orbit_angles)) / 2, 0)
        orbit_poses = make_pose(anchors[rows], yaw, orbit_radii[rows]) @ make_rotation(0, tilt)
        positions = transform_points((orbit_poses @ make_rotation(2, phase))[:, 0], orbits)
        spin_angles = phase + 5 * speeds[rows] * spin_quantiles[rows] * times
        rotations = make_rotation(0, spin_tilt) @ make_rotation(2, spin_angles) @ make_rotation(1, yaw)
        poses = make_pose(_avoid_camera(builder, positions, sizes[rows, None]), spin_yaw, sizes[rows])
        builder.add_objects(name, [meshes[index] for index in mesh_indices[is_visible]], poses @ rotations)

    builder.call_after_camera(add_visible_objects)


def add_flock(
    builder: SceneBuilder,
    name: str,
    meshes: Sequence[Mesh],
    count: int,
    depth: float,
    size: float,
    speed: float,
) -> None:
    """Add `count` animals, `size` metres wide, that circle at `speed` m/s, `depth` m ahead of the camera."""
    rng, times, region = builder.rng, builder.frame_times, builder.check_camera_region()
    anchor = region.compute_point_ahead(depth, rng.uniform(-0.35, 0.35))
    anchor[2] = max(anchor[2] + rng.uniform(-0.3, 0.25) * depth, 0.2 * depth)
    radius, direction, start_angle = 0.45 * depth, builder.sample_option(-1, 1), rng.uniform(0, 2 * np.pi)
    flock_size = 0.55 * size * count ** (1 / 3)
    offsets = rng.normal(size=(3, count, 1)) * flock_size * np.reshape([1.6, 0.8, 0.5], (3, 1, 1))
    tangential_offsets, radial_offsets, vertical_offsets = offsets
    angles = start_angle + direction * (speed * times + tangential_offsets) / radius
    heights = vertical_offsets + 0.3 * size * np.sin(1.5 * times + rng.uniform(0, 7, (count, 1)))
    center = anchor - make_circle_points(start_angle, radius)
    positions = center + make_circle_points(angles, radius + radial_offsets, heights)
    scales, is_present = size * rng.uniform(0.8, 1.2, (count, 1)), builder.sample_actor_mask(count)

    def add_animals() -> None:
        poses = make_pose(
            _avoid_camera(builder, positions, 1.2 * size), angles + direction * np.pi / 2, scales
        )
        builder.add_objects(name, meshes, poses, is_present=is_present)

    builder.call_after_camera(add_animals)


def _avoid_camera(builder: SceneBuilder, positions: Array, radius: Array | float) -> Array:
    """Deflect `positions` (..., frames, 3) around the camera; culling would alter earlier frames."""
    offsets = positions - builder.camera.positions
    distances = np.maximum(np.linalg.norm(offsets, axis=-1, keepdims=True), 1e-9)
    min_distance = builder.camera_region.clearance + radius
    return np.asarray(positions + offsets * np.maximum(min_distance / distances - 1, 0))


def _interpolate_geometrically(bounds: Range, weights: Array) -> Array:
    return np.asarray(bounds[0] * (bounds[1] / bounds[0]) ** weights)
