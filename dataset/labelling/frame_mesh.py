"""The triangle mesh of one frame and its storage format."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location
from longflow.dataset.zarr_io.arrays import read_array, write_array
from longflow.errors import LongflowError
from longflow.runtime.jit import jit_kernel

MAX_TRIANGLES = 50_000_000

FrameRecord = dict[str, NDArray[Any]]
"""The tensors stored for a frame:

new_vertices, new_triangles   (n, 3): the mesh arrays that the previous frame did not have
vertex_spans, triangle_spans  (mesh, 3): the frame that stores a mesh's array, its offset there, its length
meshes, objects, lineages     (instance,): mesh index, object id and track id. Instances with the same
                              track id correspond vertex by vertex
see_through                   (instance,): whether the material may be transparent
transforms                    (instance, 3, 4): from mesh to world coordinates, in metres
camera                        (3,): orthographic, near, far
"""


def write_record(directory: Location, name: str, record: FrameRecord) -> None:
    """Write `record` as one byte array, since each Zarr array costs two files and a directory."""
    data = safetensors.numpy.save({key: np.ascontiguousarray(value) for key, value in record.items()})
    write_array(directory / name, np.frombuffer(data, np.uint8), (f"{name}_byte",), typesize=12)


def read_record(directory: Location, name: str) -> FrameRecord:
    """Read a record that `write_record` wrote, without validating it."""
    return safetensors.numpy.load(read_array(directory / name).tobytes())


@dataclass(frozen=True)
class FrameMesh:
    """All instances of one frame. Triangles and vertices are indexed instance by instance."""

    record: FrameRecord
    mesh_vertices: NDArray[np.float32]  # (n, 3), all meshes concatenated
    mesh_triangles: NDArray[np.int32]  # (n, 3), all meshes concatenated

    @classmethod
    def from_record(cls, record: FrameRecord, get_record: Callable[[int], FrameRecord]) -> "FrameMesh":
        """Assemble the mesh; `get_record(frame_index)` supplies the records that the spans refer to."""
        triangle_count = int(record["triangle_spans"][record["meshes"], 2].sum())
        if triangle_count > MAX_TRIANGLES:
            raise LongflowError(
                f"A frame has {triangle_count:,} triangles, including instances; expected at most"
                f" {MAX_TRIANGLES:,}. Lower the subdivision level or the instance count."
            )

        def concatenate_spans(array_key: str, spans_key: str) -> NDArray[Any]:
            spans = record[spans_key]
            arrays = {frame: get_record(frame)[array_key] for frame in set(spans[:, 0].tolist())}
            slices = [arrays[frame][offset : offset + length] for frame, offset, length in spans.tolist()]
            return np.concatenate([record[array_key][:0], *slices])

        vertices = concatenate_spans("new_vertices", "vertex_spans")
        return cls(record, vertices, concatenate_spans("new_triangles", "triangle_spans"))

    @cached_property
    def triangles(self) -> NDArray[np.int32]:
        """Return (T, 3) indices into the result of `transform_vertices`."""
        triangles = np.empty((self._triangle_ranges[:, 2].sum(), 3), np.int32)
        _offset_indices(self.mesh_triangles, self._triangle_ranges, self._vertex_ranges, triangles)
        return triangles

    def repeat_per_triangle(self, key: str) -> NDArray[Any]:
        """Expand the per-instance tensor `record[key]` to shape (T,)."""
        return np.repeat(self.record[key], self._triangle_ranges[:, 2])

    def transform_vertices(self, projection: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return all vertices, (V, 3), mapped from world coordinates by the (3, 4) `projection`."""
        matrices = projection[:, :3] @ self.record["transforms"]
        matrices[:, :, 3] += projection[:, 3]
        vertices = np.empty((self._vertex_ranges[:, 2].sum(), 3))
        _transform_instances(self.mesh_vertices, self._vertex_ranges, matrices, vertices)
        return vertices

    def match_triangles(self, target: "FrameMesh") -> NDArray[np.int32]:
        """Return (T,): each triangle's index in `target`, or -1."""
        _, source_instances, target_instances = np.intersect1d(
            self.record["lineages"], target.record["lineages"], assume_unique=True, return_indices=True
        )
        matches = np.full(self._triangle_ranges[:, 2].sum(), -1, np.int32)
        ranges = self._triangle_ranges[source_instances], target._triangle_ranges[target_instances]
        _match_instances(self.mesh_triangles, target.mesh_triangles, *ranges, matches)
        return matches

    @cached_property
    def _vertex_ranges(self) -> NDArray[np.int64]:
        return self._compute_ranges("vertex_spans")

    @cached_property
    def _triangle_ranges(self) -> NDArray[np.int64]:
        return self._compute_ranges("triangle_spans")

    def _compute_ranges(self, spans_key: str) -> NDArray[np.int64]:
        """Return (instance, 3): offset in the concatenated meshes, offset in the frame, and length."""
        mesh_lengths, meshes = self.record[spans_key][:, 2], self.record["meshes"]
        lengths = mesh_lengths[meshes]
        mesh_offsets = (np.cumsum(mesh_lengths) - mesh_lengths)[meshes]
        return np.stack([mesh_offsets, np.cumsum(lengths) - lengths, lengths], axis=1)


@jit_kernel
def _offset_indices(
    mesh_triangles: NDArray[np.int32],
    ranges: NDArray[np.int64],
    vertex_ranges: NDArray[np.int64],
    out: NDArray[np.int32],
) -> None:
    for instance in range(len(ranges)):
        mesh_offset, offset, length = ranges[instance, 0], ranges[instance, 1], ranges[instance, 2]
        for row in range(length):
            for corner in range(3):
                out[offset + row, corner] = (
                    mesh_triangles[mesh_offset + row, corner] + vertex_ranges[instance, 1]
                )


@jit_kernel
def _transform_instances(
    mesh_vertices: NDArray[np.float32],
    ranges: NDArray[np.int64],
    matrices: NDArray[np.float64],
    out: NDArray[np.float64],
) -> None:
    for instance in range(len(ranges)):
        mesh_offset, offset, matrix = ranges[instance, 0], ranges[instance, 1], matrices[instance]
        for row in range(ranges[instance, 2]):
            index = mesh_offset + row
            x, y, z = mesh_vertices[index, 0], mesh_vertices[index, 1], mesh_vertices[index, 2]
            for axis in range(3):
                out[offset + row, axis] = (
                    matrix[axis, 0] * x + matrix[axis, 1] * y + matrix[axis, 2] * z + matrix[axis, 3]
                )


@jit_kernel
def _match_instances(
    source_triangles: NDArray[np.int32],
    target_triangles: NDArray[np.int32],
    source_ranges: NDArray[np.int64],
    target_ranges: NDArray[np.int64],
    out: NDArray[np.int32],
) -> None:
    """Match triangles with equal indices. A face triangulated along another diagonal has no match."""
    for instance in range(len(source_ranges)):
        for row in range(min(source_ranges[instance, 2], target_ranges[instance, 2])):
            source = source_triangles[source_ranges[instance, 0] + row]
            target = target_triangles[target_ranges[instance, 0] + row]
            if source[0] == target[0] and source[1] == target[1] and source[2] == target[2]:
                out[source_ranges[instance, 1] + row] = target_ranges[instance, 1] + row
