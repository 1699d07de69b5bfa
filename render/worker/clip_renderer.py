"""Load one clip's scene and render it frame by frame."""

import hashlib
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import bpy

from longflow.errors import LongflowError
from longflow.render.protocol import FrameGeometry, OpenSceneRequest, RenderedFrame, SceneInfo
from longflow.render.worker import cycles_settings, external_files, file_settings, scene_defaults, volumes
from longflow.render.worker.color_lut import save_color_lut
from longflow.render.worker.deferred_blur import DeferredBlur
from longflow.render.worker.file_variation import FileVariation
from longflow.render.worker.geometry_export import GeometryExporter
from longflow.render.worker.overrides import pin_properties
from longflow.render.worker.scene_loader import load_scene
from longflow.render.worker.simulation import SimulationStepper

DEFAULT_BASELINE_METRES = 0.065  # the human interocular distance
DISTANCE_TO_BASELINE_RATIO = 30  # the 1/30 rule of stereography
EYE_NAMES = ("left", "right")


class ClipRenderer:
    """Loads and configures the scene of `request`. `scene_info` holds the resolved settings."""

    def __init__(self, request: OpenSceneRequest) -> None:
        settings = self._settings = request.settings
        self._scratch_directory = Path(request.scratch_directory)
        source = Path(settings.source)
        warnings = load_scene(source, settings.quality, request.root)
        is_blend = source.suffix.lower() == ".blend"
        used_files = external_files.list_used_files() if is_blend else []
        cache_files = external_files.list_cache_files() if is_blend else []
        scene = self._scene = bpy.context.scene
        view_layer, layer_warnings = file_settings.merge_view_layers(scene)
        self._view_layer = view_layer
        warnings += layer_warnings
        if is_blend:
            file_settings.neutralize_settings(scene, view_layer)
        render, units = scene.render, scene.unit_settings
        metres_per_unit = 1.0 if units.system == "NONE" else units.scale_length
        width, height = settings.size or (
            side * render.resolution_percentage // 100 for side in (render.resolution_x, render.resolution_y)
        )
        render.resolution_x, render.resolution_y, render.resolution_percentage = width, height, 100
        first_frame = scene.frame_start if settings.first_frame is None else settings.first_frame
        variation = FileVariation(Path(settings.variation), scene) if settings.variation else None
        first_frame += variation.first_frame if variation else 0
        stop_frame = scene.frame_end + 1 if settings.frames is None else first_frame + settings.frames
        self._frame_numbers = range(first_frame, stop_frame)

        self._stepper = SimulationStepper(scene, stop_frame - 1)
        baseline = DEFAULT_BASELINE_METRES
        if source.is_file():
            distance = None
            if variation:
                variation.replace_lighting()
            else:
                warnings += scene_defaults.add_default_lighting(scene, is_gltf=not is_blend)
            if not scene_defaults.activate_camera(scene):
                warnings.append("The file has no camera, so one was added that frames its objects.")
                distance = scene_defaults.add_framing_camera(scene, self._frame_numbers, self._stepper)
                # A model's units are unreliable, so the baseline is relative to the camera distance.
                baseline = distance / DISTANCE_TO_BASELINE_RATIO * metres_per_unit
            if variation:
                self._stepper.seek_frame(variation.first_frame)
                variation.replace_camera(distance)
        baseline = settings.baseline or baseline
        _configure_stereo(baseline / metres_per_unit)

        lut_path = save_color_lut(scene, self._scratch_directory / "color_lut.png")
        if settings.is_clean:
            dof_overrides = [(camera.dof, "use_dof", False) for camera in bpy.data.cameras]
            pin_properties([(render, "use_motion_blur", False), *dof_overrides])
        cycles_settings.configure_output(scene, view_layer)
        is_procedural = not settings.has_imported_materials
        applied_settings = cycles_settings.set_quality(scene, view_layer, settings.quality, is_procedural)
        if settings.has_imported_materials:
            cycles_settings.add_surface_color_passes(view_layer)
        # A file may have particles, which the vector pass hides, or a custom shutter and aperture.
        is_blur_deferred = settings.quality == "draft" and not source.is_file()
        self._deferred_blur = DeferredBlur(scene, view_layer) if is_blur_deferred else None
        self._exporter = GeometryExporter(self._scratch_directory)
        self.scene_info = SceneInfo(
            width=width,
            height=height,
            first_frame=first_frame,
            frames=len(self._frame_numbers),
            fps=render.fps / render.fps_base,
            baseline=baseline,
            metres_per_unit=metres_per_unit,
            blender=bpy.app.version_string,
            device=cycles_settings.select_device(scene, request.allocation),
            cycles=applied_settings,
            tone_file=lut_path,
            warnings=warnings,
            files=used_files,
            baked=cache_files,
        )

    def render_frame(self, index: int, is_consecutive: bool) -> RenderedFrame:
        """Render every eye of frame `index` and export its geometry. See `RenderFrameRequest`."""
        if not is_consecutive:
            self._exporter = GeometryExporter(self._scratch_directory)
        scene = self._scene
        self._stepper.seek_frame(self._frame_numbers[index])
        if scene.camera.type != "CAMERA" or scene.camera.data.type not in ("PERSP", "ORTHO"):
            raise LongflowError(
                f"Camera {scene.camera.name!r} is panoramic or custom, but flow requires a planar projection."
                " Set its type to Perspective or Orthographic."
            )
        is_blurred = scene.render.use_motion_blur or scene.camera.data.dof.use_dof
        with cycles_settings.disable_blur(scene) if is_blurred else nullcontext():
            geometry, paths = self._render_and_export(index, "depth" if is_blurred else "image")
        frame = RenderedFrame(exported=geometry, images=paths, depths=paths)
        if is_blurred:
            is_draft = self._settings.quality == "draft"
            with cycles_settings.raise_blur_samples(scene) if is_draft else nullcontext():
                frame["images"] = self._render_eyes(index, "image")
        deferred = self._deferred_blur
        if deferred and (blur := deferred.get_settings(self._frame_numbers[index], geometry["camera"])):
            frame["blur"] = blur
        if self._exporter.volume_names and self._settings.is_clean:
            with volumes.hide_volumes(scene, self._view_layer, self._exporter.has_volume_objects):
                frame["images"] = frame["depths"] = self._render_eyes(index, "image")
        elif self._exporter.volume_names:
            with cycles_settings.disable_blur(scene):
                with volumes.hide_volumes(scene, self._view_layer, self._exporter.has_volume_objects):
                    frame["depths"] = self._render_eyes(index, "depth")
                with volumes.isolate_volumes(scene, self._view_layer):
                    frame["volumes"] = self._render_eyes(index, "volume")
        return frame

    def _render_and_export(self, index: int, file_prefix: str) -> tuple[FrameGeometry, list[str]]:
        """Export from a handler: it receives the depsgraph that Cycles reads, unlike the viewport's."""
        results: list[FrameGeometry | Exception] = []

        def export_geometry(_scene: Any, depsgraph: Any) -> None:
            if depsgraph.mode == "RENDER" and not results:
                try:
                    results.append(self._exporter.export_frame(depsgraph, self._scene.camera, index))
                except Exception as error:  # Blender only prints exceptions from handlers
                    results.append(error)

        bpy.app.handlers.frame_change_post.append(export_geometry)
        try:
            paths = self._render_eyes(index, file_prefix)
        finally:
            bpy.app.handlers.frame_change_post.remove(export_geometry)
        if isinstance(results[0], Exception):
            raise results[0]
        return results[0], paths

    def _render_eyes(self, index: int, file_prefix: str) -> list[str]:
        """Render each eye separately: one multiview render would repeat its noise at zero disparity."""
        return [self._render_eye(index, eye, file_prefix) for eye in range(self._settings.eyes)]

    def _render_eye(self, index: int, eye: int, file_prefix: str) -> str:
        scene = self._scene
        if self._settings.eyes == 2:
            scene.render.use_multiview = True
            for name in (EYE_NAMES[eye], EYE_NAMES[1 - eye]):
                scene.render.views[name].use = name == EYE_NAMES[eye]
                scene.render.views[name].file_suffix = ""
        digest = hashlib.sha1(f"{self._settings.seed} {self._frame_numbers[index]} {eye}".encode()).digest()
        scene.cycles.seed = int.from_bytes(digest[:3], "little")
        path = self._scratch_directory / f"{file_prefix}-{index}-{eye}.exr"
        scene.render.filepath = str(path)
        bpy.ops.render.render(write_still=True)
        return str(path)


def _configure_stereo(interocular_distance: float) -> None:
    """Give every camera a parallel right eye at `interocular_distance` scene units."""
    settings = {
        "convergence_mode": "PARALLEL",
        "pivot": "LEFT",
        "interocular_distance": interocular_distance,
        "use_spherical_stereo": False,
    }
    for camera in bpy.data.cameras:
        pin_properties((camera.stereo, name, value) for name, value in settings.items())
