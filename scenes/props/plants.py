"""Trees, grass, potted plants and kelp. Leaves are opaque polygons, so each pixel has one surface."""

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_polygons,
    make_surface,
    make_tube,
    revolve_profile,
    smooth_polyline,
)
from longflow.scenes.geometry.transforms import (
    UP,
    make_circle_points,
    make_pose,
    make_vectors,
    normalize_vectors,
)
from longflow.scenes.materials import GLOSSY, MATTE, Material, sample_color
from longflow.scenes.type_aliases import Array, Color

LEAF_CLUSTER_COUNT = 26


def sample_foliage_color(builder: SceneBuilder) -> Color:
    """Sample a summer, spring, autumn or blossom color."""
    return builder.sample_option(
        (0.4, 0.56, 0.2), (0.36, 0.52, 0.22), (0.55, 0.66, 0.24), (0.88, 0.58, 0.18), (0.95, 0.72, 0.78)
    )


def make_broadleaf_tree(
    builder: SceneBuilder,
    bark_material: Material,
    leaf_color: Color,
    crown_radii: ArrayLike,
    trunk_height: float,
) -> Mesh:
    """Make a tree whose ellipsoidal crown, with `crown_radii` (3,), starts `trunk_height` metres up."""
    rng, radii, detail_level = builder.spawn_rng(), np.asarray(crown_radii), builder.detail_level
    directions = normalize_vectors(rng.normal(size=(LEAF_CLUSTER_COUNT, 3)))
    cluster_centers = directions * rng.uniform(0.55, 1, (LEAF_CLUSTER_COUNT, 1)) * radii
    cluster_centers += UP * (trunk_height + radii[2])
    trunk_radius = 0.055 * radii[0]
    trunk_top = UP * trunk_height * 0.7 + rng.normal(size=3) * trunk_radius
    trunk_path = [-UP * 0.4, UP * 0.1 * trunk_height, trunk_top]
    trunk_radii = np.array([1.6, 1.05, 0.9]) * trunk_radius
    parts = [make_tube(trunk_path, trunk_radii, bark_material, segments=5 + detail_level)]
    for tip in cluster_centers[: 3 + 3 * detail_level]:
        path = smooth_polyline([0.8 * trunk_top, trunk_top + (tip - trunk_top) * (0.25, 0.25, 0.55), tip])
        branch_radii = np.linspace(0.65, 0.1, len(path)) * trunk_radius
        parts.append(make_tube(path, branch_radii, bark_material, segments=3 + detail_level))
    cluster_colors = np.array(leaf_color) * rng.uniform(0.8, 1.15, (LEAF_CLUSTER_COUNT, 1))
    cluster_colors *= rng.uniform(0.93, 1.07, (LEAF_CLUSTER_COUNT, 3))
    leaf_count, leaf_size = round(420 * detail_level**2.5), 0.16 * radii[0] / detail_level**1.2
    cluster_indices = rng.integers(LEAF_CLUSTER_COUNT, size=leaf_count)
    offsets = normalize_vectors(rng.normal(size=(leaf_count, 3))) * rng.random((leaf_count, 1)) ** 0.5
    leaf_centers = cluster_centers[cluster_indices] + offsets * 0.4 * radii
    return merge_meshes(*parts, _make_leaves(rng, leaf_centers, leaf_size, cluster_colors[cluster_indices]))


def _make_leaves(rng: np.random.Generator, centers: Array, size: float, colors: Array) -> Mesh:
    long_axis, short_axis = normalize_vectors(rng.normal(size=(2, len(centers), 3)) * (1, 1, 0.6)) * size
    projection = long_axis * (long_axis * short_axis).sum(axis=1, keepdims=True) / size**2
    short_axis = 0.55 * size * normalize_vectors(short_axis - projection)
    offsets = [-long_axis, short_axis - 0.2 * long_axis, long_axis, -short_axis - 0.2 * long_axis]
    corners = centers[:, None] + np.stack(offsets, axis=1)
    return make_polygons(corners, MATTE, colors * rng.uniform(0.85, 1.15, (len(centers), 1)))


def make_conifer(builder: SceneBuilder, color: Color, base_branch_count: int) -> Mesh:
    """Make a conifer of unit height: tiers of triangular branches around a dark cone.

    `base_branch_count` applies at detail level 1. Below 50, for distant trees, the trunk is omitted.
    """
    rng, branch_count = builder.spawn_rng(), base_branch_count * builder.detail_level**2
    heights = 1 - rng.random(branch_count) ** 0.65
    angles = np.arange(branch_count) * 2.4  # the golden angle
    sizes = np.minimum(1.5 / branch_count**0.5, 0.3) * (1 - 0.6 * heights)
    radii = 0.22 * (1.03 - heights) * (1 - 0.45 * (heights * 9 % 1)) * rng.uniform(0.8, 1.15, branch_count)
    tips = make_circle_points(angles, radii, 0.08 + 0.88 * heights)
    roots = make_circle_points(angles, np.maximum(radii - 0.8 * sizes, 0), tips[:, 2] + 0.7 * sizes)
    half_edges = make_circle_points(
        angles + np.pi / 2, 0.33 * sizes, rng.normal(size=branch_count) * 0.1 * sizes
    )
    colors = np.array(color) * rng.uniform(0.8, 1.25, (branch_count, 1))
    trunk_profile = [(0.012, -0.1), (0.012, 0.14)] if base_branch_count >= 50 else []
    cone = revolve_profile([*trunk_profile, (0.13, 0.12), (0, 1)], MATTE, color, 5)
    branches = make_polygons(np.stack([roots - half_edges, roots + half_edges, tips], axis=1), MATTE, colors)
    return merge_meshes(cone.multiply_colors(0.7), branches)


def make_grass_tuft(builder: SceneBuilder, color: Color, base_blade_count: int = 16) -> Mesh:
    """Make a tuft of about unit height, with `base_blade_count` blades per detail level."""
    rng, blade_count = builder.spawn_rng(), base_blade_count * builder.detail_level
    angles = rng.uniform(0, 7, blade_count)
    roots = make_circle_points(angles, rng.uniform(0, 0.5, blade_count), -0.05)
    half_edges = make_circle_points(angles + rng.uniform(1, 2, blade_count), 0.04 / builder.detail_level)
    tips = roots + make_circle_points(
        angles, rng.uniform(0, 0.45, blade_count), rng.uniform(0.4, 1, blade_count)
    )
    colors = np.array(color) * rng.uniform(0.8, 1.2, (blade_count, 1))
    return make_polygons(np.stack([roots - half_edges, roots + half_edges, tips], axis=1), MATTE, colors)


def make_potted_plant(builder: SceneBuilder) -> Mesh:
    """Make a plant with arching leaves in a pot, about 1.2 m high."""
    rng, t = builder.rng, np.linspace(0, 1, 7)[:, None]
    pot_color = sample_color(rng, (0, 0.6), (0.5, 0.9))
    pot = revolve_profile([(0.13, 0), (0.19, 0.34), (0.19, 0.34), (0, 0.3)], GLOSSY, pot_color)
    half_width = 0.06 * np.sin(np.pi * t**1.6) + 0.004
    leaves = []
    for index, tilt in enumerate(rng.uniform(0.1, 0.6, 22)):
        z = 0.3 + (1.5 - tilt) * t - 1.1 * tilt * t**3 - 0.3 * t
        points = make_vectors(tilt * t**1.5, half_width * (-1, 0, 1), z + half_width * (0.4, 0, 0.4))
        leaf = make_surface(points, GLOSSY, sample_color(rng, (0.5, 0.7), (0.35, 0.55), (0.24, 0.34)))
        leaves.append(leaf.apply_transform(make_pose(yaw=2.4 * index)))
    return merge_meshes(pot, *leaves)


def make_kelp(builder: SceneBuilder, material: Material) -> Mesh:
    """Make six blades of about unit height, whose shape keys cover one sway period."""
    t, phases = np.linspace(0, 1, 9 * builder.detail_level)[:, None], SHAPE_KEY_PHASES[:, None, None]
    edge_offsets = (0.025 * np.sin(np.pi * t**0.8) + 0.003) * (-1, 1)
    blades = []
    for azimuth, phase_offset, height in builder.rng.uniform((0, 0, 0.55), (7, 2, 1.1), (6, 3)):
        sway = 0.09 * t * np.sin(5 * t - phases + phase_offset)
        twist = azimuth + 3 * t
        points = make_vectors(sway + edge_offsets * np.cos(twist), edge_offsets * np.sin(twist), height * t)
        blades.append(make_surface(points + make_circle_points(azimuth, 0.04 + 0.15 * t), material))
    return merge_meshes(*blades)
