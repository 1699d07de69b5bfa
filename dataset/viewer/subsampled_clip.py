"""A clip with fewer pixels, so that geometry is evaluated only at the pixels that the page shows."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.schema import View, Window
from longflow.dataset.store.clip import Clip


class SubsampledClip(Clip):
    """The central pixel of each bin of a regular grid over `clip`, with the matching camera matrices.

    A side that is not a multiple of its entry in `size` (width, height) keeps all of its pixels.
    """

    def __init__(self, clip: Clip, size: tuple[int, int]) -> None:
        self._clip = clip
        self._x_stride, self._y_stride = (
            1 if side % bin_count else side // bin_count
            for side, bin_count in zip((clip.width, clip.height), size, strict=True)
        )
        shape = {"width": clip.width // self._x_stride, "height": clip.height // self._y_stride}
        super().__init__(clip.path, {**clip.attributes, **shape})

    @cached_property
    def intrinsics(self) -> NDArray[np.float64]:
        """Return the (eye, frame, 3, 3) matrices that project to the subsampled pixels."""
        intrinsics = self._clip.intrinsics.copy()
        for row, stride in enumerate((self._x_stride, self._y_stride)):
            intrinsics[..., row, 2] -= stride // 2
            intrinsics[..., row, :] /= stride
        return intrinsics

    def read_view(self, array_name: str, view: View, window: Window | None = None) -> NDArray[Any]:
        """Read the subsampled pixels of one view as (H, W, ...)."""
        x_stride, y_stride = self._x_stride, self._y_stride
        image = self._clip.read_view(array_name, view)[y_stride // 2 :: y_stride, x_stride // 2 :: x_stride]
        return np.ascontiguousarray(image[self._validate_window(window).slices])
