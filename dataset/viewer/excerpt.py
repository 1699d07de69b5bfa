"""The part of a clip that the viewer shows, and its resampling to the display size."""

import base64
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.schema import View
from longflow.dataset.store.clip import Clip
from longflow.errors import LongflowError
from longflow.images import encode_data_uri

PROBE_GRID_SIZE = 32  # approximate number of probes along the longer side
JPEG_QUALITY = 80


@dataclass(frozen=True)
class ClipExcerpt:
    """A frame range of a clip, with its display size."""

    clip: Clip
    frames: range
    size: tuple[int, int]  # width, height
    pairs: list[tuple[View, View]]

    @classmethod
    def from_clip(cls, clip: Clip, frames: range, max_side: int) -> Self:
        """Select the clip's frames within `frames`, downscaled to at most `max_side` pixels per side."""
        selected_frames = range(clip.frames)[frames.start : frames.stop]
        if not selected_frames:
            raise LongflowError(
                f"--frames is {frames.start}:{frames.stop - 1}, but clip {clip.name} has only the "
                f"frames 0:{clip.frames - 1}."
            )
        scale = min(max_side / max(clip.width, clip.height), 1)
        size = max(round(clip.width * scale), 1), max(round(clip.height * scale), 1)
        pairs = [pair for pair in clip.list_stored_pairs(clip.gaps) if pair[0].frame in selected_frames]
        # The page's menu order: forward, backward, stereo.
        pairs.sort(key=lambda pair: (pair[0].eye != pair[1].eye, pair[0].frame > pair[1].frame))
        return cls(clip, selected_frames, size, pairs)

    @property
    def views(self) -> list[View]:
        """Return the source views, ordered by eye and then by frame."""
        return [View(eye, frame) for eye in range(self.clip.eyes) for frame in self.frames]

    def resize_nearest(self, array: NDArray[Any]) -> NDArray[Any]:
        """Resize (H, W, ...) `array` to the display size without interpolation, which would blend labels."""
        width, height = self.size
        rows, columns = get_bin_centers(self.clip.height, height), get_bin_centers(self.clip.width, width)
        return array[rows].take(columns, axis=1)

    @property
    def probe_indices(self) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """Return the rows and columns, at the display size, whose exact values the page embeds."""
        stride = max(max(self.size) // PROBE_GRID_SIZE, 1)
        width, height = self.size
        row_count, column_count = max(height // stride, 1), max(width // stride, 1)
        return get_bin_centers(height, row_count), get_bin_centers(width, column_count)

    def encode_probes(self, *arrays: NDArray[Any]) -> str:
        """Interleave the probes of display-size `arrays` as base64 little-endian float32; JSON has no NaN."""
        probes = np.dstack([array[np.ix_(*self.probe_indices)] for array in arrays])
        return base64.b64encode(probes.astype("<f4").tobytes()).decode()


def get_bin_centers(length: int, bin_count: int) -> NDArray[np.intp]:
    """Return the center index of each of `bin_count` equal bins of range(length)."""
    return ((np.arange(bin_count) + 0.5) * length / bin_count).astype(np.intp)


def encode_jpeg(image: NDArray[Any]) -> str:
    """Encode an (H, W, 3) uint8 panel as a data URI."""
    return encode_data_uri(image, quality=JPEG_QUALITY)
