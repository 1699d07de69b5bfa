"""Types, constants and limits of the store format."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.images import MAX_PIXELS

FORMAT_NAME = "longflow"
FORMAT_VERSION = 1
STORE_ATTRIBUTES = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
CLIP_NAMES_KEY = "clip_names"  # the store attribute that lists its clips; optional, so still version 1

MAX_EYES = 2
MAX_FRAMES = 100_000
FLOW_STEP = 1 / 256  # quantization step of stored flow, in pixels
NO_MATCH_DISTANCE = 65535
COLOR_THRESHOLD = 32  # maximum difference of a matched pixel in any channel, in 8-bit levels
SKY_ID, UNKNOWN_ID = 0, -1  # reserved object IDs
LABEL_ARRAYS = ("flow", "status", "match", "distance")  # the arrays of a label group such as "forward_1"


class View(NamedTuple):
    """The index of one image in a clip. Eye 0 is the left eye; frame 0 is the clip's first frame."""

    eye: int
    frame: int


class Window(NamedTuple):
    """A rectangular image region, in pixels."""

    top: int
    left: int
    height: int
    width: int

    @property
    def slices(self) -> tuple[slice, slice]:
        """Return the row slice and the column slice of the region."""
        return slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)


class Status(IntEnum):
    """The visibility of a source pixel's surface point in the target view."""

    UNKNOWN = 0
    MATCHED = 1
    OCCLUDED = 2
    OUT_OF_FRAME = 3
    BEHIND_CAMERA = 4
    COLOUR_MISMATCH = 5


@dataclass(frozen=True)
class Labels:
    """The ground truth from a source view to a target view."""

    flow: NDArray[np.float32]  # (H, W, 2): target = pixel + flow; NaN where unknown or behind the camera
    status: NDArray[np.uint8]  # (H, W) of Status
    distance: NDArray[np.uint16]  # (H, W): pixels to the nearest matched pixel

    @cached_property
    def match(self) -> NDArray[np.bool_]:
        """Return the (H, W) mask of pixels whose status is MATCHED."""
        return np.asarray(self.status == Status.MATCHED.value)

    @classmethod
    def from_status(cls, flow: NDArray[np.float32], status: NDArray[np.uint8]) -> Self:
        """Create labels with the distance map computed from `status`, which must cover the whole view."""
        unmatched = (status != Status.MATCHED.value).view(np.uint8)
        if unmatched.all():
            return cls(flow, status, np.full(status.shape, NO_MATCH_DISTANCE, np.uint16))
        distance = cv2.distanceTransform(unmatched, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
        return cls(flow, status, np.rint(distance, out=distance).astype(np.uint16))


def get_label_group(source: View, target: View) -> str | None:
    """Return the name of the pair's label group, such as "forward_1", or None if no group can store it."""
    step = target.frame - source.frame
    if source.eye != target.eye:
        return None if step else "stereo"
    if step == 0:
        return None
    return f"forward_{step}" if step > 0 else f"backward_{-step}"


def compute_out_of_frame_mask(flow: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Return the (H, W) mask of pixels that (H, W, 2) `flow` moves out of the image; False for NaN.

    Pixel centers are at integers, so the image spans the half-open interval [-0.5, size - 0.5).
    """
    height, width, _ = flow.shape
    x, y = flow[..., 0] + np.arange(width), flow[..., 1] + np.arange(height)[:, None]
    return np.asarray((x < -0.5) | (x >= width - 0.5) | (y < -0.5) | (y >= height - 0.5))


def check_clip_shape(eyes: Any, frames: Any, width: Any, height: Any) -> None:
    """Raise ValueError unless the arguments are positive integers within the format's limits."""
    for name, value, maximum in (
        ("eyes", eyes, MAX_EYES),
        ("frames", frames, MAX_FRAMES),
        ("width", width, MAX_PIXELS),
        ("height", height, MAX_PIXELS),
    ):
        if not is_int_list_in_range([value], 1, maximum):
            raise ValueError(f"{name} is {value!r:.20}; expected an integer from 1 to {maximum:,}")
    if width * height > MAX_PIXELS:
        raise ValueError(f"the image size is {width}x{height}; expected at most {MAX_PIXELS:,} pixels")


def is_int_list_in_range(values: Any, minimum: int, maximum: int) -> bool:
    """Return whether `values` is a list of ints (not bools) from `minimum` to `maximum` inclusive."""
    return isinstance(values, list) and all(
        type(value) is int and minimum <= value <= maximum for value in values
    )
