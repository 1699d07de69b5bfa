"""Town houses and street lamps, in metres. A facade lies in the plane y = 0 and faces -y."""

from dataclasses import dataclass, replace

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_boxes,
    make_polygons,
    make_rods,
    make_surface,
    make_tube,
    revolve_profile,
    smooth_polyline,
)
from longflow.scenes.geometry.transforms import UP, make_pose, make_vectors
from longflow.scenes.materials import BLACK, EMISSIVE, GLASS, GLOSSY, MATTE, WEATHERED, Material, sample_color
from longflow.scenes.type_aliases import Array, Color

SHOP_HEIGHT, FLOOR_HEIGHT, HOUSE_DEPTH = 3.9, 3.0, 9.0
TRIM_COLOR: Color = (0.9, 0.88, 0.83)
LIT_GLASS = replace(GLASS, night_emission=3.0)


@dataclass(frozen=True)
class HouseMaterials:
    """The materials that the houses of a street share."""

    walls: tuple[Material, ...]  # multiplied by the object's tint
    roof: Material
    signs: Material
    shop_window: Material
    awning: Material


def sample_house_materials(builder: SceneBuilder) -> HouseMaterials:
    """Sample the materials for the houses of one street."""
    plaster = builder.sample_material("mottle", 3, (1, 1, 1), (0.88, 0.87, 0.85))
    brick = builder.sample_material("bricks", 1.5, (0.82, 0.56, 0.45), (0.62, 0.38, 0.32))
    stone = builder.sample_material("tiles", 3, (0.98, 0.96, 0.92), (0.82, 0.8, 0.76))
    return HouseMaterials(
        walls=tuple(replace(wall, use_tint=True) for wall in (plaster, brick, plaster, stone)),
        roof=builder.sample_material(
            "tiles", 2, builder.sample_option((0.62, 0.34, 0.25), (0.3, 0.32, 0.36))
        ),
        signs=replace(
            builder.sample_material("signs", 1), emission=0.25, night_emission=0.6, use_weathering=False
        ),
        shop_window=replace(
            builder.sample_material("shelves", 3, (0.16, 0.14, 0.13), (0.55, 0.43, 0.3), 0.08),
            emission=0.15,
            night_emission=1.5,
        ),
        awning=builder.sample_material("stripes", 1.6, (1, 1, 1), (0.66, 0.66, 0.66)),
    )


def make_house(
    builder: SceneBuilder, materials: HouseMaterials, wall_material: Material, width: float, floor_count: int
) -> Mesh:
    """Make a house `width` metres wide, with a shop below `floor_count` floors."""
    rng = builder.rng
    bay_count = int(rng.integers(3, 5 if floor_count < 5 else 4))
    height, bay_width = SHOP_HEIGHT + floor_count * FLOOR_HEIGHT, width / bay_count
    window_width, window_height = rng.uniform(1, 1.3), rng.uniform(1.6, 2)
    bay_x = (np.arange(bay_count) + 0.5) * bay_width - width / 2
    floor_z = SHOP_HEIGHT + np.arange(floor_count) * FLOOR_HEIGHT
    window_x, window_z = (grid.ravel() for grid in np.meshgrid(bay_x, floor_z + 0.6))
    window_edges = (bay_x[:, None] + (-window_width / 2, window_width / 2)).ravel()
    pier_edges = np.concatenate([[-width / 2], window_edges, [width / 2]]).reshape(-1, 2)
    pier_sizes = make_vectors(np.ptp(pier_edges, axis=1), 0.25, height - SHOP_HEIGHT)
    lintel_size = (width - 0.02, 0.24, FLOOR_HEIGHT - 0.6 - window_height)
    cornice_sizes = make_vectors(width - 0.04, [0.35, 0.8], [0.26, 0.16])
    drainpipe_path = [(width / 2 - 0.15, -0.1, 0), (width / 2 - 0.15, -0.1, height)]
    accent_color = sample_color(rng, (0.3, 0.7), (0.25, 0.6))
    glass_colors = rng.uniform(0.2, 0.65, (len(window_x), 1)) * (0.9, 0.97, 1.05)
    is_lit = rng.random(len(window_x)) < 0.4
    glass_colors[is_lit] *= (1.2, 1, 0.7)
    panes = make_polygons(
        _make_rectangles(window_x, 0.2, window_z, window_width, window_height), GLASS, glass_colors
    )
    window = _make_window(builder, window_width, window_height, accent_color)
    roof = make_roof(materials.roof, wall_material, width, HOUSE_DEPTH + 0.8, rng.uniform(2, 4))
    chimney = make_boxes((rng.uniform(-0.4, 0.4) * width, 2.2, height), (0.9, 0.6, 3.6), materials.walls[1])
    parts = [
        make_boxes((0, 0.25 + HOUSE_DEPTH / 2, 0), (width, HOUSE_DEPTH, height), wall_material),
        make_boxes(make_vectors(pier_edges.mean(axis=1), 0.125, SHOP_HEIGHT), pier_sizes, wall_material),
        make_boxes(make_vectors(0, 0.13, floor_z), (width - 0.02, 0.24, 0.6), wall_material),
        make_boxes(make_vectors(0, 0.13, floor_z + 0.6 + window_height), lintel_size, wall_material),
        make_boxes(make_vectors(0, 0, floor_z - 0.08), (width - 0.04, 0.16, 0.16), WEATHERED, TRIM_COLOR),
        make_boxes(
            make_vectors(0, 0, height + np.array([-0.25, 0.01])), cornice_sizes, WEATHERED, TRIM_COLOR
        ),
        panes.assign_material(LIT_GLASS, np.repeat(is_lit, 4)),
        window.make_copies(make_pose(make_vectors(window_x, 0, window_z))),
        make_tube(drainpipe_path, 0.055, GLOSSY, (0.35, 0.35, 0.36)),
        roof.apply_translation(0, HOUSE_DEPTH / 2, height + 0.17),
        chimney,
        _make_shop(builder, materials, width, accent_color),
    ]
    if rng.random() < 0.6:
        window_indices = rng.permutation(len(window_x))[:3]
        poses = make_pose(make_vectors(window_x[window_indices], 0, window_z[window_indices] - 0.2))
        parts.append(_make_balcony(builder, window_width + 0.7).make_copies(poses))
    return merge_meshes(*parts)


def make_roof(
    roof_material: Material, wall_material: Material, width: float, depth: float, height: float
) -> Mesh:
    """Make a gable roof whose ridge runs along x, `height` metres above the origin."""
    right_gable = make_vectors(width / 2, [-depth / 2, 0, depth / 2], [0, height, 0])
    left_gable = right_gable * (-1, 1, 1)
    slopes = [[left_gable[eave], right_gable[eave], right_gable[1], left_gable[1]] for eave in (0, 2)]
    return merge_meshes(
        make_polygons(slopes, roof_material), make_polygons([right_gable, left_gable], wall_material)
    )


def make_street_lamp() -> Mesh:
    """Make a street lamp whose arm extends towards -y."""
    color = (0.14, 0.18, 0.17)
    arm_path = smooth_polyline([(0, 0, 0.9), (0, 0, 4.6), (0, 0, 5.7), (0, -1.1, 5.7), (0, -1.1, 5.2)], 2)
    shade = revolve_profile([(0.3, 5), (0.08, 5.2), (0, 5.25)], GLOSSY, color, 10)
    bulb = revolve_profile([(0, 4.78), (0.14, 4.85), (0.17, 5.02)], EMISSIVE, (1, 0.95, 0.8), 10)
    return merge_meshes(
        revolve_profile([(0.13, 0), (0.11, 0.8), (0.04, 1.1)], GLOSSY, color, 8),
        make_tube(arm_path, np.linspace(0.055, 0.025, len(arm_path)), GLOSSY, color),
        shade.apply_translation(0, -1.1, 0),
        bulb.apply_translation(0, -1.1, 0),
    )


def _make_rectangles(x: Array | float, y: float, z: Array | float, width: float, height: float) -> Array:
    """Return the corners (n, 4, 3) of vertical rectangles whose bottom edges are centered on (x, y, z)."""
    corners = make_vectors(width / 2 * np.array([-1, 1, 1, -1]), 0, height * np.array([0, 0, 1, 1]))
    return np.asarray(make_vectors(x, y, z).reshape(-1, 1, 3) + corners)


def _make_window(builder: SceneBuilder, width: float, height: float, shutter_color: Color) -> Mesh:
    bars = [
        _make_rectangles(np.array([-0.5, 0, 0.5]) * (width - 0.07), 0.15, 0, 0.07, height),
        _make_rectangles(0, 0.16, np.array([0, 0.68, 0.96]) * height, width, 0.07),
    ]
    trim_sizes = make_vectors(width + 0.24, [0.26, 0.14], [0.1, 0.2])
    parts = [
        make_polygons(np.concatenate(bars), MATTE, TRIM_COLOR),
        make_boxes(make_vectors(0, 0, [-0.08, height - 0.01]), trim_sizes, WEATHERED, TRIM_COLOR),
    ]
    if builder.rng.random() < 0.5:
        shutter_x = np.array([-1, 1]) * (width / 2 + 0.24)
        shutters = _make_rectangles(shutter_x, -0.04, 0.03, 0.44, height - 0.06)
        parts.append(make_polygons(shutters, WEATHERED, shutter_color))
        if builder.detail_level > 1:
            slat_x, slat_z = np.meshgrid(shutter_x, np.arange(0.12, height - 0.12, 0.11))
            slats = _make_rectangles(slat_x, -0.05, slat_z, 0.32, 0.04)
            parts.append(make_polygons(slats, MATTE, np.multiply(shutter_color, 0.6)))
    return merge_meshes(*parts)


def _make_balcony(builder: SceneBuilder, width: float) -> Mesh:
    corners = make_vectors(np.array([-1, -1, 1, 1]) * width / 2, [0, -0.7, -0.7, 0], 0.1)
    baluster_bases = np.concatenate(
        [
            np.linspace(corners[side], corners[side + 1], count * builder.detail_level, endpoint=False)
            for side, count in enumerate((2, 5, 2))
        ]
    )
    return merge_meshes(
        make_boxes((0, -0.38, 0), (width + 0.1, 0.76, 0.1), WEATHERED, TRIM_COLOR),
        make_rods(baluster_bases, baluster_bases + 0.9 * UP, 0.02 / builder.detail_level**0.5, MATTE, BLACK),
        make_rods(corners[:-1] + 0.9 * UP, corners[1:] + 0.9 * UP, 0.022, MATTE, BLACK),
    )


def _make_shop(builder: SceneBuilder, materials: HouseMaterials, width: float, accent_color: Color) -> Mesh:
    rng = builder.rng
    sign_uv = make_vectors([0, 1, 1, 0], (rng.integers(8) + np.array([0.02, 0.02, 0.98, 0.98])) / 8)
    post_x = np.linspace(-0.5, 0.5, 5) * (width - 0.5)
    post_sizes = make_vectors([0.48, 0.12, 0.3, 0.12, 0.48], 0.3, 3)
    beam_sizes = make_vectors(width - 0.04, [0.25, 0.38], [0.6, SHOP_HEIGHT - 3.09])
    parts = [
        make_polygons(_make_rectangles(0, 0.2, 0.5, width, 2.5), materials.shop_window),
        make_boxes(make_vectors(post_x, 0.08, 0), post_sizes, WEATHERED, accent_color),
        make_boxes(make_vectors(0, 0.1, [0, 3]), beam_sizes, WEATHERED, accent_color),
        make_polygons(_make_rectangles(0, -0.11, 3.08, 5.2, 0.65), materials.signs, uv=sign_uv),
    ]
    if rng.random() < 0.6:
        awning_color, half_width = sample_color(rng, (0.4, 0.85), (0.6, 0.95)), 0.42 * width
        awning_profile = ((-0.1, 3.02), (-1.5, 2.5), (-1.5, 2.5), (-1.51, 2.28))
        awning_points = np.array([make_vectors([-half_width, half_width], y, z) for y, z in awning_profile])
        parts.append(make_surface(awning_points, materials.awning, awning_color))
    return merge_meshes(*parts)
