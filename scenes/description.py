"""The scene description: a family, a seed, and the factors sampled for them.

The field names of `SceneDescription` and `Factors` are stored in clip attributes.
"""

from dataclasses import dataclass

from longflow.errors import LongflowError
from longflow.scenes.assets import Assets
from longflow.scenes.options import CAMERA_PATHS, FACTOR_LIMITS, WEATHER_TYPES

GENERATOR_VERSION = 2  # increment with any change that makes a description produce a different scene
MAX_FRAME_COUNT = 2000
CLIP_SEED_STRIDE = 1_000_000  # clip i of a run with seed s has the seed s + i * CLIP_SEED_STRIDE
REFERENCE_WIDTH = 3840  # pixels; the unit of `image_speed` and `defocus`
FAMILIES = ("street", "valley", "room", "herd", "reef", "clutter", "closeup", "highway")


@dataclass(frozen=True)
class Factors:
    """The sampled value of each factor. `factors.SceneConfig` documents them."""

    image_speed: float
    object_speed: float
    fps: float
    camera_path: str
    pan: float
    camera_height: float
    pitch: float
    tilt: float
    roll: float
    roll_rate: float
    focal_length: float
    zoom: float
    motion_blur: float
    defocus: float
    time_of_day: float
    sun_azimuth: float
    weather: str
    fog: float
    exposure: float
    contrast: float
    texture: float
    object_count: int
    actor_density: float

    def __post_init__(self) -> None:
        for name, (minimum, maximum) in FACTOR_LIMITS.items():
            if not minimum <= (value := getattr(self, name)) <= maximum:
                raise LongflowError(f"{name} is {value}; expected {minimum} to {maximum}")
        for name, choices in (("camera_path", CAMERA_PATHS), ("weather", WEATHER_TYPES)):
            if (value := getattr(self, name)) not in choices:
                raise LongflowError(f"{name} is {value!r}; expected one of {', '.join(choices)}")


@dataclass(frozen=True)
class SceneDescription:
    """The parameters that reproduce a clip. The layout depends only on `family` and `seed`."""

    family: str  # a built-in family, the stem of `assets.script`, or the name of a scene file
    seed: int
    frames: int
    aspect: float  # width / height
    baseline: float  # metres
    factors: Factors
    assets: Assets
    version: int

    def __post_init__(self) -> None:
        validate_clip_parameters(self.assets.script or self.family, self.seed, self.frames)
        check_generator_version(self.version)


def is_family_script(family: str) -> bool:
    """Return whether `family` is the path of a user's Python file rather than a built-in name."""
    return family.lower().endswith(".py")


def is_scene_file(family: str) -> bool:
    """Return whether `family` is the path of a .blend or glTF file."""
    return family.lower().endswith((".blend", ".glb", ".gltf"))


def check_generator_version(version: object) -> None:
    """Raise `LongflowError` unless this release can build a description of generator `version`."""
    if version != GENERATOR_VERSION:
        raise LongflowError(
            f"the description is from version {version} of the generator; expected version "
            f"{GENERATOR_VERSION}, since versions produce different scenes. Use the longflow release "
            "that rendered the clip"
        )


def validate_clip_parameters(family: str, seed: int, frames: int) -> None:
    """Raise `LongflowError` unless `family`, `seed` and `frames` are valid for a procedural clip."""
    if family not in FAMILIES and not is_family_script(family) and not is_scene_file(family):
        raise LongflowError(
            f"family is {family!r}; expected one of {', '.join(FAMILIES)}, or a .py, .blend or glTF file"
        )
    if seed < 0:
        raise LongflowError(f"seed is {seed}; expected 0 or more")
    if not 2 <= frames <= MAX_FRAME_COUNT:
        raise LongflowError(f"frames is {frames}; expected 2 to {MAX_FRAME_COUNT} for a procedural clip")
