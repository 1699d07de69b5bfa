"""The settings of the sampler."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field, PositiveFloat

from longflow.config import Probability, check_value, config_dataclass

MAX_OCCLUDERS = 100


@config_dataclass
class AugmentationConfig:
    """The augmentation of training samples. The defaults follow RAFT."""

    zoom: tuple[PositiveFloat, PositiveFloat] = (0.87, 1.5)
    """Minimum and maximum zoom factor, sampled log-uniformly."""
    stretch: Annotated[float, Field(ge=0, le=1)] = 0.2
    """Maximum deviation of each axis from the zoom factor, in octaves."""
    flip_across: Probability = 0.5
    """Probability of a horizontal flip."""
    flip_down: Probability = 0.1
    """Probability of a vertical flip."""
    colour: Annotated[float, Field(ge=0, le=1)] = 0.4
    """Maximum relative change of brightness, contrast and saturation. Tint and gamma scale with it."""
    erase: Probability = 0.5
    """Probability of erasing one or two rectangles of a target image."""
    fade: Probability = 0.0
    """Probability of darkening and desaturating the images."""
    blur: Probability = 0.0
    """Probability of defocus or motion blur."""
    noise: Probability = 0.0
    """Probability of additive noise."""
    follow_motion: bool = False
    """Shift the target crop along motion that would otherwise move most matches out of the crop."""
    shake: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Camera jitter: scale of a random shift, rotation and zoom of the target crop, relative to its side."""
    still: Probability = 0.0
    """Probability that the target is the source frame itself, so that only jitter and occluders move."""
    pieces: Annotated[int, Field(ge=0, le=MAX_OCCLUDERS)] = 0
    """Maximum number of occluders: cutouts of another frame, each with an independent motion."""
    overlay: Probability = 0.0
    """Probability of static text over the images. Letterbox bars have half this probability."""
    transition: Probability = 0.0
    """Probability of a fade, a flash or a dissolve that is linear in time."""
    fog: Probability = 0.0
    """Probability of fog, whose density varies smoothly across the image."""

    def __post_init__(self) -> None:
        check_value(
            "zoom", self.zoom, is_valid=self.zoom[0] <= self.zoom[1], expected="a minimum and then a maximum"
        )


@dataclass(frozen=True)
class SamplingConfig:
    """The user's augmentation settings, with those that the training task determines."""

    crop_size: tuple[int, int]
    """(width, height) in pixels, both multiples of 8."""
    augmentation: AugmentationConfig
    max_occluder_shift: float
    """Maximum displacement of an occluder per unit of time, as a fraction of the crop width."""
    asymmetry: float = 0.0
    """Probability that the color jitter differs between views. Blur and fog differ in proportion to it."""
    channel_reversal: float = 0.0
    """Probability of swapping the red and blue channels."""
    transposition: float = 0.0
    """Probability of swapping the x and y axes. It requires a square crop."""
