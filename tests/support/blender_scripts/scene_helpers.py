"""Helpers that build test scenes inside Blender. The camera is at the origin, facing -Z, with f = 64 px."""

import sys
from pathlib import Path

import bpy

OUTPUT_DIRECTORY = Path(sys.argv[-1])
SCENE_BUILDERS = {}


def register_scene(build):
    """Register the function `build_<name>(scene)` as the builder of `<name>.blend`."""
    SCENE_BUILDERS[build.__name__.removeprefix("build_")] = build
    return build


def create_scene(frame_count=2):
    """Reset Blender to a 64x48 scene with a camera and a gray world."""
    bpy.ops.wm.read_homefile(use_empty=True, use_factory_startup=True)
    scene = bpy.context.scene
    scene.frame_start, scene.frame_end = 1, frame_count
    scene.render.resolution_x, scene.render.resolution_y = 64, 48
    scene.view_settings.view_transform = "Standard"
    scene.camera = add_object("Camera", bpy.data.cameras.new("Camera"))
    scene.camera.data.lens = 36
    scene.world = bpy.data.worlds.new("World")
    scene.world.use_nodes = True
    scene.world.node_tree.nodes["Background"].inputs["Color"].default_value = (0.5, 0.5, 0.5, 1)
    return scene


def add_object(name, datablock, location=(0, 0, 0)):
    """Link a new object for `datablock` to the scene."""
    obj = bpy.data.objects.new(name, datablock)
    obj.location = location
    bpy.context.scene.collection.objects.link(obj)
    return obj


def add_node(tree, node_type, *inputs, **properties):
    """Add a node. `inputs` are sockets, constants or None, for its first enabled input sockets."""
    node = tree.nodes.new(node_type)
    for name, value in properties.items():
        setattr(node, name, value)
    for socket, value in zip([socket for socket in node.inputs if socket.enabled], inputs, strict=False):
        if isinstance(value, bpy.types.NodeSocket):
            tree.links.new(value, socket)
        elif value is not None:
            socket.default_value = value
    return node


def add_node_output(tree, node_type, *inputs, **properties):
    """Add a node like `add_node`, and return its first enabled output socket."""
    node = add_node(tree, node_type, *inputs, **properties)
    return next(socket for socket in node.outputs if socket.enabled)


def create_material(shader):
    """Create a material whose surface is the socket that `shader(tree)` returns."""
    material = bpy.data.materials.new("Material")
    material.use_nodes = True
    material.node_tree.nodes.clear()
    add_node(material.node_tree, "ShaderNodeOutputMaterial", shader(material.node_tree))
    return material


def add_emission(tree, gray=0.5):
    """Add an emission shader. The default equals the world color, so no color mismatch occurs."""
    return add_node_output(tree, "ShaderNodeEmission", (gray, gray, gray, 1))


def add_transparent_emission(tree, alpha):
    """Add an emission shader with opacity `alpha`, a constant or a socket."""
    transparent = add_node_output(tree, "ShaderNodeBsdfTransparent")
    return add_node_output(tree, "ShaderNodeMixShader", alpha, transparent, add_emission(tree))


def add_mesh(name, vertices, faces=(), location=(0, 0, 0), shader=add_emission):
    """Add a mesh object with one material."""
    mesh = bpy.data.meshes.new(name)
    mesh.from_pydata(vertices, [], faces)
    mesh.materials.append(create_material(shader))
    return add_object(name, mesh, location)


def add_card(name="Card", half_size=0.5, depth=2, x=0, shader=add_emission, cells=1):
    """Add a square that faces the camera, divided into `cells` x `cells` quads. Lengths are in metres."""
    coordinates = [half_size * (2 * index / cells - 1) for index in range(cells + 1)]
    corners = [row * (cells + 1) + column for row in range(cells) for column in range(cells)]
    faces = [(corner, corner + 1, corner + cells + 2, corner + cells + 1) for corner in corners]
    vertices = [(u, v, 0) for v in coordinates for u in coordinates]
    return add_mesh(name, vertices, faces, (x, 0, -depth), shader)


def add_wall(shader=add_emission):
    """Add a square that fills the image at depth 4, where 1 m is 16 px."""
    return add_card("Wall", 20, 4, shader=shader)


def add_keyframes(owner, attribute, *values):
    """Keyframe `attribute` with one value per frame, starting at frame 1."""
    for frame, value in enumerate(values, 1):
        setattr(owner, attribute, value)
        owner.keyframe_insert(attribute, frame=frame)


def add_geometry_nodes(obj, build):
    """Add a geometry nodes modifier whose output is the socket from `build(tree, geometry, frame)`."""
    tree = bpy.data.node_groups.new("Nodes", "GeometryNodeTree")
    if bpy.app.version >= (4, 0):
        for direction in ("INPUT", "OUTPUT"):
            tree.interface.new_socket("Geometry", in_out=direction, socket_type="NodeSocketGeometry")
    else:
        for sockets in (tree.inputs, tree.outputs):
            sockets.new("NodeSocketGeometry", "Geometry")
    frame = add_node(tree, "GeometryNodeInputSceneTime").outputs["Frame"]
    add_node(tree, "NodeGroupOutput", build(tree, add_node_output(tree, "NodeGroupInput"), frame))
    obj.modifiers.new("Nodes", "NODES").node_group = tree


def instance_squares(tree, points):
    """Instance a square of side 0.25 m on each of `points`."""
    square = add_node_output(tree, "GeometryNodeMeshGrid", 0.25, 0.25, 2, 2)
    return add_node_output(tree, "GeometryNodeInstanceOnPoints", points, None, square)


def translate_geometry(tree, geometry, offset):
    """Add a node that translates `geometry` by `offset`."""
    return add_node_output(tree, "GeometryNodeSetPosition", geometry, None, None, offset)
