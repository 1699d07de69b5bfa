"""A family in which balls bounce among spinning crates: longflow render bounce.py --clips 8"""

import numpy as np

from longflow.scenes import api


def populate_scene(builder: api.SceneBuilder) -> None:
    rng, times = builder.rng, builder.frame_times  # seeded per clip; seconds (frames,)

    # The [scene] factors choose the lens, the pitch and a path within this box.
    builder.set_camera_region(size=(3, 8), height_range=(1, 6), focus_distance=7, center=(-7, 0))
    floor = builder.sample_material("checks", tile_size=3)
    builder.add_environment("ground", api.make_boxes((0, 0, -1), (500, 500, 1), floor))
    builder.add_light((-2, 0, 5), power=800, color=(1, 0.8, 0.6))

    crate = api.make_boxes((0, 0, 0), (1, 1, 1), builder.sample_material("planks", tile_size=1))
    for position in rng.uniform((-2, -6, 0), (6, 6, 0), (8, 3)):
        yaws = builder.interpolate_keyframes({0: 0, 1: rng.uniform(-3, 3), 4: 0})
        builder.add_object("prop", crate, api.make_pose(position, yaws, scale=rng.uniform(0.6, 2)))

    rubber = api.Material("rubber", roughness=0.3, use_tint=True)
    ball = api.make_ellipsoid((0.6, 0.6, 0.6), rubber)
    for x, y, phase in rng.uniform(-4, 4, (12, 3)):
        heights = 0.3 + 2.5 * abs(np.sin(3 * times + phase))
        poses = api.make_pose(api.make_vectors(x, y, heights))  # (frames, 4, 4)
        builder.add_object("ball", ball, poses, tint=api.sample_color(rng))

    api.add_small_objects(builder)  # as many as the object_count factor
