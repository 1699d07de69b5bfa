"""Color visualizations of flow and scalar fields. The caller sets the scale, so images are comparable."""

from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

UNKNOWN_COLOR = (0, 0, 0)


def flow_picture(flow: NDArray[Any], full_scale: float) -> NDArray[np.uint8]:
    """Render flow (H, W, 2) as RGB (H, W, 3).

    Hue is the direction (red is right). Zero flow is white, `full_scale` pixels are fully saturated, and
    non-finite flow is black.
    """
    is_known = np.isfinite(flow).all(axis=-1)
    flow_x, flow_y = (np.where(is_known, flow[..., axis], 0).astype(np.float32) for axis in range(2))
    magnitude, angle = cv2.cartToPolar(flow_x, flow_y, angleInDegrees=True)
    hsv = np.dstack([angle, np.minimum(magnitude / np.float32(full_scale), 1), np.ones_like(angle)])
    image: NDArray[np.uint8] = np.rint(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB) * 255).astype(np.uint8)
    image[~is_known] = UNKNOWN_COLOR
    return image


def flow_scale(*flows: NDArray[Any]) -> float:
    """Return a common `full_scale` in pixels: the 98th percentile of the magnitudes of `flows` (H, W, 2).

    It is at least 1, so that near-zero flow is not drawn as noise.
    """
    magnitudes = np.concatenate([np.hypot(flow[..., 0], flow[..., 1]).ravel() for flow in flows])
    magnitudes = magnitudes[np.isfinite(magnitudes)]
    return max(float(np.percentile(magnitudes, 98)), 1.0) if magnitudes.size else 1.0


def render_heatmap(values: NDArray[Any], full_scale: float) -> NDArray[np.uint8]:
    """Render `values` (H, W) as RGB (H, W, 3), from black at 0 to pale yellow at `full_scale`."""
    levels = np.rint(np.clip(np.nan_to_num(values / full_scale), 0, 1) * 255).astype(np.uint8)
    return np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_INFERNO)[..., ::-1], dtype=np.uint8)
