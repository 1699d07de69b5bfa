"""Batches of mesh instances, with frustum culling and ray casting."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from longflow.runtime.jit import jit_kernel
from longflow.scenes.camera import Camera
from longflow.scenes.geometry.mesh import Mesh
from longflow.scenes.geometry.transforms import transform_points
from longflow.scenes.type_aliases import Array


@dataclass(frozen=True)
class SceneObject:
    """An instance of a mesh. A clip stores its name as "`name` `index`"."""

    name: str
    index: int  # among the objects of that name; culling does not change it
    mesh: Mesh
    poses: Array  # object-to-world: (1, 4, 4) if static, else (frames, 4, 4)
    tint: Array  # (3,) sRGB
    is_environment: bool = False


@dataclass(frozen=True)
class ObjectBatch:
    """Objects with one name, which cycle through `meshes`."""

    name: str
    meshes: Sequence[Mesh]
    poses: Array  # (objects, 1 or frames, 4, 4)
    tints: Array  # (objects, 3)
    is_present: Array  # (objects,)
    is_environment: bool = False  # never culled
    is_actor: bool = False  # subject to `actor_density`, so the camera's speed must not depend on it

    def get_mesh(self, index: int) -> Mesh:
        """Return the mesh of object `index`."""
        return self.meshes[index % len(self.meshes)]

    @cached_property
    def local_bounds(self) -> tuple[Array, Array]:
        """Return the centers and half extents (objects, 3) of the bounding boxes, in object coordinates."""
        bounds = np.array([mesh.bounds for mesh in self.meshes])[
            np.arange(len(self.poses)) % len(self.meshes)
        ]
        return bounds[:, 0], bounds[:, 1]

    @cached_property
    def bounding_spheres(self) -> tuple[Array, Array]:
        """Return the world centers (objects, 1 or frames, 3) and the radii (objects,)."""
        centers, half_extents = self.local_bounds
        scales = np.linalg.norm(self.poses[..., :3, :3], axis=-2).max(axis=1)
        world_centers = transform_points(self.poses, centers[:, None, None])[:, :, 0]
        return world_centers, np.linalg.norm(half_extents * scales, axis=-1)

    def find_visible_objects(self, camera: Camera, sun_direction: Array, margin: float) -> Array:
        """Return the indices of the objects that come within `margin` metres of the view, or shade it."""
        if self.is_environment:
            return np.flatnonzero(self.is_present)
        centers, radii = self.bounding_spheres
        shadow_centers = centers - radii[:, None, None] * sun_direction
        return np.flatnonzero(
            self.is_present & camera.find_visible_spheres(shadow_centers, 2 * radii + margin)
        )


def cast_static_rays(batches: Sequence[ObjectBatch], origin: Array, rays: Array) -> Array:
    """Return the distances (n,), in lengths of `rays` (n, 3), from `origin` to the static scenery."""
    distances = np.full(len(rays), np.inf)
    directions = rays / np.linalg.norm(rays, axis=1, keepdims=True)
    for batch in batches:
        if batch.is_actor or batch.poses.shape[1] > 1:
            continue
        centers, radii = batch.bounding_spheres
        offsets = centers[:, 0] - origin
        squared_tangents = (offsets**2).sum(axis=1) - radii**2
        min_projections = np.where(squared_tangents > 0, np.sqrt(abs(squared_tangents)), -np.inf)
        is_hit = (offsets @ directions.T >= min_projections[:, None]) & batch.is_present[:, None]
        for index in np.flatnonzero(is_hit.any(axis=1)).tolist():
            mesh = batch.get_mesh(index)
            vertices = transform_points(batch.poses[index, 0], mesh.vertices[0]) - origin
            corners = np.ascontiguousarray(vertices[mesh.triangles], float)
            ray_distances = distances[is_hit[index]]
            _intersect_triangles(corners, np.ascontiguousarray(rays[is_hit[index]].T), ray_distances)
            distances[is_hit[index]] = ray_distances
    return distances


@jit_kernel
def _intersect_triangles(corners: Array, rays: Array, distances: Array) -> None:
    """Lower `distances` (n,) to the hits of `rays` (3, n) from the origin on triangles (m, 3, 3)."""
    for index in range(len(corners)):
        ax, ay, az = corners[index, 0, 0], corners[index, 0, 1], corners[index, 0, 2]
        bx, by, bz = corners[index, 1, 0], corners[index, 1, 1], corners[index, 1, 2]
        cx, cy, cz = corners[index, 2, 0], corners[index, 2, 1], corners[index, 2, 2]
        # The normals of the planes through the origin and each edge give barycentric weights.
        ux, uy, uz = by * cz - bz * cy, bz * cx - bx * cz, bx * cy - by * cx
        vx, vy, vz = cy * az - cz * ay, cz * ax - cx * az, cx * ay - cy * ax
        wx, wy, wz = ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx
        determinant = ax * ux + ay * uy + az * uz
        for ray in range(len(distances)):
            x, y, z = rays[0, ray] * determinant, rays[1, ray] * determinant, rays[2, ray] * determinant
            u, v, w = ux * x + uy * y + uz * z, vx * x + vy * y + vz * z, wx * x + wy * y + wz * z
            if min(u, v, w) >= 0 and determinant * determinant < distances[ray] * (u + v + w):
                distances[ray] = determinant * determinant / (u + v + w)
