"""Protection of existing files against being overwritten."""

from collections.abc import Iterable
from pathlib import Path

from longflow.errors import LongflowError


def check_output_paths(paths: Iterable[Path], inputs: Iterable[Path], overwrite: bool) -> None:
    """Raise if replacing an output path would replace an input, or if it exists and `overwrite` is false.

    An output directory stands for itself and its entries. Files are compared by identity, so a link to an
    input counts as that input.
    """
    existing_paths = list(filter(Path.exists, paths))
    if not existing_paths:
        return
    inputs_by_id = {_get_file_id(path): path for path in filter(Path.exists, inputs)}
    for output_path in existing_paths:
        entries = output_path.iterdir() if output_path.is_dir() else ()
        for path in filter(Path.exists, [output_path, *entries]):
            if input_path := inputs_by_id.get(_get_file_id(path)):
                alias = "" if path == input_path else f", as {input_path}"
                raise LongflowError(f"{path} is one of the inputs{alias}; choose another -o.")
        if not overwrite:
            raise LongflowError(f"{output_path} exists; choose another -o, or add --overwrite.")


def _get_file_id(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino
