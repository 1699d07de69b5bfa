"""An immutable triangle mesh, with shape keys for periodic deformation."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.geometry.transforms import transform_points
from longflow.scenes.materials import WHITE, Material
from longflow.scenes.type_aliases import Array

# The phases at which a deforming mesh is sampled. Seven samples represent three harmonics exactly.
SHAPE_KEY_PHASES = np.arange(7) * 2 * np.pi / 7


@dataclass(frozen=True, eq=False)
class Mesh:
    """A triangle mesh, compared and hashed by identity. Methods return modified copies."""

    vertices: Array  # (keys, vertices, 3): one shape key if rigid, else one for each of SHAPE_KEY_PHASES
    triangles: Array  # (triangles, 3) vertex indices
    uv: Array  # (triangles, 3, 2) in metres along the surface
    colors: Array  # (vertices, 3)
    material_indices: Array  # (triangles,) indices into `materials`
    materials: tuple[Material, ...]
    phases: Array | None = None  # (frames,) phase of the deformation, in radians
    model_path: str | None = None  # a user's model, which replaces this mesh and is fitted to its bounds

    def apply_transform(self, matrix: Array) -> "Mesh":
        """Transform by `matrix`: (4, 4), or (keys, 4, 4) for a rigid part of a deforming mesh."""
        return replace(self, vertices=transform_points(matrix, self.vertices))

    def apply_translation(self, x: float, y: float, z: float) -> "Mesh":
        """Translate by `x`, `y` and `z` metres."""
        return replace(self, vertices=self.vertices + np.array([x, y, z]))

    def multiply_colors(self, colors: ArrayLike) -> "Mesh":
        """Multiply the vertex colors by `colors`, which broadcasts to (vertices, 3)."""
        return replace(self, colors=self.colors * np.asarray(colors))

    def assign_material(self, material: Material, vertex_mask: Array) -> "Mesh":
        """Assign `material` to the triangles whose three vertices are all in `vertex_mask` (vertices,)."""
        indices = np.where(
            vertex_mask[self.triangles].all(axis=1), len(self.materials), self.material_indices
        )
        return replace(self, material_indices=indices, materials=(*self.materials, material))

    def make_copies(self, poses: Array, colors: ArrayLike = WHITE) -> "Mesh":
        """Return one mesh with a copy at each of `poses` (n, 4, 4), multiplied by `colors` (n, 3)."""
        copy_count, (key_count, vertex_count, _) = len(poses), self.vertices.shape
        tints = np.broadcast_to(colors, (copy_count, 3))
        return replace(
            self,
            vertices=transform_points(poses, self.vertices[:, None]).reshape(key_count, -1, 3),
            triangles=(self.triangles + vertex_count * np.arange(copy_count)[:, None, None]).reshape(-1, 3),
            uv=(self.uv + 0.37 * np.arange(copy_count)[:, None, None, None]).reshape(-1, 3, 2),
            colors=(self.colors * tints[:, None]).reshape(-1, 3),
            material_indices=np.tile(self.material_indices, copy_count),
        )

    def compute_shape_key_weights(self) -> Array:
        """Return trigonometric interpolation weights (frames, keys), or (1, keys) if `phases` is None."""
        if self.phases is None:
            return np.eye(1, len(self.vertices))
        differences = self.phases[:, None, None] - SHAPE_KEY_PHASES[:, None]
        return np.asarray((1 + 2 * np.cos(differences * (1, 2, 3)).sum(axis=-1)) / len(SHAPE_KEY_PHASES))

    @cached_property
    def bounds(self) -> tuple[Array, Array]:
        """Return the center (3,) and half extents (3,) of the bounding box of all shape keys."""
        points = np.ascontiguousarray(self.vertices.reshape(-1, 3).T)
        low, high = points.min(axis=1), points.max(axis=1)
        return (low + high) / 2, (high - low) / 2


def merge_meshes(*meshes: Mesh) -> Mesh:
    """Concatenate `meshes`, repeating rigid ones for each shape key of the deforming ones."""
    materials = tuple(dict.fromkeys(material for mesh in meshes for material in mesh.materials))
    key_count = max(len(mesh.vertices) for mesh in meshes)
    vertex_offsets = np.cumsum([0, *(len(mesh.colors) for mesh in meshes[:-1])])
    return Mesh(
        np.concatenate(
            [np.repeat(mesh.vertices, key_count // len(mesh.vertices), axis=0) for mesh in meshes], axis=1
        ),
        np.concatenate(
            [mesh.triangles + offset for mesh, offset in zip(meshes, vertex_offsets, strict=True)]
        ),
        np.concatenate([mesh.uv for mesh in meshes]),
        np.concatenate([mesh.colors for mesh in meshes]),
        np.concatenate(
            [np.take(list(map(materials.index, mesh.materials)), mesh.material_indices) for mesh in meshes]
        ),
        materials,
    )
