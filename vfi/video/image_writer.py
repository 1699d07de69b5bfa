"""Output to numbered image files: a directory of its own, or a pattern such as shot.%04d.exr."""

import os
import re
import shutil
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import av

from longflow.errors import LongflowError
from longflow.runtime.prefetch import write_async
from longflow.vfi.video.frame_range import WORKER_COUNT
from longflow.vfi.video.timing import OutputTimestamp
from longflow.video.image_files import write_image_frame
from longflow.video.image_sequence import find_pattern_files, format_frame_name, is_frame_pattern

_REPLACEABLE_FILENAME = re.compile(r"[0-9]{6,}\.(png|exr|dpx)|\.DS_Store|Thumbs\.db")


class ImageWriter:
    """Appends frames to those that `directory` already contains, named by `pattern` from `start_number`."""

    def __init__(self, directory: Path, pattern: str, start_number: int) -> None:
        self._directory, self._pattern, self._start_number = directory, pattern, start_number
        self.frame_count = next(index for index in count() if not self._get_path(index).exists())
        # Files may be finished out of order. After a kill, those behind the first missing one are rewritten.
        self._exit_stack = ExitStack()
        self._queues = [
            self._exit_stack.enter_context(write_async(write_image_frame, depth=1))
            for _ in range(WORKER_COUNT)
        ]

    def write(self, av_frame: av.VideoFrame, timestamp: OutputTimestamp) -> None:
        """Queue the next frame on one of several threads. Image files do not store `timestamp`."""
        self._queues[self.frame_count % len(self._queues)](self._get_path(self.frame_count), av_frame)
        self.frame_count += 1

    def close(self) -> None:
        """Wait for the queued frames."""
        self._exit_stack.close()

    def finish(self, output_path: Path) -> None:
        """Move the frames to the directory or pattern `output_path`, replacing the frames that it has."""
        if is_frame_pattern(output_path):
            for path in find_pattern_files(output_path):  # surplus ones would extend the new sequence
                path.unlink()
            # Backwards, so that a kill leaves a prefix, from which --overwrite resumes.
            for path in map(self._get_path, reversed(range(self.frame_count))):
                path.replace(output_path.with_name(path.name))
            return
        if output_path.exists():
            check_replaceable(output_path)
            replaced_directory = self._directory.with_name("replaced")
            shutil.rmtree(replaced_directory, ignore_errors=True)
            output_path.rename(replaced_directory)
        self._directory.rename(output_path)

    def _get_path(self, index: int) -> Path:
        return self._directory / format_frame_name(self._pattern, self._start_number + index)


def check_replaceable(directory: Path) -> None:
    """Raise unless `directory` can be replaced as a whole, which keeps the frames of two jobs apart."""
    if os.path.ismount(directory) or directory == Path.cwd():  # Path.is_mount needs Python 3.12 on Windows
        raise LongflowError(
            f"Output directory {directory} is a mount point or the working directory, so it cannot be "
            "replaced; let -o name a new directory inside it."
        )
    for path in directory.iterdir():
        if not _REPLACEABLE_FILENAME.fullmatch(path.name):
            raise LongflowError(
                f"Output directory {directory} contains {path.name}, and only numbered frames are "
                "replaced; choose another -o."
            )
