"""The specification of one clip: its scene and its render settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from longflow.config import to_dict
from longflow.scenes.assets import AssetDirectories, compute_file_sha256
from longflow.scenes.description import SceneDescription
from longflow.scenes.factors import SceneConfig
from longflow.scenes.options import FILE_FACTORS, Quality, RenderPass, Split
from longflow.scenes.sampling import sample_description


@dataclass(frozen=True)
class ProceduralSource:
    """A generated scene. It is sampled on demand, since sampling hashes the chosen asset files."""

    family: str  # a built-in name, or the absolute path of a Python file
    seed: int
    frames: int  # of the whole scene, which starts at frame 0
    aspect: float
    assets: AssetDirectories = field(default_factory=AssetDirectories)
    scene: SceneConfig = field(default_factory=SceneConfig)
    fixed_description: SceneDescription | None = None  # replaces sampling
    stored_scene: Mapping[str, Any] | None = None  # of a finished clip from an earlier generator version

    @classmethod
    def from_description(cls, description: SceneDescription) -> "ProceduralSource":
        """Create a source that reproduces `description`."""
        parameters = description.family, description.seed, description.frames, description.aspect
        return cls(*parameters, fixed_description=description)

    @property
    def description(self) -> SceneDescription:
        """Return the fixed description, or sample it."""
        return self.fixed_description or sample_description(
            self.family, self.seed, self.frames, self.aspect, self.assets, self.scene
        )

    def resolve(self) -> "ProceduralSource":
        """Fix the description, so that a machine without the asset directories can build the scene."""
        return replace(self.from_description(self.description), stored_scene=self.stored_scene)

    def to_dict(self) -> dict[str, Any]:
        """Return the clip's `scene` attribute, from which the scene can be rebuilt."""
        return dict(self.stored_scene or to_dict(self.description))


@dataclass(frozen=True)
class FileSource:
    """A .blend, .glb or .gltf file."""

    path: str  # absolute
    variation: ProceduralSource | None = None  # samples a camera, a time window and lighting

    def resolve(self) -> "FileSource":
        """Fix the variation's description, if any."""
        return replace(self, variation=self.variation and self.variation.resolve())

    def to_dict(self) -> dict[str, Any]:
        """Return the clip's `scene` attribute, which identifies the file by name and SHA-256."""
        scene: dict[str, Any] = {"file": Path(self.path).name, "sha256": compute_file_sha256(self.path)}
        if self.variation:
            description = self.variation.to_dict()
            scene |= {key: description[key] for key in ("seed", "frames", "assets", "version")}
            scene["factors"] = {name: description["factors"][name] for name in FILE_FACTORS}
        return scene


class ClipExtent(NamedTuple):
    """The size of a clip, for cost estimates and for splitting it into tasks."""

    pixels_per_view: int
    frame_count: int


@dataclass(frozen=True)
class ClipSpec:
    """Everything that determines a clip's contents. None defers a setting to the scene."""

    name: str
    source: ProceduralSource | FileSource
    split: Split
    gaps: tuple[int, ...]
    quality: Quality
    seed: int
    eyes: int
    size: tuple[int, int] | None  # width, height
    first_frame: int | None
    frames: int | None
    baseline: float | None = None  # metres
    passes: tuple[RenderPass, ...] = ("final",)  # sorted; the last is the clip's `rgb`
    version1_spec: "ClipSpec | None" = None  # what the same arguments selected in generator version 1

    @property
    def extent(self) -> ClipExtent | None:
        """Return the clip's size, or None if it depends on the scene file."""
        return ClipExtent(self.size[0] * self.size[1], self.frames) if self.size and self.frames else None

    @property
    def has_imported_materials(self) -> bool:
        """Return whether a pattern can slide over a surface. Procedural textures are fixed to their UVs."""
        return isinstance(self.source, FileSource) or bool(self.source.description.assets.models)

    def get_requested_settings(self) -> dict[str, Any]:
        """Return the clip's `requested` attribute. Resuming compares it, so its keys must not change."""
        return {
            "quality": self.quality,
            "seed": self.seed,
            "eyes": self.eyes,
            "size": self.size and list(self.size),
            "first_frame": self.first_frame,
            "frames": self.frames,
            "baseline": self.baseline,
            "split": self.split,
            **({} if self.passes == ("final",) else {"passes": list(self.passes)}),
        }
