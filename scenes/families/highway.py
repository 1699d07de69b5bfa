"""The highway family: fast, glossy vehicles that pass close to a camera on the central reservation."""

import numpy as np

from longflow.scenes.api import (
    METAL,
    WEATHERED,
    Route,
    SceneBuilder,
    add_small_objects,
    make_boxes,
    make_polygons,
    make_surface,
    merge_meshes,
    sample_color,
)
from longflow.scenes.props import buildings
from longflow.scenes.props.landscape import add_landscape
from longflow.scenes.props.vehicles import CarFleet
from longflow.scenes.type_aliases import Array

LANE_WIDTH = 3.3  # metres


def populate_scene(builder: SceneBuilder) -> None:
    """Add the camera, landscape, a circular road and its traffic to `builder`."""
    rng, route, side = builder.rng, builder.sample_route((65, 110)), builder.sample_option(-1, 1)
    heading = side * rng.uniform(0.6, np.pi - 0.6)
    builder.set_camera_region((40, 1.6), (0.5, 7), focus_distance=8, heading=heading, route=route)
    lane_offsets = rng.uniform(4.1, 5.8) + LANE_WIDTH * np.arange(rng.integers(1, 4))
    road_offset = lane_offsets[-1] + LANE_WIDTH / 2 + 0.6
    add_landscape(builder, route, road_offset + 4, half_length=10, road_offset=road_offset + 0.5)
    _add_road(builder, route, lane_offsets, road_offset)
    fleet, circumference = CarFleet(builder, route), 2 * np.pi * abs(route.radius)
    near_direction, far_direction = builder.sample_option(-1, 1), builder.sample_option(-1, 1)
    for lane_side, direction in ((side, near_direction), (-side, far_direction)):
        for offset in lane_offsets:
            car_count = round(circumference / rng.uniform(14, 24) / len(lane_offsets))
            start_distances = (
                (np.arange(car_count) + rng.uniform(0, 0.4, car_count)) * circumference / car_count
            )
            # The first car of a lane is about to cross the optical axis.
            crossing_distance = offset / np.tan(abs(heading)) - direction * offset * rng.uniform(0, 0.9)
            start_distances += crossing_distance - start_distances[0]
            fleet.add_lane(lane_side * offset, start_distances, direction * rng.uniform(10, 30))
    add_small_objects(builder)


def _add_road(builder: SceneBuilder, route: Route, lane_offsets: Array, road_offset: float) -> None:
    rng, circumference = builder.rng, 2 * np.pi * abs(route.radius)
    color, roughness = (
        sample_color(rng, (0, 0.18), (0.28, 0.62), (0.02, 0.62)),
        builder.sample_option(1, 1, 1, 0.4),
    )
    is_wet = builder.factors.weather == "rain"
    surface = builder.sample_material("asphalt", 2.5, color, roughness=0.2 if is_wet else roughness)
    distances = np.linspace(0, circumference, 121)[:, None]
    road_points = route.compute_points(distances, (-road_offset, road_offset), -0.02)
    parts = [make_surface(road_points, surface, uv=road_points[..., :2])]
    line_color = builder.sample_option((0.92, 0.92, 0.9), (0.9, 0.75, 0.2))
    dash_distances = np.arange(0, circumference - 4, 7)[:, None] + (0, 3, 3, 0)
    for offset in np.outer((-1, 1), lane_offsets - LANE_WIDTH / 2).ravel():
        dashes = route.compute_points(dash_distances, offset + np.array([-0.08, -0.08, 0.08, 0.08]), -0.012)
        parts.append(make_polygons(dashes, WEATHERED, line_color))
    builder.add_environment("road", merge_meshes(*parts))
    barrier_material = builder.sample_option(
        METAL, builder.sample_material("stripes", 6, sample_color(rng), (1, 1, 1))
    )
    barrier_heights = builder.sample_option((0.45, 0.75), (0, 0.9), (0, 1.6))
    post_poses = route.compute_poses(np.arange(-60, 60, 3.0), [[-road_offset - 0.1], [road_offset + 0.1]])
    if rng.random() < 0.7:
        rails = [
            make_surface(route.compute_points(distances, offset, barrier_heights), barrier_material)
            for offset in (-road_offset, road_offset)
        ]
        posts = make_boxes((0, 0, -0.1), (0.1, 0.1, barrier_heights[1] + 0.1), WEATHERED, (0.5, 0.5, 0.5))
        builder.add_environment(
            "fence", merge_meshes(*rails, posts.make_copies(post_poses.reshape(-1, 4, 4)))
        )
    lamp_distances = np.arange(0, circumference - 10, rng.uniform(16, 45)) + rng.uniform(0, 10)
    builder.add_objects(
        "post", [buildings.make_street_lamp()], route.compute_poses(lamp_distances, road_offset + 0.5)
    )
