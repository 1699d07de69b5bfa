"""Height-field terrain whose resolution decreases from the origin towards the horizon."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import Mesh
from longflow.scenes.geometry.primitives import make_ellipsoid, make_surface
from longflow.scenes.geometry.transforms import make_circle_points, make_pose, make_vectors
from longflow.scenes.materials import WHITE, Material
from longflow.scenes.objects import ObjectBatch
from longflow.scenes.shading.noise import generate_fractal_noise, sample_periodic_field
from longflow.scenes.type_aliases import Array, Range

HeightFunction = Callable[[Array, Array], Array]  # world x and y to z, elementwise

VIEWS_PER_CIRCLE = 4.5


def sample_height_noise(builder: SceneBuilder, period: float, gain: float = 0.5) -> HeightFunction:
    """Return noise with a standard deviation near 1 and features up to `period` / 8 metres wide."""
    noise = generate_fractal_noise(builder.rng, 512, 8, gain)

    def compute_height(x: Array, y: Array) -> Array:
        return sample_periodic_field(noise, np.atleast_2d(x / period), np.atleast_2d(y / period)).reshape(
            x.shape
        )

    return compute_height


class Terrain:
    """A height field on a non-uniform grid; `x`, `y` and `z` are (rows, columns) in metres.

    The grid is finest, with cells of `cell_size` metres, along the x axis from -`half_length` to
    `half_length`. On each side, `border_cell_count` cells grow geometrically to cover `extent` metres. The
    builder's `detail_level` refines both.
    """

    def __init__(
        self,
        builder: SceneBuilder,
        compute_height: HeightFunction,
        cell_size: float,
        extent: float,
        border_cell_count: int,
        half_length: float = 0.0,
    ) -> None:
        self._builder, self._half_length = builder, half_length
        detail_level = builder.detail_level
        self._axes = [
            _make_graded_axis(half_size, cell_size / detail_level, extent, border_cell_count * detail_level)
            for half_size in (half_length + cell_size, cell_size)
        ]
        self.x, self.y = np.meshgrid(*self._axes)
        self.z = compute_height(self.x, self.y)

    @property
    def slope(self) -> Array:
        """Return the gradient magnitude (rows, columns) of the height."""
        return np.asarray(np.hypot(*np.gradient(self.z, *self._axes[::-1])))

    def make_mesh(self, material: Material, colors: ArrayLike = WHITE) -> Mesh:
        """Triangulate the grid. `colors` is (3,) or (rows, columns, 3)."""
        points = make_vectors(self.x, self.y, self.z)
        vertex_colors = np.broadcast_to(colors, points.shape).reshape(-1, 3)
        return make_surface(points, material, vertex_colors, uv=points[..., :2])

    def project_points(self, points: Array) -> Array:
        """Project `points` (..., 3) vertically onto the triangles of `make_mesh`."""
        (column, x_fraction), (row, y_fraction) = (
            divmod(np.interp(points[..., index], axis, np.arange(len(axis))).clip(max=len(axis) - 1.001), 1)
            for index, axis in enumerate(self._axes)
        )
        row, column, in_lower_triangle = row.astype(int), column.astype(int), x_fraction > y_fraction
        height = (
            self.z[row, column] * (1 - np.maximum(x_fraction, y_fraction))
            + self.z[row + ~in_lower_triangle, column + in_lower_triangle] * abs(x_fraction - y_fraction)
            + self.z[row + 1, column + 1] * np.minimum(x_fraction, y_fraction)
        )
        return make_vectors(points[..., 0], points[..., 1], height)

    def sample_poses(
        self, visible_count: float, distance_range: Range, scale_range: Range = (0.7, 1.3)
    ) -> Array:
        """Sample poses (n, 4, 4) on the ground, `distance_range` metres from the grid's finest part.

        They surround the camera, which sees about `visible_count` of them in a level view.
        """
        rng, count = self._builder.spawn_rng(), round(VIEWS_PER_CIRCLE * visible_count)
        distances = rng.uniform(distance_range[0] ** 0.5, distance_range[1] ** 0.5, count) ** 2
        points = make_circle_points(rng.uniform(0, 2 * np.pi, count), distances)
        points[:, 0] += rng.triangular(-1, 0, 1, count) * self._half_length
        return make_pose(
            self.project_points(points), rng.uniform(0, 7, count), rng.uniform(*scale_range, count)
        )


def add_merged_copies(builder: SceneBuilder, name: str, mesh: Mesh, poses: Array) -> None:
    """Add the visible copies of `mesh` at `poses` (n, 4, 4) as one object; many tiny instances are slower."""
    brightness = builder.spawn_rng().uniform(0.8, 1.2, (len(poses), 1))

    def add_visible_copies() -> None:
        is_present = ~builder.camera_region.find_intersecting_boxes(poses, *np.array(mesh.bounds)[:, None])
        batch = ObjectBatch(name, [mesh], poses[:, None], brightness, is_present)
        indices = batch.find_visible_objects(
            builder.camera, builder.daylight.sun_direction, builder.description.baseline
        )
        if len(indices):
            builder.add_environment(name, mesh.make_copies(poses[indices], brightness[indices]))

    builder.call_after_camera(add_visible_copies)


def _make_graded_axis(half_size: float, cell_size: float, extent: float, border_cell_count: int) -> Array:
    """Return coordinates that are uniform within `half_size` of 0, and geometric for `extent` beyond."""
    interior_cell_count = min(int(2 * half_size / cell_size), border_cell_count // 2)
    interior = np.linspace(-half_size, half_size, interior_cell_count + 1)
    growth_offset = cell_size * border_cell_count / np.log(extent / cell_size / border_cell_count * 4)
    border = np.geomspace(growth_offset, extent + growth_offset, border_cell_count + 1)[1:] - growth_offset
    return np.concatenate([-half_size - border[::-1], interior, half_size + border])


def make_boulder(builder: SceneBuilder, material: Material) -> Mesh:
    """Make a boulder about 1 m wide, centered on the origin so that half of it is below the ground."""
    mesh = make_ellipsoid((1.2, 0.9, 0.8), material, roundness=0.75, segments=6 + 6 * builder.detail_level)
    wave_vectors = builder.rng.normal(size=(3, 12)) * np.geomspace(2, 14, 12)
    waves = abs(np.sin(mesh.vertices @ wave_vectors + builder.rng.uniform(0, 7, 12)))
    displacement = waves @ np.geomspace(0.25, 0.05, 12)
    return replace(mesh, vertices=mesh.vertices * (0.1 + displacement[..., None]))
