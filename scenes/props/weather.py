"""Rain, snow and artificial light, which the factors add to every family."""

from dataclasses import replace

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.primitives import make_polygons
from longflow.scenes.geometry.transforms import UP, make_circle_points, make_pose, make_rotation
from longflow.scenes.materials import MATTE

SECTOR_COUNT, PARTICLES_PER_SECTOR = 32, 1100
RING_RADIUS = 3.0  # in tube radii
# Half width and half length per metre of distance, and speed in tube radii per second.
_PARTICLE_SHAPES = {"rain": (0.002, 0.035, 1.5), "snow": (0.0055, 0.0065, 0.28)}
_LIGHT_COLORS = ((1, 0.62, 0.28), (1, 0.8, 0.55), (0.85, 0.95, 1), (0.7, 1, 0.8), (1, 0.5, 0.6))


def add_precipitation(builder: SceneBuilder) -> None:
    """Add rain or snow as opaque triangles, so that they have exact labels.

    They fill a hollow ring that rotates downwards through the camera. Its cost is independent of the
    clip's duration, and no particle jumps or touches the lens.
    """
    rng, weather, region = builder.spawn_rng(), builder.factors.weather, builder.camera_region
    if weather not in _PARTICLE_SHAPES or not builder.is_outdoors:
        return
    half_width, half_length, speed = _PARTICLE_SHAPES[weather]
    angles, sector_fractions, distance_quantiles = rng.random((3, PARTICLES_PER_SECTOR))
    distances = 0.25**distance_quantiles
    centers = make_circle_points(2 * np.pi * angles, distances) + np.array([RING_RADIUS, 0, 0])
    tangents = make_circle_points(2 * np.pi * angles + np.pi / 2, half_width * distances)
    lengths = half_length * distances[:, None] * (UP + 0.08 * rng.normal(size=(PARTICLES_PER_SECTOR, 3)))
    corners = centers[:, None] + np.stack([lengths, tangents - lengths, -tangents - lengths], axis=1)
    corners = corners @ make_rotation(1, sector_fractions * 2 * np.pi / SECTOR_COUNT)[:, :3, :3].swapaxes(
        1, 2
    )
    # Drops scatter light from all directions, which emission approximates without noise.
    material = replace(MATTE, name=weather, emission=0.25 + 0.3 * builder.daylight.brightness)
    sector = make_polygons(corners, material, (0.8, 0.85, 0.9) if weather == "rain" else (1, 1, 1))
    sector_angles = np.arange(SECTOR_COUNT)[:, None] * 2 * np.pi / SECTOR_COUNT
    rotations = make_rotation(1, sector_angles + speed * builder.frame_times / RING_RADIUS)
    ring_pose = make_rotation(0, rng.uniform(-0.35, 0.35)) @ make_pose((-RING_RADIUS, 0, 0))

    def add_sectors() -> None:
        camera_poses = make_pose(builder.camera.positions, region.start_yaw, 0.45 * region.focus_distance)
        builder.add_objects(weather, [sector], camera_poses @ ring_pose @ rotations)

    builder.call_after_camera(add_sectors)


def add_floodlight(builder: SceneBuilder) -> None:
    """Light the subject after sunset, unless the family has lights of its own."""
    rng, region = builder.spawn_rng(), builder.camera_region
    if builder.point_lights:
        return
    distance = region.focus_distance
    position = region.anchor_position + distance * make_circle_points(
        region.start_yaw + rng.uniform(-1.2, 1.2), rng.uniform(0.3, 0.7), rng.uniform(0.3, 0.6)
    )
    power = rng.uniform(14, 30) * distance**2 * builder.daylight.darkness
    builder.add_light(position, power, _LIGHT_COLORS[rng.integers(len(_LIGHT_COLORS))], 0.01 * distance)
