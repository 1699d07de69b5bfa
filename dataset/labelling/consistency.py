"""Detection of objects whose surface pattern moves differently from their labels, whatever the cause.

The check reads surface colors without lighting, so shadows and reflections do not affect it. Each patch of
an object is warped by its labels and compared with nearby displacements, at every level of a pyramid.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.labelling.clip_protocol import ReadableClip
from longflow.dataset.labelling.geometry import Geometry
from longflow.dataset.labelling.inconsistent_objects import InconsistentObject
from longflow.dataset.labelling.patch_matching import (
    MAX_SEARCHED_CORRELATION,
    PatchMatches,
    PyramidLevel,
    build_pyramid,
    match_patches,
)
from longflow.dataset.labelling.reprojection import ViewPair, reproject_pixels
from longflow.dataset.labelling.view_cache import load_view
from longflow.dataset.schema import UNKNOWN_ID, Status, View
from longflow.runtime.thread_pool import run_row_kernel

LONG_GAP = 4  # frames; this gap reveals a drift that is too slow to measure between consecutive frames
# A patch contradicts its labels if another displacement correlates well, and clearly better.
MIN_CORRELATION = 0.85
MIN_CORRELATION_GAIN = 0.25
# An object is inconsistent if this many of its decisive patches at one level contradict their labels.
MIN_CONTRADICTION_COUNT = 4
MIN_CONTRADICTION_FRACTION = 0.3
MAX_OFFSET_DIFFERENCE = 2  # pixels; chance matches, unlike a motion, have unrelated offsets

ReadSurfaceColor = Callable[[View], NDArray[np.uint8] | None]
"""Returns a view's (H, W) surface color, or None if it is not available."""


class _Verdict(NamedTuple):
    """The ids of the objects on which one pair of views is decisive."""

    contradicted: set[int]
    confirmed: set[int]


def find_inconsistent_objects(clip: ReadableClip, read_color: ReadSurfaceColor) -> list[InconsistentObject]:
    """Return the value of the `inconsistent` attribute for a clip that does not have one yet.

    An object that any pair contradicts keeps its labels only where another pair confirms them.
    """
    geometry = Geometry(clip)
    load_pyramid = lru_cache(maxsize=LONG_GAP + 4)(partial(_load_pyramid, clip, geometry, read_color))
    verdicts: dict[str, list[tuple[range, _Verdict]]] = {"steps": [], "stereo": []}
    for source, target in _iter_pairs(clip):
        levels = zip(load_pyramid(source), load_pyramid(target), strict=False)
        compute_flow = partial(_compute_visible_flow, geometry.load_pair(source, target))
        verdict = _evaluate_matches(match_patches(*pair, compute_flow) for pair in levels)
        if source.eye:
            verdicts["stereo"].append((range(source.frame, source.frame + 1), verdict))
        else:
            verdicts["steps"].append((range(source.frame, target.frame), verdict))
    steps = _find_unknown_frames(verdicts["steps"], clip.frames - 1)
    stereo = _find_unknown_frames(verdicts["stereo"], clip.frames)
    return [
        InconsistentObject(
            object=object_id,
            name=geometry.object_names[object_id],
            steps=steps.get(object_id, []),
            stereo=stereo.get(object_id, []),
        )
        for object_id in sorted(steps.keys() | stereo.keys())
    ]


def _iter_pairs(clip: ReadableClip) -> Iterator[tuple[View, View]]:
    """Yield the pairs to check. They share targets, since preparing a target dominates the cost."""
    for frame in range(clip.frames):
        target = View(0, frame)
        if clip.attributes["eyes"] == 2:
            yield View(1, frame), target
        if frame:
            yield View(0, frame - 1), target
        if frame > 1 and (frame % LONG_GAP == 0 or frame == clip.frames - 1):
            yield View(0, max(frame - LONG_GAP, 0)), target


def _find_unknown_frames(verdicts: list[tuple[range, _Verdict]], frame_count: int) -> dict[int, list[int]]:
    """Return, by contradicted object id, the frames that are not confirmed."""
    unknown_frames = {}
    for object_id in set().union(*(verdict.contradicted for _, verdict in verdicts)):
        contradicted: list[range] = []
        confirmed: set[int] = set()
        for frames, verdict in verdicts:
            if object_id in verdict.contradicted:
                contradicted.append(frames)
            elif object_id in verdict.confirmed:
                confirmed.update(frames)
        single_frames = {frames.start for frames in contradicted if len(frames) == 1}
        for frames in contradicted:
            if single_frames.isdisjoint(frames):  # a slow drift, which each of its steps seems to confirm
                confirmed.difference_update(frames)
        unknown_frames[object_id] = sorted(set(range(frame_count)) - confirmed | single_frames)
    return unknown_frames


def _load_pyramid(
    clip: ReadableClip, geometry: Geometry, read_color: ReadSurfaceColor, view: View
) -> list[PyramidLevel]:
    if (gray := read_color(view)) is None:
        return []
    record, ids = load_view(clip, view).mesh.record, geometry.object_ids(view)
    # A transparent surface owns its pixels, but their color may be that of the surface behind it.
    ids[np.isin(ids, record["objects"][record["see_through"]], kind="table")] = UNKNOWN_ID
    return build_pyramid(gray, ids)


def _compute_visible_flow(pair: ViewPair, pixels: NDArray[np.int64]) -> NDArray[np.float32]:
    flow, status = np.empty((len(pixels), 2), np.float32), np.empty(len(pixels), np.uint8)
    run_row_kernel(reproject_pixels, len(pixels), pair, pixels, flow, status, ranges_per_core=1)
    flow[(status != Status.MATCHED.value) & (status != Status.COLOUR_MISMATCH.value)] = np.nan
    return flow


def _evaluate_matches(matches_by_level: Iterable[PatchMatches]) -> _Verdict:
    verdict = _Verdict(set(), set())
    for object_ids, labelled, best, offsets in matches_by_level:
        is_contradicting = (best > MIN_CORRELATION) & (best - labelled > MIN_CORRELATION_GAIN)
        is_confirming = labelled > MAX_SEARCHED_CORRELATION
        verdict.confirmed.update(object_ids[is_confirming].tolist())
        for object_id in np.unique(object_ids[is_contradicting]).tolist():
            is_object = object_ids == object_id
            count = _count_coherent_offsets(offsets[is_object & is_contradicting])
            decisive_count = count + np.count_nonzero(is_object & is_confirming)
            if count >= max(MIN_CONTRADICTION_COUNT, MIN_CONTRADICTION_FRACTION * decisive_count):
                verdict.contradicted.add(object_id)
    return verdict


def _count_coherent_offsets(offsets: NDArray[np.int64]) -> int:
    """Count the (N, 2) `offsets` that are close to another one."""
    is_close = np.abs(offsets[:, None] - offsets).max(axis=2) <= MAX_OFFSET_DIFFERENCE
    return int(np.count_nonzero(is_close.sum(axis=1) > 1))
