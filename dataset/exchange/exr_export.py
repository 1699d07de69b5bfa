"""The files of the EXR export, which holds every label of a clip."""

import io
import json
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import OpenEXR
from numpy.typing import NDArray

from longflow.dataset.exchange.dataset_layouts import EYE_NAMES
from longflow.dataset.exchange.export_plan import EncodedLabels, ExportPlan
from longflow.dataset.schema import Labels, View, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.scenes.semantics import SEMANTIC_CLASSES

_SRGB_LEVELS = np.arange(256) / 255
_SRGB_TO_LINEAR = np.where(
    _SRGB_LEVELS <= 0.04045, _SRGB_LEVELS / 12.92, ((_SRGB_LEVELS + 0.055) / 1.055) ** 2.4
).astype(np.float16)


def plan_exr_files(plan: ExportPlan, directory: str, gaps: Sequence[int]) -> None:
    """Add linear images, depth, the labels at `gaps`, the cameras and what derives from the geometry."""
    clip = plan.clip

    def get_path(view: View, group: str | None) -> str:
        return f"{directory}/{EYE_NAMES[view.eye]}/{group}/{view.frame:04}.exr"

    for view in clip.views:
        plan.add_file(get_path(view, "image"), partial(_encode_exr_image, clip, view))
        if clip.has_geometry:
            plan.add_file(get_path(view, "geometry"), partial(_encode_exr_geometry, clip, view))
    for source, target in clip.list_stored_pairs(gaps):
        plan.add_pair(source, target, {get_path(source, get_label_group(source, target)): _encode_exr_labels})
        if clip.has_geometry and (gap := target.frame - source.frame) > 0:
            encode = partial(_encode_exr_scene_flow, clip, source, target.frame)
            plan.add_file(get_path(source, f"scene_flow_{gap}"), encode)
    if clip.has_array("intrinsics"):
        plan.add_file(f"{directory}/cameras.json", partial(_encode_cameras, clip))
    if clip.has_geometry:
        plan.add_file(f"{directory}/names.json", partial(_encode_names, clip))


def _encode_exr_geometry(clip: Clip, view: View) -> bytes:
    geometry = clip.geometry
    # OpenEXR has no signed integers, and -1 marks an unknown pixel.
    ids, classes = geometry.object_ids(view).astype("f4"), geometry.semantic_classes(view).astype("f4")
    return _encode_exr({"RGB": geometry.normals(view), "object": ids, "class": classes})


def _encode_exr_scene_flow(clip: Clip, source: View, target_frame: int) -> bytes:
    return _encode_exr({"RGB": clip.geometry.scene_flow(source, target_frame)})


def _encode_names(clip: Clip) -> bytes:
    return json.dumps({"objects": clip.geometry.object_names, "classes": SEMANTIC_CLASSES}).encode()


def _encode_exr_image(clip: Clip, view: View) -> bytes:
    depth_channel = {"Z": clip.depth(view)} if clip.has_array("depth") else {}
    return _encode_exr({"RGB": _SRGB_TO_LINEAR[clip.rgb(view)], **depth_channel})


def _encode_exr_labels(labels: Labels) -> EncodedLabels:
    channels = {"RGB": np.dstack([labels.flow, labels.status]), "distance": labels.distance.astype("f4")}
    return EncodedLabels(_encode_exr(channels))


def _encode_exr(channels: dict[str, NDArray[Any]]) -> bytes:
    header = {"compression": OpenEXR.ZIP_COMPRESSION, "type": OpenEXR.scanlineimage}
    buffer = io.BytesIO()
    with OpenEXR.File(header, channels) as file:
        file.write(buffer)
    return buffer.getvalue()


def _encode_cameras(clip: Clip) -> bytes:
    cameras = {"intrinsics": clip.intrinsics.tolist(), "camera_to_world": clip.camera_to_world.tolist()}
    return json.dumps(cameras).encode()
