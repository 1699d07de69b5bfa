"""Square windows of triplets, cached on the training device if the dataset fits in the cache."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from longflow.dataset import Clip, View, Window
from longflow.sampling import DeviceCache
from longflow.vfi.data.triplets import AnyClip, Triplet

DOWNSCALES = 1, 2, 4, 8
MAX_WINDOW_SIZE = 1024  # pixels per side; larger reads would stall training
MAX_RESIDUAL_MOTION = 0.4  # between the inputs after panning, as a fraction of the window size
MIN_IN_BOUNDS_FRACTION = 0.5
MAX_ATTEMPTS = 4
COARSE_STRIDE = 16  # of the flow that windows are chosen by
IMAGE_BYTES_PER_PIXEL, FLOW_BYTES_PER_PIXEL = 3, 8


class TripletWindow(NamedTuple):
    """A window of the middle frame that moves by `pan` (x, y) pixels per frame."""

    window: Window
    downscale: int
    pan: tuple[int, int] = (0, 0)


class CropReader:
    """Reads windows of `clips`. If they do not fit in the cache, as at 4K, only the windows are decoded."""

    def __init__(self, clips: Sequence[AnyClip], cache: DeviceCache, needs_flow: bool) -> None:
        self._cache, self._host_cache = cache, DeviceCache(torch.device("cpu"))
        sizes = accumulate(_estimate_bytes(clip, needs_flow) for clip in clips)
        self._is_cached = all(size <= cache.capacity_bytes for size in sizes)

    def draw_window(self, triplet: Triplet, size: int, rng: np.random.Generator) -> TripletWindow:
        """Draw a window that downscales to `size` pixels, preferably half visible in both inputs.

        Under motion of hundreds of pixels, a fixed window shows unrelated content in the three frames. It may
        therefore be larger and downscaled, and it follows fast motion like a constant-speed camera pan.
        """
        height, width = triplet.clip.height, triplet.clip.width
        max_window_size = max(min(height, width, MAX_WINDOW_SIZE), size)
        downscales = [downscale for downscale in DOWNSCALES if downscale * size <= max_window_size]
        start_index = int(rng.integers(len(downscales)))
        candidates = []
        for attempt in range(MAX_ATTEMPTS):
            downscale = downscales[min(start_index + attempt, len(downscales) - 1)]
            top, left = (int(rng.integers(side - downscale * size + 1)) for side in (height, width))
            window = Window(top, left, downscale * size, downscale * size)
            flows = np.stack(
                [self._read_coarse_flow(triplet, offset, window) for offset in triplet.input_offsets]
            )
            pan = _draw_pan(triplet, window, flows[1] - flows[0], rng)
            fraction = _compute_in_bounds_fraction(
                flows - np.outer(triplet.input_offsets, pan)[:, None, None]
            )
            candidates.append((fraction, TripletWindow(window, downscale, pan)))
            if fraction >= MIN_IN_BOUNDS_FRACTION:
                break
        return max(candidates, key=lambda candidate: candidate[0])[1]

    def load_image(self, triplet: Triplet, offset: int, triplet_window: TripletWindow) -> Tensor:
        """Return the window (S, S, 3) of the frame `offset` frames after the middle frame, as uint8 RGB."""
        (window, downscale, (pan_x, pan_y)), view = triplet_window, _get_view(triplet, offset)
        window = Window(
            window.top + offset * pan_y, window.left + offset * pan_x, window.height, window.width
        )
        image = self._load_window(triplet.clip, view, partial(triplet.clip.rgb, view), window)
        if downscale == 1:
            return image
        return (
            functional.avg_pool2d(image.permute(2, 0, 1)[None].float(), downscale)[0]
            .round()
            .byte()
            .permute(1, 2, 0)
        )

    def load_flow(self, triplet: Triplet, offset: int, triplet_window: TripletWindow) -> Tensor:
        """Return the flow (S, S, 2) from the middle frame's window to that of `load_image`."""
        (window, downscale, pan), views = triplet_window, (triplet.middle, _get_view(triplet, offset))
        flow = self._load_window(triplet.clip, views, partial(triplet.clip.flow, *views), window)
        # Nearest-neighbor sampling: averaging would produce false vectors at motion boundaries.
        flow = flow[downscale // 2 :: downscale, downscale // 2 :: downscale]
        return (flow - self._cache.upload(offset * np.array(pan, np.float32))) / downscale

    def _load_window(
        self, clip: AnyClip, key: Hashable, read_window: Callable[[Window], NDArray[Any]], window: Window
    ) -> Tensor:
        if not self._is_cached:
            return self._cache.upload(read_window(window))
        return self._cache.load((clip, key), lambda: read_window(_get_frame_window(clip)))[window.slices]

    def _read_coarse_flow(self, triplet: Triplet, offset: int, window: Window) -> NDArray[np.float32]:
        """The window is aligned to the stride, so that the result is the same with and without the cache."""
        clip, views = triplet.clip, (triplet.middle, _get_view(triplet, offset))
        top, left, size = (value // COARSE_STRIDE for value in (window.top, window.left, window.width))

        def read_flow(region: Window) -> NDArray[np.float32]:
            return clip.flow(*views, region)[::COARSE_STRIDE, ::COARSE_STRIDE]

        if not isinstance(clip, Clip):
            return np.full((size, size, 2), np.nan, np.float32)
        if not self._is_cached:
            return read_flow(Window(top * COARSE_STRIDE, left * COARSE_STRIDE, window.height, window.width))
        flow = self._host_cache.load((clip, views), lambda: read_flow(_get_frame_window(clip)))
        return flow.numpy()[top : top + size, left : left + size]


def _get_view(triplet: Triplet, offset: int) -> View:
    return View(triplet.middle.eye, triplet.middle.frame + offset)


def _get_frame_window(clip: AnyClip) -> Window:
    return Window(0, 0, clip.height, clip.width)


def _estimate_bytes(clip: AnyClip, needs_flow: bool) -> int:
    view_count = len(clip.views) if isinstance(clip, Clip) else clip.frames
    pair_count = sum(len(clip.pairs(gap)) for gap in clip.gaps) if needs_flow else 0
    return clip.width * clip.height * (IMAGE_BYTES_PER_PIXEL * view_count + FLOW_BYTES_PER_PIXEL * pair_count)


def _compute_in_bounds_fraction(coarse_flows: NDArray[Any]) -> float:
    """Return the fraction of a window that both flows (2, s, s, 2) keep inside it. NaN counts as inside."""
    size = coarse_flows.shape[1]
    positions = coarse_flows / COARSE_STRIDE + np.moveaxis(np.mgrid[:size, :size][::-1], 0, -1)
    return 1 - float(((positions < 0) | (positions >= size)).any(axis=(0, 3)).mean())


def _draw_pan(
    triplet: Triplet, window: Window, displacements: NDArray[Any], rng: np.random.Generator
) -> tuple[int, int]:
    """Draw the window's (x, y) velocity in pixels per frame, as integers so that it is exactly constant.

    `displacements` (h, w, 2) are in pixels, from the first input to the second.
    """
    valid_displacements = displacements[np.isfinite(displacements[..., 0])]
    if not valid_displacements.size:
        return 0, 0
    median = np.median(valid_displacements, axis=0)
    distance, max_residual = float(np.hypot(*median)), MAX_RESIDUAL_MOTION * window.width
    if distance <= max_residual:
        return 0, 0
    gap_before, gap_after = triplet.gap_before, triplet.gap_after
    pan = np.rint(median * (1 - rng.uniform(0, max_residual) / distance) / (gap_before + gap_after))
    top_left_margin = np.array([window.left, window.top])
    bottom_right_margin = np.array([triplet.clip.width, triplet.clip.height]) - window.width - top_left_margin
    max_pan = np.minimum(top_left_margin // gap_before, bottom_right_margin // gap_after)
    min_pan = -np.minimum(bottom_right_margin // gap_before, top_left_margin // gap_after)
    pan_x, pan_y = np.clip(pan, min_pan, max_pan)
    return int(pan_x), int(pan_y)
