"""Backdrops around the origin: open landscapes in several biomes, and paved arenas."""

from dataclasses import dataclass

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import merge_meshes
from longflow.scenes.geometry.primitives import make_boxes, make_rods, revolve_profile
from longflow.scenes.geometry.route import Route
from longflow.scenes.geometry.transforms import UP, make_circle_points, make_pose
from longflow.scenes.materials import MATTE, Material, sample_color
from longflow.scenes.props import plants
from longflow.scenes.props.terrain import Terrain, add_merged_copies, make_boulder, sample_height_noise
from longflow.scenes.shading.noise import mix_colors, smoothstep
from longflow.scenes.type_aliases import Array, Color


@dataclass(frozen=True)
class Biome:
    """The colors and the vegetation of a landscape."""

    grass_color: Color
    soil_color: Color
    rock_color: Color
    leaf_color: Color
    ground_pattern: str
    tree_type: str  # acacia, broadleaf or conifer
    vegetation: float  # relative density


BIOMES = (
    Biome(
        (0.8, 0.68, 0.38), (0.68, 0.48, 0.32), (0.66, 0.58, 0.5), (0.42, 0.52, 0.22), "turf", "acacia", 0.7
    ),
    Biome(
        (0.42, 0.6, 0.24), (0.5, 0.52, 0.28), (0.55, 0.54, 0.52), (0.36, 0.54, 0.2), "turf", "broadleaf", 1
    ),
    Biome(
        (0.88, 0.72, 0.48), (0.8, 0.58, 0.36), (0.76, 0.46, 0.3), (0.5, 0.52, 0.3), "bands", "acacia", 0.12
    ),
    Biome(
        (0.9, 0.93, 0.98), (0.74, 0.8, 0.88), (0.42, 0.43, 0.47), (0.25, 0.38, 0.3), "mottle", "conifer", 0.5
    ),
    Biome(
        (0.62, 0.54, 0.26), (0.5, 0.33, 0.2), (0.5, 0.47, 0.45), (0.86, 0.46, 0.14), "turf", "broadleaf", 1
    ),
    Biome(
        (0.36, 0.42, 0.24), (0.24, 0.23, 0.24), (0.3, 0.28, 0.29), (0.3, 0.42, 0.22), "rock", "conifer", 0.35
    ),
    Biome(
        (0.45, 0.58, 0.27), (0.52, 0.44, 0.34), (0.56, 0.55, 0.54), (0.27, 0.42, 0.25), "turf", "conifer", 1
    ),
    Biome(
        (0.72, 0.42, 0.26),
        (0.62, 0.3, 0.2),
        (0.66, 0.36, 0.26),
        (0.48, 0.55, 0.34),
        "asphalt",
        "acacia",
        0.25,
    ),
)


def add_landscape(
    builder: SceneBuilder,
    route: Route,
    clear_offset: float,
    half_length: float = 0.0,
    road_offset: float = 0.0,
) -> Terrain:
    """Add a plain with vegetation and rocks, surrounded by hills, and return its terrain.

    Within `clear_offset` metres of `route` there is nothing tall, and within `road_offset` only flat ground.
    """
    rng, biome = builder.rng, builder.sample_option(*BIOMES)
    builder.visibility_distance, builder.ambient_intensity = rng.uniform(1200, 4000), 0.12
    ground_noise, hill_noise = sample_height_noise(builder, 90), sample_height_noise(builder, 3000)
    hill_height, hill_distance = 15 * 16 ** rng.random(), rng.uniform(400, 1000)

    def compute_height(x: Array, y: Array) -> Array:
        offsets = abs(route.compute_offsets(x, y))
        hills = smoothstep(offsets, 110, hill_distance) * hill_height * (1 + 0.7 * hill_noise(x, y))
        return np.asarray(hills + (0 if road_offset else 0.12) * np.tanh(ground_noise(x, y)) - 0.05)

    def filter_poses(poses: Array, min_offset: float) -> Array:
        return np.asarray(poses[abs(route.compute_offsets(poses[:, 0, 3], poses[:, 1, 3])) >= min_offset])

    terrain = Terrain(builder, compute_height, 1, 1800, 32, half_length)
    noise = sample_height_noise(builder, 60, 0.7)(terrain.x, terrain.y)
    colors = mix_colors(biome.soil_color, biome.grass_color, smoothstep(noise, -1.2, 0.2))
    colors = mix_colors(colors, biome.rock_color, smoothstep(terrain.z, 5, 90))
    ground_material = builder.sample_material(biome.ground_pattern, 3, (1, 1, 1), (0.8, 0.8, 0.76))
    builder.add_environment("ground", terrain.make_mesh(ground_material, colors))
    density = biome.vegetation * rng.uniform(0.6, 1.2)
    tuft_poses = terrain.sample_poses(480 * density, (0.5, 40), (0.12, rng.uniform(0.25, 0.6)))
    tuft = plants.make_grass_tuft(builder, biome.grass_color)
    add_merged_copies(builder, "grass", tuft, filter_poses(tuft_poses, road_offset))
    bark = builder.sample_material("bark", 1, (0.42, 0.34, 0.27))
    if biome.tree_type == "conifer":
        trees = [plants.make_conifer(builder, biome.leaf_color, 90).apply_transform(make_pose(scale=11))]
    else:
        crown = ((4, 4, 0.9), 4.8) if biome.tree_type == "acacia" else ((3, 3, 3), 2.2)
        trees = [plants.make_broadleaf_tree(builder, bark, biome.leaf_color, *crown) for _ in range(2)]
    tree_count = density * (45 if biome.tree_type == "conifer" else 13)
    tree_poses = terrain.sample_poses(tree_count, (clear_offset, rng.uniform(60, 150)))
    builder.scatter_objects("tree", trees, filter_poses(tree_poses, clear_offset))
    stone = builder.sample_material("rock", 1, biome.rock_color)
    boulders = [make_boulder(builder, stone)]
    stone_poses = terrain.sample_poses(rng.uniform(4, 24), (1, 30), (0.1, 0.45))
    builder.scatter_objects("stone", boulders, filter_poses(stone_poses, road_offset))
    boulder_poses = terrain.sample_poses(rng.uniform(2, 12), (clear_offset, 110), (1.5, rng.uniform(3, 12)))
    builder.scatter_objects("boulder", boulders, filter_poses(boulder_poses, clear_offset + 7))
    return terrain


def add_arena(builder: SceneBuilder, radius: float) -> None:
    """Add a paved floor, and columns, blocks, poles or walls from `radius` metres outwards."""
    rng, hue = builder.rng, builder.sample_option((0.02, 0.15), (0, 1))
    builder.ambient_intensity = 0.22

    def sample_surface(tile_size: float, *patterns: str) -> Material:
        color = sample_color(rng, (0.05, 0.55), (0.4, 0.92), hue)
        return builder.sample_material(builder.sample_option(*patterns), tile_size, color)

    floor = sample_surface(
        radius * rng.uniform(0.2, 0.45), "tiles", "checks", "ornament", "planks", "marble", "asphalt"
    )
    builder.add_environment("ground", make_boxes((0, 0, -1), (3000, 3000, 1), floor))
    stone = sample_surface(2.5, "marble", "bricks", "rock")
    wall = sample_surface(4, "bricks", "collage", "tiles", "planks", "stripes", "plaid")
    style, height = (
        builder.sample_option("colonnade", "blocks", "poles", "walls"),
        radius * rng.uniform(0.3, 0.7),
    )
    count = int(rng.integers(4, 9)) if style == "walls" else round(radius * rng.uniform(1.2, 2))
    angles, spacing = np.arange(count) * 2 * np.pi / count + rng.random(), 2 * radius * np.tan(np.pi / count)
    poses = make_pose(make_circle_points(angles, radius), angles)
    if style == "colonnade":
        segment = merge_meshes(
            revolve_profile([(0.55, 0.5), (0.52, 0.4 * height), (0.42, height - 0.5), (0.7, height)], stone),
            make_boxes([(0, 0, 0), (0, 0, height)], [(1.4, 1.4, 0.5), (1.5, 1.5, 0.3)], stone),
            make_boxes((0, 0, height + 0.3), (1.1, 0.97 * spacing, 1), stone),
            make_boxes((0.25 * radius, 0, 0), (0.6, 1.25 * spacing, 0.3 * height), wall),
        )
        builder.add_objects("column", [segment], poses)
    elif style == "walls":
        pilasters = make_boxes(
            np.outer(np.linspace(-0.45, 0.45, 5), (0, spacing, 0)), (0.5, 0.5, 1.05 * height), stone
        )
        builder.add_objects(
            "wall", [merge_meshes(make_boxes((0.2, 0, 0), (0.4, spacing, height), wall), pilasters)], poses
        )
    else:
        count *= 3
        positions = make_circle_points(rng.uniform(0, 7, count), radius * rng.uniform(1.15, 3, count))
        poses = make_pose(positions, rng.uniform(0, 7, count), rng.uniform(0.5, 1.3, count))
        if style == "blocks":
            sizes = rng.uniform((0.1, 0.1, 0.2), (0.3, 0.3, 1.6), (4, 3)) * radius
            blocks = [
                make_boxes((0, 0, 0), size, (wall, stone)[index % 2]) for index, size in enumerate(sizes)
            ]
            builder.add_objects("building", blocks, poses)
        else:
            tips = rng.normal(size=(3, 3, 3)) * 0.15 * height + 2.5 * height * UP
            poles = [
                make_rods((0, 0, 0), ends, 0.006 * radius, MATTE, sample_color(rng, hue=hue)) for ends in tips
            ]
            builder.add_objects("pole", poles, poses)
