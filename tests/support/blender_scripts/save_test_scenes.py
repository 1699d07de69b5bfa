"""A Blender script that saves each test scene as a .blend file in the directory `sys.argv[-1]`."""

import math
import sys
from functools import partial
from pathlib import Path

import bpy

sys.path.append(str(Path(__file__).parent))
import consistency_scenes  # noqa: F401
import dynamic_scenes  # noqa: F401
import rebuilt_mesh_scenes  # noqa: F401
import setting_scenes  # noqa: F401
from scene_helpers import (
    OUTPUT_DIRECTORY,
    SCENE_BUILDERS,
    add_card,
    add_emission,
    add_keyframes,
    add_node,
    add_node_output,
    add_object,
    add_transparent_emission,
    add_wall,
    create_material,
    create_scene,
    register_scene,
)


@register_scene
def build_steps(scene):
    scene.frame_end = 3
    add_keyframes(add_wall(), "location", (0, 0, -4), (0.25, 0.1, -4), (0.75, -0.2, -4))


@register_scene
def build_sliding(scene):
    scene.frame_end = 3
    add_wall()
    add_keyframes(
        add_card(shader=partial(add_emission, gray=1)), "location", (-0.3, 0, -2), (0, 0, -2), (0.3, 0, -2)
    )


@register_scene
def build_motion_blur(scene):
    build_sliding(scene)
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1


@register_scene
def build_defocus(scene):
    build_sliding(scene)
    dof = scene.camera.data.dof
    dof.use_dof, dof.focus_distance, dof.aperture_fstop = True, 4, 0.1


@register_scene
def build_camera_rotation(scene):
    add_keyframes(scene.camera, "rotation_euler", (0, 0, 0), (0, 0.1, 0))


@register_scene
def build_zoom(scene):
    add_wall()
    add_keyframes(scene.camera.data, "lens", 36, 45)


@register_scene
def build_shift(scene):
    add_card()
    add_keyframes(scene.camera.data, "shift_x", 0, 0.1)
    add_keyframes(scene.camera.data, "shift_y", 0, 0.05)


def _add_tilted_wall(scene):
    add_wall().rotation_euler = (0.3, 0.2, 0)
    add_keyframes(scene.camera, "location", (0, 0, 0), (0.2, 0.1, 0))


@register_scene
def build_portrait(scene):
    _add_tilted_wall(scene)
    scene.render.resolution_x, scene.render.resolution_y, scene.render.resolution_percentage = 96, 128, 50
    scene.camera.data.shift_x, scene.camera.data.shift_y = 0.1, -0.2


@register_scene
def build_vertical_fit(scene):
    _add_tilted_wall(scene)
    scene.camera.data.sensor_fit, scene.camera.data.shift_x = "VERTICAL", 0.25


@register_scene
def build_pixel_aspect(scene):
    _add_tilted_wall(scene)
    scene.render.pixel_aspect_x = 2
    scene.camera.scale = (3, 3, 3)


@register_scene
def build_orthographic(scene):
    scene.camera.data.type, scene.camera.data.ortho_scale = "ORTHO", 4
    add_wall()
    add_keyframes(add_card(), "location", (0, 0, -2), (0.25, 0, -1))


@register_scene
def build_centimetres(scene):
    scene.unit_settings.scale_length = 0.01
    add_wall()


@register_scene
def build_behind_camera(scene):
    add_keyframes(add_card(), "location", (0, 0, -2), (0, 0, 2))


@register_scene
def build_temporary_occlusion(scene):
    scene.frame_end = 3
    add_wall()
    add_keyframes(add_card(), "location", (-3, 0, -2), (0, 0, -2), (3, 0, -2))


@register_scene
def build_backface(scene):
    add_keyframes(add_card(), "rotation_euler", (0, 0, 0), (0, math.pi, 0))


@register_scene
def build_near_coplanar(scene):
    add_wall()
    add_keyframes(add_card(half_size=1), "location", (-6, 0, -3.999), (0, 0, -3.999))


@register_scene
def build_alpha_cutout(scene):
    """The left half of the card is transparent."""

    def add_half_mask(tree):
        x = add_node_output(
            tree, "ShaderNodeSeparateXYZ", add_node(tree, "ShaderNodeTexCoord").outputs["Object"]
        )
        return add_transparent_emission(
            tree, add_node_output(tree, "ShaderNodeMath", x, 0, operation="GREATER_THAN")
        )

    add_keyframes(add_wall(), "location", (0, 0, -4), (0.28, 0, -4))
    add_card("Cutout", shader=add_half_mask)


@register_scene
def build_semi_transparent(scene):
    add_wall()
    add_keyframes(
        add_card(shader=partial(add_transparent_emission, alpha=0.3)), "location", (0, 0, -2), (0.125, 0, -2)
    )


@register_scene
def build_volume_bounds(scene):
    build_steps(scene)
    bpy.ops.mesh.primitive_cube_add(size=1, location=(0, 0, -2))
    volume_material = create_material(lambda tree: None)
    absorption = add_node_output(volume_material.node_tree, "ShaderNodeVolumeAbsorption", None, 0.01)
    volume_material.node_tree.links.new(absorption, volume_material.node_tree.nodes[0].inputs["Volume"])
    bpy.context.object.data.materials.append(volume_material)


@register_scene
def build_render_only(scene):
    """Only the wall is rendered, displaced to depth 5."""
    wall = add_wall()
    wall.hide_viewport = True
    displace = wall.modifiers.new("Displace", "DISPLACE")
    displace.strength, displace.mid_level, displace.direction, displace.show_viewport = -1, 0, "Z", False
    add_keyframes(wall, "location", (0, 0, -4), (0.625, 0, -4))
    add_card("Hidden").hide_render = True
    add_card("CameraInvisible", depth=3).visible_camera = False


@register_scene
def build_subdivided(scene):
    """Subdivision rounds the card's corners, in the render only."""
    subdivision = add_card().modifiers.new("Subdivision", "SUBSURF")
    subdivision.levels, subdivision.render_levels = 0, 3
    add_keyframes(scene.camera, "location", (0, 0, 0), (0.125, 0, 0))


@register_scene
def build_stereo(scene):
    scene.render.use_multiview = True  # off-axis, converging at 1.95
    add_card()


@register_scene
def build_shadow(scene):
    scene.world.node_tree.nodes["Background"].inputs["Strength"].default_value = 0
    add_wall(lambda tree: add_node_output(tree, "ShaderNodeBsdfDiffuse"))
    sun = add_object("Sun", bpy.data.lights.new("Sun", "SUN"))
    sun.data.energy, sun.data.angle = 2, 0
    add_keyframes(add_card("ShadowCaster"), "location", (-1, 0, 1), (1, 0, 1))


@register_scene
def build_noisy(scene):
    """The texture is stationary white noise, much finer than a pixel."""

    def add_white_noise(tree):
        position = add_node_output(tree, "ShaderNodeNewGeometry")
        return add_node_output(
            tree, "ShaderNodeEmission", add_node_output(tree, "ShaderNodeTexWhiteNoise", position)
        )

    add_wall(add_white_noise)
    # Otherwise the first sample, at the pixel center, would have the same value in every view.
    scene.camera.data.dof.use_dof = True


@register_scene
def build_camera_cut(scene):
    """An EEVEE scene with a render border, sequencer, compositor, and a camera cut before frame 3."""
    scene.frame_end = 4
    add_keyframes(add_wall(), "location", *[(0.25 * frame, 0, -4) for frame in range(4)])
    add_card(shader=partial(add_emission, gray=1))
    scene.render.use_border = scene.render.use_crop_to_border = True
    scene.render.border_min_x = 0.6
    scene.sequence_editor_create()
    if bpy.app.version >= (5, 0):
        scene.sequence_editor.strips.new_effect("Black", "COLOR", 1, 1, length=9)
        scene.compositing_node_group = bpy.data.node_groups.new("Compositor", "CompositorNodeTree")
    else:
        scene.sequence_editor.sequences.new_effect("Black", "COLOR", 1, 1, frame_end=9)
        scene.use_nodes = True
        scene.node_tree.links.clear()
    scene.timeline_markers.new("First", frame=1).camera = scene.camera
    scene.timeline_markers.new("Second", frame=3).camera = add_object("Second", scene.camera.data, (0, 0, 4))


@register_scene
def build_deformed(scene):
    """An armature, a shape key, text and a curve each move up by 2 px."""
    rig = add_object("Rig", bpy.data.armatures.new("Rig"))
    bpy.context.view_layer.objects.active = rig
    bpy.ops.object.mode_set(mode="EDIT")
    rig.data.edit_bones.new("Bone").tail = (0, 1, 0)
    bpy.ops.object.mode_set(mode="OBJECT")
    skinned = add_card("Skinned", 0.3, 4, -1.5)
    skinned.vertex_groups.new(name="Bone").add(range(4), 1, "REPLACE")
    skinned.modifiers.new("Armature", "ARMATURE").object = rig
    add_keyframes(rig.pose.bones["Bone"], "location", (0, 0, 0), (0, 0.125, 0))

    keyed = add_card("Keyed", 0.3, 4, -0.7)
    keyed.shape_key_add()
    key = keyed.shape_key_add()
    for point in key.data:
        point.co.y += 0.125
    add_keyframes(key, "value", 0, 1)

    text = add_object("Text", bpy.data.curves.new("Text", "FONT"))
    text.data.body = "H"
    add_keyframes(text, "location", (0, 0, -4), (0, 0.125, -4))
    bpy.ops.curve.primitive_bezier_circle_add(radius=0.3)
    bpy.context.object.data.dimensions, bpy.context.object.data.fill_mode = "2D", "BOTH"
    add_keyframes(bpy.context.object, "location", (1.4, 0, -4), (1.4, 0.125, -4))


@register_scene
def build_hair(scene):
    add_wall()
    settings = (
        add_card("HairEmitter", 0.3, 3).modifiers.new("Hair", "PARTICLE_SYSTEM").particle_system.settings
    )
    settings.type, settings.count, settings.hair_length, settings.root_radius = "HAIR", 200, 1, 5


@register_scene
def build_filmic(scene):
    add_wall(partial(add_emission, gray=0.7))
    scene.view_settings.view_transform, scene.view_settings.exposure = "Filmic", 0.5
    scene.render.engine, scene.cycles.use_denoising, scene.cycles.samples = "CYCLES", False, 1
    scene.render.filepath = str(OUTPUT_DIRECTORY / "filmic.png")
    bpy.ops.render.render(write_still=True)


@register_scene
def build_bare(scene):
    """No camera, no light, a missing texture, and a script that must not run."""

    def add_missing_texture(tree):
        image = bpy.data.images.new("Missing", 1, 1)
        image.source, image.filepath = "FILE", "//lost bark.png"
        return add_node_output(
            tree, "ShaderNodeBsdfDiffuse", add_node_output(tree, "ShaderNodeTexImage", image=image)
        )

    bpy.data.objects.remove(scene.camera)
    scene.world = None
    bpy.ops.mesh.primitive_monkey_add()
    bpy.context.object.data.materials.append(add_card(shader=add_missing_texture).data.materials[0])
    bpy.data.objects.remove(bpy.data.objects["Card"])
    add_keyframes(bpy.context.object, "location", (50, 0, 0), (52, 0, 0))
    script = bpy.data.texts.new("startup.py")
    script.write(f"open({str(OUTPUT_DIRECTORY / 'script_was_run')!r}, 'w')")
    script.use_module = True


@register_scene
def build_panoramic(scene):
    scene.camera.data.type = "PANO"


bpy.context.preferences.filepaths.save_version = 0
for name, build in SCENE_BUILDERS.items():
    build(create_scene())
    bpy.context.scene.frame_set(1)
    bpy.ops.wm.save_as_mainfile(filepath=str(OUTPUT_DIRECTORY / f"{name}.blend"))
