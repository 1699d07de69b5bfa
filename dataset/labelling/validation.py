"""Validation of stored geometry. The kernels that index with it do no bounds checking."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.frame_mesh import MAX_TRIANGLES, FrameMesh, FrameRecord
from longflow.dataset.labelling.raycast import DEPTH_MISMATCH

_TENSOR_TYPES = {  # dtype, and shape after the first dimension
    "new_vertices": ("float32", (3,)),
    "new_triangles": ("int32", (3,)),
    "vertex_spans": ("int64", (3,)),
    "triangle_spans": ("int64", (3,)),
    "meshes": ("int32", ()),
    "see_through": ("bool", ()),
    "transforms": ("float64", (3, 4)),
    "camera": ("float64", ()),
}
_PER_INSTANCE_KEYS = "objects", "lineages", "see_through", "transforms"


def validate_record(record: FrameRecord, frame_index: int) -> None:
    """Raise ValueError for an inconsistent record. Call it before assembly, which allocates by its values."""
    for key, (dtype, shape) in _TENSOR_TYPES.items():
        _check_equal(f"the dtype of {key}", record[key].dtype, dtype)
        _check_equal(f"the row shape of {key}", record[key].shape[1:], shape)
    for key in ("objects", "lineages"):
        _check_equal(f"the dtype kind of {key}", record[key].dtype.kind, "i")
        _check_equal(f"the dimension count of {key}", record[key].ndim, 1)
    meshes = record["meshes"]
    _check_equal("the length of camera", len(record["camera"]), 3)
    for key in _PER_INSTANCE_KEYS:
        _check_equal(f"the length of {key}", len(record[key]), len(meshes))
    _check_range("objects", record["objects"], 0, MAX_TRIANGLES)
    _check_equal("the number of distinct lineages", len(np.unique(record["lineages"])), len(meshes))
    for key in ("vertex_spans", "triangle_spans"):
        spans = record[key]
        _check_range(f"the frame column of {key}", spans[:, 0], 0, frame_index + 1)
        _check_range(key, spans, 0, 2**31)
        _check_range("meshes", meshes, 0, len(spans))
        total_lengths = np.array([spans[:, 2].sum(), spans[meshes, 2].sum()])
        _check_range(f"the total length of {key}", total_lengths, 0, 3 * MAX_TRIANGLES + 1)


def validate_mesh(mesh: FrameMesh, surface: NDArray[np.int32]) -> None:
    """Raise ValueError if `mesh` or the (H, W) `surface` map has an index that is out of range."""
    record = mesh.record
    for rows, key in ((mesh.mesh_vertices, "vertex_spans"), (mesh.mesh_triangles, "triangle_spans")):
        _check_equal(f"the number of rows that {key} selects", len(rows), record[key][:, 2].sum())
    _check_range("triangles", mesh.triangles, 0, record["vertex_spans"][record["meshes"], 2].sum())
    triangle_count = len(mesh.triangles)
    _check_range("surface", surface, DEPTH_MISMATCH - triangle_count + 1, triangle_count)


def _check_range(name: str, values: NDArray[Any], start: int, stop: int) -> None:
    if values.size and not (start <= values.min() and values.max() < stop):
        raise ValueError(
            f"{name} has values {values.min()} to {values.max()}; expected {start} to {stop - 1}"
        )


def _check_equal(name: str, actual: object, expected: object) -> None:
    if actual != expected:
        raise ValueError(f"{name} is {actual}; expected {expected}")
