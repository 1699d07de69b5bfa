"""Load a .blend file, a glTF file or a procedural scene bundle."""

from pathlib import Path

import bpy

from longflow.errors import LongflowError
from longflow.render.worker.cycles_settings import QUALITY_PRESETS
from longflow.render.worker.external_files import list_missing_files, remap_paths
from longflow.render.worker.gltf_import import activate_animations, import_gltf
from longflow.render.worker.scene_builder import build_scene


def load_scene(source: Path, quality: str, root: str | None = None) -> list[str]:
    """Replace Blender's data with `source`, and return warnings. See `remap_paths` for `root`."""
    warnings = []
    if source.suffix.lower() == ".blend":
        _open_blend_file(source)
        if root:
            remap_paths(root)
    else:
        bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
        bpy.context.scene.view_settings.view_transform = "Standard"
        if source.is_dir():
            build_scene(source, int(QUALITY_PRESETS[quality]["diffuse_bounces"]))
            return []
        import_gltf(source)
        warnings += activate_animations(bpy.context.scene)
    warnings += [f"Missing file: {path}" for path in list_missing_files()]
    if bpy.app.autoexec_fail:
        warnings.append(f"The file's scripts and Python drivers are not run: {bpy.app.autoexec_fail_message}")
    return warnings


def _open_blend_file(path: Path) -> None:
    try:
        bpy.ops.wm.open_mainfile(filepath=str(path), load_ui=False, use_scripts=False)
    except RuntimeError as error:
        reason = str(error).strip().removeprefix("Error: ")
        raise LongflowError(
            f"Blender {bpy.app.version_string} cannot open {path} ({reason}). If a newer version saved it,"
            " select that version with --blender."
        ) from error
    if bpy.context.mode != "OBJECT":
        bpy.ops.object.mode_set(mode="OBJECT")  # mesh arrays are not accessible in edit mode
