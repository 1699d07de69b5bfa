"""The consistency check of a clip that is being rendered. Its input is staged with each frame."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.consistency import find_inconsistent_objects
from longflow.dataset.labelling.inconsistent_objects import InconsistentObject
from longflow.dataset.scheduling.worker_context import WorkerContext
from longflow.dataset.schema import View
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.staging import FrameBuffers, StagedClip
from longflow.render.postprocess.exr import RenderPasses
from longflow.render.postprocess.surface_color import compute_surface_color
from longflow.render.protocol import RenderedFrame

_IMAGE_KEY, _SHARP_KEY = "surface_color_{eye}", "sharp_surface_color_{eye}"


def create_color_buffers(frame: RenderedFrame, eye: int, image: RenderPasses) -> FrameBuffers:
    """Return the (H, W) surface colors of one view. `image` holds the passes of `frame["images"][eye]`."""
    buffers = {_IMAGE_KEY.format(eye=eye): compute_surface_color(image)}
    if (depth_path := frame["depths"][eye]) != frame["images"][eye]:
        buffers[_SHARP_KEY.format(eye=eye)] = compute_surface_color(RenderPasses.from_exr(depth_path))
    return buffers


def check_consistency(
    staged_clip: StagedClip, clip: Clip, context: WorkerContext
) -> list[InconsistentObject]:
    """Return the objects of the assembled `clip` whose labels the staged surface colors contradict."""

    def read_color(key: str, view: View) -> NDArray[np.uint8] | None:
        context.raise_if_stopped()
        buffers = staged_clip.read_frame(view.frame)[1]
        return buffers.get(key.format(eye=view.eye), buffers.get(_IMAGE_KEY.format(eye=view.eye)))

    with context.labelling_lock:
        entries = find_inconsistent_objects(clip, partial(read_color, _IMAGE_KEY))
        # Blur spreads an object over its background, and the sharp render's one sample aliases.
        # Each can imitate a moving pattern, so an object must be found in both.
        sharp_entries = find_inconsistent_objects(clip, partial(read_color, _SHARP_KEY)) if entries else []
    sharp_ids = {entry["object"] for entry in sharp_entries}
    return [entry for entry in entries if entry["object"] in sharp_ids]


def format_inconsistent_objects(entries: list[InconsistentObject]) -> str:
    """Return the warning that names the objects of `entries`."""
    names = ", ".join(map(repr, dict.fromkeys(entry["name"] for entry in entries)))
    return (
        f"The images of {names} move differently from the geometry, as with an animated texture mapping."
        " Those labels are marked unknown."
    )
