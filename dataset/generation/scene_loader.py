"""Opening a clip's scene in Blender, from the original files or from a worker's copies under `root`."""

import os
from dataclasses import replace
from pathlib import Path

from longflow.dataset.generation.file_transfer import rebase_path
from longflow.dataset.schema import MAX_FRAMES
from longflow.errors import LongflowError
from longflow.images import check_image_size
from longflow.render.blender import BlenderProcess
from longflow.render.protocol import ALL_RESOURCES, RenderSettings, ResourceAllocation, SceneInfo
from longflow.scenes import write_bundle, write_variation
from longflow.scenes.assets import compute_file_digest
from longflow.scenes.clip_spec import ClipSpec, FileSource
from longflow.scenes.description import SceneDescription
from longflow.scenes.gltf import find_external_files


def prepare_scene(spec: ClipSpec, directory: Path, root: Path | None = None) -> RenderSettings:
    """Return Blender's settings for `spec`. A procedural scene is written to `directory` as a bundle."""
    is_clean = spec.passes == ("clean",)
    variation_path = None
    if isinstance(spec.source, FileSource):
        scene_path, baseline = rebase_path(spec.source.path, root), spec.baseline
        if spec.source.variation and spec.size:
            description, variation_path = spec.source.variation.description, str(directory / "variation")
            assets = description.assets.map_paths(lambda path: rebase_path(path, root))
            write_variation(replace(description, assets=assets), Path(variation_path), spec.size[0])
    else:
        assert spec.size
        description = spec.source.description
        if is_clean:
            description = remove_blur_and_atmosphere(description)
        assets = description.assets.map_paths(lambda path: rebase_path(path, root))
        scene_path, baseline = str(directory / "scene"), spec.baseline or description.baseline
        write_bundle(replace(description, assets=assets), scene_path, spec.size[0])
    return RenderSettings(
        source=scene_path,
        quality=spec.quality,
        seed=spec.seed,
        eyes=spec.eyes,
        size=spec.size,
        first_frame=spec.first_frame,
        frames=spec.frames,
        baseline=baseline,
        is_clean=is_clean,
        variation=variation_path,
        has_imported_materials=spec.has_imported_materials,
    )


def remove_blur_and_atmosphere(description: SceneDescription) -> SceneDescription:
    """Return the description of the clean pass, which has the same geometry and camera."""
    factors = replace(description.factors, fog=0, contrast=1, motion_blur=0, defocus=0)
    return replace(description, factors=factors)


def open_scene(
    blender: BlenderProcess,
    spec: ClipSpec,
    directory: Path,
    allocation: ResourceAllocation = ALL_RESOURCES,
    root: Path | None = None,
) -> SceneInfo:
    """Open the scene of `spec`, and validate its size. `directory` is created for its temporary files."""
    directory.mkdir()
    settings = prepare_scene(spec, directory, root)
    info = blender.open_scene(settings, directory, allocation, root)
    check_image_size(info["width"], info["height"], "the render")
    if not 1 <= info["frames"] <= MAX_FRAMES:
        raise LongflowError(
            f"The scene has {info['frames']:,} frames; expected 1 to {MAX_FRAMES:,}. Use --frames FIRST:LAST."
        )
    if settings.source.lower().endswith((".glb", ".gltf")):
        info["files"] = find_external_files(Path(settings.source))
    return info


def list_input_files(spec: ClipSpec, info: SceneInfo | None) -> list[str]:
    """List the files that a worker needs to render `spec`. A file source requires `info`."""
    if isinstance(spec.source, FileSource):
        assert info
        hdri_paths = spec.source.variation.description.assets.digests if spec.source.variation else ()
        return [spec.source.path, *info["files"], *info["baked"], *hdri_paths]
    assets = spec.source.description.assets
    return [*assets.digests, *(path for model in assets.models for path in find_external_files(Path(model)))]


def hash_external_files(spec: ClipSpec, info: SceneInfo, root: Path | None) -> dict[str, str]:
    """Return the digests of the files that a scene file references, by path relative to its directory."""
    if not isinstance(spec.source, FileSource):
        return {}  # the description holds the digests of its assets
    directory = Path(rebase_path(spec.source.path, root)).parent
    return {os.path.relpath(path, directory): compute_file_digest(path) for path in info["files"]}
