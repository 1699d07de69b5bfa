"""The reef family: a dive over a coral reef, with schools of fish and swaying kelp."""

from dataclasses import replace

import numpy as np

from longflow.scenes.api import (
    Material,
    Mesh,
    SceneBuilder,
    add_flock,
    add_small_objects,
    make_circle_points,
    make_ellipsoid,
    make_pose,
    make_rods,
    make_rotation,
    make_tube,
    merge_meshes,
    revolve_profile,
    sample_color,
)
from longflow.scenes.geometry.transforms import UP, normalize_vectors
from longflow.scenes.props import creatures, plants
from longflow.scenes.props.terrain import Terrain, add_merged_copies, make_boulder, sample_height_noise
from longflow.scenes.shading.noise import smoothstep
from longflow.scenes.type_aliases import Array

# Linear RGB towards the surface and towards the horizon: tropical, lagoon, deep, temperate and murky.
WATER_COLORS = (
    ((0.12, 0.62, 0.85), (0.01, 0.26, 0.45)),
    ((0.35, 0.85, 0.85), (0.06, 0.46, 0.48)),
    ((0.04, 0.25, 0.7), (0.004, 0.045, 0.22)),
    ((0.25, 0.65, 0.45), (0.02, 0.2, 0.16)),
    ((0.45, 0.55, 0.35), (0.11, 0.17, 0.1)),
)


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, underwater lighting, seabed, corals and fish to `builder`."""
    rng, route = builder.rng, builder.sample_route((25, 50))
    heading = rng.uniform(-1, 1) * builder.sample_option(0.8, np.pi)
    builder.set_camera_region((16, 2), (1, 5), focus_distance=5, heading=heading, route=route)
    _set_underwater_lighting(builder)
    mound_noise, mound_height = sample_height_noise(builder, 40), builder.sample_option(0.4, 1.3, 1.3, 3.5)

    def compute_height(x: Array, y: Array) -> Array:
        amplitude = 0.25 + mound_height * smoothstep(abs(route.compute_offsets(x, y)), 2, 9)
        return np.asarray(amplitude * (np.tanh(mound_noise(x, y)) + 0.5))

    terrain = Terrain(builder, compute_height, 0.4, 150, 28, half_length=4)
    sand_color = sample_color(rng, (0.05, 0.3), (0.6, 1), (0.06, 0.16))
    sand = builder.sample_material(
        builder.sample_option("caustics", "caustics", "bands", "rock"), 3.5, sand_color
    )
    builder.add_environment("sand", terrain.make_mesh(sand))
    coral_count, kelp_count = builder.sample_option((110, 4), (80, 16), (25, 45), (20, 5))
    _add_rocks_and_corals(builder, terrain, coral_count)
    _add_vegetation(builder, terrain, kelp_count)
    _add_fish(builder)
    add_small_objects(builder)


def _set_underwater_lighting(builder: SceneBuilder) -> None:
    daylight = builder.daylight
    gain = 2**builder.factors.exposure * daylight.brightness**2
    zenith_color, horizon_color = np.array(builder.sample_option(WATER_COLORS[0], *WATER_COLORS))
    builder.daylight = replace(
        daylight,
        sun_direction=normalize_vectors(daylight.sun_direction + UP),  # refraction makes it steeper
        sun_irradiance=(3.2 + 1.2 * zenith_color) * gain * (1 - 0.35 * daylight.cloud_cover**2),
        zenith_color=zenith_color * gain,
        horizon_color=horizon_color * gain,
        cloud_cover=-1,
    )
    builder.visibility_distance, builder.ambient_intensity = builder.rng.uniform(12, 30), 0.13
    builder.is_outdoors = False


def _add_rocks_and_corals(builder: SceneBuilder, terrain: Terrain, coral_count: int) -> None:
    spotted_material = replace(
        builder.sample_material("spots", 0.25, (1, 1, 1), (0.78, 0.74, 0.74)), use_tint=True
    )
    banded_material = replace(
        builder.sample_material("bands", 0.35, (1, 1, 1), (0.6, 0.56, 0.56)), use_tint=True
    )
    stone = builder.sample_material("rock", 0.8, (0.66, 0.58, 0.52), (0.42, 0.42, 0.34))
    rocks = [make_boulder(builder, stone) for _ in range(3)]
    builder.scatter_objects(
        "rock", rocks, terrain.sample_poses(32, (1.5, 24), (0.4, builder.rng.uniform(1, 3)))
    )
    corals = [
        _make_branching_coral(builder, spotted_material, 1),
        make_ellipsoid((0.8, 0.7, 0.7), banded_material, segments=6 + 6 * builder.detail_level),
        _make_tube_sponge(builder, spotted_material),
        _make_branching_coral(builder, spotted_material, 0.08),
        _make_plate_coral(builder, banded_material),
    ]
    poses = terrain.sample_poses(coral_count, (0.8, 15), (0.5, 1.35))
    tints = builder.sample_colors(
        len(poses),
        (0.4, 0.85),
        (0.9, 1),
        builder.sample_option((0.7, 1.17), (0.7, 1.17), (0.05, 0.2), (0.5, 0.9)),
    )
    builder.scatter_objects("coral", corals, poses, tints)


def _add_vegetation(builder: SceneBuilder, terrain: Terrain, kelp_count: int) -> None:
    kelp_material = builder.sample_material("mottle", 0.4, (0.55, 0.62, 0.2), (0.3, 0.45, 0.16))
    kelp_meshes = [builder.animate_mesh(plants.make_kelp(builder, kelp_material), 0.35) for _ in range(3)]
    builder.scatter_objects(
        "kelp", kelp_meshes, terrain.sample_poses(kelp_count, (2, 16), (1, 3 + kelp_count / 15))
    )
    tuft = plants.make_grass_tuft(builder, (0.4, 0.58, 0.3), 10)
    add_merged_copies(builder, "sea grass", tuft, terrain.sample_poses(130, (0.5, 14), (0.12, 0.35)))


def _add_fish(builder: SceneBuilder) -> None:
    rng = builder.rng
    for depth, count, size in ((2.5, 10, 0.32), (4.5, 30, 0.3), (7, 55, 0.32)):
        primary_color = tuple(builder.sample_colors(1, (0.7, 1), (0.9, 1), (0.55, 1.17))[0])
        secondary_color = builder.sample_option((1, 1, 0.95), (0.1, 0.1, 0.2), (1, 0.85, 0.2))
        pattern = builder.sample_option("bands", "bands", "spots")
        material = builder.sample_material(pattern, rng.uniform(1.5, 4), primary_color, secondary_color, 0.4)
        fish = creatures.make_fish(builder, material, rng.uniform(0.25, 0.55))
        meshes = [builder.animate_mesh(fish, 2.2) for _ in range(2)]
        add_flock(
            builder,
            "fish",
            meshes,
            int(rng.integers(1, count)),
            depth,
            size * rng.uniform(0.7, 1.6),
            rng.uniform(0.4, 1.8),
        )
    ray_material = builder.sample_material("spots", 0.5, (0.25, 0.3, 0.36), (0.7, 0.75, 0.8))
    ray = creatures.make_winged_animal(ray_material, chord=0.55, flap_amplitude=0.16)
    add_flock(builder, "ray", [builder.animate_mesh(ray, 0.5)], count=2, depth=8, size=2, speed=1)


def _make_branching_coral(builder: SceneBuilder, material: Material, y_scale: float) -> Mesh:
    """Make staghorn coral or, with a small `y_scale`, a sea fan."""
    rng, tips, directions, parts = builder.spawn_rng(), -0.1 * UP[None], UP[None], []
    for level in range(3 + builder.detail_level):
        branching_factor = 4 if level == 0 else 2
        roots = np.repeat(tips, branching_factor, axis=0)
        perturbations = rng.normal(size=roots.shape) * (0.55, 0.55 * y_scale, 0.2)
        directions = normalize_vectors(
            np.repeat(directions, branching_factor, axis=0) + perturbations + 0.15 * UP
        )
        tips = roots + directions * 0.34 * 0.76**level
        parts.append(make_rods(roots, tips, 0.03 * 0.72**level, material, (0.75 + 0.07 * level,) * 3))
    return merge_meshes(*parts)


def _make_tube_sponge(builder: SceneBuilder, material: Material) -> Mesh:
    tubes, segments = [], 4 + 3 * builder.detail_level
    for index, height in enumerate(builder.rng.uniform(0.4, 0.95, 5)):
        path = make_circle_points(
            1.3 * index, np.array([0.05, 0.15, 0.21, 0.23]), np.array([-0.1, 0.35, 0.8, 1]) * height
        )
        tubes.append(make_tube(path, [0.04, 0.075, 0.085, 0.06], material, segments=segments))
    return merge_meshes(*tubes)


def _make_plate_coral(builder: SceneBuilder, material: Material) -> Mesh:
    profile = [(0.05, -0.3), (0.1, 0), (0.4, 0.1), (0, 0.06)]
    plate = revolve_profile(profile, material, segments=6 + 6 * builder.detail_level)
    levels = np.arange(4)
    poses = make_pose(make_circle_points(2.4 * levels, 0.2, 0.1 + 0.13 * levels), levels, 1 - 0.13 * levels)
    return plate.make_copies(poses @ make_rotation(0, 0.15))
