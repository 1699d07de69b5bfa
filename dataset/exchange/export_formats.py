"""The sequences and files that each export layout has for a clip."""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count, groupby, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.exchange.dataset_layouts import (
    EYE_NAMES,
    MASKED_DIRECTORY,
    RENDER_PASSES,
    SPLIT_DIRECTORIES,
    STEREO_DIRECTORY,
    find_frame_chains,
)
from longflow.dataset.exchange.disparity_files import (
    Disparity,
    compute_disparity,
    encode_kitti_disparity,
    encode_spring_disparity,
)
from longflow.dataset.exchange.export_plan import EncodedLabels, ExportPlan, LabelEncoder
from longflow.dataset.exchange.exr_export import plan_exr_files
from longflow.dataset.exchange.flow_files import compute_valid_mask, encode_ground_truth
from longflow.dataset.schema import Labels, Status, View, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.images import encode_image
from longflow.io.hashing import compute_short_digest
from longflow.runtime.jobs import run_jobs

SequenceEntry = dict[str, Any]
"""A sequence's entry in the manifest. With the clip, it determines the sequence's files."""
NamedSequences = Iterator[tuple[str, SequenceEntry]]


class SequenceCounts(NamedTuple):
    """The sequences of the clips that were exported so far."""

    total: int = 0
    stereo: int = 0  # those that are also in KITTI's stereo root

    def add_entries(self, entries: Collection[SequenceEntry]) -> "SequenceCounts":
        """Return the counts including `entries`."""
        stereo_count = sum("stereo" in entry for entry in entries)
        return SequenceCounts(self.total + len(entries), self.stereo + stereo_count)


class ExportLayout(NamedTuple):
    """The two steps of exporting a clip. Restoring deleted files repeats only the second."""

    iter_sequences: Callable[[Clip, Sequence[int], SequenceCounts], NamedSequences]
    """Takes the clip, the gaps and the counts of the preceding clips."""
    plan_sequence: Callable[[ExportPlan, str, SequenceEntry], None]


def _iter_sintel_sequences(clip: Clip, gaps: Sequence[int], _: SequenceCounts) -> NamedSequences:
    """Yield the chains of forward pairs, split so that pairs with unknown pixels are in scenes of their own.

    RAFT and SEA-RAFT evaluate on every pixel of a Sintel directory, so no value can mark one as unknown.
    """
    # ptlflow cuts a scene's name at a dot, and RAFT uses it in a glob pattern.
    prefix = re.sub(r"[.*?[\]]", "_", clip.name)
    if prefix != clip.name:
        prefix += f"-{compute_short_digest(clip.name.encode())[:8]}"
    for gap, eye, frames in _iter_forward_chains(clip, gaps):
        pairs = list(pairwise(View(eye, frame) for frame in frames))
        fractions = run_jobs(partial(_compute_known_fraction, clip), pairs)
        for is_masked, group in groupby(zip(pairs, fractions, strict=True), lambda item: item[1] < 1):
            sources = [source.frame for (source, _target), _fraction in group]
            entry = {"eye": eye, "frames": [*sources, sources[-1] + gap], "masked": is_masked}
            yield f"{prefix}_{EYE_NAMES[eye]}_gap{gap}_from{sources[0]}", entry


def _plan_sintel_sequence(plan: ExportPlan, scene: str, entry: SequenceEntry) -> None:
    directory = f"{MASKED_DIRECTORY}/" * entry["masked"] + _get_split_directory(plan.clip, "sintel")
    views = [View(entry["eye"], frame) for frame in entry["frames"]]
    for index, view in enumerate(views, 1):
        for subset in RENDER_PASSES:  # training code expects both
            plan.add_image(view, f"{directory}/{subset}/{scene}/frame_{index:04}.png", subset)
    for index, (source, target) in enumerate(pairwise(views), 1):
        stem = f"{scene}/frame_{index:04}"
        encoders: dict[str, LabelEncoder] = {
            f"{directory}/invalid/{stem}.png": _encode_invalid_mask,
            f"{directory}/occlusions/{stem}.png": _encode_occlusion_mask,
            f"{directory}/flow/{stem}.flo": partial(_encode_flow, ".flo"),
        }
        plan.add_pair(source, target, encoders)


def _encode_invalid_mask(labels: Labels) -> EncodedLabels:
    return _encode_mask(~compute_valid_mask(labels.flow))


def _encode_occlusion_mask(labels: Labels) -> EncodedLabels | None:
    return _encode_mask(_compute_occlusion_mask(labels)) if _has_occlusion_data(labels) else None


def _iter_kitti_sequences(clip: Clip, gaps: Sequence[int], counts: SequenceCounts) -> NamedSequences:
    """Yield each forward pair, except those without a known pixel, which make RAFT's mean EPE NaN."""
    pairs = [
        (View(eye, source_frame), View(eye, target_frame))
        for _, eye, frames in _iter_forward_chains(clip, gaps)
        for source_frame, target_frame in pairwise(frames)
    ]
    fractions = run_jobs(partial(_compute_known_fraction, clip), pairs)
    labelled_pairs = (pair for pair, fraction in zip(pairs, fractions, strict=True) if fraction)
    stereo_indices = count(counts.stereo)
    for index, (source, target) in enumerate(labelled_pairs, counts.total):
        entry: SequenceEntry = {"eye": source.eye, "frames": [source.frame, target.frame]}
        if source.eye == 0 and clip.eyes == 2 and clip.has_geometry:
            entry["stereo"] = next(stereo_indices)
        yield f"{index:06}", entry


def _plan_kitti_sequence(plan: ExportPlan, sequence: str, entry: SequenceEntry) -> None:
    """Add a pair, and its copy with disparity in the stereo root.

    Stereo loaders pair the sorted files of several directories, so a root must have disparity for all pairs.
    """
    directory = _get_split_directory(plan.clip, "kitti")
    source, target = (View(entry["eye"], frame) for frame in entry["frames"])
    templates = [f"{directory}/%s/{sequence}_%d.png"]
    if "stereo" in entry:
        templates.append(f"{STEREO_DIRECTORY}/{directory}/%s/{entry['stereo']:06d}_%d.png")
        _plan_kitti_disparities(plan, templates[1], source, target)
    encoders: dict[str, LabelEncoder] = {}
    for template in templates:
        plan.add_image(source, template % ("image_2", 10))
        plan.add_image(target, template % ("image_2", 11))
        encoders[template % ("flow_noc", 10)] = _encode_non_occluded_flow
        encoders[template % ("flow_occ", 10)] = partial(_encode_flow, ".png")
    plan.add_pair(source, target, encoders)


def _plan_kitti_disparities(plan: ExportPlan, template: str, source: View, target: View) -> None:
    """Add the right images, and the disparity that the pixels of `source` have in both frames."""
    for index, left_view in enumerate((source, target)):
        right_view = View(1, left_view.frame)
        plan.add_image(right_view, template % ("image_3", 10 + index))
        encode = partial(_encode_kitti_disparity, plan.clip, source, left_view)
        encoders: dict[str, LabelEncoder] = {
            template % (f"disp_occ_{index}", 10): partial(encode, False),
            template % (f"disp_noc_{index}", 10): partial(encode, True),
        }
        plan.add_labels(source, right_view, encoders)


def _encode_kitti_disparity(
    clip: Clip, source: View, target: View, omit_occluded: bool, other_eye_labels: Labels
) -> EncodedLabels:
    disparity = _compute_target_disparity(clip, source, target, other_eye_labels)
    if omit_occluded:
        disparity[_compute_occlusion_mask(other_eye_labels)] = np.nan
        if target != source:
            disparity[_compute_occlusion_mask(clip.labels(source, target))] = np.nan
    contents, invalidated_count = encode_kitti_disparity(disparity)
    return EncodedLabels(contents, 0 if omit_occluded else invalidated_count)


def _compute_target_disparity(clip: Clip, source: View, target: View, other_eye_labels: Labels) -> Disparity:
    """Return the disparity in `target` of the pixels of `source`, given their labels to its other eye."""
    same_eye_u = 0.0 if target == source else clip.flow(source, target)[..., 0]
    return compute_disparity(source.eye, other_eye_labels.flow[..., 0], same_eye_u)


def _encode_non_occluded_flow(labels: Labels) -> EncodedLabels | None:
    if not _has_occlusion_data(labels):
        return None
    flow = np.where(_compute_occlusion_mask(labels)[..., None], np.nan, labels.flow)
    return EncodedLabels(encode_ground_truth(flow, ".png")[0])


def _iter_spring_sequences(clip: Clip, gaps: Sequence[int], counts: SequenceCounts) -> NamedSequences:
    """Yield each chain of frames. A sequence has both eyes and both directions."""
    chains = (
        frames
        for gap in gaps
        for frames in find_frame_chains({min(pair).frame for pair in clip.pairs(gap)}, gap)
    )
    for number, frames in enumerate(chains, counts.total + 1):
        yield f"{number:04}", {"frames": frames}


def _plan_spring_sequence(plan: ExportPlan, sequence: str, entry: SequenceEntry) -> None:
    directory, frames = f"{_get_split_directory(plan.clip, 'spring')}/{sequence}", entry["frames"]
    gap = frames[1] - frames[0]
    for eye, eye_name in enumerate(EYE_NAMES[: plan.clip.eyes]):
        for index, frame in enumerate(frames, 1):
            view = View(eye, frame)
            plan.add_image(view, f"{directory}/frame_{eye_name}/frame_{eye_name}_{index:04}.png")
            if plan.clip.is_pair_stored(view, other_view := View(1 - eye, frame)):
                prefix = f"disp1_{eye_name}"
                encode = partial(_encode_spring_disparity, plan.clip, view, view)
                plan.add_labels(
                    view, other_view, _map_spring_files(directory, prefix, index, ".dsp5", encode)
                )
            for direction, target in (("FW", View(eye, frame + gap)), ("BW", View(eye, frame - gap))):
                if plan.clip.is_pair_stored(view, target):
                    prefix = f"flow_{direction}_{eye_name}"
                    encode = partial(_encode_flow, ".flo5")
                    plan.add_pair(view, target, _map_spring_files(directory, prefix, index, ".flo5", encode))
                    if plan.clip.eyes == 2 and plan.clip.has_geometry:
                        prefix = f"disp2_{direction}_{eye_name}"
                        encode = partial(_encode_spring_disparity, plan.clip, view, target)
                        encoders = _map_spring_files(directory, prefix, index, ".dsp5", encode)
                        plan.add_labels(view, View(1 - eye, target.frame), encoders)


def _map_spring_files(
    directory: str, prefix: str, index: int, suffix: str, encode: LabelEncoder
) -> dict[str, LabelEncoder]:
    """Return the encoders of a label file and of its match map, by path."""
    stem = f"{prefix}_{index:04}"
    return {
        f"{directory}/maps/matchmap_{prefix}/matchmap_{stem}.png": _encode_match_map,
        f"{directory}/{prefix}/{stem}{suffix}": encode,
    }


def _encode_spring_disparity(
    clip: Clip, source: View, target: View, other_eye_labels: Labels
) -> EncodedLabels:
    disparity = _compute_target_disparity(clip, source, target, other_eye_labels)
    return EncodedLabels(encode_spring_disparity(disparity))


def _encode_match_map(labels: Labels) -> EncodedLabels | None:
    """Encode occluded pixels as red and those that leave the view as green, at the size of the image."""
    if not _has_occlusion_data(labels):
        return None
    occluded = labels.status == Status.OCCLUDED.value
    out_of_view = _compute_occlusion_mask(labels) & ~occluded
    return _encode_mask(np.dstack([occluded, out_of_view, np.zeros_like(occluded)]))


def _iter_exr_sequences(clip: Clip, gaps: Sequence[int], _: SequenceCounts) -> NamedSequences:
    yield clip.name, {"split": clip.split, "gaps": list(gaps)}


def _plan_exr_sequence(plan: ExportPlan, directory: str, entry: SequenceEntry) -> None:
    plan_exr_files(plan, directory, entry["gaps"])


def _get_split_directory(clip: Clip, layout: str) -> str:
    return SPLIT_DIRECTORIES[layout]["test" if clip.split == "test" else "train"]


def _iter_forward_chains(clip: Clip, gaps: Sequence[int]) -> Iterator[tuple[int, int, list[int]]]:
    """Yield (gap, eye, frames) for each maximal sequence of frames that stored forward pairs connect."""
    for gap in gaps:
        sources = [source for source, target in clip.pairs(gap) if source < target]
        for eye in range(clip.eyes):
            for frames in find_frame_chains({view.frame for view in sources if view.eye == eye}, gap):
                yield gap, eye, frames


def _compute_known_fraction(clip: Clip, pair: tuple[View, View]) -> float:
    """Return the fraction of pixels that have flow. The status is much faster to read than the flow."""
    status = clip.read_view(f"{get_label_group(*pair)}/status", pair[0])
    if status.any():
        is_known = (status != Status.UNKNOWN.value) & (status != Status.BEHIND_CAMERA.value)
    else:  # an imported pair without occlusion data
        is_known = compute_valid_mask(clip.flow(*pair))
    return float(np.count_nonzero(is_known) / is_known.size)


def _has_occlusion_data(labels: Labels) -> bool:
    """Return False for an imported pair that has flow but no status."""
    return bool(labels.status.any() or not compute_valid_mask(labels.flow).any())


def _compute_occlusion_mask(labels: Labels) -> NDArray[np.bool_]:
    """Return occlusion as other datasets define it: by geometry alone, so a color mismatch is visible."""
    return np.asarray(
        (labels.status >= Status.OCCLUDED.value) & (labels.status <= Status.BEHIND_CAMERA.value)
    )


def _encode_flow(suffix: str, labels: Labels) -> EncodedLabels:
    return EncodedLabels(*encode_ground_truth(labels.flow, suffix))


def _encode_mask(mask: NDArray[np.bool_]) -> EncodedLabels:
    return EncodedLabels(encode_image(mask.view(np.uint8) * np.uint8(255), ".png"))


EXPORT_LAYOUTS = {
    "sintel": ExportLayout(_iter_sintel_sequences, _plan_sintel_sequence),
    "spring": ExportLayout(_iter_spring_sequences, _plan_spring_sequence),
    "kitti": ExportLayout(_iter_kitti_sequences, _plan_kitti_sequence),
    "exr": ExportLayout(_iter_exr_sequences, _plan_exr_sequence),
}
