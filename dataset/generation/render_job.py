"""The job that renders one clip: its frames in any order and on any worker, then assembly, then labels."""

import logging
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow import __version__
from longflow.dataset.generation.consistency_check import (
    check_consistency,
    create_color_buffers,
    format_inconsistent_objects,
)
from longflow.dataset.generation.file_transfer import UploadedFile, download_files
from longflow.dataset.generation.geometry_writer import GeometryWriter, RayCaster
from longflow.dataset.generation.label_job import LabelJob
from longflow.dataset.generation.scene_loader import (
    hash_external_files,
    open_scene,
    remove_blur_and_atmosphere,
)
from longflow.dataset.scheduling.events import LogEvent, ProgressEvent
from longflow.dataset.scheduling.task import Task, TaskResult
from longflow.dataset.scheduling.worker_context import WorkerContext
from longflow.dataset.schema import View
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.staging import FrameBuffers, ShardWriter, StagedClip
from longflow.dataset.zarr_io.sharding import ChunkGrid
from longflow.io.resume import check_resume_settings
from longflow.render.blender import BlenderProcess
from longflow.render.postprocess.depth import read_depth
from longflow.render.postprocess.exr import RenderPasses
from longflow.render.postprocess.tonemap import ToneMapper
from longflow.render.protocol import FrameGeometry, RenderedFrame, SceneInfo
from longflow.render.session import BlenderSession
from longflow.scenes.clip_spec import ClipExtent, ClipSpec, ProceduralSource

VIEW_ARRAYS = ("rgb", "geometry/surface", "depth")
CLEAN_ARRAY = "rgb_clean"  # only in a clip with both passes
# The other keys of SceneInfo are stored with each frame as its "conditions", and must be equal within a clip.
_WORKER_SPECIFIC_KEYS = ("device", "tone_file", "warnings", "files", "baked")


@dataclass(frozen=True)
class RenderJob:
    """Renders, assembles and labels a clip. Frames that an interrupted run stored are kept."""

    spec: ClipSpec
    staged_clip: StagedClip
    resume_settings: Mapping[str, Any]  # the spec's requested settings, scene and gaps
    extent: ClipExtent | None  # None for a scene file that has not been opened
    uploads: Mapping[str, UploadedFile] | None = None  # None if workers read the original input files

    @property
    def name(self) -> str:
        """Return the clip's name."""
        return self.spec.name

    @property
    def view_count(self) -> int:
        """Return the number of views in all passes, or 0 if it is not known yet."""
        return self.extent.frame_count * self.spec.eyes * len(self.spec.passes) if self.extent else 0

    @property
    def pixel_count(self) -> int:
        """Return the number of pixels in all views, or 0 if it is not known yet."""
        return self.extent.pixels_per_view * self.view_count if self.extent else 0

    def create_stages(self, part_count: int) -> list[list[Task]]:
        """Return the stages; rendering and labelling are each split into at most `part_count` tasks."""
        part_count = min(part_count, self.extent.frame_count if self.extent else 1)
        render_tasks = (self._render_part, self._render_clean_part)[: len(self.spec.passes)]
        render_stages: list[list[Task]] = [
            [partial(task, part, part_count) for part in range(part_count)] for task in render_tasks
        ]
        return [
            [self._begin_clip],
            *render_stages,
            [self._assemble_clip],
            *LabelJob(self.staged_clip, self.spec.gaps, self.pixel_count, part_count).create_stages(
                part_count
            ),
        ]

    def _begin_clip(self, context: WorkerContext, _: TaskResult) -> TaskResult:
        self.staged_clip.begin(self.resume_settings)
        return TaskResult()

    def _render_part(self, part: int, part_count: int, context: WorkerContext, _: TaskResult) -> TaskResult:
        finished_frames = self.staged_clip.list_finished_frames()

        def list_missing_frames(frame_count: int) -> list[int]:
            indices = _split_frames(frame_count, part, part_count)
            return [index for index in indices if index not in finished_frames]

        expected_frames = list_missing_frames(self.extent.frame_count) if self.extent else [0]
        if not expected_frames or self.staged_clip.is_assembled():
            return TaskResult()
        with context.acquire_session() as session:
            info, conditions = self._open_scene(context, session, self.spec, expected_frames[0])
            self._report_scene(context, info)
            if finished_frames:
                metadata = self.staged_clip.read_frame(min(finished_frames))[0]
                self._check_conditions(metadata["conditions"], conditions)
            if indices := list_missing_frames(info["frames"]):
                self._render_frames(context, session, indices, info, conditions)
        return TaskResult()

    def _render_clean_part(
        self, part: int, part_count: int, context: WorkerContext, _: TaskResult
    ) -> TaskResult:
        """Store the missing clean images of a part. The finished final pass supplies the labels."""
        if self.staged_clip.is_assembled():
            return TaskResult()
        conditions = self.staged_clip.read_frame(0)[0]["conditions"]
        writer = self.staged_clip.create_view_writer(self._create_grid(conditions))
        indices = [
            index
            for index in _split_frames(conditions["frames"], part, part_count)
            if not all(writer.has_view(CLEAN_ARRAY, View(eye, index)) for eye in range(self.spec.eyes))
        ]
        if not indices:
            return TaskResult()
        with closing(self._iter_clean_images(context, writer, indices, conditions)) as images:
            for view, image in images:
                context.raise_if_stopped()
                writer.write_view(CLEAN_ARRAY, view, image)
                context.emit_event(ProgressEvent("views"))
        return TaskResult()

    def _iter_clean_images(
        self, context: WorkerContext, writer: ShardWriter, indices: list[int], conditions: Mapping[str, Any]
    ) -> Generator[tuple[View, NDArray[np.uint8]], None, None]:
        source = self.spec.source
        if isinstance(source, ProceduralSource) and source.description == remove_blur_and_atmosphere(
            source.description
        ):
            views = [View(eye, index) for index in indices for eye in range(self.spec.eyes)]
            yield from ((view, writer.read_view("rgb", view)) for view in views)
            return
        with context.acquire_session() as session:
            clean_spec = replace(self.spec, passes=("clean",))
            info, clean_conditions = self._open_scene(context, session, clean_spec, indices[0])
            self._check_conditions(conditions, clean_conditions)
            tone_mapper = ToneMapper(info)
            with closing(session.render_frames(indices)) as frames:
                for index, frame in frames:
                    for eye, path in enumerate(frame["images"]):
                        yield View(eye, index), tone_mapper.to_srgb(RenderPasses.from_exr(path))

    def _open_scene(
        self, context: WorkerContext, session: BlenderSession, spec: ClipSpec, first_index: int
    ) -> tuple[SceneInfo, dict[str, Any]]:
        """Return the scene's info, and the conditions that must be equal for all frames of the clip."""
        root = self._get_root(context)

        def load_scene(blender: BlenderProcess, directory: Path) -> SceneInfo:
            if root and self.uploads:
                download_files(self.uploads, self.staged_clip.directory.parent, root)
            return open_scene(blender, spec, directory, context.allocation, root)

        info = session.open_scene((self.name, spec.passes, context.allocation), first_index, load_scene)
        conditions = {key: value for key, value in info.items() if key not in _WORKER_SPECIFIC_KEYS}
        return info, conditions | {"longflow": __version__, "files": hash_external_files(spec, info, root)}

    def _get_root(self, context: WorkerContext) -> Path | None:
        return None if self.uploads is None else context.download_directory

    def _report_scene(self, context: WorkerContext, info: SceneInfo) -> None:
        root = self._get_root(context)
        context.emit_event(LogEvent(logging.INFO, f"Blender {info['blender']} renders on {info['device']}."))
        for warning in info["warnings"]:
            self._emit_warning(context, warning.replace(str(root), "") if root else warning)
        if info["frames"] <= min(self.spec.gaps):
            self._emit_warning(
                context,
                f"The clip is too short for --gaps {','.join(map(str, self.spec.gaps))} (frames is"
                f" {info['frames']}), so it has no temporal flow.",
            )

    def _render_frames(
        self,
        context: WorkerContext,
        session: BlenderSession,
        indices: list[int],
        info: SceneInfo,
        conditions: Mapping[str, Any],
    ) -> None:
        writer = self.staged_clip.create_view_writer(self._create_grid(info))
        tone_mapper, ray_caster = ToneMapper(info), RayCaster(info)

        def store_frame(index: int, frame: RenderedFrame) -> None:
            geometry = frame["exported"]
            buffers = {path.name: np.fromfile(path, np.uint8) for path in Path(geometry["folder"]).iterdir()}
            cast_view = ray_caster.load_frame(geometry, buffers, index)
            for eye, image_path in enumerate(frame["images"]):
                passes = RenderPasses.from_exr(image_path)
                rgb = tone_mapper.to_srgb(passes, frame.get("blur"))
                depth = read_depth(frame, eye, passes)
                if self.spec.has_imported_materials:
                    buffers |= create_color_buffers(frame, eye, passes)
                del passes  # half a gigabyte at 4K
                images: list[NDArray[Any]] = [rgb, *cast_view(eye, depth)]
                context.raise_if_stopped()
                for array, image in zip(VIEW_ARRAYS, images, strict=True):
                    writer.write_view(array, View(eye, index), image)
            context.raise_if_stopped()
            exported = {**geometry, "folder": ""}  # a path of this machine does not belong in the store
            metadata = {"exported": exported, "conditions": conditions, "device": info["device"]}
            self.staged_clip.write_frame(index, metadata, buffers)

        with closing(session.render_frames(indices)) as frames:
            for index, frame in frames:
                store_frame(index, frame)
                for _ in frame["images"]:
                    context.emit_event(ProgressEvent("views"))

    def _assemble_clip(self, context: WorkerContext, _: TaskResult) -> TaskResult:
        """Do the sequential work: instance tracking, mesh deduplication and multi-view shards."""
        if self.staged_clip.is_assembled():
            return TaskResult()
        first_metadata = self.staged_clip.read_frame(0)[0]
        conditions = first_metadata["conditions"]
        grid = self._create_grid(conditions)
        staged_views = self.staged_clip.create_view_writer(grid)
        attributes = self._create_attributes(conditions, first_metadata["device"])
        writer = ShardWriter(self.staged_clip.directory, grid, attributes)
        geometry_writer, pose_hashes = GeometryWriter(writer, conditions), set()
        arrays = (*VIEW_ARRAYS, CLEAN_ARRAY) if len(self.spec.passes) > 1 else VIEW_ARRAYS
        for index in range(conditions["frames"]):
            metadata, buffers = self.staged_clip.read_frame(index)
            self._check_conditions(conditions, metadata["conditions"])
            context.raise_if_stopped()
            geometry_writer.write_frame(metadata["exported"], buffers)
            pose_hashes.add(_hash_pose(metadata["exported"], buffers))
            for view in (View(eye, index) for eye in range(self.spec.eyes)):
                for array in arrays:
                    if not writer.has_view(array, view):
                        writer.write_view(array, view, staged_views.read_view(array, view))
        writer.close()
        geometry_writer.finish()
        for array in arrays:
            writer.write_metadata(array)
        clip = Clip(writer.directory, writer.attributes)
        if self.spec.has_imported_materials and (
            inconsistent := check_consistency(self.staged_clip, clip, context)
        ):
            writer.attributes["inconsistent"] = inconsistent
            self._emit_warning(context, format_inconsistent_objects(inconsistent))
        elif len(pose_hashes) == 1 < conditions["frames"] and geometry_writer.has_only_exported_surfaces:
            self._emit_warning(context, "Nothing moves in these frames, so their flow is zero.")
        self.staged_clip.write_attributes(writer.attributes)
        context.assembled_clip = clip
        return TaskResult()

    def _emit_warning(self, context: WorkerContext, message: str) -> None:
        context.emit_event(LogEvent(logging.WARNING, f"{self.name}: {message}"))

    def _create_grid(self, info: SceneInfo) -> ChunkGrid:
        return ChunkGrid.from_clip_shape(self.spec.eyes, info["frames"], info["height"], info["width"])

    def _create_attributes(self, conditions: Mapping[str, Any], device: str) -> dict[str, Any]:
        return {
            "split": self.spec.split,
            "eyes": self.spec.eyes,
            **{key: conditions[key] for key in ("frames", "width", "height")},
            "labelled": {},
            "scene": self.resume_settings["scene"],
            "requested": self.spec.get_requested_settings(),
            **({} if self.spec.passes == ("final",) else {"passes": list(self.spec.passes)}),
            "seed": self.spec.seed,
            **{key: conditions[key] for key in ("baseline", "fps", "first_frame")},
            "render": {"quality": self.spec.quality, "device": device, "cycles": conditions["cycles"]},
            "versions": {key: conditions[key] for key in ("longflow", "blender")},
        }

    def _check_conditions(self, recorded: Mapping[str, Any], current: Mapping[str, Any]) -> None:
        remedy = f"Revert the change, or delete {self.staged_clip.directory} to restart the clip."
        check_resume_settings(recorded, current, subject="A stored frame", remedy=remedy)


def _split_frames(frame_count: int, part: int, part_count: int) -> range:
    return range(frame_count * part // part_count, frame_count * (part + 1) // part_count)


def _hash_pose(geometry: FrameGeometry, buffers: FrameBuffers) -> int:
    """Hash the camera and the position of every vertex."""
    vertex_digests = tuple(mesh["vertices"] for mesh in geometry["meshes"])
    return hash((str(geometry["camera"]), vertex_digests, buffers["transforms"].tobytes()))
