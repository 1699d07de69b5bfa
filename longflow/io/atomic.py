"""Atomic file replacement. Blender imports this module: standard library only."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from longflow.io.paths import StrPath


def get_partial_path(final_path: Path) -> Path:
    """Return the hidden sibling, with the same suffix, that holds `final_path` while it is written."""
    return final_path.with_name(f".{final_path.stem}.partial{final_path.suffix}")


@contextmanager
def write_atomically(path: StrPath) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds, and deleted otherwise."""
    final_path = Path(path)
    final_path.parent.mkdir(parents=True, exist_ok=True)
    partial_path = get_partial_path(final_path)
    partial_path.unlink(missing_ok=True)  # a stale one could be a symbolic link to another file
    try:
        yield partial_path
        partial_path.replace(final_path)
    finally:
        partial_path.unlink(missing_ok=True)
