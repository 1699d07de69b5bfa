"""Recognition of the clips that generator version 1 rendered, so that rerunning their command keeps them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from longflow.scenes.clip_spec import ClipSpec, ProceduralSource
from longflow.scenes.description import CLIP_SEED_STRIDE, GENERATOR_VERSION


def is_outdated_scene(scene: Mapping[str, Any]) -> bool:
    """Return whether the `scene` attribute is procedural and from another version of the generator."""
    return "family" in scene and scene.get("version") != GENERATOR_VERSION


def adopt_version1_clips(
    specs: Sequence[ClipSpec], find_scene: Callable[[str], Mapping[str, Any] | None]
) -> list[ClipSpec]:
    """Return `specs`, changed to match the finished clips that the same command rendered with version 1.

    `find_scene` returns the `scene` attribute of a finished clip by name. A batch that has such a clip
    keeps the family rotation of version 1, which determines its clip names and splits.
    """
    stored_specs = [_match_stored_clip(spec.version1_spec, find_scene) for spec in specs]
    batch_seeds = {spec.seed % CLIP_SEED_STRIDE for spec in stored_specs if spec}
    adopted_specs = []
    for spec, stored_spec in zip(specs, stored_specs, strict=True):
        if spec.version1_spec and spec.seed % CLIP_SEED_STRIDE in batch_seeds:
            version1_spec = stored_spec or spec.version1_spec
            spec = replace(
                spec, name=version1_spec.name, split=version1_spec.split, source=version1_spec.source
            )
        adopted_specs.append(spec)
    return adopted_specs


def _match_stored_clip(
    spec: ClipSpec | None, find_scene: Callable[[str], Mapping[str, Any] | None]
) -> ClipSpec | None:
    """Return `spec` with the stored clip's scene, if version 1 sampled that from the same arguments."""
    if not (spec and isinstance(source := spec.source, ProceduralSource)):
        return None
    scene = find_scene(spec.name)
    if not scene or scene.get("version") != 1:
        return None
    if any(scene.get(key) != getattr(source, key) for key in ("family", "seed", "frames", "aspect")):
        return None
    if not source.assets.matches_record(scene.get("assets", {})):
        return None
    return replace(spec, source=replace(source, stored_scene=scene))
