"""Blender test scenes with simulations, or with topology or instances that change between frames."""

import bpy
from scene_helpers import (
    OUTPUT_DIRECTORY,
    add_card,
    add_geometry_nodes,
    add_keyframes,
    add_mesh,
    add_node,
    add_node_output,
    add_wall,
    instance_squares,
    register_scene,
    translate_geometry,
)

ROW_POSITIONS = [(-1.5, 0, 0), (-0.5, 0, 0), (0.5, 0, 0), (1.5, 0, 0)]


@register_scene
def build_remeshed(scene):
    add_wall()
    subdivision = add_card("Remeshed").modifiers.new("Subdivision", "SUBSURF")
    subdivision.subdivision_type = "SIMPLE"
    add_keyframes(subdivision, "render_levels", 1, 2)


@register_scene
def build_cloth(scene):
    scene.frame_end = 8
    scene.gravity = (2, 0, 0)
    sheet = add_card(cells=4)
    sheet.modifiers.new("Cloth", "CLOTH")
    bpy.ops.wm.save_as_mainfile(filepath=str(OUTPUT_DIRECTORY / "cloth.blend"))
    x_positions = []
    for frame in range(1, 9):
        scene.frame_set(frame)
        x_positions.append(sheet.evaluated_get(bpy.context.evaluated_depsgraph_get()).data.vertices[0].co.x)
    (OUTPUT_DIRECTORY / "cloth.txt").write_text(" ".join(map(str, x_positions)))
    bpy.ops.wm.open_mainfile(filepath=str(OUTPUT_DIRECTORY / "cloth.blend"))  # discards the simulation cache


@register_scene
def build_particles(scene):
    """The particles move right at 3 m/s, which is 2 px per frame."""
    scene.frame_end = 8
    emitter = add_card("Emitter", 1, 4)
    emitter.show_instancer_for_render = False
    settings = emitter.modifiers.new("Particles", "PARTICLE_SYSTEM").particle_system.settings
    settings.count, settings.frame_start, settings.frame_end, settings.timestep = 12, 1, 6, 1 / 24
    settings.normal_factor, settings.object_align_factor, settings.effector_weights.gravity = 0, (3, 0, 0), 0
    bpy.ops.mesh.primitive_cube_add(size=0.3, location=(0, 0, 50))
    settings.render_type, settings.instance_object, settings.particle_size = "OBJECT", bpy.context.object, 1


@register_scene
def build_blurred_particles(scene):
    build_particles(scene)
    scene.render.use_motion_blur = True


@register_scene
def build_simulation_nodes(scene):
    def add_simulation_zone(tree, geometry, frame):
        start, end = (add_node(tree, f"GeometryNodeSimulation{side}") for side in ("Input", "Output"))
        start.pair_with_output(end)
        tree.links.new(geometry, start.inputs["Geometry"])
        tree.links.new(
            translate_geometry(tree, start.outputs["Geometry"], (0.0625, 0, 0)), end.inputs["Geometry"]
        )
        return end.outputs["Geometry"]

    scene.frame_end = 8
    if bpy.app.version >= (3, 6):
        add_geometry_nodes(add_card(), add_simulation_zone)


def _add_instance_row(transform_points):
    def build(tree, points, frame):
        return instance_squares(tree, transform_points(tree, points, frame))

    add_geometry_nodes(add_mesh("Scatter", ROW_POSITIONS, location=(0, 0, -4)), build)


@register_scene
def build_instances(scene):
    def translate_upward(tree, points, frame):
        height = add_node_output(tree, "ShaderNodeMath", frame, 0.125, operation="MULTIPLY")
        return translate_geometry(tree, points, add_node_output(tree, "ShaderNodeCombineXYZ", 0, height))

    _add_instance_row(translate_upward)


@register_scene
def build_instance_deleted(scene):
    def delete_first_point(tree, points, frame):
        limit = add_node_output(tree, "ShaderNodeMath", frame, 1.5, operation="SUBTRACT")
        selection = add_node_output(
            tree,
            "ShaderNodeMath",
            add_node_output(tree, "GeometryNodeInputIndex"),
            limit,
            operation="LESS_THAN",
        )
        return add_node_output(tree, "GeometryNodeDeleteGeometry", points, selection)

    _add_instance_row(delete_first_point)


@register_scene
def build_instances_reordered(scene):
    def rotate_indices(tree, points, frame):
        shifted_index = add_node_output(
            tree, "ShaderNodeMath", add_node_output(tree, "GeometryNodeInputIndex"), frame
        )
        position = add_node_output(
            tree,
            "ShaderNodeCombineXYZ",
            add_node_output(tree, "ShaderNodeMath", shifted_index, 4, operation="MODULO"),
        )
        return translate_geometry(
            tree, add_node_output(tree, "GeometryNodeSetPosition", points, None, position), (-1.5, 0, 0)
        )

    _add_instance_row(rotate_indices)


@register_scene
def build_hashed_ids(scene):
    """Points distributed on a surface have hashed IDs, which persist when other points are removed."""

    def distribute_points(tree, surface, frame):
        density = add_node_output(tree, "ShaderNodeMath", 6, frame, operation="DIVIDE")
        points = add_node(tree, "GeometryNodeDistributePointsOnFaces", surface)
        tree.links.new(density, points.inputs["Density"])
        return instance_squares(tree, points.outputs["Points"])

    plane = add_card("Field", 1, 4)
    add_geometry_nodes(plane, distribute_points)
    add_keyframes(plane, "location", (0, 0, -4), (0.25, 0, -4))
