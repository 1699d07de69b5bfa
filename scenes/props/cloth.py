"""Cloth in wind. The shape keys of each mesh cover one wave period."""

import numpy as np

from longflow.scenes.builder import SceneBuilder
from longflow.scenes.geometry.mesh import SHAPE_KEY_PHASES, Mesh, merge_meshes
from longflow.scenes.geometry.primitives import make_surface, make_tube
from longflow.scenes.geometry.transforms import UP, make_pose, make_vectors
from longflow.scenes.materials import MATTE, METAL, Material

_PHASES = SHAPE_KEY_PHASES[:, None, None]


def sample_fabric(builder: SceneBuilder, tile_size: float) -> Material:
    """Sample a two-color fabric whose pattern repeats every `tile_size` metres."""
    primary_color, secondary_color = (
        tuple(builder.sample_colors(1, saturation, (0.5, 0.95))[0]) for saturation in ((0.5, 0.9), (0, 0.5))
    )
    pattern = builder.sample_option("stripes", "plaid", "ornament", "checks", "spots")
    return builder.sample_material(pattern, tile_size, primary_color, secondary_color)


def make_flag(builder: SceneBuilder, material: Material, height: float) -> Mesh:
    """Make a flag on a pole `height` metres high."""
    u, v = np.meshgrid(
        np.linspace(0, 1, 10 * builder.detail_level), np.linspace(0, 1, 5 * builder.detail_level)
    )
    wave = 0.13 * np.sin(7 * u + 2 * v - _PHASES) + 0.04 * np.sin(13 * u - 4 * v - 2 * _PHASES)
    points = make_vectors(1.4 * u, wave * u**0.7 * 1.4, -0.9 * v - 0.2 * u**2 + 0.3 * wave * u)
    pole = make_tube([-0.2 * UP, UP * 1.02 * height], 0.008 * height, METAL, (0.8, 0.8, 0.8))
    return merge_meshes(pole, make_surface(points * 0.28 * height + UP * height, material))


def make_curtain(builder: SceneBuilder, material: Material, width: float, height: float) -> Mesh:
    """Make a curtain of `width` x `height` metres that hangs from the x axis and bulges towards -y."""
    u, v = np.meshgrid(
        np.linspace(-0.5, 0.5, 20 * builder.detail_level), np.linspace(0, 1, 6 * builder.detail_level)
    )
    folds = 0.04 * np.sin(30 * u + v * np.sin(_PHASES))
    bulge = 0.13 * v**1.5 * (1 + np.sin(3 * u + 2.5 * v - _PHASES))
    return make_surface(make_vectors(width * u + 0.3 * bulge, folds - bulge, -height * v), material)


def make_bunting(builder: SceneBuilder, length: float) -> Mesh:
    """Make pennants on a sagging rope that spans `length` metres along y."""
    y = np.linspace(-length / 2, length / 2, round(length / 0.55))
    rope_path = make_vectors(0, y, 0.07 * length * ((2 * y / length) ** 2 - 1))
    v = np.array([[0], [0.5], [1]])
    colors = builder.sample_colors(len(y) - 2, (0.5, 0.9), (0.8, 1))
    pennants = []
    for position, color in zip(rope_path[1:-1], colors, strict=True):
        x = 0.16 * v**1.5 * np.sin(_PHASES + 1.7 * position[1] - 2 * v)
        pennant = make_surface(make_vectors(x, (1.02 - v) * (-0.19, 0.19), -0.5 * v), MATTE, color)
        pennants.append(pennant.apply_transform(make_pose(position)))
    return merge_meshes(make_tube(rope_path, 0.01, MATTE, (0.2, 0.2, 0.2), segments=3), *pennants)
