"""The panels that come from a rendered clip's geometry: objects, classes, normals and scene flow."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset.schema import SKY_ID, UNKNOWN_ID, View
from longflow.dataset.viewer.excerpt import ClipExcerpt, encode_jpeg
from longflow.dataset.viewer.subsampled_clip import SubsampledClip
from longflow.images import encode_data_uri
from longflow.scenes.semantics import SEMANTIC_CLASSES

SKY_COLOR = (200, 225, 245)
SCENE_FLOW_PERCENTILE = 99  # of the moving points; faster ones saturate
MIN_SCENE_FLOW = 1e-4  # meters; less is rounding error
# Multiples of these irrational numbers spread consecutive IDs evenly over hue, saturation and value.
_HSV_STEPS = np.array([0.618034, 0.414214, 0.732051], np.float32)
_CLASS_COLORS = {  # a class without an entry gets the color of an object ID
    "other": (255, 255, 255),
    "ground": (150, 110, 70),
    "road": (90, 90, 100),
    "water": (40, 110, 220),
    "rock": (165, 165, 150),
    "vegetation": (50, 150, 60),
    "building": (225, 190, 140),
    "pole": (250, 230, 40),
    "furniture": (130, 70, 190),
    "cloth": (250, 160, 210),
    "vehicle": (20, 40, 150),
    "person": (225, 30, 50),
    "animal": (255, 135, 0),
    "prop": (20, 210, 200),
    "precipitation": (170, 250, 130),
}


def render_geometry_panels(excerpt: ClipExcerpt) -> tuple[dict[str, Any] | None, dict[View, dict[str, Any]]]:
    """Return the legends that all frames share, and each view's panels; nothing for an imported clip."""
    if not excerpt.clip.has_geometry:
        return None, {}
    clip = SubsampledClip(excerpt.clip, excerpt.size)
    resize = replace(excerpt, clip=clip).resize_nearest
    geometry, panels, scene_flows = clip.geometry, {}, {}
    class_palette = _create_palette(len(SEMANTIC_CLASSES), SEMANTIC_CLASSES.index("sky"))
    for index, name in enumerate(SEMANTIC_CLASSES):
        class_palette[index] = _CLASS_COLORS.get(name, class_palette[index])
    probed_ids: set[int] = set()
    visible_classes: set[int] = set()
    # Sequential, so that each view is still cached for the next frame.
    for view in excerpt.views:
        ids, classes = resize(geometry.object_ids(view)), resize(geometry.semantic_classes(view))
        normals, scene_flow = resize(geometry.normals(view)), np.full((*ids.shape, 3), np.nan, np.float32)
        if view.frame + 1 < clip.frames:
            scene_flow = scene_flows[view] = resize(geometry.scene_flow(view, view.frame + 1))
        probed_ids.update(ids[np.ix_(*excerpt.probe_indices)].ravel().tolist())
        visible_classes.update(
            (np.flatnonzero(np.bincount(classes.ravel() - UNKNOWN_ID)) + UNKNOWN_ID).tolist()
        )
        panels[view] = {
            "objects": encode_data_uri(_create_palette(int(ids.max()) + 1, SKY_ID).take(ids, axis=0), "png"),
            "classes": encode_data_uri(class_palette.take(classes, axis=0), "png"),
            "normals": encode_jpeg(_colorize_vectors(normals, 1)),
            "geometryProbes": excerpt.encode_probes(ids, classes, normals, scene_flow),
        }
    scale = _select_scene_flow_scale(list(scene_flows.values()))
    for view, scene_flow in scene_flows.items():
        panels[view]["sceneFlow"] = encode_jpeg(_colorize_vectors(scene_flow, scale))
    legends = {
        "sceneFlowScale": scale,
        "objectNames": {index: geometry.object_names[index] for index in sorted(probed_ids - {UNKNOWN_ID})},
        "classes": {
            index: [SEMANTIC_CLASSES[index], class_palette[index].tolist()]
            for index in sorted(visible_classes - {UNKNOWN_ID})
        },
    }
    return legends, panels


def _create_palette(id_count: int, sky_id: int) -> NDArray[np.uint8]:
    """Return colors that depend only on the ID. The last row, which UNKNOWN_ID indexes, is black."""
    fractions = np.arange(id_count + 1, dtype=np.float32)[:, None] * _HSV_STEPS % 1
    hsv = (fractions * (180, 130, 110) + (0, 125, 145)).astype(np.uint8)
    palette = np.asarray(cv2.cvtColor(hsv[None], cv2.COLOR_HSV2RGB)[0], np.uint8)
    palette[sky_id], palette[UNKNOWN_ID] = SKY_COLOR, 0
    return palette


def _colorize_vectors(vectors: NDArray[np.float32], scale: float) -> NDArray[np.uint8]:
    """Map x, y and z of (H, W, 3) `vectors` from -`scale`...`scale` to red, green and blue; NaN is black."""
    return np.asarray(np.fmin(np.fmax(vectors * (127.5 / scale) + 128, 0), 255), np.uint8)


def _select_scene_flow_scale(scene_flows: list[NDArray[np.float32]]) -> float:
    lengths = np.linalg.norm([flow[::4, ::4] for flow in scene_flows], axis=-1).ravel()
    lengths = lengths[lengths > MIN_SCENE_FLOW]
    return float(f"{np.percentile(lengths, SCENE_FLOW_PERCENTILE):.2g}") if lengths.size else 1
