"""Meshes for flying objects, each of about unit size and centered on the origin. Many are thin."""

from collections.abc import Callable

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_boxes,
    make_ellipsoid,
    make_rods,
    make_surface,
    make_tube,
    revolve_profile,
    smooth_polyline,
)
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_vectors
from longflow.scenes.materials import GLOSSY, MATTE, METAL, Material, sample_color
from longflow.scenes.props import furniture
from longflow.scenes.props.motion import add_flying_objects


def add_small_objects(builder: SceneBuilder, count: int | None = None) -> None:
    """Add small, fast and thin objects: `count` in view, by default the `object_count` factor."""
    materials = [
        builder.sample_material(pattern, 1, sample_color(builder.rng, (0, 0.9), (0.15, 1)))
        for pattern in ("stripes", "mottle")
    ]
    factories = (_make_ball, _make_stick, _make_sheet, _make_ball, _make_hoop, _make_cord)
    meshes = [
        factories[index](builder, builder.sample_option(*materials)) for index in builder.rng.permutation(6)
    ]
    focus_distance = builder.check_camera_region().focus_distance
    add_flying_objects(
        builder,
        "debris",
        meshes,
        builder.factors.object_count if count is None else count,
        depth_range=(0.25 * focus_distance, 0.7 * focus_distance),
        size_range=(0.012, 0.055),
        speed=0.8,
    )


def _make_ball(builder: SceneBuilder, material: Material) -> Mesh:
    return make_ellipsoid((0.7,) * 3, material, segments=4 + 4 * builder.detail_level)


def _make_stick(builder: SceneBuilder, material: Material) -> Mesh:
    return make_rods((-1.3, 0, 0), (1.3, 0, 0), builder.rng.uniform(0.02, 0.05), material)


def _make_sheet(_builder: SceneBuilder, material: Material) -> Mesh:
    return make_surface(make_vectors([[-0.5], [0.0], [0.5]], [-0.35, 0.35], [[0.15], [0.0], [0.1]]), material)


def _make_hoop(builder: SceneBuilder, material: Material) -> Mesh:
    path = make_circle_points(np.linspace(0, 2 * np.pi, 14 * builder.detail_level), 0.8)
    return make_tube(path, 0.04, material, segments=4)


def _make_cord(builder: SceneBuilder, material: Material) -> Mesh:
    x = np.linspace(-1.5, 1.5, 12 * builder.detail_level)
    path = make_vectors(x, 0, 0.25 * np.sin(3 * x - SHAPE_KEY_PHASES[:, None]))
    return builder.animate_mesh(make_tube(path, 0.03, material, segments=3), 2)


def make_party_balloon(builder: SceneBuilder) -> Mesh:
    """Make a balloon of a random color on a string."""
    profile = smooth_polyline([(0.01, -0.05), (0.16, 0.1), (0.24, 0.33), (0.13, 0.5), (0, 0.5)], 2)
    t = np.linspace(0, 1, 8)
    string = make_tube(make_vectors(0.03 * np.sin(7 * t), 0, -0.05 - 0.5 * t), 0.004, MATTE, segments=3)
    return merge_meshes(
        revolve_profile(profile, GLOSSY, sample_color(builder.rng, (0.6, 0.9), (0.8, 1))), string
    )


def _make_block(builder: SceneBuilder, material: Material) -> Mesh:
    size = builder.rng.uniform(0.25, 0.8, 3)
    return make_boxes((0, 0, -size[2] / 2), size, material)


def _make_pebble(builder: SceneBuilder, material: Material) -> Mesh:
    size, roundness = builder.rng.uniform(0.5, 0.85, 3), builder.sample_option(0.3, 1, 1)
    return make_ellipsoid(size, material, roundness=roundness, segments=8 + 8 * builder.detail_level)


def _make_torus_knot(builder: SceneBuilder, material: Material) -> Mesh:
    """Make a ring or a trefoil knot."""
    t = np.linspace(0, 2 * np.pi, 36 * builder.detail_level)
    turn_count, lobe_count = builder.sample_option((1, 0), (2, 3))
    path = make_circle_points(
        turn_count * t, 0.32 + 0.12 * np.cos(lobe_count * t), 0.12 * np.sin(lobe_count * t)
    )
    return make_tube(path, builder.rng.uniform(0.03, 0.08), material, segments=3 + 3 * builder.detail_level)


def _make_wheel(builder: SceneBuilder, material: Material) -> Mesh:
    rim_path = make_circle_points(np.linspace(0, 2 * np.pi, 24 * builder.detail_level), 0.5)
    spoke_indices = np.arange(18)
    spoke_starts = make_vectors(0, 0, 0.05 * (-1) ** spoke_indices)
    spokes = make_rods(spoke_starts, make_circle_points(spoke_indices * np.pi / 9, 0.5), 0.005, METAL)
    return merge_meshes(make_tube(rim_path, 0.03, material), spokes)


def _make_ladder(builder: SceneBuilder, material: Material) -> Mesh:
    rung_z = np.linspace(-0.6, 0.6, builder.rng.integers(5, 10))
    rails = make_rods(
        make_vectors([-0.15, 0.15], 0, -0.7), make_vectors([-0.15, 0.15], 0, 0.7), 0.018, material
    )
    rungs = make_rods(make_vectors(-0.15, 0, rung_z), make_vectors(0.15, 0, rung_z), 0.011, material)
    return merge_meshes(rails, rungs)


def _make_spring(builder: SceneBuilder, _material: Material) -> Mesh:
    z = np.linspace(-0.5, 0.5, 56 * builder.detail_level)
    color = sample_color(builder.rng, value=(0.8, 1))
    return make_tube(make_circle_points(38 * z, 0.17, z), 0.016, METAL, color, segments=4)


def _make_umbrella(builder: SceneBuilder, material: Material) -> Mesh:
    canopy_profile = smooth_polyline([(0.5, 0.15), (0.33, 0.38), (0, 0.42)], builder.detail_level)
    handle_path = smooth_polyline(
        [(0, 0, 0.48), (0, 0, -0.3), (0, 0, -0.48), (0.12, 0, -0.48), (0.12, 0, -0.38)]
    )
    canopy = revolve_profile(canopy_profile, material, segments=8)
    return merge_meshes(canopy, make_tube(handle_path, 0.011, GLOSSY, (0.2, 0.15, 0.1)))


def _make_ribbon(builder: SceneBuilder, material: Material) -> Mesh:
    x, v = np.meshgrid(np.linspace(-0.7, 0.7, 16 * builder.detail_level), np.linspace(-1, 1, 4))
    z = 0.1 * np.sin(8 * x + v - SHAPE_KEY_PHASES[:, None, None])
    half_width = builder.sample_option(0.06, 0.35)
    return builder.animate_mesh(make_surface(make_vectors(x, v * half_width, z), material), 1.2)


def _make_centered_chair(_builder: SceneBuilder, material: Material) -> Mesh:
    return furniture.make_chair(material).apply_translation(0, 0, -0.45)


def _make_centered_vase(builder: SceneBuilder, _material: Material) -> Mesh:
    return furniture.make_vase(builder).apply_transform(make_pose((0, 0, -0.45), scale=3))


# Blocks and pebbles are listed twice, which doubles their frequency.
MESH_FACTORIES: tuple[Callable[[SceneBuilder, Material], Mesh], ...] = (
    _make_block,
    _make_pebble,
    _make_torus_knot,
    _make_wheel,
    _make_ladder,
    _make_spring,
    _make_umbrella,
    _make_ribbon,
    _make_centered_chair,
    _make_centered_vase,
    _make_block,
    _make_pebble,
)
