"""Separate volumes from surfaces. A volume perturbs the depth pass, and a dense one hides the surfaces."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import bpy

from longflow.render.worker.file_settings import iter_layer_collections
from longflow.render.worker.overrides import override_properties
from longflow.render.worker.shader_nodes import get_output_socket

OPACITY_SAMPLE_COUNT = 16


@contextmanager
def hide_volumes(scene: Any, view_layer: Any, has_volume_objects: bool) -> Iterator[None]:
    """Render no volume within the block. `has_volume_objects` is true if the frame has voxel grids."""
    with ExitStack() as stack:
        if has_volume_objects:  # they need no material, and persistent data would retain them
            overrides = [(view_layer, "use_volumes", False), (scene.render, "use_persistent_data", False)]
            stack.enter_context(override_properties(overrides))
        for owner in (*bpy.data.materials, *bpy.data.worlds):
            if socket := get_output_socket(owner, "Volume"):
                # An empty volume, because a material with no shader at all is opaque.
                tree = socket.id_data
                vacuum = tree.nodes.new("ShaderNodeVolumeAbsorption")
                vacuum.inputs["Density"].default_value = 0
                stack.callback(tree.links.new, socket.links[0].from_socket, socket)
                stack.callback(tree.nodes.remove, vacuum)
                tree.links.new(vacuum.outputs[0], socket)
        yield


@contextmanager
def isolate_volumes(scene: Any, view_layer: Any) -> Iterator[None]:
    """Within the block, alpha and the emission pass are those of the volumes in front of the surfaces."""
    with ExitStack() as stack:
        # Surfaces become holdouts by collection, which takes linear time. The root collection cannot be one.
        root_objects = bpy.data.collections.new("Root objects")
        stack.callback(bpy.data.collections.remove, root_objects)
        for obj in {*scene.collection.objects, *_iter_background_objects(scene)}:
            root_objects.objects.link(obj)
        scene.collection.children.link(root_objects)
        collections = iter_layer_collections(view_layer.layer_collection)
        overrides = [
            *((collection, "holdout", True) for collection in collections if not collection.indirect_only),
            (scene.render, "film_transparent", True),
            (scene.cycles, "film_transparent_glass", False),
            (scene.cycles, "samples", OPACITY_SAMPLE_COUNT),
            (view_layer, "use_pass_emit", True),
        ]
        with override_properties(overrides):
            yield


def _iter_background_objects(scene: Any) -> Iterator[Any]:
    """Yield the rendered objects of the background sets of `scene`, which are in none of its collections."""
    while scene := scene.background_set:
        layer_collections = [scene.view_layers[0].layer_collection]
        for parent in layer_collections:  # grows by the children
            if not parent.collection.hide_render:
                layer_collections += parent.children
                yield from () if parent.exclude else parent.collection.objects
