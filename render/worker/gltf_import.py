"""Import glTF files and select the animations to play."""

import math
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import bpy

from longflow.errors import LongflowError
from longflow.io.gltf_document import read_gltf_document

KTX2_EXTENSION = "KHR_texture_basisu"
MAX_LISTED_TEXTURES = 5


def import_gltf(path: Path) -> None:
    """Add the contents of the glTF file at `path` to the current scene."""
    if find_spec("numpy") is None:
        raise LongflowError(
            f"This Blender has no NumPy, which is required to import {path.name}. Install the bpy wheel (the"
            " `render` extra) and use `longflow render`, or select an official build with --blender."
        )
    if (names := _list_ktx2_textures(path)) and not _has_ktx2_decoder():
        raise LongflowError(
            f"{path} has KTX2 textures ({', '.join(names[:MAX_LISTED_TEXTURES])}), which this Blender"
            f" ({bpy.app.version_string}) cannot decode. Convert them to PNG or JPEG."
        )
    try:
        bpy.ops.import_scene.gltf(filepath=str(path))
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1].removeprefix("Error: ")
        raise LongflowError(f"{path} cannot be imported ({reason}). Export or download it again.") from error


def _has_ktx2_decoder() -> bool:
    """Return whether the importer has its decoder library. The bpy 5.3 wheel has only the Python part."""
    try:
        import_module("io_scene_gltf2.io.imp.gltf2_io_ktx").KtxDecoder.find_library()
    except (ImportError, RuntimeError):  # the importer defines its own ImportError, a RuntimeError
        return False
    return True


def _list_ktx2_textures(path: Path) -> list[str]:
    """Return the names of the KTX2 images that the file requires, or that have no fallback image."""
    try:
        document = read_gltf_document(path)
        is_required = KTX2_EXTENSION in document.get("extensionsRequired", ())
        names = []
        for texture in document.get("textures", ()):
            index = texture.get("source")
            if extension := texture.get("extensions", {}).get(KTX2_EXTENSION):
                index = extension["source"] if is_required or index is None else index
            image = {} if index is None else document["images"][index]
            uri = image.get("uri", "")
            is_ktx2 = uri.lower().endswith(".ktx2") or uri.startswith("data:image/ktx2")
            if is_ktx2 or image.get("mimeType") == "image/ktx2":
                file_name = "" if uri.startswith("data:") else uri
                names.append(str(file_name or image.get("name") or f"image {index}"))
    except (OSError, ValueError, LookupError, AttributeError, TypeError, RecursionError):
        return []  # the importer reports a malformed file
    return list(dict.fromkeys(names))


def activate_animations(scene: Any) -> list[str]:
    """Activate each animation that shares no object with an earlier one, and return warnings.

    Blender activates only the first animation, but exporters often write one per object.
    """
    data = bpy.data
    datablocks = [*data.objects, *data.shape_keys, *data.cameras, *data.lights, *data.materials]
    datablocks += [material.node_tree for material in data.materials if material.node_tree]
    animations = [datablock.animation_data for datablock in datablocks if datablock.animation_data]
    # The importer creates one NLA track per animation of a datablock. The last track is the earliest.
    track_names = [[track.name for track in animation.nla_tracks] for animation in animations]
    skipped_names = {name for names in track_names for name in names if name != names[-1]}
    end_frames = [1]
    for animation in animations:
        for track in animation.nla_tracks:
            if track.name not in skipped_names:
                (strip,) = track.strips
                animation.action = strip.action
                if hasattr(strip, "action_slot"):
                    animation.action_slot = strip.action_slot
                end_frames.append(math.ceil(strip.action.frame_range[1] - 1e-3))
    scene.frame_start, scene.frame_end = 0, max(end_frames)
    if not skipped_names:
        return []
    return [
        f"Not played, since an earlier animation moves the same objects: {', '.join(sorted(skipped_names))}."
        " To play one, select it in Blender and save a .blend file."
    ]
