"""Cars, vans and hot-air balloons, in metres. Cars face +x, and the object's tint is their paint color."""

from dataclasses import dataclass

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import Mesh, merge_meshes
from longflow.scenes.geometry.primitives import (
    make_boxes,
    make_ellipsoid,
    make_polygons,
    make_rods,
    make_surface,
    make_tube,
    revolve_profile,
    smooth_polyline,
)
from longflow.scenes.geometry.route import Route
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_rotation, make_vectors
from longflow.scenes.materials import BLACK, CAR_PAINT, EMISSIVE, GLASS, GLOSSY, MATTE, METAL, sample_color
from longflow.scenes.type_aliases import Array

WHEEL_RADIUS = 0.33
CAR_HALF_WIDTH = 0.88


@dataclass(frozen=True)
class CarShape:
    """The proportions of a car body, in metres."""

    length: float
    beltline_height: float  # the lower edge of the windows
    roof_height: float
    cabin_x: tuple[float, float, float, float]  # rear bottom, rear top, front top, front bottom

    @property
    def axle_x(self) -> tuple[float, float]:
        """Return the x coordinates of the rear and front axles."""
        return -0.3 * self.length, 0.31 * self.length


CAR_SHAPES = (
    CarShape(4.5, 0.93, 1.42, (-1.6, -0.95, 0.3, 1.1)),
    CarShape(3.9, 0.95, 1.48, (-1.8, -1.4, 0.25, 1.0)),
    CarShape(4.6, 1.08, 1.72, (-2.15, -1.9, 0.4, 1.1)),
    CarShape(5.0, 1.3, 2.1, (-2.38, -2.3, 1.25, 1.85)),
    CarShape(4.3, 0.82, 1.15, (-1.7, -0.7, 0.0, 0.9)),
    CarShape(7.5, 1.5, 2.7, (-3.65, -3.6, 3.2, 3.45)),
)
CAR_SHAPE_PROBABILITIES = (0.24, 0.2, 0.2, 0.1, 0.2, 0.06)


class CarFleet:
    """Adds cars, which share their meshes, to `builder`."""

    def __init__(self, builder: SceneBuilder, route: Route) -> None:
        self._builder, self._route, self._axle = builder, route, make_axle(builder)
        shape_indices = builder.rng.choice(len(CAR_SHAPES), 4, replace=False, p=CAR_SHAPE_PROBABILITIES)
        self._bodies = {
            CAR_SHAPES[index]: make_car_body(builder, CAR_SHAPES[index]) for index in shape_indices
        }

    def add_lane(self, offset: float, start_distances: Array, velocity: float, max_length: float = 8) -> None:
        """Add cars up to `max_length` metres long at `start_distances` (n,), moving at `velocity` m/s."""
        builder, count = self._builder, len(start_distances)
        candidates = [shape for shape in self._bodies if shape.length <= max_length]
        shapes = [builder.sample_option(*candidates) for _ in range(count)]
        displacement = velocity * (builder.frame_times if velocity else np.zeros(1))
        is_reversed = velocity < 0 if velocity else offset > 0
        poses = self._route.compute_poses(
            start_distances[:, None] + displacement, offset, -0.02, is_reversed * np.pi
        )
        tints = [
            sample_color(builder.rng, builder.sample_option((0, 0.08), (0.7, 1), (0.7, 1)), (0.25, 0.95))
            for _ in shapes
        ]
        is_present = builder.sample_actor_mask(count)
        builder.add_objects("car", [self._bodies[shape] for shape in shapes], poses, tints, is_present)
        axle_poses = make_pose(make_vectors(np.array([shape.axle_x for shape in shapes]).T, 0, WHEEL_RADIUS))
        rotations = make_rotation(1, abs(displacement) / WHEEL_RADIUS)
        for axle_pose in axle_poses:
            builder.add_objects(
                "wheels", [self._axle], poses @ axle_pose[:, None] @ rotations, is_present=is_present
            )


def make_car_body(builder: SceneBuilder, shape: CarShape) -> Mesh:
    """Make a car without wheels; see `make_axle`."""
    half_length, beltline, detail_level = shape.length / 2, shape.beltline_height, builder.detail_level
    cabin_z = [beltline - 0.05, shape.roof_height, shape.roof_height, beltline - 0.05]
    left_window = make_vectors(shape.cabin_x, [0.79, 0.63, 0.63, 0.79], cabin_z)
    right_window = left_window * (1, -1, 1)
    windshields = [
        np.array([left_window[i], right_window[i], right_window[i + 1], left_window[i + 1]]) for i in (0, 2)
    ]
    roof_points = make_vectors(
        np.array(shape.cabin_x[1:3])[[0, 0, 1, 1], None] + [[-0.05], [0.25], [-0.25], [0.06]],
        np.array([-0.66, -0.45, 0.45, 0.66]),
        shape.roof_height + 0.07 * np.outer([0, 1, 1, 0], [0.2, 1, 1, 0.2]),
    )
    parts = [
        _make_lower_body(builder, shape),
        make_polygons([left_window, right_window, *windshields], GLASS, (0.3, 0.36, 0.4)),
        make_surface(roof_points, CAR_PAINT),
    ]
    light = make_ellipsoid((0.28, 0.42, 0.16), EMISSIVE, roundness=0.45, segments=2 + 4 * detail_level)
    headlight, taillight = light.multiply_colors((0.9, 0.9, 0.82)), light.multiply_colors((0.6, 0.05, 0.04))
    mirror = make_ellipsoid((0.09, 0.22, 0.13), CAR_PAINT, roundness=0.6, segments=2 + 4 * detail_level)
    wheel_arch = make_circle_points(
        np.linspace(-0.35, np.pi + 0.35, 3 + 6 * detail_level), WHEEL_RADIUS + 0.07
    )
    door_x = np.linspace(shape.axle_x[0] + 0.5, shape.axle_x[1] - 0.5, 3)
    for side, window in ((1, left_window), (-1, right_window)):
        pillar_top, door_y = (window[1] + window[2]) / 2, CAR_HALF_WIDTH * side
        pillar_bottom = (pillar_top[0], 0.775 * side, beltline - 0.05)
        parts += [
            *(
                make_tube(window[i : i + 2], 0.038, CAR_PAINT, segments=2 + 2 * detail_level)
                for i in range(3)
            ),
            make_rods(pillar_top - (0, 0.015 * side, 0.02), pillar_bottom, 0.03, GLOSSY, BLACK),
            headlight.apply_translation(half_length - 0.13, 0.56 * side, beltline - 0.32),
            taillight.apply_translation(0.11 - half_length, 0.6 * side, beltline - 0.22),
            mirror.apply_translation(shape.cabin_x[3] - 0.25, 0.9 * side, beltline + 0.04),
            make_boxes(make_vectors(door_x, door_y, 0.36), (0.012, 0.016, beltline - 0.55), MATTE, BLACK),
            make_boxes(make_vectors(door_x[:2] + 0.16, door_y, beltline - 0.22), (0.16, 0.05, 0.03), METAL),
        ]
        for axle_x in shape.axle_x:
            arch = make_vectors(
                wheel_arch[:, 0] + axle_x, (CAR_HALF_WIDTH + 0.015) * side, wheel_arch[:, 1] + WHEEL_RADIUS
            )
            parts.append(make_surface(np.stack([arch, arch * (1, 1, 0) + (0, 0, 0.19)]), MATTE, BLACK))
    bumper_x = np.array([-half_length, half_length])
    bumpers = make_boxes(make_vectors(bumper_x, 0, 0.29), (0.06, 1.3, 0.2), GLOSSY, BLACK)
    license_plates = make_boxes(make_vectors(bumper_x, 0, 0.44), (0.09, 0.46, 0.11), MATTE, (0.9, 0.9, 0.8))
    return merge_meshes(*parts, bumpers, license_plates)


def _make_lower_body(builder: SceneBuilder, shape: CarShape) -> Mesh:
    half_length, beltline, iterations = shape.length / 2, shape.beltline_height, min(builder.detail_level, 2)
    # Cross-sections from rear to front: x, fraction of the full width, bottom z and top z.
    sections = [
        (-half_length, 0.01, 0.5, 0.6),
        (-half_length, 0.86, 0.3, beltline - 0.1),
        (0.15 - half_length, 1, 0.22, beltline + 0.02),
        (shape.cabin_x[3], 1, 0.18, beltline + 0.02),
        (half_length - 0.25, 0.98, 0.2, beltline - 0.12),
        (half_length, 0.8, 0.26, beltline - 0.25),
        (half_length, 0.01, 0.45, 0.55),
    ]
    x, width_fraction, bottom, top = smooth_polyline(sections, iterations).T[..., None]
    half_profile = smooth_polyline([(0.8, 0), (1, 0.05), (1.01, 0.7), (0.93, 1), (0.5, 1.01)], iterations - 1)
    y, z = np.concatenate([half_profile, half_profile[::-1] * (-1, 1)]).T
    points = make_vectors(x, CAR_HALF_WIDTH * width_fraction * y, bottom + (top - bottom) * z)
    return make_surface(points, CAR_PAINT, closed=True)


def make_axle(builder: SceneBuilder) -> Mesh:
    """Make a pair of spoked wheels on the y axis."""
    segments = 4 + 6 * builder.detail_level
    tire_profile = [(WHEEL_RADIUS, -0.2), (WHEEL_RADIUS, -0.02), (0.24, 0.01), (0, -0.03)]
    spokes = make_circle_points(
        np.arange(5)[:, None] * 2 * np.pi / 5 + (0, -0.25, 0.25), (0, 0.22, 0.22), 0.012
    )
    wheel = merge_meshes(
        revolve_profile(tire_profile, MATTE, (0.14, 0.14, 0.15), segments),
        make_polygons(spokes, METAL, (0.85, 0.85, 0.87)),
        revolve_profile([(0.235, 0.016), (0.2, 0.016)], METAL, segments=segments),
    )
    rotations = make_rotation(0, np.array([-np.pi / 2, np.pi / 2]))
    return wheel.make_copies(make_pose(make_vectors(0, [0.91, -0.91], 0)) @ rotations)


def make_hot_air_balloon(builder: SceneBuilder) -> Mesh:
    """Make a hot-air balloon of unit height, centered on the origin."""
    profile = smooth_polyline([(0.06, -0.34), (0.2, -0.14), (0.4, 0.12), (0.33, 0.44), (0, 0.5)], 2)
    radius, height = profile.T[..., None]
    material = builder.sample_material("tiles", 0.5, (1, 1, 1), (0.88, 0.88, 0.88))
    u = np.linspace(0, 1, 2 + builder.detail_level)
    panel_points = make_circle_points(u * np.pi / 8, radius * (1 + 0.05 * np.sin(np.pi * u)), height)
    panel = make_surface(panel_points, material)
    palette = builder.sample_colors(builder.sample_option(2, 4), (0.3, 0.95), (0.8, 0.95))
    corners = make_circle_points(np.arange(4) * np.pi / 2 + np.pi / 4)
    return merge_meshes(
        panel.make_copies(make_pose(yaw=np.arange(16) * np.pi / 8), np.resize(palette, (16, 3))),
        make_rods(corners * 0.06 + (0, 0, -0.34), corners * 0.04 + (0, 0, -0.44), 0.002, MATTE, BLACK),
        make_boxes((0, 0, -0.5), (0.07, 0.07, 0.06), MATTE, (0.5, 0.34, 0.18)),
    )
