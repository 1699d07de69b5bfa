"""Read the JSON document of a .gltf or .glb file."""

import json
from pathlib import Path
from typing import Any

GLB_MAGIC = b"glTF"
GLB_HEADER_BYTES = 20  # the file header, then the length and type of the JSON chunk


def read_gltf_document(path: Path) -> Any:
    """Return the parsed JSON of the file at `path`, unvalidated. Raise ValueError if it is malformed."""
    with path.open("rb") as file:
        header = file.read(GLB_HEADER_BYTES)
        if not header.startswith(GLB_MAGIC):
            return json.loads(header + file.read())
        return json.loads(file.read(min(int.from_bytes(header[12:16], "little"), path.stat().st_size)))
