"""Disparity, and its files in the formats of KITTI and Spring. In memory it is NaN where unknown."""

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.exchange.flow_files import encode_hdf5
from longflow.images import encode_image

Disparity = NDArray[np.float32]

_KITTI_SCALE = 256


def compute_disparity(
    eye: int, other_eye_u: NDArray[np.float32], same_eye_u: NDArray[np.float32] | float
) -> Disparity:
    """Return the (H, W) disparity in pixels that the surface points of a view of `eye` have in some frame.

    `other_eye_u` and `same_eye_u` are the horizontal flow to the two eyes of that frame.
    """
    difference = other_eye_u - same_eye_u if eye else same_eye_u - other_eye_u
    return np.asarray(np.maximum(difference, 0), np.float32)  # rounding can give a distant point -1/256


def encode_kitti_disparity(disparity: Disparity) -> tuple[bytes, int]:
    """Return a 16-bit PNG file, and the number of values that are marked invalid as too large for it."""
    levels = np.maximum(np.rint(disparity * _KITTI_SCALE), 1)  # 0 means invalid
    pixels = np.where(levels < 2**16, levels, 0).astype(np.uint16)
    return encode_image(pixels, ".png"), int(np.count_nonzero(levels >= 2**16))


def encode_spring_disparity(disparity: Disparity) -> bytes:
    """Return a .dsp5 file, with each value repeated on Spring's (2H, 2W) grid."""
    return encode_hdf5("disparity", disparity.repeat(2, axis=1).repeat(2, axis=0))
