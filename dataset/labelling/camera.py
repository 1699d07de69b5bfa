"""Cameras and the homogeneous pixel coordinates that the kernels use."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Frustum(NamedTuple):
    """A camera's view volume: the image size in pixels and the clipping distances in metres."""

    width: int
    height: int
    orthographic: bool
    near: float
    far: float


@dataclass(frozen=True)
class Camera:
    """A pinhole or orthographic camera at one frame."""

    frustum: Frustum
    intrinsics: NDArray[np.float64]  # (3, 3)
    camera_to_world: NDArray[np.float64]  # (4, 4)

    @cached_property
    def projection(self) -> NDArray[np.float64]:
        """Return the (3, 4) matrix from world coordinates to (X, Y, z).

        The pixel is (X, Y) / z, or (X, Y) for an orthographic camera.
        """
        camera_to_pixels = np.eye(3, 4)
        camera_to_pixels[:2, :2] = self.intrinsics[:2, :2]
        camera_to_pixels[:2, 3 if self.frustum.orthographic else 2] = self.intrinsics[:2, 2]
        # `inv` would start the BLAS threads, which then busy-wait on the cores that Blender needs.
        return np.asarray(camera_to_pixels @ np.linalg.pinv(self.camera_to_world), np.float64)

    def compute_sky_homography(self, target: "Camera") -> NDArray[np.float64]:
        """Return the (3, 3) homography of points at infinity from this camera to `target`.

        It is NaN if either camera is orthographic, since parallel rays share one point at infinity.
        """
        if self.frustum.orthographic or target.frustum.orthographic:
            return np.full((3, 3), np.nan)
        return np.asarray(target.projection[:, :3] @ np.linalg.pinv(self.projection[:, :3]), np.float64)
