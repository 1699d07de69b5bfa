"""Read the depth of a rendered view, and mask the pixels that a volume obscures."""

import math

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.render.postprocess.exr import RenderPasses
from longflow.render.protocol import RenderedFrame

# A volume is dense above an optical depth of 1, or if it emits the same fraction of a pixel's radiance.
MAX_VOLUME_FRACTION = 1 - math.exp(-1)
SATURATED_OPACITY = 0.95  # sampling noise does not reach this in a thin volume
RADIANCE_WINDOW = (5, 5)  # averages out dark texels, which any glow would exceed


def read_depth(frame: RenderedFrame, eye: int, image: RenderPasses) -> NDArray[np.float32]:
    """Return the (H, W) depth in scene units: infinity for the background, NaN behind a dense volume.

    `image` holds the passes of `frame["images"][eye]`.
    """
    depth_path = frame["depths"][eye]
    depth = (image if depth_path == frame["images"][eye] else RenderPasses.from_exr(depth_path)).get_depth()
    if "volumes" in frame:
        depth[_find_obscured_pixels(RenderPasses.from_exr(frame["volumes"][eye]), image)] = np.nan
    return depth


def _find_obscured_pixels(volumes: RenderPasses, image: RenderPasses) -> NDArray[np.bool_]:
    opacity = volumes.get_planes("Combined", "A")[0]
    is_dense = (cv2.medianBlur(opacity, 3) > MAX_VOLUME_FRACTION) | (opacity > SATURATED_OPACITY)
    emission = volumes.get_planes("Emission").mean(axis=0)
    radiance = cv2.blur(image.get_planes("Combined").mean(axis=0), RADIANCE_WINDOW)
    is_glowing = (emission > 0) & (cv2.dilate(emission, np.ones((3, 3))) > MAX_VOLUME_FRACTION * radiance)
    return np.asarray(is_dense | is_glowing)
