"""Conversion of Blender's exported geometry into surface maps, depth, frame records and cameras."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.camera import Camera, Frustum
from longflow.dataset.labelling.frame_mesh import FrameMesh, FrameRecord, write_record
from longflow.dataset.labelling.instance_tracking import InstanceTracker, MeshArrays
from longflow.dataset.labelling.raycast import cast_rays
from longflow.dataset.labelling.tile_binning import bin_triangles
from longflow.dataset.store.staging import FrameBuffers
from longflow.dataset.store.writer import ClipWriter
from longflow.dataset.zarr_io.metadata import write_group
from longflow.render.protocol import CameraState, FrameGeometry, SceneInfo

CastView = Callable[[int, NDArray[np.float32]], tuple[NDArray[np.int32], NDArray[np.float32]]]
"""Maps an eye and the renderer's (H, W) depth in scene units to the surface map and the depth in metres."""


class RayCaster:
    """Computes surface maps for the frames of one Blender session, in order. They may be part of a clip."""

    def __init__(self, info: SceneInfo) -> None:
        self._info, self._builder = info, _RecordBuilder(info)

    def load_frame(self, geometry: FrameGeometry, buffers: FrameBuffers, frame_index: int) -> CastView:
        """Assemble the frame's mesh, and return the function that casts each of its views."""
        record = self._builder.build_record(geometry, buffers, frame_index)
        mesh = FrameMesh.from_record(record, self._builder.referenced_records.__getitem__)
        transparent = mesh.repeat_per_triangle("see_through")

        def cast_view(eye: int, depth: NDArray[np.float32]) -> tuple[NDArray[np.int32], NDArray[np.float32]]:
            camera = _create_camera(self._info, geometry["camera"], eye)
            bins = bin_triangles(
                mesh.transform_vertices(camera.projection), mesh.triangles, transparent, camera.frustum
            )
            depth_scale = self._info["metres_per_unit"] * geometry["camera"].get("depth_scale", 1)
            return cast_rays(bins, depth * np.float32(depth_scale))

        return cast_view


class GeometryWriter:
    """Writes a clip's geometry group and cameras. Call `write_frame` per frame, in order, then `finish`."""

    def __init__(self, writer: ClipWriter, info: SceneInfo) -> None:
        self._writer, self._info = writer, info
        self._directory = writer.directory / "geometry"
        self._tracker, self._builder = InstanceTracker(), _RecordBuilder(info)
        self._cameras: list[list[Camera]] = []  # by frame, then by eye
        self._camera_name: str | None = None
        self._cuts: list[int] = []
        self._non_triangle_objects: set[str] = set()
        self.has_only_exported_surfaces = True  # false if a volume, hair or displacement may move unrecorded

    def write_frame(self, geometry: FrameGeometry, buffers: FrameBuffers) -> None:
        """Write the record of the next frame."""
        frame_index, eyes = len(self._cameras), range(self._writer.attributes["eyes"])
        if self._camera_name not in (None, geometry["camera"]["name"]):
            self._cuts.append(frame_index)
        self._camera_name = geometry["camera"]["name"]
        self._non_triangle_objects.update(geometry["not_triangles"])
        if geometry["not_triangles"] or any(
            group.get("correspondence") == "none" for group in geometry["groups"]
        ):
            self.has_only_exported_surfaces = False
        self._cameras.append([_create_camera(self._info, geometry["camera"], eye) for eye in eyes])
        record = self._builder.build_record(geometry, buffers, frame_index)
        record["objects"], record["lineages"] = self._tracker.assign_ids(
            geometry, _decode_transforms(buffers), partial(self._builder.get_mesh_arrays, record)
        )
        write_record(self._directory, f"frame_{frame_index}", record)

    def finish(self) -> None:
        """Write the cameras and object names, and add the geometry attributes to the clip's writer."""
        cameras_by_eye = list(zip(*self._cameras, strict=True))
        self._writer.write_cameras(
            np.array([[camera.intrinsics for camera in cameras] for cameras in cameras_by_eye]),
            np.array([[camera.camera_to_world for camera in cameras] for cameras in cameras_by_eye]),
        )
        names = np.frombuffer(json.dumps(self._tracker.object_names).encode(), np.uint8)
        write_record(self._directory, "objects", {"names": names})
        write_group(self._directory)
        models = {
            "orthographic" if camera.frustum.orthographic else "pinhole" for camera in cameras_by_eye[0]
        }
        self._writer.attributes |= {
            "camera_model": models.pop() if len(models) == 1 else "mixed",
            "cuts": self._cuts,
            "objects": len(self._tracker.object_names) - 1,
            "not_triangles": sorted(self._non_triangle_objects),
        }


class _RecordBuilder:
    """Builds frame records without object and track ids. Meshes of the previous frame are only referenced."""

    def __init__(self, info: SceneInfo) -> None:
        self.referenced_records: dict[int, FrameRecord] = {}  # those that the latest spans point into
        self._info = info
        self._spans: dict[str, tuple[int, int, int]] = {}  # of the latest frame's meshes, by digest

    def build_record(self, geometry: FrameGeometry, buffers: FrameBuffers, frame_index: int) -> FrameRecord:
        frustum = _create_camera(self._info, geometry["camera"], 0).frustum
        groups, instances, meshes = geometry["groups"], geometry["instances"], geometry["meshes"]
        record: FrameRecord = {
            "meshes": np.array([mesh for _, mesh, *_ in instances], np.int32),
            "see_through": np.array([groups[group]["see_through"] for group, *_ in instances], bool),
            "transforms": _decode_transforms(buffers) * self._info["metres_per_unit"],
            "camera": np.array([frustum.orthographic, frustum.near, frustum.far], np.float64),
        }
        known_spans, self._spans = self._spans, {}
        for array_key, spans_key, dtype, digests in (
            ("new_vertices", "vertex_spans", np.float32, [mesh["vertices"] for mesh in meshes]),
            ("new_triangles", "triangle_spans", np.int32, [mesh["triangles"] for mesh in meshes]),
        ):
            new_arrays: list[NDArray[Any]] = [np.empty((0, 3), dtype)]
            offset = 0
            for digest in dict.fromkeys(digests):
                if digest not in known_spans:
                    new_arrays.append(buffers[digest].view(dtype).reshape(-1, 3))
                    known_spans[digest] = frame_index, offset, len(new_arrays[-1])
                    offset += len(new_arrays[-1])
                self._spans[digest] = known_spans[digest]
            record[array_key] = np.concatenate(new_arrays)
            record[spans_key] = np.array([self._spans[digest] for digest in digests], np.int64).reshape(-1, 3)
        records = {**self.referenced_records, frame_index: record}
        self.referenced_records = {index: records[index] for index, _, _ in self._spans.values()}
        return record

    def get_mesh_arrays(self, record: FrameRecord, mesh_index: int) -> MeshArrays:
        """Return views of the arrays of one mesh of the latest `record`."""

        def get_span(array_key: str, spans_key: str) -> NDArray[Any]:
            frame_index, offset, length = record[spans_key][mesh_index].tolist()
            return self.referenced_records[frame_index][array_key][offset : offset + length]

        return MeshArrays(
            get_span("new_vertices", "vertex_spans"), get_span("new_triangles", "triangle_spans")
        )


def _decode_transforms(buffers: FrameBuffers) -> NDArray[np.float64]:
    """Return (instance, 3, 4) matrices from Blender's column-major float32 buffer."""
    columns = buffers["transforms"].view(np.float32).reshape(-1, 4, 4)
    return columns.transpose(0, 2, 1)[:, :3].astype(np.float64)


def _create_camera(info: SceneInfo, state: CameraState, eye: int) -> Camera:
    metres_per_unit = info["metres_per_unit"]
    intrinsics = np.array(state["intrinsics"], np.float64)
    pose = np.array(state["camera_to_world"], np.float64)
    if state["orthographic"]:
        intrinsics[:2, :2] /= metres_per_unit
    pose[:3, 3] = pose[:3, 3] * metres_per_unit + eye * info["baseline"] * pose[:3, 0]
    near, far = (distance * metres_per_unit for distance in state["clip"])
    return Camera(Frustum(info["width"], info["height"], state["orthographic"], near, far), intrinsics, pose)
