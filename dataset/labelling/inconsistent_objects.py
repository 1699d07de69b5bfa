"""The stored result of the consistency check: the objects whose labels the images contradict."""

from collections.abc import Iterable

from typing_extensions import TypedDict

from longflow.dataset.schema import View


class InconsistentObject(TypedDict):
    """An entry of a clip's `inconsistent` attribute."""

    object: int  # the object id
    name: str
    steps: list[int]  # the frames from which the motion to the next frame is unknown
    stereo: list[int]  # the frames whose disparity is unknown


def select_inconsistent_ids(entries: Iterable[InconsistentObject], source: View, target: View) -> list[int]:
    """Return the ids of the objects whose labels from `source` to `target` are unknown.

    The check relates eye 0 to its next frame and to eye 1, so a pair depends on each link between its views.
    """
    if source == target:
        return []
    steps = range(min(source.frame, target.frame), max(source.frame, target.frame))
    stereo_frames = {view.frame for view in (source, target) if view.eye}
    return [
        entry["object"]
        for entry in entries
        if any(step in steps for step in entry["steps"]) or not stereo_frames.isdisjoint(entry["stereo"])
    ]
