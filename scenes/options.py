"""Choices shared by the command line and recipes. `--help` imports this module, so it has no dependencies."""

from typing import Literal

Quality = Literal["draft", "standard", "reference"]
RenderPass = Literal["clean", "final"]  # without and with blur and atmosphere
Split = Literal["train", "test"]

CAMERA_PATHS = ("track", "handheld", "forward", "backward", "sideways", "vertical", "orbit", "pan", "static")
WEATHER_TYPES = ("clear", "cloudy", "overcast", "rain", "snow")
NAMED_HOURS = {"dawn": (5.6, 6.4), "day": (7, 17), "noon": (12, 12), "dusk": (17.6, 18.4), "night": (20, 4)}
# The factors that apply to a .blend or glTF file. The others need control of its objects or materials.
FILE_FACTORS = (
    "image_speed",
    "camera_path",
    "pan",
    "pitch",
    "roll",
    "focal_length",
    "motion_blur",
    "defocus",
    "time_of_day",
    "sun_azimuth",
    "weather",
    "exposure",
)
# The inclusive limits of the numeric factors. `factors.SceneConfig` gives their units.
FACTOR_LIMITS: dict[str, tuple[float, float]] = {
    "image_speed": (0, 1000),
    "object_speed": (0, 20),
    "fps": (1, 1000),
    "pan": (0, 1),
    "camera_height": (0, 1),
    "pitch": (-90, 90),
    "tilt": (-1, 1),
    "roll": (-180, 180),
    "roll_rate": (-2, 2),
    "focal_length": (10, 200),
    "zoom": (-2, 2),
    "motion_blur": (0, 1),
    "defocus": (0, 200),
    "time_of_day": (0, 24),
    "sun_azimuth": (-360, 360),
    "fog": (0, 1),
    "exposure": (-6, 3),
    "contrast": (0.05, 1),
    "texture": (0, 1),
    "object_count": (0, 300),
    "actor_density": (0, 1),
}
