"""Selection and verification of user-supplied textures, HDRIs and models."""

import hashlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError

ASSET_SUFFIXES = {
    "textures": (".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"),
    "hdris": (".exr", ".hdr"),
    "models": (".fbx", ".glb", ".gltf", ".obj", ".usd", ".usda", ".usdc", ".usdz"),
}
HDRI_PROBABILITY = 0.6  # for outdoor clips
MAX_TEXTURE_COUNT, MAX_MODEL_COUNT = 8, 3  # per clip


@dataclass(frozen=True)
class Assets:
    """Absolute paths of the asset files that one clip uses. The field names are stored keys."""

    textures: tuple[str, ...] = ()
    hdri: str | None = None
    models: tuple[str, ...] = ()
    digests: dict[str, str] = field(default_factory=dict)  # keyed by path
    script: str | None = None  # the Python file of a user's family

    def verify_digests(self) -> None:
        """Raise `LongflowError` unless every file exists and has its recorded digest.

        An untrusted description can therefore reference only files whose content its author knows. For
        the same reason, the error omits the computed digest.
        """
        for path in filter(None, (*self.textures, self.hdri, *self.models, self.script)):
            expected_digest = self.digests.get(path)
            if not Path(path).is_file() or compute_file_digest(path) != expected_digest:
                raise LongflowError(
                    f"asset {path} is missing or has changed; expected a file with digest "
                    f"{expected_digest}. Restore the original file to rebuild the clip"
                )

    def map_paths(self, map_path: Callable[[str], str]) -> "Assets":
        """Return a copy with `map_path` applied to every path."""
        return Assets(
            tuple(map(map_path, self.textures)),
            self.hdri and map_path(self.hdri),
            tuple(map(map_path, self.models)),
            {map_path(path): digest for path, digest in self.digests.items()},
            self.script and map_path(self.script),
        )


@dataclass(frozen=True)
class AssetDirectories:
    """Directories that are searched recursively for assets. The field names are recipe keys."""

    textures: str | None = None
    """Directory of images for the families' materials."""
    hdris: str | None = None
    """Directory of equirectangular .hdr or .exr skies."""
    models: str | None = None
    """Directory of models that fly through the view."""

    def validate(self) -> None:
        """Raise `LongflowError` if a directory is missing or contains no file of its asset type."""
        _ = self._paths_by_type

    @cached_property
    def _paths_by_type(self) -> list[list[str]]:
        return [
            _list_asset_files(asset_type, directory) if (directory := getattr(self, asset_type)) else []
            for asset_type in ASSET_SUFFIXES
        ]

    def sample_assets(self, seed: str, allow_hdri: bool, script: str | None = None) -> Assets:
        """Sample the asset files of one clip, and record their digests and that of the family's `script`."""
        textures, hdris, models = self._paths_by_type
        texture_rng, hdri_rng, model_rng = (random.Random(f"{seed} {kind}") for kind in ASSET_SUFFIXES)
        textures = texture_rng.sample(textures, min(len(textures), MAX_TEXTURE_COUNT))
        use_hdri = hdris and allow_hdri and hdri_rng.random() < HDRI_PROBABILITY
        hdri = hdri_rng.choice(hdris) if use_hdri else None
        models = model_rng.sample(models, min(len(models), MAX_MODEL_COUNT))
        digests = {path: compute_file_digest(path) for path in (*textures, hdri, *models, script) if path}
        return Assets(tuple(textures), hdri, tuple(models), digests, script)

    def matches_record(self, record: Mapping[str, Any]) -> bool:
        """Return whether a clip's stored `assets` can have been sampled from these directories."""
        textures, hdris, models = self._paths_by_type
        paths = [*textures, *hdris, *models]
        return (
            bool(record.get("textures")) == bool(textures)
            and bool(record.get("models")) == bool(models)
            and all(
                any(path.endswith(Path(name).name) and compute_file_digest(path) == digest for path in paths)
                for name, digest in record.get("digests", {}).items()
            )
        )


def _list_asset_files(asset_type: str, directory: str) -> list[str]:
    root, suffixes = Path(directory).expanduser().resolve(), ASSET_SUFFIXES[asset_type]
    if not root.is_dir():
        raise LongflowError(
            f"assets.{asset_type}: {root} is not a directory; expected the directory that contains the files"
        )
    paths = sorted(
        str(path)
        for path in root.rglob("*")
        if path.suffix.lower() in suffixes and not path.name.startswith(".") and path.is_file()
    )
    if not paths:
        raise LongflowError(
            f"assets.{asset_type}: {root} contains no {', '.join(suffixes)} file; expected at least one"
        )
    return paths


def compute_file_digest(path: str) -> str:
    """Return the first 16 hex digits of the file's SHA-256, cached until the file's ctime changes."""
    return compute_file_sha256(path)[:16]


def compute_file_sha256(path: str) -> str:
    """Return the file's SHA-256 in hex, cached until the file's ctime changes."""
    return _compute_cached_digest(path, Path(path).stat().st_ctime_ns)


@cache
def _compute_cached_digest(path: str, _ctime_ns: int) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
