"""Daylight from the hour and the weather: a sun or a moon, and a sky smooth enough for two samples."""

from dataclasses import dataclass

import numpy as np

from longflow.scenes.description import Factors
from longflow.scenes.geometry.transforms import make_circle_points
from longflow.scenes.shading.noise import (
    generate_fractal_noise,
    mix_colors,
    sample_periodic_field,
    smoothstep,
)
from longflow.scenes.type_aliases import Array, Color

MAX_SUN_ELEVATION, MOON_ELEVATION = np.radians([66, 38])
_CLOUD_COVER = {"clear": 0.12, "cloudy": 0.56, "overcast": 0.95, "rain": 1.0, "snow": 0.9}


@dataclass(frozen=True)
class Daylight:
    """Sun and sky in linear RGB, exposed so that a white diffuse surface in sunlight is near 1."""

    sun_direction: Array  # (3,) unit vector towards the sun
    sun_irradiance: Array  # (3,)
    sun_angular_diameter: float  # radians
    zenith_color: Array  # (3,)
    horizon_color: Array  # (3,); also the fog color
    cloud_cover: float
    darkness: float  # 0 by day and 1 at night: the strength of artificial light
    brightness: float  # of the sky, relative to noon, without the exposure
    seed: int


def compute_daylight(factors: Factors, seed: int) -> Daylight:
    """Derive the sun and sky colors from `factors`. `seed` determines the cloud pattern."""
    elevation = MAX_SUN_ELEVATION * np.sin(np.pi * (factors.time_of_day - 6) / 12)
    cloud_cover = np.array(_CLOUD_COVER[factors.weather])
    golden_weight, dusk_weight = 1 - smoothstep(elevation, 0.1, 0.62), 1 - smoothstep(elevation, -0.04, 0.16)
    night_weight = 1 - smoothstep(elevation, -0.24, -0.02)
    overcast_weight = np.maximum(smoothstep(cloud_cover, 0.68, 0.95), 0.75 * factors.fog)
    brightness = float((1 - 0.55 * dusk_weight) * (1 - 0.7 * night_weight))
    gain = 2**factors.exposure

    def mix_hours(noon: Color, golden_hour: Color, dusk: Color, night: Color) -> Array:
        day_color = mix_colors(mix_colors(noon, golden_hour, golden_weight), dusk, dusk_weight)
        return mix_colors(day_color, night, night_weight)

    sun = mix_hours((4.3, 3.95, 3.4), (6.4, 4.3, 2.4), (3.2, 1.1, 0.4), (0.16, 0.22, 0.4))
    zenith = mix_hours((0.13, 0.3, 0.72), (0.2, 0.36, 0.72), (0.08, 0.11, 0.32), (0.004, 0.007, 0.022))
    horizon = mix_hours((0.6, 0.73, 0.88), (0.82, 0.7, 0.62), (0.8, 0.36, 0.22), (0.022, 0.028, 0.06))
    overcast = mix_hours((0.82, 0.86, 0.93), (0.76, 0.77, 0.82), (0.28, 0.26, 0.34), (0.025, 0.025, 0.035))
    overcast = overcast * (0.65 if factors.weather == "rain" else 1)
    light_elevation = max(elevation, 0.07) * (1 - night_weight) + MOON_ELEVATION * night_weight
    return Daylight(
        sun_direction=make_circle_points(
            np.radians(factors.sun_azimuth), np.cos(light_elevation), np.sin(light_elevation)
        ),
        sun_irradiance=sun * (1 - 0.78 * overcast_weight) * gain,
        sun_angular_diameter=float(0.015 + 0.4 * overcast_weight**2),
        zenith_color=mix_colors(zenith, overcast, overcast_weight) * gain,
        horizon_color=mix_colors(horizon, 0.87 * overcast, overcast_weight) * gain,
        cloud_cover=float(cloud_cover),
        darkness=float(1 - smoothstep(elevation, -0.16, 0.06)),
        brightness=brightness,
        seed=seed,
    )


def render_environment_map(daylight: Daylight, width: int) -> Array:
    """Return the sky as linear RGB (width / 2, width, 3), in Blender's equirectangular layout."""
    row_count = width // 4  # of the upper hemisphere
    elevation = ((1 - (np.arange(row_count, dtype=np.float32) + 0.5) / row_count) * np.pi / 2)[:, None]
    azimuth = (0.5 - (np.arange(width, dtype=np.float32) + 0.5) / width) * 2 * np.pi
    x, y, z = np.cos(azimuth) * np.cos(elevation), np.sin(azimuth) * np.cos(elevation), np.sin(elevation)
    sun_x, sun_y, sun_z = daylight.sun_direction.tolist()
    zenith, horizon = daylight.zenith_color, daylight.horizon_color
    cosine_minus_one = x * sun_x + y * sun_y + z * sun_z - 1
    halo = (0.05 * np.exp(4 * cosine_minus_one) + 0.1 * np.exp(50 * cosine_minus_one)) * smoothstep(
        z, 0, 0.06
    )
    sky = mix_colors(zenith, horizon, np.exp(-4.5 * z))

    # Clouds are projected on a shallow dome, and shaded by the density gradient towards the sun.
    noise = generate_fractal_noise(np.random.default_rng(daylight.seed), width // 4, 8, 0.56)

    def sample_density(u: Array, v: Array) -> Array:
        return sample_periodic_field(noise, u, v) + 2.8 * daylight.cloud_cover - 1.5

    u, v = 0.2 * x / (z + 0.2), 0.2 * y / (z + 0.2)
    density = sample_density(u, v)
    sunward_density = sample_density(0.985 * u + 0.008 * sun_x, 0.985 * v + 0.008 * sun_y)
    lit_color = 0.5 * horizon + 0.05 * daylight.sun_irradiance + 0.36 * horizon.max()
    shadow_weight = smoothstep(0.45 * density + 1.3 * (sunward_density - density), -0.3, 1.3)
    cloud_colors = mix_colors(lit_color, 0.42 * horizon + 0.25 * zenith, shadow_weight)
    sky = mix_colors(sky, cloud_colors, smoothstep(density, -0.1, 0.7) * smoothstep(z, 0.0, 0.14))
    sky += halo[..., None] * daylight.sun_irradiance.astype(np.float32)
    return np.concatenate([sky, np.broadcast_to(horizon.astype(np.float32), sky.shape)])
