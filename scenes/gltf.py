"""Discovery of the external files that a glTF or OBJ model references."""

import os
import re
from pathlib import Path
from urllib.parse import unquote

from longflow.io.gltf_document import read_gltf_document


def find_external_files(model_path: Path) -> list[str]:
    """Return the sorted paths of the existing files that `model_path` references.

    A malformed file gives an empty list; Blender reports the error when it imports the file.
    """
    if model_path.suffix.lower() == ".obj":
        return _find_obj_files(model_path)
    if model_path.suffix.lower() not in (".glb", ".gltf"):
        return []
    try:
        document = read_gltf_document(model_path)
        uris = [item.get("uri", "") for key in ("buffers", "images") for item in document.get(key, ())]
        paths = {
            os.path.normpath(model_path.parent / unquote(uri)) for uri in uris if not uri.startswith("data:")
        }
    except (ValueError, AttributeError, TypeError, RecursionError):
        return []
    return sorted(filter(os.path.isfile, paths))


def _find_obj_files(model_path: Path) -> list[str]:
    libraries = _find_referenced_files(model_path, rb"mtllib")
    textures = [
        path for library in libraries for path in _find_referenced_files(Path(library), rb"map_\w+|bump|norm")
    ]
    return sorted({*libraries, *textures})


def _find_referenced_files(path: Path, keyword_pattern: bytes) -> list[str]:
    """Return the files named by the matching statements, whose options may precede a name with spaces."""
    arguments = re.findall(rb"(?mi)^[ \t]*(?:%b)[ \t]+(.+?)\s*$" % keyword_pattern, path.read_bytes())
    word_lists = [os.fsdecode(argument).replace("\\", "/").split(" ") for argument in arguments]
    names = [" ".join(words[start:]) for words in word_lists for start in range(len(words))]
    return list(filter(os.path.isfile, (os.path.normpath(path.parent / name) for name in names)))
