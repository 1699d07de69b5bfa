"""The settings of an output, and the kind of output that a path selects."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from longflow.errors import LongflowError
from longflow.io.overwrite import check_output_paths
from longflow.vfi.video.image_writer import check_replaceable
from longflow.video import CONTAINERS, FRAME_SUFFIXES
from longflow.video.image_sequence import find_pattern_files, is_frame_pattern
from longflow.video.pipe import STANDARD_STREAM, is_pipe


@dataclass(frozen=True)
class Output:
    """The encoder settings of the output, and the parts of the input that it keeps."""

    codec: str | None = None
    """h264, hevc, av1, vp9, prores, ffv1 or any FFmpeg encoder; None is the container's default."""
    crf: int | None = None
    """Constant rate factor: lower is better, and 0 is lossless. None is visually lossless."""
    audio: bool = True
    """Keep the audio streams."""
    subtitles: bool = True
    """Keep the subtitle streams."""
    keep_location: bool = False
    """Keep the metadata and subtitle streams that hold GPS coordinates."""
    pixel_format: str | None = None
    """An FFmpeg pixel format; None selects the closest to the input's."""
    encoder_options: Mapping[str, str] = field(default_factory=dict, hash=False)
    """FFmpeg options of the encoder, which override the defaults."""
    start_number: int | None = None
    """The number of the first image file; None is 0."""
    compare: bool = False
    """Show the input to the left of the result."""


class OutputKind(Enum):
    """Where frames are written. Values are used in error messages."""

    VIDEO = "a video file"
    GIF = "a GIF file"
    Y4M = "a YUV4MPEG file"
    PIPE = "a YUV4MPEG pipe"
    DIRECTORY = "a directory of image files"
    PATTERN = "a pattern of image files"

    @classmethod
    def from_path(cls, path: Path) -> "OutputKind":
        """Return the kind of the output `path`. Raise LongflowError if its suffix is unsupported."""
        if is_pipe(path):
            return cls.PIPE
        if path.is_dir() or not path.suffix:
            return cls.DIRECTORY
        if is_frame_pattern(path):
            return cls.PATTERN
        kinds = {**dict.fromkeys(CONTAINERS, cls.VIDEO), ".gif": cls.GIF, ".y4m": cls.Y4M}
        if kind := kinds.get(path.suffix.lower()):
            return kind
        hint = ""
        if path.suffix.lower() in FRAME_SUFFIXES:
            hint = f" For a sequence, use {path.stem}.%04d{path.suffix}; for one image, give two images."
        raise LongflowError(
            f"Output {path} has the unsupported suffix {path.suffix}; expected one of {', '.join(kinds)}, "
            f"or no suffix for a frame directory.{hint}"
        )

    @property
    def is_image_sequence(self) -> bool:
        """Return whether each frame is a file."""
        return self in (OutputKind.DIRECTORY, OutputKind.PATTERN)

    @property
    def is_y4m(self) -> bool:
        """Return whether frames are written as YUV4MPEG."""
        return self in (OutputKind.Y4M, OutputKind.PIPE)


def check_output(path: Path, inputs: list[Path], output: Output, overwrite: bool) -> None:
    """Raise LongflowError if an option does not apply to `path`, or if writing it would destroy a file."""
    kind = OutputKind.from_path(path)
    is_video = kind is OutputKind.VIDEO
    for option, value, is_applicable in [
        ("--codec", output.codec, is_video),
        ("--crf", output.crf, is_video),
        ("--encoder-option", output.encoder_options or None, is_video),
        ("--pixel-format", output.pixel_format, is_video or kind.is_y4m),
        ("--start-number", output.start_number, kind.is_image_sequence),
    ]:
        if value is not None and not is_applicable:
            raise LongflowError(f"{option} is {value}, but does not apply to {path}, which is {kind.value}.")
    if kind is OutputKind.PIPE:
        if path == STANDARD_STREAM and sys.stdout.isatty():
            raise LongflowError("-o is -, but standard output is a terminal; pipe it into another program.")
    elif kind is OutputKind.PATTERN:
        check_output_paths(find_pattern_files(path), inputs, overwrite)
    else:
        check_output_paths([path], inputs, overwrite or (path.is_dir() and not any(path.iterdir())))
        if kind is OutputKind.DIRECTORY and path.exists():
            check_replaceable(path.resolve())
