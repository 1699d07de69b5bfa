"""Triplets of two input frames and a ground-truth frame between them, from any clip type."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import product

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Clip, View, Window
from longflow.vfi.data.unlabelled_clip import UnlabelledClip

AnyClip = Clip | UnlabelledClip


@dataclass(frozen=True)
class TripletSample:
    """The pixels of a triplet. `flow[i]` points from `middle` to `inputs[i]`."""

    middle: NDArray[np.uint8]  # (H, W, 3) RGB ground truth
    inputs: NDArray[np.uint8]  # (2, H, W, 3) RGB: first, second
    flow: NDArray[np.float32]  # (2, H, W, 2) in pixels; NaN where unknown
    t: float  # time of `middle`: 0 at the first input and 1 at the second


@dataclass(frozen=True)
class Triplet:
    """A reference to three frames of a clip."""

    clip: AnyClip
    middle: View
    gap_before: int  # frames from the first input to `middle`
    gap_after: int  # frames from `middle` to the second input

    @property
    def t(self) -> float:
        """Return the time of the middle frame, in (0, 1)."""
        return self.gap_before / (self.gap_before + self.gap_after)

    @property
    def input_offsets(self) -> tuple[int, int]:
        """Return the frame indices of the two inputs relative to the middle frame."""
        return -self.gap_before, self.gap_after

    @property
    def views(self) -> list[View]:
        """Return the views of the first input, the middle frame and the second input."""
        return [self._get_view(offset) for offset in (-self.gap_before, 0, self.gap_after)]

    def read_frames(self, window: Window, downscale: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
        """Read the middle frame (h, w, 3) and the inputs (2, h, w, 3) in `window`, at 1 / `downscale`."""

        def read_frame(offset: int) -> NDArray[np.uint8]:
            rgb = self.clip.rgb(self._get_view(offset), window)
            resized = cv2.resize(rgb, None, fx=1 / downscale, fy=1 / downscale, interpolation=cv2.INTER_AREA)
            return np.asarray(resized, np.uint8)

        return read_frame(0), np.stack([read_frame(offset) for offset in self.input_offsets])

    def read_flow(self, window: Window, downscale: int) -> NDArray[np.float32]:
        """Read the flow (2, h, w, 2) to both inputs in `window`, in pixels at 1 / `downscale`."""
        flows = (self.clip.flow(self.middle, self._get_view(offset), window) for offset in self.input_offsets)
        # Nearest-neighbor sampling: averaging would produce false vectors at motion boundaries.
        subsampled = [flow[downscale // 2 :: downscale, downscale // 2 :: downscale] for flow in flows]
        return np.asarray(np.stack(subsampled) / downscale, np.float32)

    def read_sample(self, longest_side: int | None = None) -> TripletSample:
        """Read uncropped frames, downscaled by an integer factor to at most `longest_side` pixels."""
        height, width = self.clip.height, self.clip.width
        downscale = 1 if longest_side is None else -(-max(height, width) // longest_side)
        window = Window(0, 0, height // downscale * downscale, width // downscale * downscale)
        return TripletSample(*self.read_frames(window, downscale), self.read_flow(window, downscale), self.t)

    def _get_view(self, offset: int) -> View:
        return View(self.middle.eye, self.middle.frame + offset)


class TripletDataset:
    """All triplets of `clips` whose inputs are one of `spans` frames apart. False if there are none."""

    def __init__(self, clips: Sequence[AnyClip], spans: Sequence[int]) -> None:
        self._spans = spans
        self.clips: list[AnyClip] = []
        self.add_clips(clips)
        self._list_clip_triplets = lru_cache(maxsize=1024)(
            lambda clip_index: list(_iter_triplets(self.clips[clip_index], spans))
        )

    def __bool__(self) -> bool:
        return bool(self.clips)

    def add_clips(self, clips: Sequence[AnyClip]) -> None:
        """Append those of `clips` that have a triplet. Other threads may be drawing triplets meanwhile."""
        self.clips += [clip for clip in clips if any(_iter_triplets(clip, self._spans))]

    @property
    def has_flow(self) -> bool:
        """Return whether the clips have ground-truth flow."""
        return not isinstance(self.clips[0], UnlabelledClip)

    def find_smallest_clip(self) -> AnyClip:
        """Return the clip with the shortest side."""
        # Videos are sorted smallest first. Vimeo90K has one size, and checking it would decode 50,000 images.
        return min(
            self.clips if self.has_flow else self.clips[:1], key=lambda clip: min(clip.width, clip.height)
        )

    def draw_triplet(self, rng: np.random.Generator) -> Triplet:
        """Draw a clip uniformly, then one of its triplets uniformly."""
        triplets = self._list_clip_triplets(int(rng.integers(len(self.clips))))
        return triplets[int(rng.integers(len(triplets)))]

    def list_triplets(self, limit: int | None = None) -> list[Triplet]:
        """List all triplets, or a deterministic subset of `limit` distributed over the clips."""
        candidates = [
            (clip_index, triplet)
            for clip_index in _select_evenly_spaced(len(self.clips), limit)
            for triplet in self._list_clip_triplets(clip_index)
        ]
        # A fixed stride could select a single t, since every clip lists its triplets in the same order.
        selected = [
            candidates[index] for index in np.random.default_rng(0).permutation(len(candidates))[:limit]
        ]
        # Frame order, so that videos are decoded sequentially.
        selected.sort(key=lambda entry: (entry[0], entry[1].middle, entry[1].input_offsets))
        return [triplet for _, triplet in selected]


def _iter_triplets(clip: AnyClip, spans: Sequence[int]) -> Iterator[Triplet]:
    for gap_before, gap_after in product(clip.gaps, repeat=2):
        if gap_before + gap_after in spans:
            backward_sources = {
                source for source, target in clip.pairs(gap_before) if target.frame < source.frame
            }
            for source, target in clip.pairs(gap_after):
                if target.frame > source.frame and source in backward_sources:
                    yield Triplet(clip, source, gap_before, gap_after)


def _select_evenly_spaced(count: int, limit: int | None) -> list[int]:
    selected_count = min(count, limit or count)
    return [index * count // selected_count for index in range(selected_count)]
