"""The mesh primitives from which all props are modelled. Lengths are in metres."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from longflow.errors import LongflowError
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh
from longflow.scenes.geometry.transforms import make_circle_points, make_vectors, normalize_vectors
from longflow.scenes.materials import WHITE, Material
from longflow.scenes.type_aliases import Array

# (6, 4, 3): the faces of a unit cube whose bottom face is centered on the origin.
_CUBE_FACES = np.array([(x, y, z) for x in (-0.5, 0.5) for y in (-0.5, 0.5) for z in (0, 1)])[
    [[0, 4, 5, 1], [4, 6, 7, 5], [6, 2, 3, 7], [2, 0, 1, 3], [1, 5, 7, 3], [2, 6, 4, 0]]
]


def make_mesh(
    vertices: ArrayLike, triangles: ArrayLike, material: Material, color: ArrayLike = WHITE
) -> Mesh:
    """Make a mesh from `vertices` ([keys,] n, 3) and vertex indices `triangles` (m, 3).

    Shared vertices are shaded smoothly, and textures are box-mapped. `color` is (3,) or (n, 3).
    """
    points, indices = np.asarray(vertices, float), np.asarray(triangles)
    points = points[None] if points.ndim == 2 else points
    if points.ndim != 3 or points.shape[2] != 3 or len(points) not in (1, len(SHAPE_KEY_PHASES)):
        raise LongflowError(
            f"vertices has the shape {np.shape(vertices)}; expected (n, 3) or ({len(SHAPE_KEY_PHASES)}, n, 3)"
        )
    if indices.shape[1:] != (3,) or not np.isin(indices, np.arange(points.shape[1])).all():
        raise LongflowError(
            f"triangles has the shape {indices.shape}; expected (m, 3) indices below {points.shape[1]}"
        )
    corners = points[0, indices := indices.astype(int)]
    normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    uv_axes = np.array([(1, 2), (0, 2), (0, 1)])[abs(normals).argmax(axis=1)]
    return _make_mesh(points, indices, np.take_along_axis(corners, uv_axes[:, None], axis=2), material, color)


def make_surface(
    points: Array, material: Material, color: ArrayLike = WHITE, closed: bool = False, uv: Array | None = None
) -> Mesh:
    """Make a smooth surface through the grid `points` ([keys,] rows, columns, 3).

    `closed` connects the last column to the first. `uv` (rows, columns, 2) defaults to arc lengths.
    """
    row_count, column_count = points.shape[-3:-1]
    vertices = points.reshape(-1, row_count * column_count, 3)
    indices = np.arange(row_count * column_count).reshape(row_count, column_count)
    if closed:
        indices = np.hstack([indices, indices[:, :1]])
    if uv is None:
        grid = vertices[0, indices]
        uv = np.zeros((*indices.shape, 2))
        uv[:, 1:, 0] = np.linalg.norm(grid[:, 1:] - grid[:, :-1], axis=-1).max(axis=0).cumsum()
        uv[1:, :, 1] = np.linalg.norm(grid[1:] - grid[:-1], axis=-1).mean(axis=1).cumsum()[:, None]
    corners = _triangulate_grid(*indices.shape)
    return _make_mesh(vertices, indices.ravel()[corners], uv.reshape(-1, 2)[corners], material, color)


def make_polygons(
    corners: ArrayLike, material: Material, color: ArrayLike = WHITE, uv: Array | None = None
) -> Mesh:
    """Make disconnected flat faces from `corners` (n, 3 or 4, 3). `color` is (3,) or (n, 3)."""
    points = np.asarray(corners, float)
    face_count, corner_count, _ = points.shape
    if uv is None:
        u_axis = normalize_vectors(points[:, 1] - points[:, 0])
        v_axis = points[:, -1] - points[:, 0]
        v_axis = normalize_vectors(v_axis - u_axis * (v_axis * u_axis).sum(axis=-1, keepdims=True))
        uv = points @ np.stack([u_axis, v_axis], axis=-1)
    triangle_fan = np.array([0, 1, 2, 0, 2, 3][: 3 * (corner_count - 2)])
    triangles = (corner_count * np.arange(face_count)[:, None] + triangle_fan).reshape(-1, 3)
    vertex_colors = np.repeat(np.broadcast_to(color, (face_count, 3)), corner_count, axis=0)
    triangle_uv = np.broadcast_to(uv, (face_count, corner_count, 2)).reshape(-1, 2)[triangles]
    return _make_mesh(points.reshape(1, -1, 3), triangles, triangle_uv, material, vertex_colors)


def make_boxes(
    bottom_centers: ArrayLike, sizes: ArrayLike, material: Material, color: ArrayLike = WHITE
) -> Mesh:
    """Make axis-aligned boxes. `bottom_centers`, `sizes` and `color` broadcast to (n, 3)."""
    corners = _CUBE_FACES * np.reshape(sizes, (-1, 1, 1, 3)) + np.reshape(bottom_centers, (-1, 1, 1, 3))
    face_colors = np.repeat(np.broadcast_to(color, (len(corners), 3)), 6, axis=0)
    return make_polygons(corners.reshape(-1, 4, 3), material, face_colors)


def revolve_profile(
    profile: ArrayLike, material: Material, color: ArrayLike = WHITE, segments: int = 16
) -> Mesh:
    """Revolve `profile`, rows of (radius, height) from the bottom, about z. A repeated row is a crease."""
    radius, height = np.asarray(profile, float).T[..., None]
    points = make_circle_points(_divide_circle(segments), np.maximum(radius, 1e-4), height)
    return make_surface(points, material, color, closed=True)


def make_ellipsoid(
    size: ArrayLike, material: Material, color: ArrayLike = WHITE, roundness: float = 1.0, segments: int = 16
) -> Mesh:
    """Make a superellipsoid of `size` (3,) at the origin. It tends to a box as `roundness` tends to 0."""
    latitude = np.linspace(-np.pi / 2, np.pi / 2, segments // 2 + 2)[:, None]
    longitude = _divide_circle(segments) + np.pi / segments
    sphere = make_circle_points(longitude, np.cos(latitude).round(9), np.sin(latitude))
    points = np.sign(sphere) * np.abs(sphere) ** roundness * np.asarray(size) / 2
    return make_surface(points, material, color, closed=True)


def make_tube(
    path: ArrayLike,
    radius: ArrayLike,
    material: Material,
    color: ArrayLike = WHITE,
    segments: int = 6,
    y_scale: ArrayLike = 1.0,
) -> Mesh:
    """Sweep a circle of `radius`, scalar or (n,), scaled by `y_scale`, along `path` ([keys,] n, 3)."""
    points = np.asarray(path, float)
    tangent = normalize_vectors(np.gradient(points, axis=-2))
    # The reference is the axis least parallel to the path, so that the normal cannot flip.
    reference_axis = np.eye(3)[np.argmin(np.abs(tangent).reshape(-1, 3).max(axis=0) - (0, 0.3, 0))]
    normal = normalize_vectors(reference_axis - tangent * (tangent @ reference_axis)[..., None])
    binormal = np.cross(tangent, normal)
    angle = _divide_circle(segments)[:, None]
    ring = normal[..., None, :] * np.cos(angle) + binormal[..., None, :] * np.sin(angle)
    scale = np.reshape(radius, (-1, 1, 1)) * make_vectors(1, y_scale, 1).reshape(-1, 1, 3)
    return make_surface(points[..., None, :] + ring * scale, material, color, closed=True)


def make_rods(
    starts: ArrayLike, ends: ArrayLike, half_width: float, material: Material, color: ArrayLike = WHITE
) -> Mesh:
    """Make straight rods with a square cross-section. `starts` and `ends` broadcast to (n, 3)."""
    start, end = np.broadcast_arrays(np.reshape(starts, (-1, 3)), np.reshape(ends, (-1, 3)))
    tangent = normalize_vectors(end - start)
    normal = normalize_vectors(np.cross(tangent, np.eye(3)[np.argmin(abs(tangent), axis=1)]))
    binormal = np.cross(tangent, normal)
    ring = half_width * np.stack(
        [normal + binormal, binormal - normal, -normal - binormal, normal - binormal], axis=1
    )
    shifted_ring, start, end = np.roll(ring, 1, axis=1), start[:, None], end[:, None]
    faces = np.stack([start + ring, start + shifted_ring, end + shifted_ring, end + ring], axis=2)
    return make_polygons(faces.reshape(-1, 4, 3), material, color)


def smooth_polyline(points: ArrayLike, iterations: int = 1) -> Array:
    """Apply Chaikin subdivision to `points` ([keys,] n, d), keeping the ends. Each iteration doubles n."""
    polyline = np.asarray(points, float)
    for _ in range(iterations):
        start, end = polyline[..., :-1, :], polyline[..., 1:, :]
        point_pairs = np.stack([0.75 * start + 0.25 * end, 0.25 * start + 0.75 * end], axis=-2)
        interior = point_pairs.reshape(*polyline.shape[:-2], -1, polyline.shape[-1])
        polyline = np.concatenate([polyline[..., :1, :], interior, polyline[..., -1:, :]], axis=-2)
    return polyline


def _make_mesh(vertices: Array, triangles: Array, uv: Array, material: Material, color: ArrayLike) -> Mesh:
    colors = np.broadcast_to(color, vertices.shape[1:])
    return Mesh(vertices, triangles, uv, colors, np.zeros(len(triangles), int), (material,))


@cache
def _triangulate_grid(row_count: int, column_count: int) -> Array:
    corners = np.arange(row_count * column_count).reshape(row_count, column_count)[:-1, :-1].reshape(-1, 1)
    return np.reshape(
        corners + np.array([0, 1, column_count + 1, 0, column_count + 1, column_count]), (-1, 3)
    )


def _divide_circle(segments: int) -> Array:
    return np.arange(segments) * 2 * np.pi / segments
