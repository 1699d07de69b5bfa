"""The clutter family: spinning objects of every shape, in the air above a paved arena."""

import numpy as np

from longflow.scenes.api import (
    PATTERNS,
    Material,
    SceneBuilder,
    add_flying_objects,
    add_small_objects,
    sample_color,
)
from longflow.scenes.props import small_objects
from longflow.scenes.props.landscape import add_arena

SMALL_OBJECT_PERIOD = 6  # one object in this many is small and fast


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, the arena and the flying objects to `builder`."""
    rng = builder.rng
    builder.set_camera_region((12, 12), (2.2, 10), focus_distance=7, heading=rng.uniform(-np.pi, np.pi))
    add_arena(builder, rng.uniform(14, 22))
    hue = rng.random() + np.array([0, builder.sample_option(0.15, 1, 1)])
    materials = [_sample_object_material(builder, (hue[0], hue[1])) for _ in range(10)]
    factory_indices = rng.permutation(len(small_objects.MESH_FACTORIES))[: rng.integers(4, 13)]
    meshes = [
        small_objects.MESH_FACTORIES[index](builder, builder.sample_option(*materials))
        for index in np.resize(factory_indices, 20)
    ]
    small_count = builder.factors.object_count // SMALL_OBJECT_PERIOD
    count = builder.factors.object_count - small_count
    add_flying_objects(builder, "prop", meshes, count, (4, 15), (0.05, rng.uniform(0.13, 0.22)), speed=0.13)
    add_small_objects(builder, small_count)


def _sample_object_material(builder: SceneBuilder, hue: tuple[float, float]) -> Material:
    rng = builder.rng
    pattern, tile_size = builder.sample_option(*PATTERNS), rng.uniform(0.6, 1.5)
    primary_color = sample_color(rng, (0.5, 0.95), (0.8, 1), hue)
    secondary_color = sample_color(
        rng, builder.sample_option((0, 0.15), (0.4, 0.9)), builder.sample_option((0.85, 1), (0.3, 1))
    )
    roughness = builder.sample_option(1, 1, 0.3)
    return builder.sample_material(pattern, tile_size, primary_color, secondary_color, roughness)
