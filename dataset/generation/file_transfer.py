"""Transfer of input files to cluster workers through the store, which every worker can access."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from longflow.dataset.backends.locations import Location, write_file
from longflow.io.atomic import write_atomically
from longflow.scenes.assets import compute_file_digest

UPLOAD_DIRECTORY = ".inputs"
BLOCK_BYTES = 2**26


@dataclass(frozen=True)
class UploadedFile:
    """A file stored in UPLOAD_DIRECTORY as the blocks `{digest}-{index}`."""

    digest: str
    block_count: int


class FileUploader:
    """Uploads files to a store, once per distinct content."""

    def __init__(self, store_path: Location) -> None:
        self._directory = store_path / UPLOAD_DIRECTORY
        self._uploads_by_digest: dict[str, UploadedFile] = {}

    def upload_files(self, paths: Iterable[str]) -> dict[str, UploadedFile]:
        """Upload `paths`, and return their records by path."""
        return {path: self._upload_file(path) for path in paths}

    def _upload_file(self, path: str) -> UploadedFile:
        if (digest := compute_file_digest(path)) not in self._uploads_by_digest:
            block_count = 0
            with Path(path).open("rb") as file:
                for block in iter(partial(file.read, BLOCK_BYTES), b""):
                    write_file(self._directory / f"{digest}-{block_count}", block)
                    block_count += 1
            self._uploads_by_digest[digest] = UploadedFile(digest, block_count)
        return self._uploads_by_digest[digest]


def rebase_path(path: str, root: Path | None) -> str:
    """Return the absolute `path` under `root`, if any. Mirroring the whole tree preserves relative paths."""
    return str(root.joinpath(*Path(os.path.normpath(path)).parts[1:])) if root else path


def download_files(uploads: Mapping[str, UploadedFile], store_path: Location, root: Path) -> None:
    """Copy the `uploads` that `root` does not have yet from the store."""
    for path, upload in uploads.items():
        if not (destination := Path(rebase_path(path, root))).exists():
            with write_atomically(destination) as partial_path, partial_path.open("wb") as file:
                for index in range(upload.block_count):
                    file.write((store_path / UPLOAD_DIRECTORY / f"{upload.digest}-{index}").read_bytes())
