"""Ground truth between any two views of a clip, computed from its stored geometry."""

import json
from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from longflow.dataset.labelling.clip_protocol import ReadableClip
from longflow.dataset.labelling.frame_mesh import read_record
from longflow.dataset.labelling.inconsistent_objects import select_inconsistent_ids
from longflow.dataset.labelling.point_tracks import find_surfaces, reproject_points
from longflow.dataset.labelling.raycast import SKY
from longflow.dataset.labelling.reprojection import (
    ViewPair,
    interpolate_positions,
    reproject_pixels,
    reproject_rows,
)
from longflow.dataset.labelling.view_cache import LoadedView, load_target, load_view
from longflow.dataset.schema import SKY_ID, UNKNOWN_ID, Labels, Status, View
from longflow.dataset.zarr_io.metadata import translate_read_errors
from longflow.errors import LongflowError
from longflow.runtime.thread_pool import run_row_kernel
from longflow.scenes.semantics import SEMANTIC_CLASSES, get_semantic_class

_IDENTITY_PROJECTION = np.eye(3, 4)


@dataclass(frozen=True)
class Tracks:
    """Point tracks through all frames of a clip."""

    positions: NDArray[np.float32]  # (frame, point, 2) as x, y; NaN where unknown or behind the camera
    status: NDArray[np.uint8]  # (frame, point) of Status

    @property
    def visible(self) -> NDArray[np.bool_]:
        """Return a (frame, point) mask of the points that are in frame and not occluded."""
        return np.isin(self.status, (Status.MATCHED, Status.COLOUR_MISMATCH))


class Geometry:
    """Labels, scene flow, object ids and tracks of a clip. Consecutive pairs with one target are fastest."""

    def __init__(self, clip: ReadableClip) -> None:
        self._clip = clip

    def compute_labels(self, source: View, target: View) -> Labels:
        """Compute the (H, W) labels from `source` to `target`."""
        return self.compute_labels_with_unknown_counts(source, target)[0]

    def compute_labels_with_unknown_counts(self, source: View, target: View) -> tuple[Labels, Counter[str]]:
        """Compute the labels, and count the unknown pixels by the name of the object that causes them."""
        shape = self._clip.height, self._clip.width
        flow, status = np.empty((*shape, 2), np.float32), np.empty(shape, np.uint8)
        unknown_ids = np.empty(shape, np.int32)
        run_row_kernel(reproject_rows, len(status), self.load_pair(source, target), flow, status, unknown_ids)
        unknown_counts: Counter[str] = Counter()
        if not status.all():
            counts = np.bincount(unknown_ids[status == Status.UNKNOWN.value] - UNKNOWN_ID)
            for index in np.flatnonzero(counts).tolist():
                unknown_counts[self._get_object_name(index + UNKNOWN_ID)] += int(counts[index])
        return Labels.from_status(flow, status), unknown_counts

    def spans_cut(self, source: View, target: View) -> bool:
        """Return whether a camera cut lies between the two views."""
        cuts = self._clip.attributes["cuts"]
        return bisect_right(cuts, source[1]) != bisect_right(cuts, target[1])

    @cached_property
    def object_names(self) -> list[str]:
        """Return the names, indexed by object id. Instances have distinct ids and share a name."""
        directory = self._clip.path / "geometry"
        with translate_read_errors(directory / "objects"):
            return list(json.loads(read_record(directory, "objects")["names"].tobytes()))

    def object_ids(self, view: View) -> NDArray[np.int32]:
        """Return (H, W) object ids, consistent across all views; 0 is the sky and -1 is unknown."""
        geometry = self._load_view(view).geometry
        ids = np.where(geometry.surface == SKY, SKY_ID, UNKNOWN_ID).astype(np.int32)
        on_triangle = geometry.surface >= 0
        ids[on_triangle] = geometry.object_ids[geometry.surface[on_triangle]]
        return ids

    def semantic_classes(self, view: View) -> NDArray[np.int32]:
        """Return (H, W) indices into SEMANTIC_CLASSES, derived from the object names; -1 is unknown."""
        return self._class_ids.take(self.object_ids(view))

    def normals(self, view: View) -> NDArray[np.float32]:
        """Return the (H, W, 3) unit normals of the triangles, along the world axes and facing the camera.

        They are NaN for the sky and where unknown. Smooth shading and bump maps do not affect them.
        """
        loaded = self._load_view(view)
        surface, pose = loaded.geometry.surface, loaded.camera.camera_to_world
        visible = np.flatnonzero(np.bincount(surface[surface >= 0]))
        vertices = loaded.mesh.transform_vertices(_IDENTITY_PROJECTION)
        a, b, c = vertices[loaded.mesh.triangles[visible].T]
        normals = np.cross(b - a, c - a)
        rays = pose[:3, 2] if loaded.geometry.orthographic else a - pose[:3, 3]
        normals /= np.copysign(np.linalg.norm(normals, axis=1), -np.sum(normals * rays, axis=1))[:, None]
        table = np.full((len(loaded.mesh.triangles) + 1, 3), np.nan, np.float32)  # the last row stays NaN
        table[visible] = normals
        return table.take(np.maximum(surface, -1), axis=0)

    def scene_flow(self, source: View, frame: int) -> NDArray[np.float32]:
        """Return the (H, W, 3) displacement of each pixel's surface point from `source` to `frame`.

        It is in metres along the world axes, and NaN for the sky and where unknown.
        """
        source_view, target = self._load_view(source), View(source[0], frame)
        meshes = source_view.mesh, self._load_view(target).mesh
        positions = np.full((2, self._clip.height, self._clip.width, 3), np.nan)
        for mesh, out in zip(meshes, positions, strict=True):
            vertices = mesh.transform_vertices(_IDENTITY_PROJECTION)
            matches = source_view.mesh.match_triangles(mesh)
            run_row_kernel(
                interpolate_positions, len(out), source_view.geometry, vertices, mesh.triangles, matches, out
            )
        if inconsistent_ids := self._list_inconsistent_ids(source, target):
            positions[:, np.isin(self.object_ids(source), inconsistent_ids)] = np.nan
        return np.asarray(positions[1] - positions[0], np.float32)

    def tracks(self, source: View, pixels: ArrayLike) -> Tracks:
        """Track the surface points at `pixels`, (N, 2) x and y, through every frame of that eye."""
        return self.compute_tracks(source[0], source[1], pixels)

    def compute_tracks(self, eye: int, frames: ArrayLike, pixels: ArrayLike) -> Tracks:
        """Track the surface points at `pixels`, (N, 2) x and y, in `frames`, a scalar or (N,).

        A point between pixel centers has no color of its own, so its status is never COLOUR_MISMATCH.
        """
        clip, points = self._clip, np.array(pixels, np.float64, order="C")
        expected = f"expected (N, 2) x and y within {clip.width}x{clip.height}"
        if points.shape[1:] != (2,):
            raise LongflowError(f"pixels has shape {points.shape}; {expected}.")
        is_valid = ((points + 0.5 >= 0) & (points + 0.5 < (clip.width, clip.height))).all(axis=1)
        if not is_valid.all():
            raise LongflowError(f"pixels contains {points[~is_valid][0].tolist()}; {expected}.")
        if np.shape(frames) not in ((), points.shape[:1]) or np.any(np.mod(frames, 1)):
            raise LongflowError(f"frames is {frames!r:.80}; expected one integer, or {len(points)}.")
        frames, is_center = np.broadcast_to(frames, len(points)), (points % 1 == 0).all(axis=1)
        groups = []
        for frame, has_centers in sorted(set(zip(frames.tolist(), is_center.tolist(), strict=True))):
            source = clip.validate_view(View(eye, frame))
            indices = np.flatnonzero((frames == frame) & (is_center == has_centers))
            surfaces = None if has_centers else self._find_surfaces(source, points[indices])
            groups.append((source, indices, surfaces))
        flow = np.empty((clip.frames, len(points), 2), np.float32)
        status = np.empty(flow.shape[:2], np.uint8)
        for frame in range(clip.frames):  # the outer loop, since only one target is cached
            for source, indices, surfaces in groups:
                pair = self.load_pair(source, View(eye, frame))
                outputs = flow[frame, indices], status[frame, indices]
                if surfaces is None:
                    run_row_kernel(
                        reproject_pixels, len(indices), pair, points[indices].astype(np.int64), *outputs
                    )
                else:
                    reproject_points(pair, points[indices], surfaces, *outputs)
                flow[frame, indices], status[frame, indices] = outputs
        return Tracks(flow + points.astype(np.float32), status)

    def load_pair(self, source: View, target: View) -> ViewPair:
        """Load the input of the reprojection kernels. Surfaces whose motion is unknown have no match."""
        source_view, target_view = self._load_view(source), self._load_view(target)
        matches = source_view.mesh.match_triangles(target_view.mesh)
        sky_homography = source_view.camera.compute_sky_homography(target_view.camera)
        if self.spans_cut(source, target):
            matches[:], sky_homography[:] = -1, np.nan
        if inconsistent_ids := self._list_inconsistent_ids(source, target):
            matches[np.isin(source_view.geometry.object_ids, inconsistent_ids)] = -1
            if SKY_ID in inconsistent_ids:
                sky_homography[:] = np.nan
        return ViewPair(source_view.geometry, load_target(self._clip, View(*target)), matches, sky_homography)

    def _find_surfaces(self, view: View, points: NDArray[np.float64]) -> NDArray[np.int32]:
        surfaces = np.empty(len(points), np.int32)
        find_surfaces(self.load_pair(view, view), self._clip.read_view("depth", view), points, surfaces)
        return surfaces

    def _list_inconsistent_ids(self, source: View, target: View) -> list[int]:
        entries = self._clip.attributes.get("inconsistent", ())
        return select_inconsistent_ids(entries, View(*source), View(*target))

    @cached_property
    def _class_ids(self) -> NDArray[np.int32]:
        """Return the class of each object id, followed by the entry for UNKNOWN_ID."""
        class_ids = [SEMANTIC_CLASSES.index(get_semantic_class(name)) for name in self.object_names]
        return np.array([*class_ids, UNKNOWN_ID], np.int32)

    def _load_view(self, view: View) -> LoadedView:
        return load_view(self._clip, self._clip.validate_view(view))

    def _get_object_name(self, object_id: int) -> str:
        if object_id == UNKNOWN_ID:
            return " or ".join(self._clip.attributes["not_triangles"]) or "non-triangle geometry"
        return self.object_names[object_id]
