"""Inspect shader node trees without evaluating them."""

from collections.abc import Iterator
from typing import Any

import bpy

TRANSPARENT_NODE_TYPES = ("BSDF_TRANSPARENT", "SCRIPT")  # an OSL script may return any closure


def iter_linked_nodes(owner: Any) -> Iterator[Any]:
    """Yield the nodes with a linked output in a material, world or group node, recursing into groups."""
    tree = owner.node_tree if owner else None
    for node in tree.nodes if tree else ():
        if any(socket.is_linked for socket in node.outputs):
            yield node
            if node.type == "GROUP":
                yield from iter_linked_nodes(node)


def get_object_materials(obj: Any, view_layer: Any) -> list[Any]:
    """Return the materials that may shade `obj` in `view_layer`, with None for an empty slot."""
    if view_layer.material_override:
        return [view_layer.material_override]
    return [*(slot.material for slot in obj.material_slots), *getattr(obj.data, "materials", ())]


def get_output_socket(owner: Any, name: str) -> Any:
    """Return the input `name` of the output node that Cycles uses for a material or world, if linked."""
    uses_nodes = owner and owner.node_tree and (bpy.app.version >= (5, 0) or owner.use_nodes)
    output = _find_output_node(owner.node_tree) if uses_nodes else None
    socket = output.inputs[name] if output else None
    return socket if socket and socket.is_linked and not socket.links[0].is_muted else None


def _find_output_node(tree: Any) -> Any:
    group_trees = (node.node_tree for node in tree.nodes if node.type == "GROUP" and node.node_tree)
    return tree.get_output_node("CYCLES") or next(filter(None, map(_find_output_node, group_trees)), None)


def may_be_transparent(material: Any) -> bool:
    """Return whether camera rays may pass through part of `material` without refraction."""
    if is_invisible(material):
        return True
    for node in iter_linked_nodes(material):
        alpha = node.inputs["Alpha"] if node.type == "BSDF_PRINCIPLED" else None
        if node.type in TRANSPARENT_NODE_TYPES or (alpha and (alpha.is_linked or alpha.default_value < 1)):
            return True
    return False


def is_additive(material: Any) -> bool:
    """Return whether `material` adds a shader to full transparency: it is visible, but writes no depth."""
    return any(
        link.from_node.type == "BSDF_TRANSPARENT"
        for node in iter_linked_nodes(material)
        if node.type == "ADD_SHADER" and all(socket.is_linked for socket in node.inputs)
        for socket in node.inputs
        for link in socket.links
    )


def is_invisible(material: Any) -> bool:
    """Return whether `material` has no surface, so that its mesh at most bounds a volume."""
    if not (surface := get_output_socket(material, "Surface")):
        return bool(get_output_socket(material, "Volume"))
    node = surface.links[0].from_node
    if node.type != "BSDF_TRANSPARENT" or node.mute:
        return False
    return not node.inputs["Color"].is_linked and min(node.inputs["Color"].default_value[:3]) >= 1


def has_true_displacement(material: Any) -> bool:
    """Return whether Cycles moves the vertices of surfaces with `material`, after they are exported."""
    if not get_output_socket(material, "Displacement"):
        return False
    owner = material if hasattr(material, "displacement_method") else material.cycles
    return bool(owner.displacement_method != "BUMP")
