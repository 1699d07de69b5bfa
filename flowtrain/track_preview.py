"""Drawing of point tracks on video frames."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.images import to_rgb_uint8

TRAIL_FRAME_COUNT = 8
MARKER_RADIUS_FRACTION = 1 / 200  # of the longer side
FRACTION_BITS = 4  # of OpenCV's fixed-point coordinates
HUE_STEP = 137.5  # the golden angle in degrees, so that neighboring queries differ in color


def draw_tracks(
    image: NDArray[Any], positions: NDArray[np.float32], visible: NDArray[np.bool_], frame_index: int
) -> NDArray[np.uint8]:
    """Return `image` (H, W, 3) with a disc and a trail for each visible point, and a ring for each other.

    `positions` is (frame, point, 2) in pixels, and `visible` is (frame, point).
    """
    canvas = np.array(to_rgb_uint8(image), order="C")
    height, width, _ = canvas.shape
    radius = max(round(MARKER_RADIUS_FRACTION * max(height, width)), 2)
    line_width = max(radius // 3, 1)
    hsv = np.ones((1, positions.shape[1], 3), np.float32)
    hsv[..., 0] = np.arange(positions.shape[1]) * HUE_STEP % 360
    colors = (cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)[0] * 255).tolist()
    frames = slice(max(frame_index - TRAIL_FRAME_COUNT, 0), frame_index + 1)
    is_in_frame = ((positions[frame_index] >= -0.5) & (positions[frame_index] < (width, height))).all(axis=1)
    for index in np.flatnonzero(is_in_frame):
        # The trail ends at the point's last occlusion.
        visible_count = int(np.cumprod(visible[frames, index][::-1]).sum())
        trail = np.rint(positions[frames, index][-max(visible_count, 1) :] * 2**FRACTION_BITS).astype(
            np.int32
        )
        cv2.polylines(canvas, [trail], False, colors[index], line_width, cv2.LINE_AA, FRACTION_BITS)
        thickness = cv2.FILLED if visible_count else line_width
        center = trail[-1].tolist()
        cv2.circle(
            canvas, center, radius << FRACTION_BITS, colors[index], thickness, cv2.LINE_AA, FRACTION_BITS
        )
    return canvas
