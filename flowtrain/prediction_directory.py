"""The lock and the resume record of a directory of predictions."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from longflow.errors import LongflowError
from longflow.io.locking import lock_directory
from longflow.io.resume import check_resume_settings, read_resume_record, write_resume_record

log = logging.getLogger(__name__)

RECORD_FILENAME = ".prediction.json"
LOCK_FILENAME = ".prediction.lock"


@contextmanager
def open_prediction_directory(
    directory: Path, settings: Mapping[str, Any], overwrite: bool
) -> Iterator[bool]:
    """Lock `directory` and record `settings`. Yield whether it holds outputs of the same job to resume.

    Unless `overwrite` is set, a directory with other files or other recorded settings is rejected.
    """
    record_path, remedy = directory / RECORD_FILENAME, "Choose another -o, or add --overwrite."
    with lock_directory(directory, filename=LOCK_FILENAME):
        if all(entry.name.startswith(".") for entry in directory.iterdir()):
            write_resume_record(record_path, settings)
            yield False
        elif overwrite:
            # Old and new outputs are mixed until the job ends, so an interrupted job must not be resumable.
            record_path.unlink(missing_ok=True)
            yield False
            write_resume_record(record_path, settings)
        elif not record_path.exists():
            raise LongflowError(f"Output directory {directory} contains other files. {remedy}")
        else:
            subject = f"Output directory {directory}"
            check_resume_settings(read_resume_record(record_path), settings, subject=subject, remedy=remedy)
            log.info("Resuming in %s.", directory)
            yield True
