"""The herd family: running animals on a plain, seen from the side, the front or the rear."""

import numpy as np

from longflow.scenes.api import MATTE, Route, SceneBuilder, add_flock, add_small_objects, make_pose
from longflow.scenes.props import cloth, creatures
from longflow.scenes.props.landscape import add_landscape
from longflow.scenes.props.terrain import Terrain

LANE_OFFSETS = (2.6, -2.6, 4.5, -5, 6.5, 8.5, -9, 11, 14, 18)  # metres from the route, towards the view


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, landscape, animals, flags and birds to `builder`."""
    rng, route, side = builder.rng, builder.sample_route((50, 120)), builder.sample_option(-1, 1)
    heading = side * rng.uniform(0.2, np.pi - 0.2)
    builder.set_camera_region((30, 1.6), (0.8, 11), focus_distance=9, heading=heading, route=route)
    terrain = add_landscape(builder, route, clear_offset=21, half_length=8)
    _add_animals(builder, route, terrain, side)
    flags = [
        builder.animate_mesh(cloth.make_flag(builder, cloth.sample_fabric(builder, 1), 3.6), 1.4)
        for _ in range(2)
    ]
    flag_points = route.compute_points(np.arange(-40, 40, rng.uniform(7, 14)), 9.8 * side)
    flag_poses = make_pose(terrain.project_points(flag_points), rng.uniform(0, 7))
    if rng.random() < 0.4:
        builder.add_objects("flag", flags, flag_poses)
    birds = [builder.animate_mesh(creatures.make_winged_animal(MATTE), 3) for _ in range(3)]
    add_flock(builder, "bird", birds, count=int(rng.integers(1, 14)), depth=14, size=0.8, speed=5)
    add_small_objects(builder)


def _add_animals(builder: SceneBuilder, route: Route, terrain: Terrain, side: int) -> None:
    rng, herd_direction = builder.rng, builder.sample_option(-1, 1)
    herd_species = [creatures.sample_species(builder) for _ in range(rng.integers(1, 4))]
    materials = [builder.sample_material(species.pattern, 1.3, *species.colors) for species in herd_species]
    bodies = [creatures.make_quadruped(builder, *pair) for pair in zip(herd_species, materials, strict=True)]
    reversal_probability, mean_speed = builder.sample_option(0, 0, 0.4), rng.uniform(2, 7)
    for lane_offset in LANE_OFFSETS:
        index, speed = rng.integers(len(bodies)), mean_speed * rng.uniform(0.7, 1.3)
        direction = -herd_direction if rng.random() < reversal_probability else herd_direction
        gait_frequency = speed**0.6 / creatures.STRIDE_LENGTH / herd_species[index].leg_length
        animal = builder.animate_mesh(bodies[index], gait_frequency)
        spacing = 6 + 0.3 * abs(lane_offset)
        start_distances = np.arange(-38, 22, spacing)  # most are upstream, so that long clips stay populated
        count = len(start_distances)
        start_distances += rng.uniform(0, spacing - 2.5, count)
        distances = direction * (start_distances[:, None] + speed * builder.frame_times)
        offsets = side * (lane_offset + rng.uniform(-0.3, 0.3, (count, 1)))
        positions = terrain.project_points(route.compute_points(distances, offsets))
        yaws = distances / route.radius + (direction < 0) * np.pi
        poses = make_pose(positions, yaws, rng.uniform(0.7, 1.1, (count, 1)))
        builder.add_objects("animal", [animal], poses, is_present=builder.sample_actor_mask(count))
