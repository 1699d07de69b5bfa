"""List the external files of a .blend file, and remap their paths to copies."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import bpy

CACHE_SUFFIXES = {".blob", ".bphys", ".exr", ".gz", ".json", ".npz", ".raw", ".uni", ".vdb"}
CACHE_GLOBS = ("*", "*/*", "*/*/*")  # the depth is bounded because a scene may specify any directory
_SEQUENCE_NUMBER = re.compile(r"<UDIM>|<UVTILE>|u\d+_v\d+|\d+")

PathProperty = tuple[Any, str]  # a Blender struct, and the name of its attribute that holds a path


def list_used_files() -> list[str]:
    """Return the paths of textures, libraries, fonts, volumes and mesh caches, with all tiles and frames."""
    owners = [*_list_libraries(), *_list_file_owners()]
    return sorted({str(path) for owner in owners for path in _find_existing_files(owner)})


def list_missing_files() -> list[str]:
    """Return the unresolved paths of the missing files, which Blender would silently ignore."""
    owners = [*_list_libraries(), *_list_file_owners()]
    return [owner.filepath for owner in owners if not _find_existing_files(owner)]


def list_cache_files() -> list[str]:
    """Return the paths of the simulation caches that are baked to disk."""
    blend_paths = [Path(bpy.data.filepath)]
    blend_paths += [_resolve_path(library, "filepath") for library in _list_libraries()]
    directories = [path.parent / f"blendcache_{path.stem}" for path in blend_paths]
    directories += [_resolve_path(*path_property) for path_property in _iter_cache_directories()]
    paths = (path for directory in directories for pattern in CACHE_GLOBS for path in directory.glob(pattern))
    return sorted({str(path) for path in paths if path.suffix in CACHE_SUFFIXES and path.is_file()})


def remap_paths(root: str) -> None:
    """Prefix absolute paths with `root`, which mirrors the file tree. Relative paths need no change."""

    def remap_path(owner: Any, attribute: str) -> bool:
        path = getattr(owner, attribute)
        if is_outside_root := not path.startswith(("//", root)):
            setattr(owner, attribute, f"{root}/{path.lstrip('/')}")
        return is_outside_root

    # Reloading a library may add the libraries that it links.
    while remapped := [library for library in _list_libraries() if remap_path(library, "filepath")]:
        for library in remapped:
            if _find_existing_files(library):
                library.reload()
    for path_property in [
        *((owner, "filepath") for owner in _list_file_owners()),
        *_iter_cache_directories(),
    ]:
        remap_path(*path_property)


def _find_existing_files(owner: Any) -> list[Path]:
    path = _resolve_path(owner, "filepath")
    paths = [path]
    if getattr(owner, "source", "") in ("SEQUENCE", "TILED") or getattr(owner, "is_sequence", False):
        template = _SEQUENCE_NUMBER.sub("#", path.name)
        with suppress(OSError):  # for example, a directory without read permission
            siblings = path.parent.iterdir()
            paths = [sibling for sibling in siblings if _SEQUENCE_NUMBER.sub("#", sibling.name) == template]
    return list(filter(os.path.isfile, paths))  # unlike `Path.is_file`, it never raises


def _resolve_path(owner: Any, attribute: str) -> Path:
    library = None if isinstance(owner, bpy.types.Library) else owner.id_data.library
    return Path(os.path.normpath(bpy.path.abspath(getattr(owner, attribute), library=library)))


def _list_libraries() -> list[Any]:
    return [library for library in bpy.data.libraries if not library.packed_file]


def _list_file_owners() -> list[Any]:
    """Return the structs, except libraries, that read the file at their `filepath`."""
    data = bpy.data
    images = [image for image in data.images if image.source not in ("GENERATED", "VIEWER")]
    datablocks = [*images, *data.movieclips, *data.fonts, *data.volumes, *data.cache_files]
    trees = [*data.node_groups, *(owner.node_tree for owner in (*data.lights, *data.materials))]
    nodes = [node for tree in trees if tree for node in tree.nodes]
    owners = [
        *(block for block in datablocks if block.users and not getattr(block, "packed_file", None)),
        *(node for node in nodes if node.type == "TEX_IES" and node.mode == "EXTERNAL"),
        *(modifier for modifier in _iter_modifiers() if modifier.type == "MESH_CACHE"),
    ]
    return [owner for owner in owners if owner.filepath not in ("", "<builtin>")]


def _iter_cache_directories() -> Iterator[PathProperty]:
    """Yield the non-empty properties that specify the cache directory of a simulation."""
    for modifier in _iter_modifiers():
        properties = [
            (modifier, "bake_directory"),
            (modifier if modifier.type == "OCEAN" else None, "filepath"),
            (getattr(modifier, "domain_settings", None), "cache_directory"),
        ]
        properties += [(bake, "directory") for bake in getattr(modifier, "bakes", ())]
        systems = modifier, getattr(modifier, "particle_system", None)
        properties += [(getattr(system, "point_cache", None), "filepath") for system in systems]
        yield from ((owner, attribute) for owner, attribute in properties if getattr(owner, attribute, ""))


def _iter_modifiers() -> Iterator[Any]:
    return (modifier for obj in bpy.data.objects for modifier in obj.modifiers)
