"""Blender script: save a project with a cloth simulation, linked libraries, textures and a glTF model."""

import sys
from pathlib import Path

import bpy

sys.path.insert(0, str(Path(__file__).parent))
from scene_helpers import OUTPUT_DIRECTORY, add_card, add_keyframes, add_node_output, create_scene


def make_image_shader(relative_path, source="FILE"):
    def add_shader(tree):
        image = bpy.data.images.load(str(OUTPUT_DIRECTORY / relative_path))
        image.source = source
        position = add_node_output(tree, "ShaderNodeTexCoord")  # Generated, which moves with the surface
        texture = add_node_output(tree, "ShaderNodeTexImage", position, image=image)
        texture.node.image_user.frame_duration = 8
        return add_node_output(tree, "ShaderNodeBsdfPrincipled", texture)

    return add_shader


def save_blend(relative_path):
    (OUTPUT_DIRECTORY / relative_path).parent.mkdir(exist_ok=True)
    bpy.ops.wm.save_as_mainfile(filepath=str(OUTPUT_DIRECTORY / relative_path), relative_remap=False)


def link_prop(name, use_relative_path):
    library_path = str(OUTPUT_DIRECTORY / f"props/{name}.blend")
    with bpy.data.libraries.load(library_path, link=True) as (_, linked):
        linked.objects = [name]
    linked.objects[0].library.filepath = f"//../props/{name}.blend" if use_relative_path else library_path
    bpy.context.scene.collection.objects.link(linked.objects[0])


bpy.context.preferences.filepaths.save_version = 0
for name, x in (("left", -1), ("right", 1)):
    create_scene()
    add_card(name, 0.4, 3, x, make_image_shader(f"textures/{name}.png"))
    bpy.data.images[0].filepath = f"//../textures/{name}.png"
    save_blend(f"props/{name}.blend")

create_scene(3)
bpy.ops.mesh.primitive_cube_add(size=1, location=(0, 0, -3))
material = add_card(shader=make_image_shader("textures/left.png")).data.materials[0]
bpy.context.object.data.materials.append(material)
bpy.data.objects.remove(bpy.data.objects["Card"])
add_keyframes(bpy.context.object, "location", (0, 0, -3), (0.2, 0, -3), (0.4, 0, -3))
(OUTPUT_DIRECTORY / "models").mkdir()
bpy.ops.export_scene.gltf(filepath=str(OUTPUT_DIRECTORY / "models/a box.gltf"), export_format="GLTF_SEPARATE")

create_scene()
add_card().modifiers.new("Ocean", "OCEAN").filepath = str(OUTPUT_DIRECTORY / "waves")
save_blend("shots/ocean.blend")

scene = create_scene(6)
scene.gravity = (30, 0, -30)
sheet = add_card("Sheet", cells=6, shader=make_image_shader("textures/cloth.png"))
bpy.data.images[0].filepath = "//../textures/cloth.png"
sheet.vertex_groups.new(name="Pins").add([0, 6], 1, "REPLACE")
sheet.modifiers.new("Cloth", "CLOTH").settings.vertex_group_mass = "Pins"
add_card("Wall", 20, 5, shader=make_image_shader("textures/wall1.png", "SEQUENCE"))  # an absolute path
save_blend("shots/cloth.blend")  # sets the base of relative paths
link_prop("left", use_relative_path=True)
link_prop("right", use_relative_path=False)
save_blend("shots/cloth.blend")
