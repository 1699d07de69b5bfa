"""Materials as plain values, and color sampling. Colors are sRGB in [0, 1]."""

import colorsys
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from longflow.scenes.type_aliases import Array, Color, Range

WHITE: Color = (1.0, 1.0, 1.0)
BLACK: Color = (0.1, 0.1, 0.11)


@dataclass(frozen=True)
class Texture:
    """A procedural texture in two colors."""

    pattern: str  # a key of `shading.textures.PATTERNS`
    seed: int
    primary_color: Color
    secondary_color: Color


@dataclass(frozen=True)
class Material:
    """A surface whose base color is texture * vertex color, times the object's tint if `use_tint`."""

    name: str
    texture: Texture | str | None = None  # a string is the path of a user image
    tile_size: float = 1.0  # metres per repetition of the texture
    roughness: float = 1.0  # 1 is diffuse, with no specular lobe
    metallic: float = 0.0
    emission: float = 0.0
    night_emission: float = 0.0  # added to `emission` after sunset
    use_tint: bool = False
    use_weathering: bool = True  # overlay coarse noise to hide the tiling, and fine noise for close-ups


MATTE = Material("matte", use_weathering=False)
WEATHERED = Material("worn", tile_size=2.5)
GLOSSY = Material("gloss", roughness=0.3, use_weathering=False)
CAR_PAINT = Material("paint", roughness=0.12, metallic=0.25, use_tint=True, use_weathering=False)
GLASS = Material("glass", roughness=0.03, metallic=0.85, use_weathering=False)
METAL = Material("metal", roughness=0.3, metallic=0.9, use_weathering=False)
EMISSIVE = Material("lamp", emission=0.8, night_emission=1.5, use_weathering=False)

# A piecewise-linear function from hue to relative frequency.
_HUE_KNOTS = (0, 0.13, 0.22, 0.42, 0.54, 0.61, 0.7, 0.9, 1)
_HUE_WEIGHTS = (1, 1, 0.3, 0.3, 0.9, 0.9, 0.25, 0.25, 1)


def sample_color(
    rng: np.random.Generator, saturation: Range = (0.1, 0.8), value: Range = (0.3, 0.9), hue: Range = (0, 1)
) -> Color:
    """Sample a color from HSV ranges. Greens and purples are rare and desaturated, as in photographs."""
    hues, weights, cumulative_weights = _tabulate_hues(*hue)
    index = cumulative_weights.searchsorted(rng.random() * cumulative_weights[-1])
    saturation_scale = 0.5 + 0.5 * weights[index]
    return colorsys.hsv_to_rgb(hues[index], rng.uniform(*saturation) * saturation_scale, rng.uniform(*value))


@lru_cache(maxsize=256)
def _tabulate_hues(low: float, high: float) -> tuple[Array, Array, Array]:
    hues = np.linspace(low, high, 64) % 1
    weights = np.interp(hues, _HUE_KNOTS, _HUE_WEIGHTS)
    return hues, weights, np.cumsum(weights**2)


def scale_color(color: Color, factor: float) -> Color:
    """Multiply each channel of `color` by `factor`, clipping at 1."""
    red, green, blue = (min(channel * factor, 1.0) for channel in color)
    return red, green, blue
