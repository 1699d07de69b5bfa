"""Furniture, in metres. Unless stated otherwise, each item stands on the origin and faces -y."""

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_boxes,
    make_ellipsoid,
    make_polygons,
    make_rods,
    revolve_profile,
    smooth_polyline,
)
from longflow.scenes.geometry.transforms import UP, make_pose, make_rotation, make_vectors
from longflow.scenes.materials import EMISSIVE, GLOSSY, MATTE, METAL, Material, sample_color
from longflow.scenes.type_aliases import Array


def make_table(material: Material, width: float, depth: float, height: float) -> Mesh:
    """Make a table with four legs."""
    leg_bases = _make_rectangle_corners(width - 0.1, depth - 0.1)
    top = make_boxes((0, 0, height - 0.04), (width, depth, 0.04), material)
    return merge_meshes(top, make_rods(leg_bases, 0.9 * leg_bases + UP * (height - 0.02), 0.02, material))


def make_chair(material: Material) -> Mesh:
    """Make a chair with a slatted back, 0.93 m high."""
    slat_bases = make_vectors(np.linspace(-0.19, 0.19, 5), 0.19, 0.44)
    slats = make_rods(slat_bases, slat_bases + np.array([0, 0.06, 0.44]), 0.011, material)
    top_rail = make_boxes((0, 0.25, 0.84), (0.45, 0.035, 0.09), material)
    return merge_meshes(make_table(material, 0.44, 0.44, 0.46), slats, top_rail)


def make_sofa(material: Material, cushion_material: Material, seat_count: int) -> Mesh:
    """Make a sofa with `seat_count` seats of 0.66 m and two cushions."""
    half_width = 0.33 * seat_count
    base = make_ellipsoid((2 * half_width + 0.2, 0.85, 0.28), material, roundness=0.2)
    seat = make_ellipsoid((0.68, 0.72, 0.18), material, roundness=0.35)
    backrest = make_ellipsoid((0.68, 0.26, 0.6), material, roundness=0.4)
    armrest = make_ellipsoid((0.22, 0.88, 0.6), material, roundness=0.3)
    cushion = make_ellipsoid((0.42, 0.15, 0.42), cushion_material, roundness=0.55)
    cushion = cushion.apply_transform(make_rotation(0, -0.35))
    parts = [base.apply_translation(0, 0, 0.18)]
    for x in np.linspace(0.33 - half_width, half_width - 0.33, seat_count):
        parts += [seat.apply_translation(x, -0.08, 0.39), backrest.apply_translation(x, 0.3, 0.62)]
    for side in (-1, 1):
        parts += [
            armrest.apply_translation(side * (half_width + 0.1), 0, 0.34),
            cushion.apply_transform(make_pose((side * (half_width - 0.25), 0.05, 0.66), -0.35 * side)),
        ]
    return merge_meshes(*parts)


def make_vase(builder: SceneBuilder) -> Mesh:
    """Make a vase 0.3 m high, with a random profile and color."""
    radii = builder.rng.uniform((0.03, 0.05, 0.02, 0.02), (0.06, 0.13, 0.06, 0.06))
    profile = smooth_polyline(make_vectors(radii, [0, 0.12, 0.24, 0.3]), 2)
    material = builder.sample_option(GLOSSY, GLOSSY, METAL)
    return revolve_profile(profile, material, sample_color(builder.rng, value=(0.5, 0.95)), 12)


def make_bookcase(builder: SceneBuilder, material: Material) -> Mesh:
    """Make a bookcase 1.2 m wide and 2 m high, with random books and vases."""
    rng, shelf_z = builder.rng, 0.06 + 0.38 * np.arange(6)
    panel_sizes = make_vectors([0.03, 0.03, 1.2], [0.33, 0.33, 0.01], 2)
    parts = [
        make_boxes(make_vectors(0, 0, shelf_z), (1.2, 0.3, 0.03), material),
        make_boxes(make_vectors([-0.61, 0.61, 0], [0, 0, 0.16], 0), panel_sizes, material),
    ]
    for z in shelf_z[:-1] + 0.03:
        book_count, side = int(rng.integers(10, 22)), builder.sample_option(-1, 1)
        thicknesses = rng.uniform(0.025, 0.07, book_count)
        x = side * (thicknesses.cumsum() - thicknesses / 2 - 0.58)
        positions = make_vectors(x, rng.uniform(-0.03, 0.01, book_count), z)
        sizes = make_vectors(0.94 * thicknesses, 0.2, rng.uniform(0.19, 0.31, book_count))
        colors = builder.sample_colors(book_count, (0.1, 0.7), (0.25, 0.9))
        parts.append(make_boxes(positions, sizes, MATTE, colors))
        if thicknesses.sum() < 0.8:
            parts.append(make_vase(builder).apply_translation(0.42 * side, 0, z))
    return merge_meshes(*parts)


def make_cabinet(material: Material) -> Mesh:
    """Make a cabinet 0.84 m high, with nine drawers."""
    x, z = (grid.ravel() for grid in np.meshgrid([-0.47, 0, 0.47], [0.13, 0.36, 0.59]))
    return merge_meshes(
        make_boxes((0, 0, 0.02), (1.46, 0.42, 0.82), material),
        make_boxes(make_vectors(x, -0.215, z), (0.44, 0.02, 0.2), material, (1.12, 1.12, 1.12)),
        make_boxes(make_vectors(x, -0.235, z + 0.1), (0.12, 0.02, 0.02), METAL),
    )


def make_floor_lamp() -> Mesh:
    """Make a floor lamp 1.68 m high, with an emissive shade."""
    stand_profile = [(0.16, 0), (0.15, 0.025), (0.012, 0.04), (0.012, 1.45)]
    stand = revolve_profile(stand_profile, METAL, (0.8, 0.65, 0.35), 12)
    return merge_meshes(stand, revolve_profile([(0.23, 1.35), (0.14, 1.68)], EMISSIVE, (1, 0.88, 0.68)))


def make_painting(builder: SceneBuilder, frame_material: Material) -> Mesh:
    """Make a framed painting, centered on the origin."""
    width, height = builder.rng.uniform(0.5, 1, 2)
    material = builder.sample_material(builder.sample_option("collage", "collage", "marble", "ornament"), 1)
    corners = _make_rectangle_corners(width, height)[:, [0, 2, 1]]
    return merge_meshes(
        make_rods(corners, np.roll(corners, 1, axis=0), 0.02, frame_material),
        make_polygons([corners - (0, 0.008, 0)], MATTE),
        make_polygons([corners * 0.8 - (0, 0.012, 0)], material, uv=corners[:, ::2] + 0.5),
    )


def make_ceiling_fan(material: Material) -> Mesh:
    """Make a five-bladed fan that hangs from the origin."""
    blade = make_boxes((0.4, 0, 0), (0.56, 0.13, 0.01), material)
    blade = blade.apply_transform(make_rotation(0, 0.2)).apply_translation(0, 0, -0.33)
    hub_profile = [(0, -0.42), (0.13, -0.36), (0.12, -0.28), (0.015, -0.24), (0.015, 0)]
    hub = revolve_profile(hub_profile, METAL, (0.8, 0.7, 0.45))
    return merge_meshes(hub, blade.make_copies(make_pose(yaw=np.arange(5) * 2 * np.pi / 5)))


def _make_rectangle_corners(width: float, depth: float) -> Array:
    return make_vectors(np.array([-1, 1, 1, -1]) * width / 2, np.array([-1, -1, 1, 1]) * depth / 2, 0)
