"""Asset references in a stored scene description. They hold a digest and a file name, never a local path.

To rebuild a clip, its assets are found in the given directories or in this user's index of rendered assets.
"""

import glob
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePath
from typing import Any

from platformdirs import user_state_path

from longflow.config import from_dict, to_dict
from longflow.errors import LongflowError
from longflow.io.atomic import write_atomically
from longflow.scenes.assets import AssetDirectories, Assets, compute_file_digest


def strip_asset_paths(scene: Any) -> Any:
    """Return the `scene` attribute with each asset path replaced by "DIGEST/name". It is idempotent."""
    if not (assets := _parse_assets(scene)):
        return scene
    stripped = assets.map_paths(lambda path: f"{assets.digests.get(path)}/{PurePath(path).name}")
    return {**scene, "assets": to_dict(stripped)}


def index_asset_paths(scene: Mapping[str, Any]) -> None:
    """Record the local paths of the assets of `scene` in the user's index, outside the store."""
    assets = _parse_assets(scene) or Assets()
    with suppress(OSError):  # rendering does not need the index, and a home directory may be read-only
        for path, digest in assets.digests.items():
            if _read_indexed_path(digest) != path:
                with write_atomically(_get_index_path(digest)) as partial_path:
                    partial_path.write_bytes(os.fsencode(path))


def locate_assets(scene: Mapping[str, Any], directories: AssetDirectories) -> Mapping[str, Any]:
    """Return the stored `scene` attribute with local asset paths. Raise LongflowError for a missing asset."""
    if not (assets := _parse_assets(scene)):
        return scene

    def locate_asset(reference: str) -> str:
        digest = assets.digests.get(reference, "")
        for path in _iter_candidate_paths(reference, digest, directories):
            if Path(path).is_file() and compute_file_digest(path) == digest:
                return path
        raise LongflowError(
            f"asset {PurePath(reference).name} is missing or has changed; expected a file with digest"
            f" {digest}. Pass the directory that contains it with --textures, --hdris or --models."
        )

    return {**scene, "assets": to_dict(assets.map_paths(cache(locate_asset)))}


def _parse_assets(scene: Any) -> Assets | None:
    has_assets = isinstance(scene, Mapping) and "assets" in scene
    return from_dict(Assets, scene["assets"], "scene.assets") if has_assets else None


def _iter_candidate_paths(reference: str, digest: str, directories: AssetDirectories) -> Iterator[str]:
    for directory in filter(None, to_dict(directories).values()):
        root = Path(directory).expanduser().resolve()
        yield from map(str, sorted(root.rglob(glob.escape(PurePath(reference).name))))
    if digest.isalnum() and (indexed_path := _read_indexed_path(digest)):
        yield indexed_path
    if Path(reference).is_absolute():  # as in stores of longflow 0.1
        yield reference


def _get_index_path(digest: str) -> Path:
    return user_state_path("longflow") / "assets" / digest


def _read_indexed_path(digest: str) -> str | None:
    with suppress(OSError):
        return os.fsdecode(_get_index_path(digest).read_bytes())
    return None
