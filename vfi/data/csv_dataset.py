"""Triplets of image files listed in a CSV manifest."""

from pathlib import Path

from longflow.io.csv_manifest import read_csv_manifest
from longflow.vfi.data.unlabelled_clip import ImageClip

COLUMNS = "first", "middle", "last"


def load_csv_clips(path: Path) -> list[ImageClip]:
    """Return one three-frame clip per row. Image paths are relative to the manifest's directory."""
    return [
        ImageClip(row["middle"], path.parent, [row[column] for column in COLUMNS])
        for row in read_csv_manifest(path, COLUMNS, "triplets")
    ]
