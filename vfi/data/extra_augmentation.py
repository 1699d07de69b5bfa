"""Augmentation beyond the paper's, so that a few hundred rendered clips generalize to real video."""

from typing import Annotated

from pydantic import Field

from longflow.config import Probability, config_dataclass
from longflow.sampling.config import MAX_OCCLUDERS


@config_dataclass
class ExtraAugmentationConfig:
    """All disabled by default, as in the paper. The keys match flow training's `augmentation` table."""

    still: Probability = 0.0
    """Probability of synthesizing a sample from a single frame, whose detail is then exactly predictable."""
    flat: Probability = 0.0
    """Probability that such a sample has a background of one color, as in a cartoon."""
    pieces: Annotated[int, Field(ge=0, le=MAX_OCCLUDERS)] = 0
    """Maximum number of independently moving occluders pasted over a sample."""
    colour: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Strength of the brightness, contrast, saturation, tint and gamma jitter."""
    fade: Probability = 0.0
    """Probability of lowering brightness and saturation and raising contrast."""
    blur: Probability = 0.0
    """Probability of Gaussian or motion blur."""
    noise: Probability = 0.0
    """Probability of additive noise."""
    overlay: Probability = 0.0
    """Probability of static text over the frames. Letterbox bars have half this probability."""
    transition: Probability = 0.0
    """Probability of a fade, a flash or a dissolve that is linear in time."""
    fog: Probability = 0.0
    """Probability of fog."""
    shake: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Camera jitter: scale of a random constant-speed shift, rotation and zoom, relative to the crop."""
    zoom_octaves: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Maximum zoom in or out, in octaves."""
