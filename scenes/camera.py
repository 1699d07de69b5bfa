"""An animated camera, and the region within which a family lets it move."""

from dataclasses import dataclass

import numpy as np

from longflow.scenes.geometry.route import Route
from longflow.scenes.geometry.transforms import make_circle_points, make_vectors, transform_points
from longflow.scenes.type_aliases import Array, Range

SENSOR_WIDTH_MM = 36.0  # spans the longer side of the image
_CULLING_FRAME_COUNT = 32  # per batch, to bound the memory of long clips
_BOX_CORNERS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


def compute_half_fov_tangents(focal_length: Array | float, aspect: float) -> Array:
    """Return the tangents (..., 2) of half the horizontal and vertical fields of view."""
    return np.asarray(SENSOR_WIDTH_MM / 2 / focal_length * np.array([min(aspect, 1), min(1 / aspect, 1)]))


@dataclass(frozen=True)
class Camera:
    """The left eye's motion and lens."""

    poses: Array  # (frames, 4, 4) camera-to-world, in Blender's axes: x right, y up, viewing along -z
    focal_lengths: Array  # (frames,) in millimetres
    aspect: float  # width / height

    @property
    def positions(self) -> Array:
        """Return the world positions (frames, 3)."""
        return self.poses[:, :3, 3]

    @property
    def half_fov_tangents(self) -> Array:
        """Return the tangents (frames, 2) of half the horizontal and vertical fields of view."""
        return compute_half_fov_tangents(self.focal_lengths[:, None], self.aspect)

    def find_visible_spheres(self, centers: Array, radii: Array) -> Array:
        """Return the mask (n,) of spheres that touch the frustum in any frame.

        `centers` is (n, 1 or frames, 3) and `radii` is (n,), in metres.
        """
        is_visible, all_tangents = np.zeros(len(centers), bool), self.half_fov_tangents
        for start in range(0, len(self.poses), _CULLING_FRAME_COUNT):
            frames = slice(start, start + _CULLING_FRAME_COUNT)
            offsets = (centers[:, frames] if centers.shape[1] > 1 else centers) - self.positions[frames]
            local, tangents = offsets.swapaxes(0, 1) @ self.poses[frames, :3, :3], all_tangents[frames, None]
            plane_distances = (abs(local[..., :2]) + local[..., 2:] * tangents) / np.hypot(1, tangents)
            is_visible |= (np.maximum(plane_distances[..., 0], plane_distances[..., 1]) < radii).any(axis=0)
        return is_visible


@dataclass(frozen=True)
class CameraRegion:
    """A box, bent along `route`, that contains the camera in every frame. Lengths are in metres."""

    route: Route
    center: tuple[float, float]  # distance and offset on the route, where the camera starts
    half_size: tuple[float, float]  # along and across the route
    height_range: Range
    start_height: float
    heading: float  # initial viewing direction, in radians counterclockwise from the route
    focus_distance: float
    clearance: float  # minimum distance between the camera and any object
    anchor: tuple[float, float, float] | None = None  # replaces the start where that depends on the pitch

    @property
    def start_position(self) -> Array:
        """Return the camera's world position (3,) in frame 0."""
        return self.route.compute_points(*self.center, self.start_height)

    @property
    def anchor_position(self) -> Array:
        """Return the world position (3,) around which flying objects and lights are arranged."""
        return self.start_position if self.anchor is None else np.array(self.anchor)

    @property
    def start_yaw(self) -> float:
        """Return the initial viewing direction, in radians counterclockwise from +x."""
        return self.heading + self.center[0] / self.route.radius

    def compute_point_ahead(self, distance: float, angle: float = 0.0) -> Array:
        """Return the point (3,) `distance` metres ahead of the anchor, `angle` radians to the left."""
        return np.asarray(self.anchor_position + make_circle_points(self.start_yaw + angle, distance))

    def find_intersecting_boxes(self, poses: Array, centers: Array, half_extents: Array) -> Array:
        """Return the mask (n,) of boxes within `clearance` of the region.

        `poses` is (n, 4, 4); `centers` and `half_extents` (n, 3) are in object coordinates.
        """
        corners = transform_points(poses, centers[:, None] + half_extents[:, None] * _BOX_CORNERS)
        x, y, z = np.moveaxis(corners, -1, 0)
        coordinates = make_vectors(self.route.compute_distances(x, y), self.route.compute_offsets(x, y), z)
        low = np.array([*np.subtract(self.center, self.half_size), self.height_range[0]]) - self.clearance
        high = np.array([*np.add(self.center, self.half_size), self.height_range[1]]) + self.clearance
        return np.asarray(((coordinates.max(axis=1) > low) & (coordinates.min(axis=1) < high)).all(axis=1))
