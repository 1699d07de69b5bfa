"""CSV manifests, in which each row names the files of one sample, such as two images and their flow."""

import csv
import io
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path

from longflow.errors import LongflowError
from longflow.io.frame_names import DirectoryLister, find_unicode_path, list_by_normal_form
from longflow.io.text import read_text

DELIMITERS = ",;\t|"
MAX_BYTES = 2**26
MAX_HEADER_LINE = 20
MAX_HEADER_LENGTH = 10_000


def read_csv_manifest(path: Path, columns: Sequence[str], unit: str) -> list[dict[str, str]]:
    """Return the rows, keyed by lower-case column name.

    Cells of `columns` must be files, relative to the manifest's directory. `unit` is the plural noun for a
    row in error messages, such as "pairs".
    """
    lines = io.StringIO(read_text(path, MAX_BYTES)).readlines()
    header_line, delimiter, column_names = _find_header(lines, columns, path)
    reader = csv.reader(lines[header_line:], delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line_number = [], header_line + 1
    find_file = cache(partial(_find_file, path.parent, list_directory=cache(list_by_normal_form)))
    try:
        for cells in reader:
            row = dict(zip(column_names, map(str.strip, cells), strict=False))
            filenames = {column: row.get(column, "").replace("\\", "/") for column in columns}
            is_comment = cells and cells[0].startswith("#") and not find_file(cells[0])
            if any(filenames.values()) and not is_comment:
                for column, filename in filenames.items():
                    if (stored_filename := find_file(filename)) is None:
                        raise LongflowError(
                            f"{path}, line {line_number}: {column} is {filename!r}, which is not a file in "
                            f"{path.parent.resolve()}. Correct it, or delete that line."
                        )
                    row[column] = stored_filename
                rows.append(row)
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise LongflowError(f"{path}, line {line_number}: {error}. Check its quotation marks.") from error
    if not rows:
        raise LongflowError(f"{path} lists no {unit}; add rows under {', '.join(columns)}.")
    return rows


def _find_file(root: Path, filename: str, list_directory: DirectoryLister) -> str | None:
    """Return `filename` as it is spelled under `root`, or None if it is no file."""
    if (root / filename).is_file():
        return filename
    path = find_unicode_path(root / filename, list_directory)
    return Path(*path.parts[-len(Path(filename).parts) :]).as_posix() if path.is_file() else None


def _find_header(lines: list[str], columns: Sequence[str], path: Path) -> tuple[int, str, list[str]]:
    """Return the header's line number, delimiter and column names. Title lines may precede the header."""
    for line_number, line in enumerate(lines[:MAX_HEADER_LINE], 1):
        for delimiter in DELIMITERS:
            cells = next(csv.reader([line[:MAX_HEADER_LENGTH]], delimiter=delimiter, skipinitialspace=True))
            column_names = [cell.strip().casefold() for cell in cells]
            if all(column_names.count(column) == 1 for column in columns):
                return line_number, delimiter, column_names
    raise LongflowError(
        f"{path} has no header that names each of the columns {', '.join(columns)} once; start it with "
        f"the line {','.join(columns)}"
    )
