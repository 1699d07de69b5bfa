"""The hidden directory beside an output, which holds a job's results until they are complete.

job.json    format version, and every setting that affects the frames
done/       finished frames, or segments of encoded video
"""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from longflow.io.locking import lock_directory
from longflow.io.resume import check_resume_settings, diff_settings, read_resume_record, write_resume_record

FORMAT_VERSION = 1
_LOCK_FILENAME = "lock"


@contextmanager
def open_work_directory(
    output_path: Path, settings: Mapping[str, Any], overwrite: bool, is_resumable: bool = True
) -> Iterator[Path]:
    """Lock the work directory and yield `done`, with the results of an earlier run of the same job.

    After a failure the directory is kept only if it contains results and the job `is_resumable`.
    """
    directory = output_path.with_name(f".{output_path.name}.unfinished")
    results_directory = directory / "done"
    settings = {"format version": FORMAT_VERSION, **settings, "single use": None if is_resumable else True}
    lock_message = f"Another job is writing {output_path}; wait for it, or choose another -o."
    try:
        with lock_directory(directory, filename=_LOCK_FILENAME, message=lock_message):
            _prepare_results(results_directory, settings, overwrite)
            is_finished = False
            try:
                yield results_directory
                is_finished = True
            finally:
                if is_finished or not is_resumable or not _has_results(results_directory):
                    _remove_contents(directory)
    finally:
        with suppress(OSError):  # it is not empty if it holds results or another job's lock
            directory.rmdir()


def _prepare_results(results_directory: Path, settings: Mapping[str, Any], overwrite: bool) -> None:
    record_path = results_directory.with_name("job.json")
    if _has_results(results_directory):
        recorded = read_resume_record(record_path)
        if recorded.get("single use") or (overwrite and diff_settings(recorded, settings)):
            shutil.rmtree(results_directory)
        else:
            subject = f"The unfinished job in {results_directory.parent}"
            remedy = "Repeat those to resume, choose another -o, or add --overwrite to start again."
            check_resume_settings(recorded, settings, subject=subject, remedy=remedy)
    results_directory.mkdir(exist_ok=True)
    write_resume_record(record_path, settings)


def _remove_contents(directory: Path) -> None:
    """Remove everything except the lock file, which Windows cannot delete while it is open."""
    for path in directory.iterdir():
        if path.is_dir():
            shutil.rmtree(path)
        elif path.name != _LOCK_FILENAME:
            path.unlink()


def _has_results(results_directory: Path) -> bool:
    return any(results_directory.glob("[!.]*"))
