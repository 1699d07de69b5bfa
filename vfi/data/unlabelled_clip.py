"""Clips without ground-truth flow, with the read interface of a store's `Clip`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import View, Window
from longflow.errors import LongflowError
from longflow.images import read_image_size, read_pixels, to_rgb_uint8
from longflow.io.frame_names import find_unicode_path
from longflow.training_record import FrameFingerprint, compute_frame_fingerprint


class UnlabelledClip(ABC):
    """Frames that are evenly spaced in time. Member names match `longflow.dataset.Clip`."""

    shot_key: Hashable = None
    """Equal for clips that are parts of one shot of a video."""

    def __init__(self, name: str, frame_count: int) -> None:
        self.name, self.frames = name, frame_count
        self.gaps = range(1, frame_count - 1)

    @property
    @abstractmethod
    def size(self) -> tuple[int, int]:
        """Return (width, height) in pixels."""

    @abstractmethod
    def rgb(self, view: View, window: Window) -> NDArray[np.uint8]:
        """Read `window` of a frame as (h, w, 3) RGB."""

    def get_fingerprint(self, frame_index: int) -> FrameFingerprint:
        """Return the content fingerprint of a frame."""
        return compute_frame_fingerprint(
            self.rgb(View(0, frame_index), Window(0, 0, self.height, self.width))
        )

    @property
    def width(self) -> int:
        """Return the frame width in pixels."""
        return self.size[0]

    @property
    def height(self) -> int:
        """Return the frame height in pixels."""
        return self.size[1]

    def pairs(self, gap: int) -> list[tuple[View, View]]:
        """List the (source, target) views that are `gap` frames apart, in both directions."""
        forward_pairs = [(View(0, index), View(0, index + gap)) for index in range(self.frames - gap)]
        return forward_pairs + [(target, source) for source, target in forward_pairs]

    def flow(self, source: View, target: View, window: Window) -> NDArray[np.float32]:
        """Return an (h, w, 2) array of NaN, the marker for unknown flow."""
        return np.full((window.height, window.width, 2), np.nan, np.float32)


class ImageClip(UnlabelledClip):
    """A clip stored as one image file per frame."""

    def __init__(self, name: str, directory: Path, filenames: Sequence[str]) -> None:
        super().__init__(name, len(filenames))
        self._directory, self._filenames = directory, filenames

    @cached_property
    def size(self) -> tuple[int, int]:
        """Return (width, height) of the first image, in pixels."""
        return read_image_size(self._find_path(0))

    def rgb(self, view: View, window: Window) -> NDArray[np.uint8]:
        """Read `window` of a frame as (h, w, 3) RGB."""
        path = self._find_path(view.frame)
        image = read_pixels(path)
        if image.shape[1::-1] != self.size:
            raise LongflowError(
                f"{path} is {image.shape[1]}x{image.shape[0]}; expected {self.width}x{self.height}, the size "
                f"of {self._filenames[0]}."
            )
        return to_rgb_uint8(image[window.slices])

    def list_paths(self) -> list[Path]:
        """Return the image file of each frame."""
        return [self._find_path(index) for index in range(self.frames)]

    def _find_path(self, frame_index: int) -> Path:
        return find_unicode_path(self._directory / self._filenames[frame_index])
