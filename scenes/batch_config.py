"""Batches of procedural clips: their names, seeds and splits."""

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from longflow.config import check_value, config_dataclass, from_dict, to_dict
from longflow.errors import LongflowError
from longflow.images import MAX_PIXELS
from longflow.scenes.assets import AssetDirectories
from longflow.scenes.clip_spec import ClipSpec, FileSource, ProceduralSource
from longflow.scenes.description import (
    CLIP_SEED_STRIDE,
    FAMILIES,
    SceneDescription,
    check_generator_version,
    is_family_script,
    is_scene_file,
    validate_clip_parameters,
)
from longflow.scenes.factors import SceneConfig
from longflow.scenes.family_script import load_family_script
from longflow.scenes.options import FILE_FACTORS, Quality, RenderPass, Split
from longflow.scenes.sampling import get_family_name

MAX_CLIPS = 100_000
MIN_SIDE, MAX_SIDE = 16, 16384
MAX_ASPECT_ERROR = 0.02
TEST_CLIP_PERIOD, FIRST_TEST_CLIP_INDEX = 8, 3
VERSION1_FAMILIES = FAMILIES[:6]


@config_dataclass
class BatchConfig:
    """Procedural clips with common settings. Its fields are the keys of a recipe."""

    families: tuple[str, ...] = FAMILIES
    """Names or .py files of families, or .blend and glTF files, assigned to the clips in rotation."""
    clips: Annotated[int, Field(ge=1, le=MAX_CLIPS)] = 1
    """Number of clips."""
    seed: Annotated[int, Field(lt=CLIP_SEED_STRIDE)] = 0
    """Seed of the scenes and of the render noise, 0 or more."""
    frames: int = 7
    """Frames per clip."""
    size: tuple[int, int] = (3840, 2160)
    """Width and height of each view in pixels."""
    eyes: Annotated[int, Field(ge=1, le=2)] = 2
    """1 for mono, 2 for stereo."""
    gaps: tuple[int, ...] = (1, 2, 3, 4, 5)
    """Frame distances to label. Those that are not less than `frames` are ignored."""
    quality: Quality = "standard"
    """Preset for samples, bounces and denoiser."""
    split: Split | None = None
    """Split of every clip. By default, one clip in eight is in the test split."""
    assets: AssetDirectories = field(default_factory=AssetDirectories)
    """Directories of textures, HDRIs and models."""
    scene: SceneConfig = field(default_factory=SceneConfig)
    """Values or ranges of the factors that each clip samples."""
    passes: Annotated[tuple[RenderPass, ...], Field(min_length=1)] = ("final",)
    """Images to store for each view: final, with blur and atmosphere, or clean, without them, or both."""

    def __post_init__(self) -> None:
        check_value("families", self.families, is_valid=self.families, expected="at least one family")
        for family in self.families:
            validate_clip_parameters(family, self.seed, self.frames)
        check_value(
            "size",
            self.size,
            is_valid=min(self.size) >= MIN_SIDE and max(self.size) <= MAX_SIDE,
            expected=f"{MIN_SIDE} to {MAX_SIDE} pixels on each side",
        )
        pixel_count = self.size[0] * self.size[1]
        check_value(
            "size", self.size, is_valid=pixel_count <= MAX_PIXELS, expected=f"at most {MAX_PIXELS:,} pixels"
        )
        check_value(
            "gaps",
            self.gaps,
            is_valid=0 < min(self.gaps, default=0) < self.frames,
            expected=f"all positive, with at least one below the {self.frames} frames",
        )

    def create_specs(self) -> list[ClipSpec]:
        """Return one spec per clip. Raising `clips` only appends; other seeds share no scene."""
        self.assets.validate()
        gaps = tuple(sorted({gap for gap in self.gaps if gap < self.frames}))
        families = [str(Path(name).resolve()) if is_family_script(name) else name for name in self.families]
        for script in filter(is_family_script, families):
            load_family_script(script)
        for path in filter(is_scene_file, families):
            self._check_scene_file(path)
        specs = [self._create_spec(index, gaps, families) for index in range(self.clips)]
        version1_families = VERSION1_FAMILIES if self.families == FAMILIES else self.families
        if self.scene != SceneConfig() or not set(version1_families) <= set(VERSION1_FAMILIES):
            return specs
        return [
            replace(spec, version1_spec=self._create_spec(index, gaps, version1_families))
            for index, spec in enumerate(specs)
        ]

    def _check_scene_file(self, path: str) -> None:
        if not Path(path).is_file():
            raise LongflowError(f"There is no file {path}.")
        keys = [
            f"scene.{name}"
            for name, value in to_dict(self.scene).items()
            if value and name not in FILE_FACTORS
        ]
        if not all(map(is_scene_file, self.families)):  # textures and models then go to the other families
            asset_keys = []
        else:
            asset_keys = [f"assets.{kind}" for kind in ("textures", "models") if getattr(self.assets, kind)]
        if keys or asset_keys:
            raise LongflowError(
                f"{', '.join(keys + asset_keys)} cannot be applied to the file {Path(path).name}; expected"
                f" only hdris and the factors {', '.join(FILE_FACTORS)}. Give the file its own [[batch]]"
            )

    def _create_source(self, family: str, seed: int) -> ProceduralSource | FileSource:
        source = ProceduralSource(
            family, seed, self.frames, self.size[0] / self.size[1], self.assets, self.scene
        )
        if not is_scene_file(family):
            return source
        # A symlink is not resolved, since the scene's other files are relative to the link.
        path = Path(family).parent.resolve() / Path(family).name
        return FileSource(str(path), replace(source, assets=self._hdri_assets))

    @cached_property
    def _hdri_assets(self) -> AssetDirectories:
        return AssetDirectories(hdris=self.assets.hdris)

    def _create_spec(self, index: int, gaps: tuple[int, ...], families: Sequence[str]) -> ClipSpec:
        family, seed = families[index % len(families)], self.seed + index * CLIP_SEED_STRIDE
        return ClipSpec(
            name=f"{get_family_name(family)}-{self.seed}-{index:04d}",
            source=self._create_source(family, seed),
            split=self.split or ("test" if _is_test_clip(index, len(families)) else "train"),
            gaps=gaps,
            quality=self.quality,
            seed=seed,
            eyes=self.eyes,
            size=self.size,
            first_frame=0,
            frames=self.frames,
            passes=tuple(sorted(set(self.passes))),
        )


def _is_test_clip(index: int, family_count: int) -> bool:
    """Select one clip per period, at an offset that varies: a fixed stride would skip some families."""
    period_index, offset = divmod(index, TEST_CLIP_PERIOD)
    cycle_length = min(family_count, TEST_CLIP_PERIOD)
    test_offset = FIRST_TEST_CLIP_INDEX + period_index * (1 - TEST_CLIP_PERIOD) % cycle_length
    return offset == (test_offset if test_offset < TEST_CLIP_PERIOD else test_offset - cycle_length)


def check_rebuildable(name: str, scene: Mapping[str, Any]) -> None:
    """Raise `LongflowError` unless the clip `name` can be rebuilt from its `scene` attribute."""
    try:
        check_generator_version(scene.get("version"))
    except LongflowError as error:
        raise LongflowError(f"{name}: {error}") from error
    assets = scene.get("assets")
    if isinstance(assets, Mapping) and assets.get("script"):  # a downloaded store must not execute code
        raise LongflowError(
            f"{name} was built by the script {Path(str(assets['script'])).name}, which is run only if you"
            " name it. Pass that file, or its recipe, with the original --seed and --clips."
        )
    family = scene.get("family")
    check_value(
        f"{name}: family", family, is_valid=family in FAMILIES, expected=f"one of {', '.join(FAMILIES)}"
    )


def restore_clip_spec(name: str, scene: Mapping[str, Any], settings: Mapping[str, Any]) -> ClipSpec:
    """Create a spec from a `scene` attribute. `settings` may set size, eyes, gaps, quality and split."""
    check_rebuildable(name, scene)
    description = from_dict(SceneDescription, scene, name)
    if fixed_keys := sorted(settings.keys() & {"clips", "seed", "frames", "assets", "scene"}):
        raise LongflowError(f"{name}: its description fixes {', '.join(fixed_keys)}; omit that to rebuild it")
    batch = from_dict(BatchConfig, {**settings, "frames": description.frames}, name)
    width, height = batch.size
    if abs(width / height / description.aspect - 1) > MAX_ASPECT_ERROR:
        raise LongflowError(
            f"{name}: size is {width}x{height}; expected an aspect ratio of {description.aspect:.2f},"
            f" as in {width}x{round(width / description.aspect)}"
        )
    (spec,) = batch.create_specs()
    source = ProceduralSource.from_description(description)
    return replace(spec, name=name, seed=description.seed, source=source, version1_spec=None)
