"""The street family: a curved town street with traffic and pedestrians."""

from dataclasses import dataclass

import numpy as np

from longflow.scenes.api import (
    WEATHERED,
    Route,
    SceneBuilder,
    add_flock,
    add_small_objects,
    make_boxes,
    make_polygons,
    make_pose,
    make_surface,
    merge_meshes,
    sample_color,
)
from longflow.scenes.props import buildings, cloth, creatures, plants
from longflow.scenes.props.vehicles import CarFleet
from longflow.scenes.type_aliases import Array

LANE_OFFSET, PARKING_OFFSET = 3.2, 5.9  # metres from the center line; the camera has the central lane
SIDEWALK_HEIGHT = 0.13
HALF_LENGTH, CAMERA_HALF_LENGTH = 110, 28  # metres along the street
FOCUS_DISTANCE = 14


@dataclass(frozen=True)
class _Layout:
    """The street's cross-section. Offsets are in metres from the center line."""

    route: Route
    has_parking: bool
    curb_offset: float
    facade_offset: float
    park_side: int  # the side, -1 or 1, that has a park instead of houses; 0 for neither


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, road, houses, traffic, pedestrians and pigeons to `builder`."""
    rng, route = builder.rng, builder.sample_route((70, 170))
    has_parking = rng.random() < 0.5
    curb_offset = 7.1 if has_parking else 4.8
    layout = _Layout(
        route,
        has_parking,
        curb_offset,
        curb_offset + rng.uniform(3.2, 6),
        builder.sample_option(-1, 0, 0, 0, 1),
    )
    heading = builder.sample_option(0, 0, 0, np.pi) + rng.uniform(-1, 1) * builder.sample_option(
        0.3, 0.3, 0.8, 1.6
    )
    builder.set_camera_region((2 * CAMERA_HALF_LENGTH, 2.6), (0.8, 18), FOCUS_DISTANCE, heading, route=route)
    builder.visibility_distance, builder.ambient_intensity = 800, 0.19
    _add_road(builder, layout)
    _add_houses(builder, layout)
    _add_trees_and_posts(builder, layout)
    _add_traffic(builder, layout)
    _add_pedestrians(builder, layout)
    pigeons = [builder.animate_mesh(creatures.make_winged_animal(WEATHERED), 4) for _ in range(2)]
    add_flock(builder, "pigeon", pigeons, count=int(rng.integers(1, 10)), depth=12, size=0.6, speed=6)
    add_small_objects(builder)


def _add_road(builder: SceneBuilder, layout: _Layout) -> None:
    rng, route = builder.rng, layout.route
    color, roughness = (
        sample_color(rng, (0, 0.22), (0.32, 0.6), (0.02, 0.12)),
        builder.sample_option(1, 1, 1, 0.45),
    )
    road_material = builder.sample_material(
        builder.sample_option("asphalt", "asphalt", "tiles", "bricks"),
        2.5,
        color,
        roughness=0.2 if builder.factors.weather == "rain" else roughness,
    )
    sidewalk_material = builder.sample_material(
        "tiles", 3, sample_color(rng, (0.05, 0.3), (0.55, 0.8), (0, 0.15))
    )
    lawn_material = builder.sample_material("turf", 4, (0.45, 0.58, 0.27))
    distances = np.arange(-HALF_LENGTH - 20, HALF_LENGTH + 21, 2.5)[:, None]
    curb_offsets = layout.curb_offset + np.array([0, 0.01, 0.03, 0.25])
    curb_heights = np.array([-0.2, 0.9, 1, 1]) * SIDEWALK_HEIGHT
    parts = [make_boxes((0, 0, -1.02), (4000, 4000, 1), road_material)]
    for side in (-1, 1):
        offsets = side * np.array([curb_offsets[-1], layout.facade_offset + 0.5, 60])
        points = route.compute_points(distances, offsets, SIDEWALK_HEIGHT)
        curb = route.compute_points(distances, side * curb_offsets, curb_heights)
        parts += [
            make_surface(curb, WEATHERED, (0.72, 0.71, 0.69)),
            make_surface(points[:, :2], sidewalk_material),
        ]
        builder.add_environment("lawn", make_surface(points[:, 1:], lawn_material))
    line_color = builder.sample_option((0.9, 0.88, 0.8), (0.9, 0.88, 0.8), (0.9, 0.75, 0.2))
    dash_distances = np.arange(-HALF_LENGTH, HALF_LENGTH, 6)[:, None] + (0, 2.8, 2.8, 0)
    for offset in (-LANE_OFFSET / 2, LANE_OFFSET / 2):
        dashes = route.compute_points(dash_distances, offset + np.array([-0.07, -0.07, 0.07, 0.07]), -0.012)
        parts.append(make_polygons(dashes, WEATHERED, line_color))
    stripe_offsets = np.arange(-4, 4)[:, None] + (0.25, 0.25, 0.75, 0.75)
    for distance in np.arange(-HALF_LENGTH, HALF_LENGTH - 45, 45) + rng.uniform(0, 45):
        stripes = route.compute_points(distance + np.array([0, 3, 3, 0]), stripe_offsets, -0.008)
        parts.append(make_polygons(stripes, WEATHERED, (0.88, 0.88, 0.86)))
    builder.add_environment("road", merge_meshes(*parts))


def _add_houses(builder: SceneBuilder, layout: _Layout) -> None:
    rng, route, materials = builder.rng, layout.route, buildings.sample_house_materials(builder)
    width, floor_range = rng.uniform(9.5, 12), builder.sample_option((1, 3), (1, 5), (1, 5), (3, 7))
    houses = [
        buildings.make_house(builder, materials, wall_material, width, int(rng.integers(*floor_range)))
        for wall_material in (*materials.walls, *materials.walls[:2])
    ]
    hue_range = builder.sample_option((0.02, 0.15), (-0.02, 0.16), (0, 0.62), (0.45, 0.7))
    saturation_range, gap = (
        builder.sample_option((0, 0.12), (0.08, 0.45), (0.3, 0.7)),
        builder.sample_option(0, 0, 5),
    )
    for side in (-1, 1):
        facade_offset = layout.facade_offset + (28 if side == layout.park_side else 0)
        spacing = (width + gap + 0.02) / (1 - side * facade_offset / route.radius)
        distances = np.arange(-HALF_LENGTH, HALF_LENGTH, spacing)
        offsets = side * facade_offset + rng.uniform(-0.15, 0.15, len(distances))
        poses = route.compute_poses(distances, offsets, SIDEWALK_HEIGHT, (side < 0) * np.pi)
        meshes = [houses[index] for index in rng.permutation(len(houses))]
        tints = builder.sample_colors(len(distances), saturation_range, (0.7, 0.97), hue_range)
        builder.add_objects("house", meshes, poses, tints)
    if rng.random() < 0.4 and not layout.park_side:
        distances = np.arange(-70, 70, 19) + rng.uniform(0, 19)
        bunting = builder.animate_mesh(cloth.make_bunting(builder, 2 * layout.facade_offset + 0.6), 1.1)
        poses = route.compute_poses(distances, 0, 6.8, rng.uniform(-0.15, 0.15, len(distances)))
        builder.scatter_objects("bunting", [bunting], poses)


def _add_trees_and_posts(builder: SceneBuilder, layout: _Layout) -> None:
    rng, route, leaf_color = builder.rng, layout.route, plants.sample_foliage_color(builder)
    bark = builder.sample_material("bark", 0.8, (0.42, 0.36, 0.3), (0.24, 0.2, 0.17))
    crown_radii = rng.uniform(1.2, 2) * np.array([1, 1, rng.uniform(0.8, 1.5)])
    trees = [plants.make_broadleaf_tree(builder, bark, leaf_color, crown_radii, 2.9) for _ in range(2)]
    lamp, spacing = buildings.make_street_lamp(), rng.uniform(13, 24)
    flag = builder.animate_mesh(cloth.make_flag(builder, cloth.sample_fabric(builder, 1.5), 5.5), 1.3)
    bulb_positions = []
    for side in (-1, 1):
        distances = np.arange(-85, 70, spacing) + rng.uniform(0, spacing)
        count, is_park = len(distances), side == layout.park_side
        offsets = layout.facade_offset + rng.uniform(1, 14, count) if is_park else layout.curb_offset + 0.8
        variations = make_pose(
            yaw=rng.uniform(0, 7, count), scale=rng.uniform(0.8, 1.2, count) * (1 + 0.6 * is_park)
        )
        if rng.random() < 0.65 or is_park:
            builder.scatter_objects(
                "tree", trees, route.compute_poses(distances, side * offsets, SIDEWALK_HEIGHT) @ variations
            )
        post_poses = route.compute_poses(
            distances + spacing / 2, side * (layout.curb_offset + 0.5), SIDEWALK_HEIGHT, (side < 0) * np.pi
        )
        builder.add_objects("post", [lamp, lamp, flag], post_poses)
        bulb_positions += [
            (pose @ (0, -1.1, 4.55, 1))[:3] for index, pose in enumerate(post_poses) if index % 3 < 2
        ]
    # Each light adds noise, so only the two lamps nearest to the subject are lit.
    subject = builder.camera_region.compute_point_ahead(0.7 * FOCUS_DISTANCE)[:2]
    color = builder.sample_option((1, 0.6, 0.25), (1, 0.85, 0.65), (0.85, 0.95, 1))
    for position in sorted(bulb_positions, key=lambda position: float(np.hypot(*(position[:2] - subject))))[
        :2
    ]:
        builder.add_light(position, 1500 * builder.daylight.darkness, color)


def _add_traffic(builder: SceneBuilder, layout: _Layout) -> None:
    rng, fleet = builder.rng, CarFleet(builder, layout.route)

    def sample_distances(start: float, stop: float, spacing: float, jitter: float) -> Array:
        distances = np.arange(start, stop, spacing)
        return rng.permutation(distances + rng.uniform(0, jitter, len(distances)))

    for side, direction in zip(
        (-1, 1), builder.sample_option((1, -1), (1, -1), (-1, 1), (1, 1)), strict=True
    ):
        lane_distances = direction * sample_distances(-100, 60, 19, 10)
        fleet.add_lane(side * LANE_OFFSET, lane_distances, direction * rng.uniform(4, 15))
        if layout.has_parking:
            fleet.add_lane(side * PARKING_OFFSET, sample_distances(-50, 55, 11, 5), 0, max_length=5)


def _add_pedestrians(builder: SceneBuilder, layout: _Layout) -> None:
    rng, clothing_material = builder.rng, builder.sample_material("mottle", 0.5, (1, 1, 1))
    for offset in np.outer((-1, 1), layout.curb_offset + np.array([1.7, 2.6])).ravel():
        velocity = builder.sample_option(-1, 1) * rng.uniform(1, 2.2)
        gait_frequency = abs(velocity) / creatures.STRIDE_LENGTH
        person = builder.animate_mesh(creatures.make_person(builder, clothing_material), gait_frequency)
        start_distances = np.arange(-50, 50, 11) + rng.uniform(0, 10, 10)
        distances = start_distances[:, None] + velocity * builder.frame_times
        poses = layout.route.compute_poses(distances, offset, SIDEWALK_HEIGHT, (velocity < 0) * np.pi)
        builder.add_objects("person", [person], poses, is_present=builder.sample_actor_mask(len(poses)))
