"""Blender test scenes whose meshes are rebuilt in each frame, with the same polygons."""

import bpy
from mathutils import Vector
from scene_helpers import (
    add_card,
    add_geometry_nodes,
    add_keyframes,
    add_mesh,
    add_node,
    add_node_output,
    add_object,
    register_scene,
    translate_geometry,
)


def _add_tile(name, column, row, cells=1):
    """Add a square of side 0.5 m at depth 4, in a grid of four columns and three rows."""
    tile = add_card(name, 0.25, 4, cells=cells)
    tile.location = (column - 1.5, 1 - row, -4)
    return tile


def _add_upward_offset(tree, frame, step):
    height = add_node_output(tree, "ShaderNodeMath", frame, step, -step, operation="MULTIPLY_ADD")
    return add_node_output(tree, "ShaderNodeCombineXYZ", 0, height)


def _add_upward_deformation(obj):
    """Append a modifier that moves the vertices up by 2 px."""
    displace = obj.modifiers.new("Displace", "DISPLACE")
    displace.direction, displace.mid_level = "Y", 0
    add_keyframes(displace, "strength", 0, 0.125)


def _add_realized_tiles(name, column, spacing, step):
    """Add two squares, `spacing` apart vertically, that move up by `step` per frame."""

    def build(tree, points, frame):
        square = add_node_output(tree, "GeometryNodeMeshGrid", 0.125, 0.125, 2, 2)
        moved = translate_geometry(tree, points, _add_upward_offset(tree, frame, step))
        instances = add_node_output(tree, "GeometryNodeInstanceOnPoints", moved, None, square)
        return add_node_output(tree, "GeometryNodeRealizeInstances", instances)

    points = [(0, -0.25, 0), (0, spacing - 0.25, 0)]
    add_geometry_nodes(add_mesh(name, points, location=(column - 1.5, 1, -4)), build)


def _add_cutter(tile):
    bpy.ops.mesh.primitive_cube_add(size=0.8, location=tile.location + Vector((0.5, 0, 0)))
    cutter = bpy.context.object
    cutter.hide_render = True
    tile.modifiers.new("Solidify", "SOLIDIFY")
    tile.modifiers.new("Boolean", "BOOLEAN").object = cutter
    return cutter


@register_scene
def build_rebuilt_meshes(scene):
    """Objects named "Tracked..." move up by 2 px. The vertices of the others slide over their surfaces."""
    _add_realized_tiles("RenumberedTiles", 0, spacing=0.25, step=0.25)
    _add_realized_tiles("TrackedTiles", 1, spacing=0.4375, step=0.125)

    cutter = _add_cutter(_add_tile("MovingCut", 2, 0))
    add_keyframes(cutter, "delta_location", (0, 0, 0), (-0.1, 0, 0))
    tile = _add_tile("TrackedCut", 3, 0)
    for obj in (tile, _add_cutter(tile)):
        add_keyframes(obj, "delta_location", (0, 0, 0), (0, 0.125, 0))

    tile = _add_tile("RemeshedInput", 0, 1)
    tile.modifiers.new("Solidify", "SOLIDIFY").thickness = 0.2
    _add_upward_deformation(tile)
    tile.modifiers.new("Remesh", "REMESH").mode = "BLOCKS"
    tile = _add_tile("TrackedDecimated", 1, 1, cells=4)
    tile.modifiers.new("Decimate", "DECIMATE").ratio = 0.8
    _add_upward_deformation(tile)
    tile.modifiers.new("Subdivision", "SUBSURF")
    tile.modifiers.new("Bevel", "BEVEL")

    bevel = _add_tile("AnimatedBevel", 2, 1).modifiers.new("Bevel", "BEVEL")
    bevel.affect, bevel.limit_method = "VERTICES", "NONE"
    add_keyframes(bevel, "width", 0.05, 0.15)

    def clip_to_window(tree, grid, frame):
        moved = translate_geometry(tree, grid, _add_upward_offset(tree, frame, 0.15))
        y = add_node(
            tree, "ShaderNodeSeparateXYZ", add_node_output(tree, "GeometryNodeInputPosition")
        ).outputs[1]
        distance = add_node_output(tree, "ShaderNodeMath", y, operation="ABSOLUTE")
        is_outside = add_node_output(tree, "ShaderNodeMath", distance, 0.16, operation="GREATER_THAN")
        return add_node_output(tree, "GeometryNodeDeleteGeometry", moved, is_outside)

    add_geometry_nodes(_add_tile("ScrollingWindow", 3, 1, cells=4), clip_to_window)

    curve = bpy.data.curves.new("GrowingCurve", "CURVE")
    curve.dimensions, curve.bevel_depth = "3D", 0.1
    points = curve.splines.new("POLY").points
    points.add(1)
    points[1].co = (0.8, 0, 0, 1)
    add_keyframes(curve, "bevel_factor_end", 0.5, 0.8)
    add_object("GrowingCurve", curve, (-1.8, -1, -4))
