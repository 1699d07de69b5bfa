"""Decide whether an object's vertex indices denote the same surface points in every frame.

Equal polygons do not prove it: a Boolean modifier with a moving operand slides its vertices over a surface
that does not move, and realized instances are renumbered when one is deleted and another is created.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import bpy

from longflow.render.protocol import Correspondence
from longflow.render.worker.overrides import list_fcurves

# These compute new vertices from the shape of their input.
RESAMPLING_MODIFIERS = {"BOOLEAN", "DECIMATE", "FLUID", "REMESH", "SKIN", "VOLUME_TO_MESH"}
# These follow a deforming input, but their parameters select the surface points.
PARAMETRIC_MODIFIERS = {"BEVEL", "BUILD", "MASK", "SCREW", "WELD", "WIREFRAME"}
REALIZING_MODIFIERS = {"EXPLODE", "PARTICLE_INSTANCE"}
TIME_DEPENDENT_MODIFIERS = {
    *("BUILD", "CLOTH", "DYNAMIC_PAINT", "EXPLODE", "FLUID", "MESH_CACHE", "MESH_SEQUENCE_CACHE"),
    *("OCEAN", "SOFT_BODY", "WAVE"),
}
WEIGHT_MODIFIER_PREFIXES = ("VERTEX_WEIGHT", "DYNAMIC_PAINT", "DATA_TRANSFER", "NODES")

# Geometry nodes, by `bl_idname` without its prefix.
RESAMPLING_NODES = {
    *("ConvexHull", "FillCurve", "GridToMesh", "MeshBevel", "MeshBoolean", "SortElements", "TrimCurve"),
    *("VolumeToMesh", "ImportOBJ", "ImportPLY", "ImportSTL", "StringToCurves"),
}
# These resample if the named input varies.
SELECTING_INPUTS = {
    "DeleteGeometry": "Selection",
    "SeparateGeometry": "Selection",
    "MeshToCurve": "Selection",
    "DuplicateElements": "Selection",
    "ExtrudeMesh": "Selection",
    "InstanceOnPoints": "Selection",
    "Switch": "Switch",
    "IndexSwitch": "Index",
    "ResampleCurve": "Length",
    "CurveArc": "Sweep Angle",
    "CurveSpiral": "Rotations",
}
REALIZING_NODES = {"RealizeInstances", "DuplicateElements", "CurveToMesh"}
TIME_DEPENDENT_NODES = {
    *("InputSceneTime", "SimulationInput", "SimulationOutput", "Bake", "ImageTexture"),
    *("ObjectInfo", "CollectionInfo", "SelfObject", "InputActiveCamera", "DeformCurvesOnSurface"),
}
SHAPE_FIELD_NODES = {"InputPosition", "InputNormal", "InputNamedAttribute"}
STRICTNESS_ORDER: tuple[Correspondence, ...] = ("vertices", "islands", "static")


def classify_correspondence(obj: Any, visited: frozenset[Any] = frozenset()) -> Correspondence:
    """Return the correspondence of the original object `obj`. `visited` holds the objects that read it."""
    if obj.type == "META":
        return "static"
    data_paths = [fcurve.data_path for fcurve in list_fcurves(obj.data)]
    if any(path.startswith("bevel_factor") for path in data_paths):  # a curve that grows along its path
        return "static"
    if not obj.modifiers:
        return "vertices"
    object_paths = [fcurve.data_path for fcurve in list_fcurves(obj)]
    is_deformed_by_parent = obj.parent and obj.parent_type in ("ARMATURE", "LATTICE")
    input_varies = bool(data_paths or getattr(obj.data, "shape_keys", None) or is_deformed_by_parent)
    weights_vary = False
    results: list[Correspondence] = ["vertices"]
    for modifier in obj.modifiers:
        paths = [path for path in object_paths if path.startswith(modifier.path_from_id())]
        if not (modifier.show_render or paths):
            continue
        if modifier.type == "NODES" and modifier.node_group:
            names = _find_varying_parameters(modifier, paths, input_varies, weights_vary)
            varying_nodes = list(_iter_varying_nodes(modifier.node_group, names))
            results += [_classify_node(node, input_names) for node, input_names in varying_nodes]
            sources = _find_source_objects(modifier, [node for node, _ in varying_nodes]) - visited - {obj}
            results += [classify_correspondence(source, visited | {obj}) for source in sources]
            varies = bool(varying_nodes)
        else:
            is_animated = bool(paths) or modifier.type in TIME_DEPENDENT_MODIFIERS
            varies = is_animated or _has_references(modifier)
            parameters_vary = is_animated or (weights_vary and bool(getattr(modifier, "vertex_group", "")))
            is_resampled = _is_resampling(modifier) and (varies or input_varies)
            if is_resampled or (modifier.type in PARAMETRIC_MODIFIERS and parameters_vary):
                results.append("static")
            elif modifier.type in REALIZING_MODIFIERS:
                results.append("islands")
        input_varies |= varies
        weights_vary |= varies and modifier.type.startswith(WEIGHT_MODIFIER_PREFIXES)
    return max(results, key=STRICTNESS_ORDER.index)


def _is_resampling(modifier: Any) -> bool:
    return modifier.type in RESAMPLING_MODIFIERS or any(getattr(modifier, "use_bisect_axis", ()))


def _has_references(modifier: Any) -> bool:
    """Return whether `modifier` reads another datablock, which may be animated."""
    names = [prop.identifier for prop in modifier.bl_rna.properties if prop.type == "POINTER"]
    return any(isinstance(getattr(modifier, name), bpy.types.ID) for name in names)


def _find_varying_parameters(
    modifier: Any, animated_paths: list[str], input_varies: bool, weights_vary: bool
) -> set[str]:
    """Return the names of the inputs of a geometry nodes modifier that may depend on time."""
    return {
        socket.name
        for node in modifier.node_group.nodes
        if node.type == "GROUP_INPUT"
        for socket in node.outputs
        if weights_vary  # any input may be bound to an attribute
        or (input_varies and socket.type == "GEOMETRY")
        or any(re.search(rf"\b{re.escape(socket.identifier)}\b", path) for path in animated_paths)
    }


def _find_source_objects(modifier: Any, nodes: list[Any]) -> set[Any]:
    """Return the objects that the inputs of a geometry nodes modifier, or of its `nodes`, refer to."""
    if hasattr(modifier, "properties"):
        inputs = modifier.properties.inputs
        values = [
            getattr(getattr(inputs, prop.identifier), "value", None) for prop in inputs.bl_rna.properties
        ]
    else:  # earlier versions store the inputs as custom properties
        values = list(modifier.values())
    values += [getattr(socket, "default_value", None) for node in nodes for socket in node.inputs]
    references = [value for value in values if isinstance(value, bpy.types.Object | bpy.types.Collection)]
    return {obj for reference in references for obj in getattr(reference, "all_objects", [reference])}


def _get_node_name(node: Any) -> str:
    return str(node.bl_idname).removeprefix("GeometryNode")


def _classify_node(node: Any, varying_inputs: set[str]) -> Correspondence:
    name = _get_node_name(node)
    if not any(socket.type == "GEOMETRY" and socket.is_linked for socket in node.outputs):
        return "vertices"
    if name in RESAMPLING_NODES or SELECTING_INPUTS.get(name) in varying_inputs:
        return "static"
    return "islands" if name in REALIZING_NODES else "vertices"


def _iter_varying_nodes(tree: Any, varying_parameters: set[str]) -> Iterator[tuple[Any, set[str]]]:
    """Yield each node that may depend on time, with the names of its varying inputs; recurse into groups.

    `varying_parameters` names the inputs of `tree` that depend on time.
    """
    paths = {fcurve.data_path for fcurve in list_fcurves(tree)}
    links_by_source = defaultdict(list)
    for link in tree.links:
        if link.from_node.type != "GROUP_INPUT" or link.from_socket.name in varying_parameters:
            links_by_source[link.from_node].append(link)
    varying_inputs: dict[Any, set[str]] = {}
    for node in tree.nodes:
        if any(path.startswith(node.path_from_id()) for path in paths):
            sockets = (socket for socket in node.inputs if f"{socket.path_from_id()}.default_value" in paths)
            varying_inputs[node] = {socket.name for socket in sockets}
        elif links_by_source[node] and _is_time_source(node):
            varying_inputs[node] = set()
    if varying_inputs:  # a field is evaluated on the varying geometry
        varying_inputs |= {node: set() for node in tree.nodes if _get_node_name(node) in SHAPE_FIELD_NODES}
    queue = list(varying_inputs)
    for node in queue:  # grows by the nodes downstream
        targets = [(link.to_node, link.to_socket.name) for link in links_by_source[node]]
        if zone_output := getattr(node, "paired_output", None):  # a zone passes geometry on without a link
            targets.append((zone_output, "Geometry"))
        for target, input_name in targets:
            if target not in varying_inputs:
                queue.append(target)
            varying_inputs.setdefault(target, set()).add(input_name)
    for node, names in varying_inputs.items():
        if links_by_source[node] and not node.mute:
            yield node, names
            if node.type == "GROUP" and node.node_tree:
                yield from _iter_varying_nodes(node.node_tree, names)


def _is_time_source(node: Any) -> bool:
    if node.type == "GROUP":
        return bool(node.node_tree) and any(_iter_varying_nodes(node.node_tree, set()))
    return node.type == "GROUP_INPUT" or _get_node_name(node) in TIME_DEPENDENT_NODES
