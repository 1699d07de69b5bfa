"""Loading of a clip's views for the kernels, through an LRU cache."""

from dataclasses import dataclass
from functools import lru_cache
from threading import RLock
from typing import Any

import numpy as np
from cachetools import LRUCache, cached
from numpy.typing import NDArray

from longflow.dataset.labelling.camera import Camera, Frustum
from longflow.dataset.labelling.clip_protocol import ReadableClip
from longflow.dataset.labelling.frame_mesh import FrameMesh, FrameRecord, read_record
from longflow.dataset.labelling.raycast import SKY, find_holes
from longflow.dataset.labelling.reprojection import TargetView, ViewGeometry
from longflow.dataset.labelling.tile_binning import TileBins, bin_triangles
from longflow.dataset.labelling.validation import validate_mesh, validate_record
from longflow.dataset.schema import View
from longflow.dataset.zarr_io.metadata import translate_read_errors
from longflow.runtime.thread_pool import run_row_kernel

# Sized for the 4K views and the records within five frames of one target.
CACHE_BYTES = 3 * 2**29
MAX_CACHE_ENTRIES = 48
MIN_OPAQUE_PIXELS = 200  # a mesh needs this many visible pixels, and no hole, to be classified as opaque


@dataclass(frozen=True)
class LoadedView:
    """One view of a clip, decoded and validated."""

    mesh: FrameMesh
    camera: Camera
    geometry: ViewGeometry


def _compute_entry_size(entry: LoadedView | FrameRecord) -> int:
    values: list[Any] = (
        list(entry.values()) if isinstance(entry, dict) else [*entry.geometry, *vars(entry.mesh).values()]
    )
    byte_count = sum(value.nbytes for value in values if isinstance(value, np.ndarray))
    # The upper bound keeps a few views of a very large scene cached; otherwise each pair would reload them.
    return int(np.clip(byte_count, CACHE_BYTES // MAX_CACHE_ENTRIES, CACHE_BYTES // 6))


# Shared by all clips, so that iterating over a store retains no more memory than reading one clip.
_cache: LRUCache[Any, Any] = LRUCache(CACHE_BYTES, _compute_entry_size)
_cache_lock = RLock()


@cached(_cache, lock=_cache_lock)
def _load_record(clip: ReadableClip, frame_index: int) -> FrameRecord:
    with translate_read_errors(clip.path / "geometry" / f"frame_{frame_index}"):
        record = read_record(clip.path / "geometry", f"frame_{frame_index}")
        validate_record(record, frame_index)
    return record


@cached(_cache, lock=_cache_lock)
def load_view(clip: ReadableClip, view: View) -> LoadedView:
    """Load the mesh, camera, surface map and image of `view`."""
    record = _load_record(clip, view.frame)
    mesh = FrameMesh.from_record(record, lambda frame_index: _load_record(clip, frame_index))
    surface = clip.read_view("geometry/surface", view)
    with translate_read_errors(clip.path / "geometry" / f"frame_{view.frame}"):
        validate_mesh(mesh, surface)
    orthographic, near, far = record["camera"].tolist()
    frustum = Frustum(clip.width, clip.height, bool(orthographic), near, far)
    camera = Camera(frustum, clip.intrinsics[view], clip.camera_to_world[view])
    geometry = ViewGeometry(
        vertices=mesh.transform_vertices(camera.projection),
        triangles=mesh.triangles,
        object_ids=mesh.repeat_per_triangle("objects"),
        surface=surface,
        rgb=clip.read_view("rgb", view),
        orthographic=frustum.orthographic,
    )
    return LoadedView(mesh, camera, geometry)


@lru_cache(maxsize=1)
def load_target(clip: ReadableClip, view: View) -> TargetView:
    """Load `view` and bin its triangles for occlusion tests. Only the latest target is cached."""
    loaded = load_view(clip, view)
    geometry, transparent = loaded.geometry, loaded.mesh.repeat_per_triangle("see_through")
    bins = bin_triangles(geometry.vertices, geometry.triangles, transparent, loaded.camera.frustum)
    depth = np.empty((0, 0), np.float32)
    if bins.transparent.any():
        depth = clip.read_view("depth", view)
        bins.transparent[_find_opaque_triangles(loaded, bins, depth)] = False
    return TargetView(geometry, bins, depth, bool(geometry.surface.min() < SKY))


def _find_opaque_triangles(view: LoadedView, bins: TileBins, depth: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return a mask of the binned triangles whose mesh rendered opaque, as many materials with alpha do."""
    has_hole = np.zeros_like(bins.transparent)
    run_row_kernel(find_holes, len(depth), bins, depth, has_hole)
    mesh_indices, surface = view.mesh.repeat_per_triangle("meshes"), view.geometry.surface
    pixel_counts = np.bincount(mesh_indices[surface[surface >= 0]], minlength=mesh_indices.max() + 1)
    is_opaque: NDArray[np.bool_] = pixel_counts >= MIN_OPAQUE_PIXELS
    is_opaque[mesh_indices[bins.triangle_indices[has_hole]]] = False
    return is_opaque.take(mesh_indices[bins.triangle_indices])
