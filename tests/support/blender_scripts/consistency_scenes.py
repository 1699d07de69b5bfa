"""Scenes whose images move differently from their geometry, with and without wrong labels."""

import bpy
from scene_helpers import (
    add_card,
    add_emission,
    add_keyframes,
    add_node,
    add_node_output,
    add_object,
    add_wall,
    create_material,
    register_scene,
)


def make_noise_shader(scale, offsets=(0,)):
    """Return an emissive noise texture that slides by `offsets` metres along x, one value per frame."""

    def add_noise(tree):
        position = add_node(tree, "ShaderNodeTexCoord").outputs["Object"]
        mapping = add_node(tree, "ShaderNodeMapping", position)
        add_keyframes(mapping.inputs["Location"], "default_value", *((-x, 0, 0) for x in offsets))
        noise = add_node(tree, "ShaderNodeTexNoise", mapping.outputs[0])
        noise.inputs["Scale"].default_value, noise.inputs["Detail"].default_value = scale, 0
        return add_node_output(tree, "ShaderNodeEmission", noise.outputs["Color"])

    return add_noise


def add_polished_surface(tree, metallic=0):
    node = add_node(tree, "ShaderNodeBsdfPrincipled")
    node.inputs["Roughness"].default_value, node.inputs["Metallic"].default_value = 0, metallic
    return node.outputs[0]


@register_scene
def build_sliding_texture(scene):
    """The static card's texture rests for one step, and then moves by 4 px."""
    scene.frame_end = 3
    add_wall(make_noise_shader(3))
    add_card("Belt", shader=make_noise_shader(6, (0, 0, 0.125)))


@register_scene
def build_moving_reflection(scene):
    """A static mirror shows a pattern that moves by 4 px, behind a spinning polished torus."""
    add_wall(lambda tree: add_polished_surface(tree, metallic=1))
    add_keyframes(add_card("Pattern", 20, shader=make_noise_shader(1.5)), "location", (0, 0, 1), (0.56, 0, 1))
    bpy.ops.mesh.primitive_torus_add(major_radius=0.3, minor_radius=0.25, location=(0, 0, -2))
    bpy.ops.object.shade_smooth()
    bpy.context.object.data.materials.append(create_material(add_polished_surface))
    add_keyframes(bpy.context.object, "rotation_euler", (0, 0.3, 0), (0, 0.6, 0))


@register_scene
def build_blurred_occluders(scene):
    """The motion blur of bright cards extends far over a plain, static wall."""
    scene.render.use_motion_blur, scene.render.motion_blur_shutter = True, 1
    add_wall(lambda tree: add_emission(tree, 0.05))
    for index in range(8):
        x, y = index % 2 - 0.7, index // 2 * 0.375 - 0.55
        card = add_card(half_size=0.04, shader=lambda tree: add_emission(tree, 2))
        for frame in range(4):
            card.location = x + 0.6 * (frame - 1), y + 0.125 * frame, -2
            card.keyframe_insert("location", frame=frame)


@register_scene
def build_moving_shadows(scene):
    """The shadows of a grating behind the camera move by 4 px over a plain wall."""
    scene.world.node_tree.nodes["Background"].inputs["Strength"].default_value = 0
    add_wall(lambda tree: add_node_output(tree, "ShaderNodeBsdfDiffuse"))
    add_object("Sun", bpy.data.lights.new("Sun", "SUN")).data.angle = 0
    for index in range(20):
        x, y = index % 5 * 0.9 - 2, index // 5 * 0.8 - 1.2
        add_keyframes(add_card("Leaf", 0.2), "location", (x, y, 1), (x + 0.25, y, 1))
