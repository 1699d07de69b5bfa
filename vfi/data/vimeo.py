"""The Vimeo90K triplet and septuplet datasets."""

from collections.abc import Sequence
from pathlib import Path

from longflow.errors import LongflowError
from longflow.vfi.data.unlabelled_clip import ImageClip

_FRAME_COUNT_BY_PREFIX = {"tri": 3, "sep": 7}


def load_vimeo_splits(root: Path) -> Sequence[list[ImageClip]] | None:
    """Return the training clips and the test clips, or None if `root` has neither list file."""
    for prefix, frame_count in _FRAME_COUNT_BY_PREFIX.items():
        list_paths = root / f"{prefix}_trainlist.txt", root / f"{prefix}_testlist.txt"
        if any(path.exists() for path in list_paths):
            filenames = [f"im{index + 1}.png" for index in range(frame_count)]
            return [
                [ImageClip(name, root / "sequences" / name, filenames) for name in _read_sequence_names(path)]
                for path in list_paths
            ]
    return None


def _read_sequence_names(list_path: Path) -> list[str]:
    names = list_path.read_text(encoding="utf-8-sig", errors="replace").split() if list_path.exists() else []
    # Checked up front, so that training does not fail hours later.
    for name in names:
        if not (directory := list_path.parent / "sequences" / name).is_dir():
            raise LongflowError(
                f"{list_path} lists {name}, but {directory} is missing; extract it, or remove that line."
            )
    return names
