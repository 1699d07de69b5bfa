"""A route on the ground. It is a circle, so that motion of any duration fits in a bounded scene."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.geometry.transforms import make_pose, make_vectors
from longflow.scenes.type_aliases import Array


@dataclass(frozen=True)
class Route:
    """A circle that leaves the origin along +x. The default is practically straight.

    Route coordinates are in metres: `distance` along the route, and lateral `offset` to its left.
    """

    radius: float = 1e7  # positive curves to the left

    def compute_points(self, distance: ArrayLike, offset: ArrayLike = 0.0, height: ArrayLike = 0.0) -> Array:
        """Convert route coordinates, which broadcast, to world points (..., 3)."""
        angle, radius = np.asarray(distance) / self.radius, self.radius - np.asarray(offset)
        return make_vectors(radius * np.sin(angle), self.radius - radius * np.cos(angle), height)

    def compute_poses(
        self, distance: Array, offset: ArrayLike = 0.0, height: ArrayLike = 0.0, yaw: ArrayLike = 0.0
    ) -> Array:
        """Return poses (..., 4, 4) whose +x axis is the route's tangent, rotated by `yaw` radians."""
        return make_pose(
            self.compute_points(distance, offset, height), distance / self.radius + np.asarray(yaw)
        )

    def compute_distances(self, x: Array, y: Array) -> Array:
        """Return the distance along the route, in metres, of the world coordinates `x` and `y`."""
        return np.asarray(self.radius * np.arctan2(x / self.radius, 1 - y / self.radius))

    def compute_offsets(self, x: Array, y: Array) -> Array:
        """Return the lateral offset, in metres, of the world coordinates `x` and `y`."""
        return np.asarray(self.radius - np.sign(self.radius) * np.hypot(x, y - self.radius))
