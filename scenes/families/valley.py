"""The valley family: a flight over a river between hills, mountains or cliffs, with balloons and birds."""

import numpy as np

from longflow.scenes.api import (
    MATTE,
    Route,
    SceneBuilder,
    add_flock,
    add_small_objects,
    make_boxes,
    make_pose,
    make_vectors,
    merge_meshes,
    sample_color,
    scale_color,
)
from longflow.scenes.props import buildings, creatures, plants, vehicles
from longflow.scenes.props.landscape import BIOMES, Biome
from longflow.scenes.props.terrain import (
    HeightFunction,
    Terrain,
    add_merged_copies,
    make_boulder,
    sample_height_noise,
)
from longflow.scenes.shading.noise import mix_colors, smoothstep
from longflow.scenes.type_aliases import Array

TREE_LINE_HEIGHT, SNOW_LINE_HEIGHT = 170, 400  # metres above the river


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, terrain, forest, cabins, balloons and birds to `builder`."""
    rng, route, biome = (
        builder.rng,
        builder.sample_route((1200, 2400)),
        builder.sample_option(*BIOMES, BIOMES[1]),
    )
    builder.visibility_distance, builder.ambient_intensity = rng.uniform(4000, 9000), 0.15
    heading = rng.uniform(-1, 1) * builder.sample_option(0.6, 1.5, np.pi)
    builder.set_camera_region((360, 40), (18, 170), focus_distance=110, heading=heading, route=route)
    terrain = Terrain(builder, _sample_height_function(builder, route), 4, 4500, 48, half_length=80)
    _add_ground(builder, terrain, biome)
    _add_forest(builder, terrain, biome)
    _add_cabins(builder, terrain)
    _add_balloons(builder, terrain)
    birds = [builder.animate_mesh(creatures.make_winged_animal(MATTE), 2.5) for _ in range(3)]
    add_flock(builder, "bird", birds, count=int(rng.integers(2, 16)), depth=32, size=1.8, speed=9)
    add_small_objects(builder)


def _sample_height_function(builder: SceneBuilder, route: Route) -> HeightFunction:
    ridge_noise = sample_height_noise(builder, 11000, 0.5)
    hill_noise = sample_height_noise(builder, 700, 0.45)
    meander_noise = sample_height_noise(builder, 1500, 0.3)
    mean_height, peak_offset = builder.sample_option(
        (520, 1500), (520, 1500), (750, 1100), (140, 900), (170, 260)
    )
    peak_height = mean_height * builder.rng.uniform(0.8, 1.2)
    river_half_width = builder.sample_option(8, 8, 14, 40) * builder.rng.uniform(0.8, 1.5)

    def compute_height(x: Array, y: Array) -> Array:
        offsets = route.compute_offsets(x, y)
        bank_distances = abs(offsets + 22 * meander_noise(x, y)) - river_half_width
        ridges = (1.25 - 0.55 * abs(ridge_noise(x, y))).clip(min=0.1)
        hills = smoothstep(bank_distances, 0, 160) * (14 + 6 * hill_noise(x, y))
        mountains = peak_height * ridges * smoothstep(abs(offsets), 45, peak_offset)
        return np.asarray(4.5 * np.tanh(bank_distances / 22) + hills + mountains)

    return compute_height


def _add_ground(builder: SceneBuilder, terrain: Terrain, biome: Biome) -> None:
    z, slope = terrain.z, terrain.slope
    noise = sample_height_noise(builder, 500, 0.7)(terrain.x, terrain.y)
    rock_weight = smoothstep(slope + z / 500 + 0.08 * noise, 0.85, 1.2)
    snow_weight = smoothstep(z + 35 * noise - 130 * slope, SNOW_LINE_HEIGHT - 110, SNOW_LINE_HEIGHT - 70)
    colors = mix_colors(biome.grass_color, scale_color(biome.soil_color, 0.85), smoothstep(noise, -1, 1))
    colors = mix_colors((0.72, 0.68, 0.58), colors, smoothstep(z, 0.3, 1.6))
    colors = mix_colors(colors, biome.rock_color, rock_weight)
    colors = mix_colors(colors, (0.95, 0.96, 1), snow_weight)
    ground = terrain.make_mesh(builder.sample_material("turf", 22, (1, 1, 1), (0.8, 0.82, 0.76)), colors)
    mountain_material = builder.sample_material("rock", 260, (1, 1, 1), (0.78, 0.78, 0.78))
    builder.add_environment(
        "ground", ground.assign_material(mountain_material, ground.vertices[0, :, 2] > 60)
    )
    water_color = sample_color(
        builder.rng, (0.35, 0.8), (0.3, 0.6), builder.sample_option((0.45, 0.62), (0.1, 0.55))
    )
    water = builder.sample_material("mottle", 30, water_color, roughness=0.1)
    builder.add_environment("river", make_boxes((0, 0, -20), (20000, 20000, 20), water))
    stone = builder.sample_material("rock", 1, biome.rock_color)
    boulders = [make_boulder(builder, stone) for _ in range(2)]
    builder.scatter_objects("boulder", boulders, terrain.sample_poses(30, (10, 220), (1.5, 6)))


def _add_forest(builder: SceneBuilder, terrain: Terrain, biome: Biome) -> None:
    forest_noise, conifer_color = sample_height_noise(builder, 900), scale_color(biome.leaf_color, 0.9)

    def filter_forest_poses(poses: Array) -> Array:
        x, y, z = poses[:, :3, 3].T
        return np.asarray(poses[(z > 1.5) & (z < TREE_LINE_HEIGHT) & (forest_noise(x, y) > -0.45)])

    conifers = [plants.make_conifer(builder, conifer_color, 70) for _ in range(3)]
    builder.scatter_objects(
        "fir",
        conifers,
        filter_forest_poses(terrain.sample_poses(250 * biome.vegetation, (10, 260), (10, 19))),
    )
    distant_poses = filter_forest_poses(terrain.sample_poses(1300 * biome.vegetation, (240, 1100), (13, 23)))
    distant_conifer = plants.make_conifer(builder, conifer_color, 7)
    add_merged_copies(builder, "forest", distant_conifer, distant_poses)
    bark = builder.sample_material("bark", 1, (0.5, 0.45, 0.4))
    trees = [
        plants.make_broadleaf_tree(builder, bark, plants.sample_foliage_color(builder), (4, 4, 3.8), 2)
        for _ in range(2)
    ]
    builder.scatter_objects(
        "tree", trees, filter_forest_poses(terrain.sample_poses(14 * biome.vegetation, (20, 220)))
    )


def _add_cabins(builder: SceneBuilder, terrain: Terrain) -> None:
    wall_material = builder.sample_material("planks", 4, (0.9, 0.85, 0.76))
    roof_material = builder.sample_material("tiles", 3, (0.66, 0.3, 0.22))
    cabin = merge_meshes(
        make_boxes((0, 0, -2), (9, 6, 5.5), wall_material),
        make_boxes(make_vectors([-2.8, 0, 2.8], 0, 1.3), (1.1, 6.1, 1.3), MATTE, (0.16, 0.2, 0.25)),
        buildings.make_roof(roof_material, wall_material, 9.4, 7.2, 2.8).apply_translation(0, 0, 3.4),
    )
    poses = terrain.sample_poses(builder.sample_option(0, 8, 40), (30, 380), (0.8, 1.2))
    builder.scatter_objects("cabin", [cabin], poses[(poses[:, 2, 3] > 2) & (poses[:, 2, 3] < 25)])


def _add_balloons(builder: SceneBuilder, terrain: Terrain) -> None:
    rng, times = builder.rng, builder.frame_times
    positions = terrain.sample_poses(builder.sample_option(0, 2, 7), (70, 420))[:, :3, 3]
    count = len(positions)
    positions[:, 1] += 55 * np.sign(positions[:, 1])  # clear of the camera's region
    positions[:, 2] = terrain.project_points(positions)[:, 2].clip(min=0) + rng.uniform(32, 90, count)
    displacement = rng.uniform(-1, 1, (count, 1, 3)) * (40, 10, 8) * np.sin(times / 10)[:, None]
    poses = make_pose(positions[:, None] + displacement, rng.normal(size=(count, 1)) * 0.15 * times, 19)
    balloons = [vehicles.make_hot_air_balloon(builder) for _ in range(3)]
    builder.add_objects("hot-air balloon", balloons, poses, is_present=builder.sample_actor_mask(count))
