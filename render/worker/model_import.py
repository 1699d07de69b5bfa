"""Import users' models as props for procedural scenes, with their animation baked into vertex positions."""

import math
from array import array
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

import bpy
from mathutils import Matrix, Vector

from longflow.errors import LongflowError
from longflow.render.worker.gltf_import import activate_animations, import_gltf

IMPORT_FPS = 30
MAX_POSE_COUNT = 120  # per animation cycle
# The FBX add-on of Blender 5.0 fails on files with lights, so the native importer is preferred.
_FBX_OPERATOR = "wm.fbx_import" if bpy.app.version >= (4, 5) else "import_scene.fbx"
_IMPORT_OPERATORS = {".fbx": _FBX_OPERATOR, ".obj": "wm.obj_import"}  # the other suffixes are USD


@dataclass(frozen=True)
class BakedMesh:
    """A mesh in its initial pose, and the shape keys that play its animation."""

    mesh: Any
    shape_positions: list[Any]  # flat float arrays
    weights: list[list[float]]  # (shapes, frames)


def import_model(path: str, times: list[float]) -> list[BakedMesh]:
    """Return the model's meshes, jointly scaled to a unit cube at the origin in their initial pose.

    `times` (frames,) are the seconds at which to show its looped animation. It changes the scene's timing.
    """
    scene, existing_objects = bpy.context.scene, set(bpy.data.objects)
    first_frame, last_frame = _import_file(Path(path), scene)
    imported_objects = [obj for obj in bpy.data.objects if obj not in existing_objects]
    _seek_frame(scene, first_frame)
    objects = [
        obj for obj in imported_objects if obj.type == "MESH" and obj.visible_get() and obj.data.polygons
    ]
    if not objects:
        raise LongflowError(f"Model {path} contains no visible mesh; remove it from the models directory.")
    meshes = [_copy_world_mesh(obj, Matrix.Identity(4)) for obj in objects]
    fit_matrix = _compute_unit_cube_matrix(meshes)
    for mesh in meshes:
        mesh.transform(fit_matrix)
    duration = (last_frame - first_frame) * scene.render.fps_base / scene.render.fps
    pose_count = min(math.ceil(duration * IMPORT_FPS), MAX_POSE_COUNT)
    baked_meshes = [BakedMesh(mesh, [], []) for mesh in meshes]
    for pose_index, weights in _compute_pose_weights(times, duration, pose_count).items():
        _seek_frame(scene, first_frame + (last_frame - first_frame) * pose_index / pose_count)
        for obj, baked in zip(objects, baked_meshes, strict=True):
            posed_mesh = _copy_world_mesh(obj, fit_matrix)
            if len(posed_mesh.vertices) != len(baked.mesh.vertices):
                raise LongflowError(
                    f"Model {path}: the vertex count of {obj.name!r} changes during its animation; expected"
                    " a constant topology. Remove it from the models directory."
                )
            positions = array("f", bytes(12 * len(posed_mesh.vertices)))
            posed_mesh.vertices.foreach_get("co", positions)
            bpy.data.meshes.remove(posed_mesh)
            baked.shape_positions.append(positions)
            baked.weights.append(weights)
    bpy.data.batch_remove(imported_objects)
    return baked_meshes


def _import_file(path: Path, scene: Any) -> tuple[float, float]:
    """Import `path`, and return the first and the last frame of its animation."""
    scene.render.fps, scene.render.fps_base, scene.frame_start, scene.frame_end = IMPORT_FPS, 1, 0, 0
    existing_actions, existing_images = set(bpy.data.actions), set(bpy.data.images)
    if path.suffix.lower() in (".glb", ".gltf"):
        import_gltf(path)
        if set(bpy.data.actions) != existing_actions:
            activate_animations(scene)
        return scene.frame_start, scene.frame_end
    module_name, operator_name = _IMPORT_OPERATORS.get(path.suffix.lower(), "wm.usd_import").split(".")
    try:
        getattr(getattr(bpy.ops, module_name), operator_name)(filepath=str(path))
    except (RuntimeError, AttributeError) as error:  # the latter if this Blender lacks the importer
        reason = str(error).partition("\nLocation:")[0].strip().splitlines()[-1].removeprefix("Error: ")
        raise LongflowError(f"{path} cannot be imported ({reason}). Convert it to .glb.") from error
    if operator_name == "usd_import":
        scene.render.fps_base = IMPORT_FPS / _read_usd_frame_rate(path)
    for image in set(bpy.data.images) - existing_images:
        if image.users and not image.packed_file and not Path(bpy.path.abspath(image.filepath)).is_file():
            raise LongflowError(
                f"Model {path} needs the missing texture {image.filepath}. Embed it in the model."
            )
    animations = [owner.animation_data for owner in (*bpy.data.objects, *bpy.data.shape_keys)]
    actions = {
        animation.action for animation in animations if animation and animation.action
    } - existing_actions
    ranges = [tuple(action.frame_range) for action in actions] or [(scene.frame_start, scene.frame_end)]
    return min(first for first, _ in ranges), max(last for _, last in ranges)


def _read_usd_frame_rate(path: Path) -> float:
    """Return the stage's time codes per second, which Blender imports as frames without their rate."""
    if bpy.app.version >= (4, 4):
        bpy.utils.expose_bundled_modules()  # the bpy wheel hides pxr
    return float(import_module("pxr.Usd").Stage.Open(str(path)).GetTimeCodesPerSecond())


def _compute_pose_weights(times: list[float], duration: float, pose_count: int) -> dict[int, list[float]]:
    """Return the weights (frames,) of each pose that `times` need. Pose 0 is the basis, and is omitted."""
    weights: dict[int, list[float]] = {}
    for frame_index, time in enumerate(times if pose_count else ()):
        index, fraction = divmod(time / duration * pose_count, 1)
        for offset, weight in enumerate((1 - fraction, fraction)):
            if pose_index := (int(index) + offset) % pose_count:
                weights.setdefault(pose_index, [0.0] * len(times))[frame_index] += weight
    return weights


def _seek_frame(scene: Any, frame: float) -> None:
    scene.frame_set(math.floor(frame), subframe=frame % 1)


def _copy_world_mesh(obj: Any, matrix: Any) -> Any:
    evaluated = obj.evaluated_get(bpy.context.evaluated_depsgraph_get())
    mesh = bpy.data.meshes.new_from_object(evaluated)
    mesh.transform(matrix @ evaluated.matrix_world)
    return mesh


def _compute_unit_cube_matrix(meshes: list[Any]) -> Any:
    axes = list(zip(*(vertex.co for mesh in meshes for vertex in mesh.vertices), strict=True))
    lower, upper = Vector([min(axis) for axis in axes]), Vector([max(axis) for axis in axes])
    return Matrix.Scale(1 / max(upper - lower), 4) @ Matrix.Translation(-(lower + upper) / 2)
