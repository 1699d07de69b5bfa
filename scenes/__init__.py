"""Seeded procedural scenes as plain data: `sample_description`, then `write_bundle` for Blender to load.

Importing this package loads only the standard library, which keeps `--help` fast.
"""

from pathlib import Path

from longflow.io.paths import StrPath
from longflow.scenes.assets import AssetDirectories
from longflow.scenes.description import FAMILIES, SceneDescription
from longflow.scenes.sampling import sample_description

__all__ = [
    "FAMILIES",
    "AssetDirectories",
    "SceneDescription",
    "sample_description",
    "write_bundle",
    "write_variation",
]


def write_bundle(description: SceneDescription, directory: StrPath, width: int = 3840) -> None:
    """Compose the scene and write scene.json, buffers.bin and its images to `directory`.

    `width` is the render width in pixels. It sets the texture resolution and the level of detail.
    """
    from longflow.scenes.bundle import write_scene
    from longflow.scenes.composition import compose_scene

    write_scene(compose_scene(description, width), directory, width)


def write_variation(description: SceneDescription, directory: StrPath, width: int = 3840) -> None:
    """Write to `directory` the camera factors and the lighting that `description` gives a scene file."""
    from longflow.scenes import bundle

    bundle.write_variation(description, Path(directory), width)
