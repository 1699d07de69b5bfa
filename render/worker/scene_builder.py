"""Populate the current Blender scene from a bundle written by `longflow.scenes.write_bundle`."""

import json
from array import array
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import bpy
from mathutils import Vector

from longflow.render.worker.model_import import import_model
from longflow.render.worker.overrides import pin_properties
from longflow.render.worker.shader_builder import JsonObject, ShaderBuilder, create_world

FAR_CLIP_METRES = 1e5
LINEAR_INTERPOLATION = 1  # the enum value of a keyframe's "LINEAR", for `foreach_set`


def build_scene(bundle_directory: Path, diffuse_bounces: int) -> None:
    """Add the objects, materials, world, lights and camera, animated over frames 0 to `frames - 1`."""
    bundle_directory = bundle_directory.resolve()
    bundle = json.loads((bundle_directory / "scene.json").read_text(encoding="utf-8"))
    buffers = (bundle_directory / "buffers.bin").read_bytes()
    shader_builder = ShaderBuilder(bundle_directory, bundle["light"], bundle["weathering"], diffuse_bounces)
    materials = [shader_builder.create_material(spec) for spec in bundle["materials"]]
    mesh_groups = [
        _create_model_meshes(spec, shader_builder)
        if "model" in spec
        else [_create_mesh(spec, buffers, materials)]
        for spec in bundle["meshes"]
    ]
    scene = bpy.context.scene
    scene.frame_start, scene.frame_end = 0, bundle["frames"] - 1
    scene.render.fps = round(bundle["fps"])
    scene.render.fps_base = scene.render.fps / bundle["fps"]
    for spec in bundle["objects"]:
        for mesh in mesh_groups[spec["mesh"]]:
            obj = _add_object(spec["name"], mesh)
            obj.color = (*spec["tint"], 1)
            _animate_transform(obj, spec)
    scene.world = create_world(bundle_directory, bundle["light"], has_uniform_skylight=not diffuse_bounces)
    add_lights(bundle["light"])
    # By day, the light tree would spend the samples of a room on the sun, which the walls hide.
    pin_properties([(scene.cycles, "use_light_tree", bundle["light"]["is_night"])])
    add_camera(bundle["camera"])


def _create_model_meshes(spec: JsonObject, shader_builder: ShaderBuilder) -> list[Any]:
    baked_meshes = import_model(spec["model"], spec["times"])
    for baked in baked_meshes:
        if baked.shape_positions:
            _add_shape_keys(baked.mesh, baked.shape_positions, baked.weights)
    for material in {material for baked in baked_meshes for material in baked.mesh.materials if material}:
        shader_builder.adapt_material(material)
    return [baked.mesh for baked in baked_meshes]


def _add_object(name: str, datablock: Any) -> Any:
    obj = bpy.data.objects.new(name, datablock)
    bpy.context.scene.collection.objects.link(obj)
    return obj


def _add_keyframes(
    owner: Any, data_path: str, values: Sequence[float], index: int = 0, first_frame: int = 0
) -> None:
    """Write one keyframe per frame in bulk; `keyframe_insert` would dominate the build time."""
    if min(values) == max(values):
        return
    animation = owner.animation_data or owner.animation_data_create()
    if animation.action is None:
        animation.action = bpy.data.actions.new(owner.name)
    if bpy.app.version >= (4, 4):
        fcurve = animation.action.fcurve_ensure_for_datablock(owner, data_path, index=index)
    else:
        fcurve = animation.action.fcurves.new(data_path, index=index)
    fcurve.extrapolation = "LINEAR"  # for the motion blur of the first and last frames
    keyframes = fcurve.keyframe_points
    keyframes.add(len(values))
    keyframes.foreach_set(
        "co", [coordinate for point in enumerate(values, first_frame) for coordinate in point]
    )
    keyframes.foreach_set("interpolation", [LINEAR_INTERPOLATION] * len(values))


def _animate_transform(obj: Any, spec: JsonObject, first_frame: int = 0) -> None:
    obj.rotation_mode = "QUATERNION"
    for data_path in ("location", "rotation_quaternion", "scale"):
        _animate_vector(obj, data_path, spec[data_path], first_frame)


def _animate_vector(obj: Any, data_path: str, components: list[list[float]], first_frame: int = 0) -> None:
    setattr(obj, data_path, [values[0] for values in components])
    for index, values in enumerate(components):
        _add_keyframes(obj, data_path, values, index, first_frame)


def _create_mesh(spec: JsonObject, buffers: bytes, materials: list[Any]) -> Any:
    def read_array(typecode: str, start: int, stop: int) -> Any:
        return array(typecode, buffers[start:stop])

    rest_positions, *shape_positions = (read_array(*shape) for shape in spec["shapes"])
    loop_starts, vertex_indices, uv = (read_array(*spec[key]) for key in ("starts", "corners", "uv"))
    triangle_count = len(loop_starts)
    mesh = bpy.data.meshes.new(spec["name"])
    mesh.vertices.add(len(rest_positions) // 3)
    mesh.loops.add(3 * triangle_count)
    mesh.polygons.add(triangle_count)
    mesh.polygons.foreach_set("loop_start", loop_starts)
    if bpy.app.version >= (4, 0):  # the attribute API is several times faster than the legacy properties
        mesh.attributes["position"].data.foreach_set("vector", rest_positions)
        mesh.attributes[".corner_vert"].data.foreach_set("value", vertex_indices)
        mesh.attributes.new("UVMap", "FLOAT2", "CORNER").data.foreach_set("vector", uv)
    else:
        mesh.vertices.foreach_set("co", rest_positions)
        mesh.loops.foreach_set("vertex_index", vertex_indices)
        mesh.polygons.foreach_set("loop_total", array("i", [3]) * triangle_count)
        mesh.polygons.foreach_set("use_smooth", [True] * triangle_count)
        mesh.uv_layers.new(name="UVMap").data.foreach_set("uv", uv)
    material_slots, vertex_colors = read_array(*spec["slots"]), read_array(*spec["colours"])
    mesh.attributes.new("material_index", "INT", "FACE").data.foreach_set("value", material_slots)
    mesh.attributes.new("colour", "FLOAT_COLOR", "POINT").data.foreach_set("color", vertex_colors)
    for material_index in spec["materials"]:
        mesh.materials.append(materials[material_index])
    mesh.update(calc_edges=True)
    if shape_positions:
        _add_shape_keys(mesh, shape_positions, spec["weights"])
    return mesh


def _add_shape_keys(mesh: Any, shape_positions: list[Any], weights: list[list[float]]) -> None:
    temp_object = bpy.data.objects.new("temp", mesh)  # shape keys can be added only through an object
    temp_object.shape_key_add(name="rest")
    for index, (positions, frame_weights) in enumerate(zip(shape_positions, weights, strict=True)):
        shape_key = temp_object.shape_key_add(name=f"pose {index}", from_mix=False)
        shape_key.data.foreach_set("co", positions)
        shape_key.slider_min, shape_key.value = -1, frame_weights[0]
        _add_keyframes(mesh.shape_keys, shape_key.path_from_id("value"), frame_weights)
    bpy.data.objects.remove(temp_object)


def _add_light(name: str, light_type: str, rgb_power: Sequence[float]) -> Any:
    light = bpy.data.lights.new(name, light_type)
    light.energy = max(rgb_power)
    light.color = [channel / max(rgb_power) for channel in rgb_power]
    # BSDF rays that hit a light cause fireflies on glossy surfaces.
    light.cycles.use_multiple_importance_sampling = False
    return _add_object(name, light)


def add_lights(lighting: JsonObject) -> None:
    """Add the sun and the lamps of a bundle's `light` entry."""
    if sun_spec := lighting["sun"]:
        sun = _add_light("sun", "SUN", sun_spec["power"])
        sun.data.angle = sun_spec["angle"]
        sun.rotation_euler = Vector(sun_spec["towards"]).to_track_quat("Z", "Y").to_euler()
    for lamp_spec in lighting["lamps"]:
        lamp = _add_light("lamp", "POINT", lamp_spec["power"])
        lamp.data.shadow_soft_size = lamp_spec["radius"]
        _animate_vector(lamp, "location", lamp_spec["location"])


def add_camera(spec: JsonObject, first_frame: int = 0) -> None:
    """Add and activate the camera of a bundle's `camera` entry, whose keys start at `first_frame`."""
    camera = bpy.data.cameras.new("camera")
    camera.lens, camera.sensor_width = spec["lens"][0], spec["sensor"]
    camera.clip_start, camera.clip_end = spec["near"], FAR_CLIP_METRES
    _add_keyframes(camera, "lens", spec["lens"], first_frame=first_frame)
    if spec["f_stop"]:
        camera.dof.use_dof = True
        camera.dof.focus_distance, camera.dof.aperture_fstop = spec["focus"], spec["f_stop"]
    scene = bpy.context.scene
    scene.camera = _add_object("camera", camera)
    _animate_transform(scene.camera, spec, first_frame)
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = spec["shutter"] > 0, spec["shutter"]
