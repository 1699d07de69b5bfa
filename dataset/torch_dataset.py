"""`torch.utils.data.Dataset`s over the stored pairs and the sequences of a store."""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import count, pairwise
from typing import Any, NotRequired, TypedDict, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from longflow.config import check_value
from longflow.dataset.backends.locations import StrLocation
from longflow.dataset.schema import View, Window, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store, open_store
from longflow.errors import LongflowError

# The extras that describe one view: how to read (H, W) values, and whether a clip has them.
_VIEW_EXTRAS: dict[str, tuple[Callable[[Clip, View, Window], NDArray[Any]], Callable[[Clip], bool]]] = {
    "depth": (Clip.depth, lambda clip: clip.has_array("depth")),
    "disparity": (Clip.disparity, lambda clip: bool(clip.list_stereo_pairs())),
    "object_ids": (
        lambda clip, view, window: clip.geometry.object_ids(view)[window.slices].copy(),
        lambda clip: clip.has_geometry,
    ),
}


class _SharedKeys(TypedDict):
    """The keys of both kinds of sample, with their shapes in a pair."""

    flow: Tensor  # (2, H, W) float32 pixels, x then y; 0 where not valid, so multiplying by a mask is safe
    valid: Tensor  # (H, W) bool: the flow is known, whether the pixel is matched, occluded or out of frame
    match: Tensor  # (H, W) bool
    distance: Tensor  # (H, W) int16 pixels to the uncropped view's nearest matched pixel; 32767 if none
    step: int  # frames from one image to the next; negative for a backward pair
    status: NotRequired[Tensor]  # (H, W) uint8 of Status
    depth: NotRequired[Tensor]  # (H, W) float32 meters; infinity for sky, NaN where unknown
    disparity: NotRequired[Tensor]  # (H, W) float32 pixels, positive in both eyes; NaN where unknown
    object_ids: NotRequired[Tensor]  # (H, W) int32; 0 is the sky and -1 is unknown


class Sample(_SharedKeys):
    """One image pair with the labels of its first image."""

    first: Tensor  # (3, H, W) uint8 sRGB
    second: Tensor  # (3, H, W) uint8 sRGB
    intermediate_frames: NotRequired[Tensor]  # (abs(step) - 1, 3, H, W) uint8, from first to second


class SequenceSample(_SharedKeys):
    """T images. Depth, disparity and object IDs have a leading dimension of T, and other labels of T - 1."""

    frames: Tensor  # (T, 3, H, W) uint8 sRGB


class FlowPairs(Dataset[Sample]):
    """The stored forward and backward pairs of one split, at `gaps` (all stored gaps if empty).

    If `crop` (height, width) is given, each sample is a random crop drawn from torch's global generator.
    `extras` adds keys: "depth", "disparity", "status", "object_ids" and "intermediate_frames".
    """

    def __init__(
        self,
        store: Store | StrLocation,
        split: str = "train",
        gaps: Sequence[int] = (),
        crop: tuple[int, int] | None = None,
        extras: Collection[str] = (),
    ) -> None:
        store = store if isinstance(store, Store) else open_store(store)
        self.clips, self.crop, gaps = store.split(split), crop, store.resolve_gaps(gaps)
        rows = [
            (clip_index, *source, target.frame)
            for clip_index, clip in enumerate(self.clips)
            for gap in gaps
            for source, target in clip.pairs(gap)
        ]
        self._pair_table = _create_index_table(rows, store, f"{split!r} pairs at gaps {gaps}")
        self.extras = _validate_extras(extras, ["status", "intermediate_frames"])
        _check_clips(self.clips, self._pair_table, crop, self.extras)

    def __len__(self) -> int:
        return len(self._pair_table)

    def pair(self, index: int) -> tuple[Clip, View, View]:
        """Return the clip, source view and target view of sample `index`."""
        clip_index, eye, source_frame, target_frame = self._pair_table[index].tolist()
        return self.clips[clip_index], View(eye, source_frame), View(eye, target_frame)

    def __getitem__(self, index: int) -> Sample:
        clip, source, target = self.pair(index)
        window, step = _draw_window(clip, self.crop), target.frame - source.frame
        sample = {
            "first": _to_channels_first(clip.rgb(source, window)),
            "second": _to_channels_first(clip.rgb(target, window)),
            **_read_pair_labels(clip, source, target, window, self.extras),
            **_read_view_extras(clip, source, window, self.extras),
            "step": step,
        }
        if "intermediate_frames" in self.extras:
            frames = range(source.frame, target.frame, 1 if step > 0 else -1)[1:]
            sample["intermediate_frames"] = _read_images(clip, [View(source.eye, f) for f in frames], window)
        return cast(Sample, sample)


class FlowSequences(Dataset[SequenceSample]):
    """The sequences of one split: frames of one eye, `gap` apart, with the flow from each to the next.

    A sequence ends at a camera cut or the clip's end. With `length`, the samples are instead all runs of that
    many images. `crop` and `extras` are as for `FlowPairs`; all images of a sample share one crop.
    """

    def __init__(
        self,
        store: Store | StrLocation,
        split: str = "train",
        gap: int = 1,
        length: int | None = None,
        crop: tuple[int, int] | None = None,
        extras: Collection[str] = (),
    ) -> None:
        check_value("length", length, is_valid=length is None or length >= 2, expected="at least 2, or None")
        store = store if isinstance(store, Store) else open_store(store)
        self.clips, self.crop, (self.gap,) = store.split(split), crop, store.resolve_gaps([gap])
        rows = [
            (clip_index, eye, first_frame, length or len(frames))
            for clip_index, clip in enumerate(self.clips)
            for eye, frames in _iter_sequences(clip, gap)
            for first_frame in frames[: max(len(frames) - length + 1, 0) if length else 1]
        ]
        description = f"{split!r} sequences of {length or 2} or more images at gap {gap}"
        self._sequence_table = _create_index_table(rows, store, description)
        self.extras = _validate_extras(extras, ["status"])
        _check_clips(self.clips, self._sequence_table, crop, self.extras)

    def __len__(self) -> int:
        return len(self._sequence_table)

    def get_views(self, index: int) -> tuple[Clip, list[View]]:
        """Return the clip and the views of sample `index`."""
        clip_index, eye, first_frame, length = self._sequence_table[index].tolist()
        return self.clips[clip_index], [View(eye, first_frame + i * self.gap) for i in range(length)]

    def __getitem__(self, index: int) -> SequenceSample:
        clip, views = self.get_views(index)
        window = _draw_window(clip, self.crop)
        sample = {
            "frames": _read_images(clip, views, window),
            **_stack_tensors(
                [_read_pair_labels(clip, *pair, window, self.extras) for pair in pairwise(views)]
            ),
            **_stack_tensors([_read_view_extras(clip, view, window, self.extras) for view in views]),
            "step": self.gap,
        }
        return cast(SequenceSample, sample)


def _iter_sequences(clip: Clip, gap: int) -> Iterator[tuple[int, range]]:
    """Yield the eye and the frames of each longest chain of stored forward pairs."""
    sources = {source for source, target in clip.pairs(gap) if target.frame > source.frame}
    for eye, first_frame in sorted(sources):
        if (eye, first_frame - gap) not in sources:
            last_frame = next(frame for frame in count(first_frame, gap) if (eye, frame) not in sources)
            yield eye, range(first_frame, last_frame + 1, gap)


def _create_index_table(rows: Sequence[tuple[int, ...]], store: Store, description: str) -> NDArray[np.int32]:
    """Return `rows`, which start with a clip index, as an array. Raise LongflowError if there are none."""
    if not rows:
        splits = sorted({clip.split for clip in store.values()})
        raise LongflowError(
            f"{store.path} has no {description}. Its splits are {splits}; "
            "`longflow info` lists each clip's gaps."
        )
    # With a list, reference counting would trigger copy-on-write in every forked worker.
    return np.array(rows, np.int32)


def _validate_extras(extras: Collection[str], other_names: list[str]) -> tuple[str, ...]:
    names = [*_VIEW_EXTRAS, *other_names]
    is_valid = not isinstance(extras, str) and set(extras) <= set(names)
    check_value("extras", extras, is_valid=is_valid, expected=f"a list of names from {names}")
    return tuple(extras)


def _check_clips(
    clips: list[Clip], table: NDArray[np.int32], crop: tuple[int, int] | None, extras: tuple[str, ...]
) -> None:
    """Raise LongflowError unless every clip with a sample fits `crop` and has the `extras`."""
    for clip in (clips[index] for index in np.unique(table[:, 0])):
        if crop and not (0 < crop[0] <= clip.height and 0 < crop[1] <= clip.width):
            raise LongflowError(
                f"crop has height {crop[0]} and width {crop[1]}; expected positive sizes within clip "
                f"{clip.name}, which has height {clip.height} and width {clip.width}."
            )
        for name, (_, is_available) in _VIEW_EXTRAS.items():
            if name in extras and not is_available(clip):
                raise LongflowError(f"extras has {name!r}, which clip {clip.name} does not have.")


def _draw_window(clip: Clip, crop: tuple[int, int] | None) -> Window:
    height, width = crop or (clip.height, clip.width)
    top = int(torch.randint(clip.height - height + 1, ()))
    left = int(torch.randint(clip.width - width + 1, ()))
    return Window(top, left, height, width)


def _read_pair_labels(
    clip: Clip, source: View, target: View, window: Window, extras: tuple[str, ...]
) -> dict[str, Tensor]:
    group, flow = get_label_group(source, target), clip.flow(source, target, window)
    distance = clip.read_view(f"{group}/distance", source, window)
    vectors = flow.view(np.complex64)[..., 0]  # tests and assigns u and v in one pass
    valid = np.isfinite(vectors)
    vectors[~valid] = 0
    labels = {
        "flow": _to_channels_first(flow),
        "valid": torch.from_numpy(valid),
        "match": torch.from_numpy(distance == 0),
        "distance": torch.from_numpy(np.minimum(distance, 2**15 - 1).view(np.int16)),
    }
    if "status" in extras:
        labels["status"] = torch.from_numpy(clip.read_view(f"{group}/status", source, window))
    return labels


def _read_view_extras(clip: Clip, view: View, window: Window, extras: tuple[str, ...]) -> dict[str, Tensor]:
    return {
        name: torch.from_numpy(read(clip, view, window))
        for name, (read, _) in _VIEW_EXTRAS.items()
        if name in extras
    }


def _read_images(clip: Clip, views: list[View], window: Window) -> Tensor:
    """Return (len(views), 3, H, W) uint8."""
    images = np.empty((len(views), window.height, window.width, 3), np.uint8)
    for index, view in enumerate(views):
        images[index] = clip.rgb(view, window)
    return _to_channels_first(images)


def _stack_tensors(tables: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    return {name: torch.stack([table[name] for table in tables]) for name in tables[0]}


def _to_channels_first(array: NDArray[Any]) -> Tensor:
    return torch.from_numpy(array).movedim(-1, -3)
