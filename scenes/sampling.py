"""Sampling of a clip's factors. Each has its own random stream, so constraining one changes no other."""

import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

from longflow.scenes.assets import AssetDirectories
from longflow.scenes.description import (
    CLIP_SEED_STRIDE,
    GENERATOR_VERSION,
    Factors,
    SceneDescription,
    is_family_script,
    is_scene_file,
    validate_clip_parameters,
)

if TYPE_CHECKING:
    from longflow.scenes.factors import SceneConfig

Intervals = Sequence[tuple[float, float, float]]  # a mixture of uniform distributions: weight, low, high


@dataclass(frozen=True)
class _FamilyDefaults:
    baseline: float = 0.065  # metres; about 1/40 of the distance to the nearest objects, as in stereography
    min_focal_length: float = 22  # millimetres
    pitch_range: tuple[float, float] = (-60, 10)  # degrees
    object_count_range: tuple[int, int] = (2, 10)
    motion_blur_probability: float = 0.1
    allow_hdri: bool = True  # an HDRI causes fireflies unless the scene is open to the sky
    intervals: Mapping[str, Intervals] = field(default_factory=dict)  # replace the default distributions


_FAMILY_DEFAULTS = {
    "street": _FamilyDefaults(0.12, 21, (-90, 38)),
    "valley": _FamilyDefaults(0.8, 20, (-90, 14)),
    "room": _FamilyDefaults(0.045, 16, (-75, 35), (2, 7), allow_hdri=False),
    "herd": _FamilyDefaults(0.1, 22, (-90, 14)),
    "reef": _FamilyDefaults(0.06, 20, (-90, 25), allow_hdri=False),
    "clutter": _FamilyDefaults(0.08, 20, (-90, 60), (20, 56)),
    "closeup": _FamilyDefaults(0.05, 24, (-75, 30), motion_blur_probability=0.45),
    "highway": _FamilyDefaults(0.1, 18, (-48, 10), motion_blur_probability=0.25),
}
# A scene file may have no lamps for the night, and a camera that looks up could be below its ground.
_FILE_DEFAULTS = _FamilyDefaults(
    intervals={"pitch": ((100, -40, -3),), "time_of_day": ((100, 6.2, 17.8),), "contrast": ((100, 1, 1),)}
)
# Fraction of clips, lowest and highest image speed, and frame rates. 80 is 400 px over five frames at 4K.
_SPEED_TIERS = (
    (0.32, 100, 200, (15, 24, 25)),
    (0.26, 30, 100, (24, 25, 30)),
    (0.20, 6, 30, (25, 30, 50, 60)),
    (0.11, 0.4, 6, (60, 120, 240)),
    (0.11, 0, 0, (15, 24, 30, 60)),
)
# As uniform as the golden ratio over a run, and also uniform over each family and over the test split.
_SPEED_SEQUENCE_STEP = math.sqrt(115)
_DEFAULT_CHOICES = {
    "camera_path": {
        "track": 36,
        "handheld": 16,
        "sideways": 12,
        "orbit": 10,
        "forward": 8,
        "vertical": 7,
        "pan": 6,
        "backward": 5,
    },
    "weather": {"clear": 33, "cloudy": 38, "overcast": 12, "rain": 9, "snow": 8},
}
_DEFAULT_INTERVALS: dict[str, Intervals] = {
    "object_speed": ((85, 0.7, 1.3), (15, 1.3, 2.2)),
    "pan": ((25, 0, 0), (75, 0.1, 0.8)),
    "tilt": ((100, -0.7, 0.7),),
    "roll": ((55, 0, 0), (37, -10, 10), (8, -40, 40)),
    "roll_rate": ((50, 0, 0), (50, -0.9, 0.9)),
    "zoom": ((75, 0, 0), (25, -1.2, 1.2)),
    "defocus": ((93, 0, 0), (7, 12, 35)),
    "time_of_day": ((72, 6.6, 17.4), (4, 5.6, 6.5), (11, 17.5, 18.4), (13, 20, 24)),
    "sun_azimuth": ((100, 0, 360),),
    "fog": ((86, 0, 0), (14, 0.3, 1)),
    "exposure": ((93, -0.4, 0.45), (7, -2.8, -1.2)),
    "contrast": ((92, 1, 1), (8, 0.25, 0.55)),
    "texture": ((88, 1, 1), (6, 0.1, 0.5), (6, 0, 0)),
    "actor_density": ((100, 0.5, 1),),
}
_LOG_UNIFORM_FACTORS = ("image_speed", "object_speed", "focal_length", "fps")
# A user who sets the second factor expects it to hold throughout the clip, so the first defaults to 0.
_RATE_FACTORS = {"pan": "camera_path", "tilt": "pitch", "roll_rate": "roll", "zoom": "focal_length"}


def sample_description(
    family: str,
    seed: int,
    frames: int = 7,
    aspect: float = 16 / 9,
    assets: AssetDirectories | None = None,
    scene: "SceneConfig | None" = None,
) -> SceneDescription:
    """Sample the description of a clip of `frames` frames whose width / height is `aspect`.

    `family` is a built-in name or the path of a Python or scene file. `scene` constrains the factors.
    """
    validate_clip_parameters(family, seed, frames)
    script = str(Path(family).resolve()) if is_family_script(family) else None
    name = Path(family).name if is_scene_file(family) else get_family_name(family)
    defaults = _FILE_DEFAULTS if is_scene_file(family) else _FAMILY_DEFAULTS.get(family, _FamilyDefaults())
    sampler = _FactorSampler(name, seed, defaults)
    values = {factor.name: sampler.sample_factor(factor.name, scene) for factor in fields(Factors)}
    values["object_count"] = int(values["object_count"])
    if values["camera_path"] == "static":
        values["image_speed"] = 0.0
    return SceneDescription(
        family=name,
        seed=seed,
        frames=frames,
        aspect=aspect,
        baseline=defaults.baseline,
        factors=Factors(**values),
        assets=(assets or AssetDirectories()).sample_assets(f"{name} {seed}", defaults.allow_hdri, script),
        version=GENERATOR_VERSION,
    )


def get_family_name(family: str) -> str:
    """Return the name that starts the clip names of `family`. The store reserves a leading . or _."""
    return Path(family).stem.lstrip("._") or "family"


@dataclass(frozen=True)
class _FactorSampler:
    family: str
    seed: int
    defaults: _FamilyDefaults

    def sample_factor(self, name: str, scene: "SceneConfig | None") -> Any:
        """Sample the factor `name` within its setting in `scene`, or else from its default distribution."""
        setting, rng = getattr(scene, name, None), self._create_rng(name)
        if setting is None:
            if name in _RATE_FACTORS and getattr(scene, _RATE_FACTORS[name], None):
                return 0.0
            value = self._sample_default(name)
            return value if isinstance(value, str) else float(f"{value:.4g}")
        if name in _DEFAULT_CHOICES:
            return rng.choice(setting)
        low, high = setting
        if low == high:
            return low
        if name == "object_count":
            return rng.randint(int(low), int(high))
        if low > high:  # hours across midnight
            return rng.uniform(low, high + 24) % 24
        quantile = self._compute_speed_quantile() if name == "image_speed" else rng.random()
        if name in _LOG_UNIFORM_FACTORS and low > 0:
            return min(low * (high / low) ** quantile, high)
        return low + (high - low) * quantile

    def _create_rng(self, name: str) -> random.Random:
        return random.Random(f"{self.family} {self.seed} {name}")

    def _sample_default(self, name: str) -> Any:
        """Sample `name`. It may depend on the default sample of another factor, never on its setting."""
        rng = self._create_rng(name)
        if choices := _DEFAULT_CHOICES.get(name):
            return rng.choices(list(choices), list(choices.values()))[0]
        if name in ("image_speed", "fps"):
            image_speed, frame_rates = self._select_speed_tier()
            return image_speed if name == "image_speed" else rng.choice(frame_rates)
        if name == "focal_length":
            return self.defaults.min_focal_length * 2 ** rng.uniform(0, 1.1)
        if name == "object_count":
            return rng.randint(*self.defaults.object_count_range)
        if name == "camera_height":  # a camera that looks down is high, or it would see only the ground
            pitch = self._sample_default("pitch")
            return min(rng.uniform(0, 0.45) * (1 if pitch < 8 else 0.5) + max(-pitch - 6, 0) / 55, 1)
        intervals = self.defaults.intervals.get(name) or self._get_intervals(name)
        _, low, high = rng.choices(intervals, [weight for weight, _, _ in intervals])[0]
        return rng.uniform(low, high)

    def _get_intervals(self, name: str) -> Intervals:
        if name == "pitch":
            lowest, highest = self.defaults.pitch_range
            steep = 0.65 * lowest
            return (56, -16, 5), (20, steep, -16), (7, lowest, steep), (3, lowest, lowest), (14, 5, highest)
        if name == "motion_blur":
            probability = self.defaults.motion_blur_probability
            return (1 - probability, 0, 0), (probability, 0.15, 0.4 + 1.2 * probability)
        return _DEFAULT_INTERVALS[name]

    def _compute_speed_quantile(self) -> float:
        """Use a low-discrepancy sequence, which unlike random sampling covers every speed in a short run."""
        return sum(divmod(self.seed, CLIP_SEED_STRIDE)) * _SPEED_SEQUENCE_STEP % 1

    def _select_speed_tier(self) -> tuple[float, tuple[int, ...]]:
        """Return the default image speed and the frame rates of its tier."""
        quantile = self._compute_speed_quantile()
        for tier in _SPEED_TIERS:
            if quantile < tier[0]:
                break
            quantile -= tier[0]
        clip_fraction, low, high, frame_rates = tier
        weight = quantile / clip_fraction
        return low ** (1 - weight) * high**weight, frame_rates
