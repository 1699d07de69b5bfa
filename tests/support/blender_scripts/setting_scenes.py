"""Blender test scenes with volumes, or with settings that make the image differ from the geometry."""

from functools import partial

import bpy
from scene_helpers import (
    add_card,
    add_emission,
    add_geometry_nodes,
    add_keyframes,
    add_node_output,
    add_object,
    add_wall,
    create_material,
    register_scene,
)

add_white_emission = partial(add_emission, gray=1)


def _add_moving_card(name="Card", x=0, half_size=0.5, shader=add_white_emission):
    """Add a card at depth 2 that moves right by 4 px."""
    card = add_card(name, half_size, shader=shader)
    add_keyframes(card, "location", (x, 0, -2), (x + 0.125, 0, -2))
    return card


def _link_output(tree, name, socket):
    tree.links.new(socket, tree.get_output_node("CYCLES").inputs[name])


def _add_volume_box(name, location, scale, node_type, *inputs, surface=lambda tree: None):
    bpy.ops.mesh.primitive_cube_add(location=location, scale=scale)
    box, material = bpy.context.object, create_material(surface)
    _link_output(material.node_tree, "Volume", add_node_output(material.node_tree, node_type, *inputs))
    box.name = name
    box.data.materials.append(material)
    return box


def _move_to_new_collection(scene, obj):
    collection = bpy.data.collections.new(obj.name)
    scene.collection.children.link(collection)
    scene.collection.objects.unlink(obj)
    collection.objects.link(obj)
    return scene.view_layers[0].layer_collection.children[obj.name]


@register_scene
def build_thin_fog(scene):
    """The world and two boxes scatter. One box is in front of the card, and the other intersects it.

    A voxel grid without a material covers the image, and the wall belongs to a background set.
    """
    wall, scene.background_set = add_wall(), bpy.data.scenes.new("Set")
    scene.collection.objects.unlink(wall)
    scene.background_set.collection.objects.link(wall)
    add_geometry_nodes(
        add_card("Grid", depth=0.5),
        lambda tree, *_: add_node_output(
            tree, "GeometryNodeVolumeCube", 0.3, 0, (-1, -1, -0.1), (1, 1, 0.1), 4, 4, 4
        ),
    )
    _add_moving_card()
    tree = scene.world.node_tree
    _link_output(tree, "Volume", add_node_output(tree, "ShaderNodeVolumeScatter", None, 0.03))
    _add_volume_box("Front", (0.2, 0, -1), (0.2, 0.2, 0.2), "ShaderNodeVolumeScatter", None, 0.3)
    transparent = partial(add_node_output, node_type="ShaderNodeBsdfTransparent")
    _add_volume_box(
        "Around", (-0.4, 0, -2), (0.3, 0.3, 0.5), "ShaderNodeVolumeScatter", None, 0.1, surface=transparent
    )


@register_scene
def build_dense_volumes(scene):
    """Slabs at depth 3 absorb, scatter and emit. They are 8 px wide, at x = -24, 0 and 24 px."""
    add_wall()
    _add_moving_card(half_size=0.25)
    for name, x, node_type in [
        ("Ink", -1.125, "ShaderNodeVolumeAbsorption"),
        ("Cloud", 0, "ShaderNodeVolumeScatter"),
        ("Fire", 1.125, "ShaderNodeEmission"),
    ]:
        _add_volume_box(name, (x, 0, -3), (0.1875, 3, 0.01), node_type, (0.5, 0.5, 0.5, 1), 1000)


@register_scene
def build_submerged(scene):
    """The camera is inside a dense volume whose bounding mesh is opaque."""
    scene.frame_end = 1
    _add_volume_box("Tank", (0, 0, 0), (4, 4, 4), "ShaderNodeVolumeScatter", None, 5, surface=add_emission)


@register_scene
def build_overridden_settings(scene):
    """Each setting alone would shift the card, remove it or perturb its depth."""
    add_wall()
    card, camera = _add_moving_card(), scene.camera.data
    add_keyframes(camera.stereo, "interocular_distance", 0.3, 0.4)
    add_keyframes(camera.stereo, "convergence_mode", "OFFAXIS", "TOE")
    camera.stereo.use_spherical_stereo = True
    camera.driver_add("stereo.pivot").driver.expression = "2"
    add_keyframes(camera.dof, "use_dof", True, True)
    camera.dof.focus_distance, camera.dof.aperture_fstop = 2, 0.1
    add_keyframes(scene.cycles, "sample_offset", 5, 7)
    if hasattr(scene.cycles, "use_sample_subset"):
        scene.cycles.use_sample_subset = True
    if hasattr(scene.cycles, "use_pixel_jitter"):
        scene.cycles.use_pixel_jitter = True
    scene.view_layers[0].use_solid = False
    scene.render.use_simplify = scene.cycles.use_distance_cull = card.cycles.use_distance_cull = True
    scene.cycles.distance_cull_margin = 0.1
    add_keyframes(card, "is_holdout", False, True)
    _move_to_new_collection(scene, card).holdout = True
    catcher = add_card("Catcher", 20, 3)
    catcher.is_shadow_catcher = True
    light = add_object("Light", bpy.data.lights.new("Light", "POINT"), (0.8, 0, -2))
    light.visible_camera, light.data.shadow_soft_size, light.data.energy = True, 0.1, 100


@register_scene
def build_holdout_shader(scene):
    add_wall()
    _add_moving_card(shader=partial(add_node_output, node_type="ShaderNodeHoldout"))


@register_scene
def build_additive_shader(scene):
    def add_glow(tree):
        transparent = add_node_output(tree, "ShaderNodeBsdfTransparent")
        return add_node_output(tree, "ShaderNodeAddShader", transparent, add_emission(tree))

    add_wall()
    _add_moving_card(shader=add_glow)


@register_scene
def build_rolling_shutter(scene):
    """The card moves 8 px per frame, and the shutter curve favors late times."""
    scene.frame_end = 3
    add_wall()
    card = add_card(shader=add_white_emission)
    add_keyframes(card, "location", (-0.25, 0, -2), (0, 0, -2), (0.25, 0, -2))
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1
    scene.cycles.rolling_shutter_type, scene.cycles.rolling_shutter_duration = "TOP", 0
    for point in scene.render.motion_blur_shutter_curve.curves[0].points:
        point.location.y = point.location.x**4


@register_scene
def build_shader_displacement(scene):
    """Both cards are displaced within their plane, but the right one only as a bump map."""
    for name, x, method in (("Displaced", -0.5, "DISPLACEMENT"), ("Bumped", 0.5, "BUMP")):
        material = add_card(name, 0.25, x=x).data.materials[0]
        (
            material if hasattr(material, "displacement_method") else material.cycles
        ).displacement_method = method
        offset = add_node_output(material.node_tree, "ShaderNodeCombineXYZ")
        add_keyframes(offset.node.inputs[0], "default_value", 0, 0.125)
        _link_output(material.node_tree, "Displacement", offset)


@register_scene
def build_adaptive_subdivision(scene):
    card = _add_moving_card()
    modifier = card.modifiers.new("Subdivision", "SUBSURF")
    if bpy.app.version < (5, 0):
        scene.render.engine, scene.cycles.feature_set = "CYCLES", "EXPERIMENTAL"
    (modifier if bpy.app.version >= (5, 0) else card.cycles).use_adaptive_subdivision = True


@register_scene
def build_second_view_layer(scene):
    add_wall()
    _move_to_new_collection(scene, _add_moving_card()).exclude = True
    scene.view_layers.new("Foreground")


@register_scene
def build_non_rigid_camera(scene):
    """A scaled parent shears the camera in frame 1, and also mirrors it in frames 2 and 3."""
    scene.frame_end = 3
    add_wall()
    add_card(half_size=0.4, shader=add_white_emission)
    scene.camera.parent = add_object("Parent", None)
    scene.camera.rotation_euler = (0.1, 0.15, 0.7)
    add_keyframes(scene.camera.parent, "scale", (1.8, 1, 0.7), (-1.8, 1, 0.7), (-1.5, 1.2, 1))


@register_scene
def build_invalid_camera(scene):
    """The orthographic camera is oblique in frame 1, and has zero scale in frame 2."""
    scene.camera.data.type, scene.camera.rotation_euler.y = "ORTHO", 0.3
    scene.camera.parent = add_object("Parent", None)
    add_keyframes(scene.camera.parent, "scale", (2, 1, 1), (0, 1, 1))


@register_scene
def build_working_color_space(scene):
    scene.frame_end = 1
    add_wall(lambda tree: add_node_output(tree, "ShaderNodeEmission", (0.8, 0.05, 0.02, 1)))
    if bpy.app.version >= (5, 0):
        bpy.ops.wm.set_working_color_space(working_space="ACEScg", convert_colors=True)
