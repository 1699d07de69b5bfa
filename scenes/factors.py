"""The `[scene]` table of a recipe: a value, a range or a list of choices for each factor of a clip."""

import math
from typing import Annotated, Any

from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError

from longflow.config import check_value, config_dataclass
from longflow.scenes.options import CAMERA_PATHS, FACTOR_LIMITS, NAMED_HOURS, WEATHER_TYPES


def _make_error(expected: str) -> PydanticCustomError:
    return PydanticCustomError("scene_factor", "it must be {expected}", {"expected": expected})


def _parse_range(value: Any, name: str) -> tuple[float, float] | None:
    """Convert a number or a pair to (low, high), within the `FACTOR_LIMITS` of the factor `name`."""
    if value is None:
        return None
    is_hour, is_count = name == "time_of_day", name == "object_count"
    if is_hour and isinstance(value, str):
        value = NAMED_HOURS.get(value.lower(), value)
    bounds = list(value) if isinstance(value, list | tuple) else [value, value]
    minimum, maximum = FACTOR_LIMITS[name]
    if len(bounds) != 2 or not all(
        isinstance(bound, int | float)
        and not isinstance(bound, bool)
        and minimum <= bound <= maximum
        and not (is_count and bound != math.floor(bound))
        for bound in bounds
    ):
        names = f", or one of {', '.join(NAMED_HOURS)}" if is_hour else ""
        number = "an integer" if is_count else "a number"
        raise _make_error(f"{number} from {minimum} to {maximum}, or a [low, high] range of them{names}")
    if bounds[0] > bounds[1] and not is_hour:  # hours wrap around midnight
        raise _make_error("[low, high] with low at most high")
    return float(bounds[0]), float(bounds[1])


def _parse_choices(value: Any, name: str) -> tuple[str, ...] | None:
    """Convert a name or a list of names to a tuple of the valid choices of the factor `name`."""
    if value is None:
        return None
    valid_choices = {"camera_path": CAMERA_PATHS, "weather": WEATHER_TYPES}[name]
    choices = tuple(str(item).lower() for item in (value if isinstance(value, list | tuple) else [value]))
    if not choices or not set(choices) <= set(valid_choices):
        raise _make_error(f"one of {', '.join(valid_choices)}, or a list of them")
    return choices


RangeSetting = Annotated[
    tuple[float, float] | None, BeforeValidator(lambda value, info: _parse_range(value, info.field_name))
]
ChoiceSetting = Annotated[
    tuple[str, ...] | None, BeforeValidator(lambda value, info: _parse_choices(value, info.field_name))
]


@config_dataclass
class SceneConfig:
    """Constraints on the factors that each clip samples. An unset factor has its default distribution."""

    image_speed: RangeSetting = None
    """Median motion of the static scene, in pixels per frame at a width of 3840."""
    object_speed: RangeSetting = None
    """Multiplier of the speed of everything but the camera. 0 freezes the scene."""
    fps: RangeSetting = None
    """Frames per second. Objects move at physical speeds, so this also sets their motion per frame."""
    camera_path: ChoiceSetting = None
    """track (the family's route), handheld, forward, backward, sideways, vertical, orbit, pan or static."""
    pan: RangeSetting = None
    """Fraction of `image_speed` that comes from rotation. By default 0 if `camera_path` is set."""
    camera_height: RangeSetting = None
    """Initial height, from 0, the family's lowest, to 1, its highest."""
    pitch: RangeSetting = None
    """Initial pitch in degrees: -90 is straight down, 0 is level."""
    tilt: RangeSetting = None
    """Vertical component of the rotation, from -1 (down) to 1 (up). By default 0 if `pitch` is set."""
    roll: RangeSetting = None
    """Initial roll in degrees, counterclockwise."""
    roll_rate: RangeSetting = None
    """Change of roll, in radians per image width of motion. By default 0 if `roll` is set."""
    focal_length: RangeSetting = None
    """Initial focal length in millimetres, on a 36 mm sensor."""
    zoom: RangeSetting = None
    """Change of the log focal length per image width of motion. By default 0 if `focal_length` is set."""
    motion_blur: RangeSetting = None
    """Exposure time in frames."""
    defocus: RangeSetting = None
    """Blur diameter at infinity, in pixels at a width of 3840."""
    time_of_day: RangeSetting = None
    """Hour, with sunrise at 6 and sunset at 18; or dawn, day, noon, dusk or night. [22, 2] spans midnight."""
    sun_azimuth: RangeSetting = None
    """Direction of the sun or the moon, in degrees."""
    weather: ChoiceSetting = None
    """clear, cloudy, overcast, rain or snow."""
    fog: RangeSetting = None
    """From 0, the haze of a clear day, to 1, dense fog."""
    exposure: RangeSetting = None
    """Exposure compensation in stops."""
    contrast: RangeSetting = None
    """Fraction of the image contrast that remains under veiling glare."""
    texture: RangeSetting = None
    """Strength of the surface textures: 0 is textureless, 1 is full."""
    object_count: RangeSetting = None
    """Number of flying objects in the field of view of a 28 mm lens."""
    actor_density: RangeSetting = None
    """Fraction of the family's vehicles, people and animals that are present."""

    def __post_init__(self) -> None:
        paths, speeds = self.camera_path or (), self.image_speed
        check_value(
            "scene.image_speed",
            speeds,
            is_valid=not (speeds and speeds[0] > 0 and "static" in paths),
            expected='0 if scene.camera_path is "static"',
        )
