"""Tileable procedural textures at any resolution. Each pattern function returns sRGB (size, size, 3)."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

from longflow.scenes.materials import Texture, sample_color
from longflow.scenes.shading.noise import (
    generate_fractal_noise,
    mix_colors,
    sample_periodic_field,
    smoothstep,
)
from longflow.scenes.type_aliases import Array, Color

SIGN_WORDS = "BAKERY CAFE HOTEL BOOKS MARKET FLORIST CINEMA GALLERY PIZZA TAILOR MUSIC BANK TOYS DELI".split()  # noqa: SIM905


@dataclass(frozen=True)
class _Canvas:
    """The random generator, resolution and colors of the texture being drawn."""

    rng: np.random.Generator
    size: int
    primary_color: Color
    secondary_color: Color

    @property
    def x(self) -> Array:
        """Return the texel centers (1, size) in [0, 1]."""
        return (np.arange(self.size, dtype=np.float32)[None] + 0.5) / self.size

    @property
    def y(self) -> Array:
        """Return the texel centers (size, 1) in [0, 1]."""
        return self.x.T

    def generate_noise(self, base_size: int = 4, gain: float = 0.6) -> Array:
        """Return fractal noise (size, size)."""
        return generate_fractal_noise(self.rng, self.size, base_size, gain)

    def generate_streak_noise(self) -> Array:
        """Return noise (size, size) that is stretched along x."""
        return sample_periodic_field(self.generate_noise(4, 0.7), 0.07 * np.sin(2 * np.pi * self.x), self.y)

    def generate_blocks(
        self, column_count: int, row_count: int, row_shift: float, joint_width: float
    ) -> tuple[Array, Array]:
        """Return a random value per block and the joint coverage, both (size, size), for rows of blocks."""
        rows = (self.y * row_count).astype(int)
        x, y = self.x * column_count + (rows * row_shift).astype(np.float32), self.y * row_count
        block_values = self.rng.random((row_count, column_count), np.float32)[
            rows, x.astype(int) % column_count
        ]
        edge_distance = np.minimum(
            (0.5 - abs(x % 1 - 0.5)) / column_count, (0.5 - abs(y % 1 - 0.5)) / row_count
        )
        max_coverage = min(1, 3 * joint_width * self.size)
        return block_values, np.clip((joint_width - edge_distance) * self.size + 0.5, 0, max_coverage)

    def apply_colors(self, weight: Array, grain: float = 0.04) -> Array:
        """Mix from the primary to the secondary color by `weight`, and add noise of amplitude `grain`."""
        image = mix_colors(
            self.primary_color, self.secondary_color, np.broadcast_to(weight, (self.size, self.size))
        )
        return _scale_brightness(image, 1 + grain * self.generate_noise(32, 0.9))


def _scale_brightness(image: Array, factor: Array) -> Array:
    return np.asarray(image * factor[..., None])


def _draw_mottle(canvas: _Canvas) -> Array:
    return canvas.apply_colors(smoothstep(canvas.generate_noise(4, 0.8), -2, 2), 0.02)


def _draw_asphalt(canvas: _Canvas) -> Array:
    crack_lines = 1 - smoothstep(abs(canvas.generate_noise(2, 0.55)), 0, 0.035)
    cracks = crack_lines * smoothstep(canvas.generate_noise(), 0, 1)
    image = canvas.apply_colors(smoothstep(canvas.generate_noise(4, 0.8), -2, 2), 0.05)
    return _scale_brightness(image, 1 - 0.45 * cracks)


def _draw_turf(canvas: _Canvas) -> Array:
    return canvas.apply_colors(smoothstep(canvas.generate_noise(8, 0.85), -1.2, 1.6), 0.13)


def _draw_rock(canvas: _Canvas) -> Array:
    """Bake the relief shading into the color: a bump node would cost three more texture reads."""
    height = -abs(canvas.generate_noise(4, 0.58)) - 0.5 * abs(canvas.generate_noise(8, 0.6))
    slope = (height - np.roll(height, 1, axis=0)) * (canvas.size / 256)
    image = canvas.apply_colors(smoothstep(canvas.generate_noise(4, 0.75), -1.5, 1.5), 0.06)
    return _scale_brightness(image, 1 + np.clip(slope, -0.35, 0.25))


def _draw_bricks(canvas: _Canvas) -> Array:
    block_values, joints = canvas.generate_blocks(6, 16, 0.5, 0.004)
    return mix_colors(canvas.apply_colors(block_values, 0.06), (0.66, 0.63, 0.58), joints)


def _draw_tiles(canvas: _Canvas) -> Array:
    column_count = int(canvas.rng.choice([4, 6, 8]))
    row_count = column_count * int(canvas.rng.integers(1, 3))
    block_values, joints = canvas.generate_blocks(column_count, row_count, canvas.rng.choice([0, 0.5]), 0.003)
    weight = 0.7 * block_values + 0.3 * smoothstep(canvas.generate_noise(8, 0.7), -2, 2)
    return _scale_brightness(canvas.apply_colors(weight, 0.025), 1 - 0.4 * joints)


def _draw_wood(canvas: _Canvas) -> Array:
    return canvas.apply_colors(smoothstep(canvas.generate_streak_noise(), -1.5, 1.5), 0.02)


def _draw_bark(canvas: _Canvas) -> Array:
    noise = canvas.generate_streak_noise().T + 0.5 * canvas.generate_noise(16)
    return canvas.apply_colors(smoothstep(noise, -1, 1), 0.1)


def _draw_planks(canvas: _Canvas) -> Array:
    block_values, joints = canvas.generate_blocks(2, 14, 0.37, 0.0015)
    wood_grain = sample_periodic_field(canvas.generate_streak_noise(), canvas.x, canvas.y * 3 + block_values)
    weight = 0.65 * block_values + 0.35 * smoothstep(wood_grain, -1.5, 1.5)
    return _scale_brightness(canvas.apply_colors(weight, 0.02), 1 - 0.5 * joints)


def _draw_marble(canvas: _Canvas) -> Array:
    veins = np.sin(2 * np.pi * (canvas.x + canvas.y) + 1.6 * canvas.generate_noise())
    return canvas.apply_colors(1 - smoothstep(abs(veins), 0, 0.8))


def _draw_stripes(canvas: _Canvas) -> Array:
    wave = np.sin(2 * np.pi * canvas.rng.integers(3, 8) * canvas.x)
    return canvas.apply_colors(smoothstep(wave, -0.15, 0.15))


def _draw_checkerboard(canvas: _Canvas) -> Array:
    wave = np.sin(8 * np.pi * canvas.x) * np.sin(8 * np.pi * canvas.y)
    return canvas.apply_colors(smoothstep(wave, -0.03, 0.03))


def _draw_plaid(canvas: _Canvas) -> Array:
    stripes = canvas.rng.random(12, np.float32).round()[(canvas.x * 24).astype(int) % 12]
    return canvas.apply_colors((stripes + stripes.T) / 2, 0.06)


def _draw_ornament(canvas: _Canvas) -> Array:
    """Draw noise with mirror symmetry, for wallpaper, rugs and printed cloth."""
    x, y = (abs(axis * 2 % 1 - 0.5) for axis in (canvas.x, canvas.y))
    noise = sample_periodic_field(canvas.generate_noise(8, 0.5), np.minimum(x, y), np.maximum(x, y))
    contour = 1 - smoothstep(abs(noise - 0.7), 0.1, 0.2)
    return mix_colors(canvas.apply_colors(smoothstep(noise, -0.1, 0.1)), (0.85, 0.8, 0.68), contour)


def _draw_spots(canvas: _Canvas) -> Array:
    noise = canvas.generate_noise(int(canvas.rng.choice([8, 16])), 0.35)
    return canvas.apply_colors(smoothstep(noise, 0.15, 0.4), 0.06)


def _draw_bands(canvas: _Canvas) -> Array:
    """Draw wavy stripes, for animal skin and rippled sand."""
    wave = np.sin(2 * np.pi * 9 * canvas.y + 1.8 * canvas.generate_noise(4, 0.4))
    return canvas.apply_colors(smoothstep(wave, -0.4, 0.4), 0.05)


def _draw_caustics(canvas: _Canvas) -> Array:
    lines = np.exp(-5 * abs(canvas.generate_noise(8, 0.25))) + np.exp(
        -5 * abs(canvas.generate_noise(8, 0.25))
    )
    return canvas.apply_colors(1 - 0.55 * lines, 0.06)


def _draw_collage(canvas: _Canvas) -> Array:
    """Draw a dead-leaves image, whose power-law polygon sizes give the edge statistics of photographs."""
    rng, polygon_count = canvas.rng, 260
    radii = np.sort(0.012 / rng.uniform(0.002, 1, polygon_count) ** 0.55)[::-1] * canvas.size
    palette = np.array(
        [canvas.primary_color, canvas.secondary_color, sample_color(rng), sample_color(rng, (0, 0.2))]
    )
    colors = palette[rng.integers(4, size=polygon_count)] * rng.uniform(0.6, 1.25, (polygon_count, 1))
    colors = np.clip(colors, 0, 1) * 255
    corner_count = rng.choice([3, 4, 7, 20])
    angles = (np.arange(corner_count) / corner_count + rng.random((polygon_count, 1))) * 2 * np.pi
    polygons = np.dstack([np.cos(angles), np.sin(angles)]) * radii[:, None, None]
    polygons *= rng.uniform(0.5, 1.5, (polygon_count, 1, 2))
    polygons += rng.random((polygon_count, 1, 2)) * canvas.size
    image = (canvas.apply_colors(smoothstep(canvas.generate_noise(), -1, 1), 0) * 255).astype(np.uint8)
    for polygon, color in zip((polygons * 16).astype(np.int32), colors.tolist(), strict=True):
        cv2.fillConvexPoly(image, polygon, color, cv2.LINE_AA, shift=4)
    return _scale_brightness(image, (1 + 0.06 * canvas.generate_noise(8, 0.8)) / 255)


def _draw_shelves(canvas: _Canvas) -> Array:
    """Draw five shelves of products, for shop windows."""
    rows, columns = (canvas.y * 5).astype(int), (canvas.x * 24).astype(int)
    heights = canvas.rng.uniform(0.25, 0.85, (5, 24)) * (canvas.rng.random((5, 24)) < 0.75)
    palette = np.array([sample_color(canvas.rng, (0.1, 0.7), (0.4, 0.9)) for _ in range(6)], np.float32)
    product_colors = palette[canvas.rng.integers(6, size=(5, 24))][rows, columns]
    cell_x, cell_y = canvas.x * 24 % 1, 1 - canvas.y * 5 % 1
    image = mix_colors(
        canvas.apply_colors(cell_y**2),
        _scale_brightness(product_colors, 0.6 + 1.6 * cell_x * (1 - cell_x)),
        (cell_y < heights[rows, columns]) * smoothstep(cell_x, 0.1, 0.2),
    )
    return mix_colors(image, canvas.secondary_color, smoothstep(-cell_y, -0.09, -0.07))


def _draw_signs(canvas: _Canvas) -> Array:
    """Draw an atlas of eight shop signs, stacked vertically."""
    rng = canvas.rng
    image = np.empty((canvas.size, canvas.size, 3), np.uint8)
    for sign, word in zip(np.split(image, 8), rng.permutation(SIGN_WORDS), strict=False):
        colors = [sample_color(rng, (0.4, 0.9), (0.15, 0.6)), sample_color(rng, (0, 0.4), (0.9, 1))]
        background_color, text_color = np.array(colors)[:: rng.choice([1, 1, -1])] * 255
        sign[:] = background_color
        font = int(rng.choice([cv2.FONT_HERSHEY_DUPLEX, cv2.FONT_HERSHEY_TRIPLEX]))
        font_scale, thickness = canvas.size / 320, max(canvas.size // 140, 1)
        (width, height), _ = cv2.getTextSize(word, font, font_scale, thickness)
        origin = (canvas.size - width) // 2, (len(sign) + height) // 2 - thickness // 2
        cv2.putText(sign, word, origin, font, font_scale, text_color.tolist(), thickness, cv2.LINE_AA)
    return image / np.float32(255)


# The keys become material names in the bundle. The clutter family samples by index, so order matters.
PATTERNS: dict[str, Callable[[_Canvas], Array]] = {
    "mottle": _draw_mottle,
    "asphalt": _draw_asphalt,
    "turf": _draw_turf,
    "rock": _draw_rock,
    "bricks": _draw_bricks,
    "tiles": _draw_tiles,
    "wood": _draw_wood,
    "bark": _draw_bark,
    "planks": _draw_planks,
    "marble": _draw_marble,
    "stripes": _draw_stripes,
    "checks": _draw_checkerboard,
    "plaid": _draw_plaid,
    "ornament": _draw_ornament,
    "spots": _draw_spots,
    "bands": _draw_bands,
    "caustics": _draw_caustics,
    "collage": _draw_collage,
    "shelves": _draw_shelves,
    "signs": _draw_signs,
}


def render_texture(texture: Texture, size: int) -> Array:
    """Return `texture` as sRGB (size, size, 3). `size` is a power of two."""
    canvas = _Canvas(
        np.random.default_rng(texture.seed), size, texture.primary_color, texture.secondary_color
    )
    return PATTERNS[texture.pattern](canvas)
