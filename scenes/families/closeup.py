"""The closeup family: people and animals near the camera, with fast limbs, hands and thrown objects."""

import numpy as np

from longflow.scenes.api import (
    Route,
    SceneBuilder,
    add_small_objects,
    make_circle_points,
    make_pose,
    make_rotation,
    make_vectors,
)
from longflow.scenes.props import cloth, creatures, figures, small_objects
from longflow.scenes.props.landscape import add_arena, add_landscape
from longflow.scenes.type_aliases import Array

GRAVITY = 9.81  # m/s^2


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, a backdrop, a subject at the origin, others behind it and thrown objects."""
    rng, heading = builder.rng, builder.rng.uniform(-np.pi, np.pi)
    is_animal = rng.random() < 0.27
    distance = rng.uniform(2.8, 4) if is_animal else rng.uniform(1.9, 2.9)
    target_height = (0.7 if is_animal else 1.1) + 0.35 * builder.factors.camera_height**0.5
    target = make_circle_points(heading + np.pi / 2, distance * rng.uniform(-0.2, 0.2), target_height)
    builder.aim_camera(target, distance, heading)
    if rng.random() < 0.5:
        add_arena(builder, rng.uniform(9, 14))
    else:
        add_landscape(builder, Route(), clear_offset=8)
    count = int(rng.integers(2, 6))
    # The others are on the far side of the subject, where the camera never goes.
    positions = make_circle_points(
        heading + rng.permutation(np.linspace(-0.9, 0.9, 5))[:count], rng.uniform(2, 5, count)
    )
    positions[0] = 0
    for index, is_present in enumerate(builder.sample_actor_mask(count)):
        facing = heading + np.pi + rng.normal() * 0.9
        if is_animal if index == 0 else rng.random() < 0.2:
            _add_animal(
                builder, positions[index], heading + builder.sample_option(-1, 1) * np.pi / 2, is_present
            )
        else:
            _add_person(builder, positions[index], facing, is_present)
    _add_thrown_objects(builder, heading)
    add_small_objects(builder)


def _add_person(builder: SceneBuilder, position: Array, facing: float, is_present: bool) -> None:
    rng, times = builder.rng, builder.frame_times
    frequency = rng.uniform(0.7, 2.2)
    figure = builder.animate_mesh(figures.make_figure(builder), frequency)
    sway = make_circle_points(rng.uniform(0, 7) + rng.uniform(-3, 3) * times, 0.12)
    sway[:, 2] = builder.sample_option(0, 0, 0.3) * abs(np.sin(np.pi * frequency * times + rng.uniform(0, 7)))
    poses = make_pose(position + sway, facing + builder.sample_option(0, 0, 1) * rng.uniform(-5, 5) * times)
    builder.add_objects("person", [figure], poses[None], is_present=[is_present])


def _add_animal(builder: SceneBuilder, position: Array, facing: float, is_present: bool) -> None:
    """Add an animal that gallops on a circle through `position`, which curves away from the camera."""
    rng, species = builder.rng, creatures.sample_species(builder)
    material = builder.sample_material(species.pattern, 1.3, *species.colors)
    body = creatures.make_quadruped(builder, species, material, swing=rng.uniform(0.5, 0.75))
    speed, scale = rng.uniform(1, 3.5), rng.uniform(0.7, 1) / max(species.leg_length, 1) ** 0.8
    animal = builder.animate_mesh(body, rng.uniform(1.5, 2.8))
    route = Route(-2.5 * np.sign(np.sin(facing - builder.camera_region.start_yaw)))
    poses = route.compute_poses(speed * builder.frame_times - 0.3) @ make_pose(scale=scale)
    builder.add_objects(
        "animal", [animal], (make_pose(position, facing) @ poses)[None], is_present=[is_present]
    )


def _add_thrown_objects(builder: SceneBuilder, heading: float) -> None:
    """Add objects that fly back and forth on parabolas, just in front of the subject and past it."""
    rng, count = builder.rng, int(builder.rng.integers(2, 6))
    material = cloth.sample_fabric(builder, 1)
    meshes = [builder.sample_option(*small_objects.MESH_FACTORIES)(builder, material) for _ in range(count)]
    durations = rng.uniform(0.35, 0.8, (count, 1))  # seconds per throw
    throws = builder.frame_times / durations + rng.uniform(0, 2, (count, 1))
    fractions = abs(throws % 2 - 1)
    heights = rng.uniform(0.7, 1.3, (count, 1)) + GRAVITY / 2 * durations**2 * fractions * (1 - fractions)
    lateral_offsets = rng.uniform(0.3, 1.4, (count, 1)) * (2 * fractions - 1)
    positions = make_vectors(rng.uniform(-0.6, 0.2, (count, 1)), lateral_offsets, heights)
    poses = make_pose(positions, rng.uniform(0, 7, (count, 1)), rng.uniform(0.1, 0.3, (count, 1)))
    spins = make_rotation(
        0, rng.uniform(-14, 14, (count, 1)) * builder.frame_times + rng.uniform(0, 7, (count, 1))
    )
    builder.add_objects(
        "prop", meshes, make_pose(yaw=heading) @ poses @ spins, is_present=builder.sample_actor_mask(count)
    )
