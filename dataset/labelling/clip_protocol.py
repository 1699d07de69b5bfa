"""The interface through which labelling reads a clip, so that it does not depend on the store's reader."""

from collections.abc import Hashable, Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location
from longflow.dataset.schema import View


class ReadableClip(Hashable, Protocol):
    """The members of `Clip` that labelling uses. An instance is also a cache key."""

    path: Location
    attributes: Mapping[str, Any]
    frames: int
    width: int
    height: int

    @property
    def intrinsics(self) -> NDArray[np.float64]:
        """Return the (eye, frame, 3, 3) camera matrices."""

    @property
    def camera_to_world(self) -> NDArray[np.float64]:
        """Return the (eye, frame, 4, 4) camera poses."""

    def read_view(self, array: str, view: View, /) -> NDArray[Any]:
        """Read one view, (H, W) or (H, W, C), of a stored array."""

    def validate_view(self, view: View, /) -> View:
        """Return `view` with integer fields, or raise LongflowError if the clip does not have it."""
