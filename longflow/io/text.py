"""Reading user-written text files."""

from pathlib import Path

from longflow.errors import LongflowError
from longflow.io.paths import StrPath


def read_text(path: StrPath, max_bytes: int) -> str:
    """Read UTF-8 text, with or without a byte order mark, and convert all line endings to line feeds."""
    if (byte_count := Path(path).stat().st_size) > max_bytes:
        raise LongflowError(
            f"{path} has {byte_count:,} bytes; expected at most {max_bytes:,}. Check the path."
        )
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise LongflowError(
            f"{path}, line {line_number}: the byte {error.object[error.start]:#x} is not UTF-8. Save the "
            "file again with the encoding UTF-8."
        ) from error
