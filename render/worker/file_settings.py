"""Neutralize the settings of a user's file that make the image differ from the exported geometry."""

from collections.abc import Iterator
from typing import Any

import bpy

from longflow.render.worker.overrides import Override, list_fcurves, pin_properties
from longflow.render.worker.shader_nodes import get_object_materials, has_true_displacement, iter_linked_nodes

# longflow assigns most properties under these paths. The exceptions affect only brightness or blur.
RENDER_SETTING_PATHS = ("render.", "cycles.", "view_layers[")
ANIMATABLE_RENDER_SETTINGS = ("cycles.film_exposure", "render.motion_blur_shutter")
# These shaders do not write the depth of their surface. Muted, they are black and do.
DEPTHLESS_NODE_TYPES = ("HOLDOUT", "BSDF_RAY_PORTAL")


def neutralize_settings(scene: Any, view_layer: Any) -> None:
    """Override the scene, object and material settings that no label could account for."""
    for fcurve in list_fcurves(scene):
        path = fcurve.data_path
        if path.startswith(RENDER_SETTING_PATHS) and path not in ANIMATABLE_RENDER_SETTINGS:
            fcurve.mute = True
    pin_properties(
        [
            (scene.cycles, "rolling_shutter_type", "NONE"),
            (scene.cycles, "use_camera_cull", False),
            (scene.cycles, "use_distance_cull", False),
            # The depth pass comes from sample 0, which otherwise is at the pixel center.
            (scene.cycles, "sample_offset", 0),
            (scene.cycles, "use_sample_subset", False),
            (scene.cycles, "use_pixel_jitter", False),
            (view_layer, "use_solid", True),
        ]
    )
    if scene.render.use_motion_blur:
        _flatten_shutter_curve(scene.render.motion_blur_shutter_curve)
    pin_properties(
        (collection, "holdout", False) for collection in iter_layer_collections(view_layer.layer_collection)
    )
    for obj in bpy.data.objects:
        pin_properties(_iter_object_overrides(obj, view_layer))
    for material in bpy.data.materials:
        pin_properties(
            [
                (node, "mute", True)
                for node in iter_linked_nodes(material)
                if node.type in DEPTHLESS_NODE_TYPES
            ]
        )


def _flatten_shutter_curve(mapping: Any) -> None:
    """Weight all shutter times equally: an asymmetric curve moves the blur away from mid-shutter."""
    for point in mapping.curves[0].points:
        point.location.y = 1
    mapping.update()


def _iter_object_overrides(obj: Any, view_layer: Any) -> Iterator[Override]:
    if obj.type == "LIGHT":
        yield obj, "visible_camera", False  # a visible light has neither triangles nor depth
        return
    yield obj, "is_holdout", False
    if obj.is_shadow_catcher:
        yield obj, "visible_camera", False  # the image shows the background in its place
    yield obj, "is_shadow_catcher", False
    # Cycles subdivides these itself, after the export. A displaced surface is unknown in any case.
    for owner in (obj.cycles, *obj.modifiers):
        is_adaptive = getattr(owner, "use_adaptive_subdivision", False)
        if is_adaptive and not any(map(has_true_displacement, get_object_materials(obj, view_layer))):
            yield owner, "use_adaptive_subdivision", False


def iter_layer_collections(layer_collection: Any) -> Iterator[Any]:
    """Yield `layer_collection` and all its descendants, parents first."""
    yield layer_collection
    for child in layer_collection.children:
        yield from iter_layer_collections(child)


def merge_view_layers(scene: Any) -> tuple[Any, list[str]]:
    """Leave one view layer enabled, with the collections of all enabled ones. Return it, and warnings."""
    active_layer = bpy.context.view_layer
    view_layer = next((layer for layer in (active_layer, *scene.view_layers) if layer.use), active_layer)
    other_layers = [layer for layer in scene.view_layers if layer.use and layer != view_layer]
    pin_properties([(layer, "use", layer == view_layer) for layer in scene.view_layers])
    if not other_layers:
        return view_layer, []
    # All layers have the same tree. Read it first: assigning `exclude` also changes the descendants.
    layers = [view_layer, *other_layers]
    states = [
        [copy.indirect_only for copy in copies if not copy.exclude]
        for copies in zip(*(iter_layer_collections(layer.layer_collection) for layer in layers), strict=True)
    ]
    for collection, indirect_flags in zip(
        iter_layer_collections(view_layer.layer_collection), states, strict=True
    ):
        pin_properties([(collection, "exclude", not indirect_flags)])
        pin_properties([(collection, "indirect_only", bool(indirect_flags) and all(indirect_flags))])
    names = ", ".join(repr(layer.name) for layer in layers)
    return view_layer, [f"The view layers {names} are rendered as one. Disable a layer to omit its objects."]
