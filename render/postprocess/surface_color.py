"""The color of surfaces without lighting: unlike the image, it has no shadows, highlights or reflections."""

import numpy as np
from numpy.typing import NDArray

from longflow.render.postprocess.exr import RenderPasses

CHANNEL_WEIGHTS = {"R": 0.3, "G": 0.55, "B": 0.15}
MIN_TRANSMITTANCE = 0.1  # of the specular layer; a mirror has none


def compute_surface_color(passes: RenderPasses) -> NDArray[np.uint8]:
    """Return the (H, W) gray level of albedo plus emission, on a tone curve that never clips."""
    channels = passes.channels
    gray = np.zeros(channels["Emission", "R"].shape, np.float32)
    for name, weight in CHANNEL_WEIGHTS.items():
        color = channels["Diffuse Color", name] + channels["Emission", name] + channels["Environment", name]
        # Undo the specular layer's attenuation, which follows the viewing angle and not the surface.
        gray += np.float32(weight) * color / np.fmax(1 - channels["Glossy Color", name], MIN_TRANSMITTANCE)
    np.fmax(gray, 0, out=gray)
    return np.asarray(255 * np.sqrt(1 - 1 / (1 + gray)) + 0.5, np.uint8)
