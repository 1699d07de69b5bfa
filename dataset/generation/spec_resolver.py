"""Resolution of the arguments of `longflow render` into one ClipSpec per clip."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, PositiveInt

from longflow.config import config_dataclass, from_dict, to_dict
from longflow.dataset.generation.asset_paths import locate_assets
from longflow.dataset.store.reader import open_store
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.scenes import FAMILIES, AssetDirectories
from longflow.scenes.batch_config import BatchConfig, check_rebuildable, restore_clip_spec
from longflow.scenes.clip_spec import ClipSpec, FileSource
from longflow.scenes.description import is_family_script, is_scene_file
from longflow.scenes.factors import SceneConfig
from longflow.scenes.options import Quality, RenderPass, Split
from longflow.scenes.recipe_loader import BUILTIN_RECIPES, load_recipe

_ERROR_ORIGIN = "Options"

Scenes = StrPath | Sequence[StrPath]


@config_dataclass
class RenderOptions:
    """The keyword options of `render`. None defers to the recipe or the scene file, then to the default."""

    clips: int | None = None
    """Number of clips, divided among the families."""
    seed: int | None = None
    """Seed of the scenes and of the render noise."""
    size: tuple[int, int] | None = None
    """Width and height of each view in pixels."""
    first_frame: int | None = None
    """Scene frame at which the clip starts."""
    frames: PositiveInt | None = None
    """Number of frames."""
    gaps: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] | None = None
    """Frame distances to label."""
    eyes: int | None = None
    """1 for mono, 2 for stereo."""
    baseline: Annotated[float, Field(gt=0, lt=1e6)] | None = None
    """Stereo baseline in metres."""
    quality: Quality | None = None
    """Preset for samples, bounces and denoiser."""
    split: Split | None = None
    """Split of every clip."""
    assets: AssetDirectories = field(default_factory=AssetDirectories)
    """Directories of textures, HDRIs and models for procedural scenes."""
    scene: SceneConfig = field(default_factory=SceneConfig)
    """Values or ranges of the factors of procedural scenes, as in a recipe's `[scene]` table."""
    passes: tuple[RenderPass, ...] | None = None
    """Images to store for each view: final, with blur and atmosphere, or clean, without them, or both."""

    @classmethod
    def from_keywords(cls, **keywords: Any) -> "RenderOptions":
        """Validate a caller's keywords, with a suggestion for a misspelt one."""
        return from_dict(cls, keywords, _ERROR_ORIGIN)

    def to_batch_overrides(self) -> dict[str, Any]:
        """Return the options that are set, as keys of BatchConfig."""
        overrides = to_dict(self)
        del overrides["first_frame"], overrides["baseline"]
        for table in ("assets", "scene"):
            overrides[table] = {key: value for key, value in overrides[table].items() if value} or None
        if self.first_frame and self.frames:  # a procedural scene always starts at frame 0
            overrides["frames"] = self.first_frame + self.frames
        return {key: value for key, value in overrides.items() if value is not None}


def resolve_clip_specs(scenes: Scenes, options: RenderOptions) -> list[ClipSpec]:
    """Resolve families, recipes, scene files and clip directories. The families share `options.clips`."""
    names = [str(scenes)] if isinstance(scenes, str | os.PathLike) else list(map(str, scenes))
    # A file is rendered as it is, unless the options ask for variations of it.
    vary_files = (options.clips or 1) > 1 or options.scene != SceneConfig()
    families = [
        name
        for name in names
        if name in FAMILIES or is_family_script(name) or (vary_files and is_scene_file(name))
    ]
    specs = [spec for name in names if name not in families for spec in _resolve_scene(name, options)]
    if families or not names:
        defaults = {"families": families or FAMILIES, "clips": max(len(families), 1)}
        batch = from_dict(BatchConfig, defaults | options.to_batch_overrides(), _ERROR_ORIGIN)
        specs += [
            _apply_options(spec, options.first_frame, options.baseline) for spec in batch.create_specs()
        ]
    if options.assets != AssetDirectories() and all(
        isinstance(spec.source, FileSource) and not spec.source.variation for spec in specs
    ):
        raise LongflowError(
            "--textures, --hdris and --models are for families and recipes, not for files."
            " With --clips 2 or more, a file takes --hdris."
        )
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            raise LongflowError(f"{count} scenes have the clip name {name}. Rename a file, or change a seed.")
    return specs


def _resolve_scene(name: str, options: RenderOptions) -> list[ClipSpec]:
    if is_scene_file(name):
        return [_resolve_scene_file(Path(name), options)]
    if name.lower().endswith(".toml") or name in BUILTIN_RECIPES:
        specs = load_recipe(name, options.to_batch_overrides())
        return [_apply_options(spec, options.first_frame, options.baseline) for spec in specs]
    if (Path(name) / "rgb").is_dir():
        return [_resolve_stored_clip(Path(name).resolve(), options)]
    if Path(name).is_dir():
        hint = "Pass the scene files in it. If it is the output directory, put --out before it."
    elif Path(name).is_file():
        hint = "Import it into Blender and save a .blend. If it is a recipe, its name must end in .toml."
    else:
        hint = (
            f"Expected a family ({', '.join(FAMILIES)} or a .py file), a recipe"
            f" ({', '.join(BUILTIN_RECIPES)} or a .toml file), a .blend, .glb or .gltf file, or a clip"
            " directory."
        )
    raise LongflowError(f"{name!r} is not a scene. {hint}")


def _apply_options(spec: ClipSpec, first_frame: int | None, baseline: float | None) -> ClipSpec:
    """Apply the two options that a BatchConfig does not have to a procedural `spec`."""
    assert spec.frames
    first_frame = first_frame or 0
    if first_frame < 0:
        raise LongflowError(f"first_frame is {first_frame}; expected 0 or more for a procedural scene.")
    return replace(spec, first_frame=first_frame, frames=spec.frames - first_frame, baseline=baseline)


def _resolve_stored_clip(directory: Path, options: RenderOptions) -> ClipSpec:
    """Return the spec of a stored clip's scene, with the stored settings unless `options` override them."""
    clip = open_store(directory.parent).get(directory.name)
    if clip is None or "family" not in clip.attributes.get("scene", {}):
        raise LongflowError(
            f"{directory} is not a finished clip of a procedural scene. If it was rendered from a file, pass"
            " that file."
        )
    check_rebuildable(clip.name, clip.attributes["scene"])  # before its assets are searched for
    requested = clip.attributes["requested"]
    settings = {key: requested[key] for key in ("size", "eyes", "quality", "split")}
    settings |= {"gaps": clip.gaps or (1,), "passes": clip.passes, **options.to_batch_overrides()}
    settings.pop("assets", None)
    spec = restore_clip_spec(clip.name, locate_assets(clip.attributes["scene"], options.assets), settings)
    # RenderOptions validates the stored values.
    options = RenderOptions(
        first_frame=requested["first_frame"], baseline=options.baseline or requested["baseline"]
    )
    return _apply_options(spec, options.first_frame, options.baseline)


def _resolve_scene_file(path: Path, options: RenderOptions) -> ClipSpec:
    if not path.is_file():
        raise LongflowError(f"There is no file {path}.")
    # A file may have a single frame, so BatchConfig's limits on frames and gaps do not apply.
    overrides = {
        key: value for key, value in options.to_batch_overrides().items() if key not in ("frames", "gaps")
    }
    batch = from_dict(BatchConfig, overrides, _ERROR_ORIGIN)
    name = re.sub(r"^[._]+|\.json$", "", path.stem) or "scene"  # Zarr and the store reserve such names
    return ClipSpec(
        name=name if options.first_frame is None else f"{name}-{options.first_frame}",
        # A symlink is not resolved, since the scene's other files are relative to the link.
        source=FileSource(str(path.parent.resolve() / path.name)),
        split=options.split or "train",
        gaps=options.gaps or batch.gaps,
        quality=batch.quality,
        seed=batch.seed,
        eyes=batch.eyes,
        size=options.size,
        first_frame=options.first_frame,
        frames=options.frames,
        baseline=options.baseline,
        passes=tuple(sorted(set(batch.passes))),
    )
