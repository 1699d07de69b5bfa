"""Add a default camera and default lighting to files that have none."""

import math
from typing import Any

import bpy
from mathutils import Vector

from longflow.errors import LongflowError
from longflow.render.worker.shader_nodes import iter_linked_nodes
from longflow.render.worker.simulation import SimulationStepper

FRAMING_SAMPLE_COUNT = 8
FRAMING_MARGIN = 1.1
MIN_WORLD_RADIANCE = 0.2  # Blender's default world has 0.05


def activate_camera(scene: Any) -> bool:
    """Activate the first camera by name if none is active, and return whether the scene has one."""
    cameras = sorted((obj for obj in scene.objects if obj.type == "CAMERA"), key=lambda obj: obj.name)
    if scene.camera is None and cameras:
        scene.camera = cameras[0]
    return scene.camera is not None


def add_framing_camera(scene: Any, frames: range, stepper: SimulationStepper) -> float:
    """Add a camera that frames all meshes over `frames`; return its distance in scene units."""
    corners = []
    for frame in [*frames[:: math.ceil(len(frames) / FRAMING_SAMPLE_COUNT)], frames[-1]]:
        stepper.seek_frame(frame)
        for instance in bpy.context.evaluated_depsgraph_get().object_instances:
            obj = instance.object
            if obj.type == "MESH" and not obj.hide_render and len(obj.data.polygons):
                corners += [instance.matrix_world @ Vector(corner) for corner in obj.bound_box]
    if not corners:
        raise LongflowError("The file has no camera, and no visible mesh for a default camera to frame.")
    center = Vector([(min(axis) + max(axis)) / 2 for axis in zip(*corners, strict=True)])
    rotation = Vector((0.6, -1, 0.4)).to_track_quat("Z", "Y")

    camera = bpy.data.cameras.new("Framing camera")
    right, top, depth = map(abs, camera.view_frame(scene=scene)[0])
    local_corners = [rotation.inverted() @ (corner - center) for corner in corners]
    distance: float = max(
        z + FRAMING_MARGIN * depth * max(abs(x) / right, abs(y) / top) for x, y, z in local_corners
    )
    camera.clip_start, camera.clip_end = distance / 1000, distance * 100
    scene.camera = _add_rotated_object(scene, camera, rotation)
    scene.camera.location = center + rotation @ Vector((0, 0, distance))
    return distance


def add_default_lighting(scene: Any, is_gltf: bool) -> list[str]:
    """Add a sun and a sky if the scene has no light source, and return warnings."""
    instances = bpy.context.evaluated_depsgraph_get().object_instances
    if any(instance.object.type == "LIGHT" and not instance.object.hide_render for instance in instances):
        if is_gltf:
            _add_sky(scene, 0.15)  # glTF has no environment light, and all viewers add one
        return []
    if not is_gltf and (_is_world_bright(scene.world) or any(map(_is_emissive, bpy.data.materials))):
        return []
    sun = bpy.data.lights.new("Sun", "SUN")
    sun.energy = 2.5
    _add_rotated_object(scene, sun, Vector((0.2, -0.7, 1)).to_track_quat("Z", "Y"))
    _add_sky(scene, 0.5)
    return ["The file has no light, so a sun and a sky were added."]


def _is_world_bright(world: Any) -> bool:
    for node in iter_linked_nodes(world):
        if node.type == "BACKGROUND":
            color, strength = node.inputs["Color"], node.inputs["Strength"]
            if color.is_linked or max(color.default_value[:3]) * strength.default_value > MIN_WORLD_RADIANCE:
                return True
    return False


def _is_emissive(material: Any) -> bool:
    for node in iter_linked_nodes(material) if material.users else ():
        if node.type == "BSDF_PRINCIPLED" and node.inputs["Emission Strength"].default_value > 0:
            color = node.inputs["Emission Color" if bpy.app.version >= (4, 0) else "Emission"]
            if color.is_linked or any(color.default_value[:3]):
                return True
        elif node.type == "EMISSION":
            return True
    return False


def _add_sky(scene: Any, strength: float) -> None:
    scene.world = bpy.data.worlds.new("Sky")
    scene.world.use_nodes = True
    background = next(node for node in scene.world.node_tree.nodes if node.type == "BACKGROUND")
    background.inputs["Color"].default_value = (0.8, 0.87, 1, 1)
    background.inputs["Strength"].default_value = strength


def _add_rotated_object(scene: Any, datablock: Any, rotation: Any) -> Any:
    obj = bpy.data.objects.new(datablock.name, datablock)
    obj.rotation_euler = rotation.to_euler()
    scene.collection.objects.link(obj)
    return obj
