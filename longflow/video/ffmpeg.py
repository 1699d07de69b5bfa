"""PyAV helpers for paths, errors and filter graphs."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.filter import Graph

from longflow.errors import LongflowError
from longflow.io.paths import StrPath

Filter = tuple[str, str]  # name and arguments


def to_file_url(path: StrPath) -> str:
    """Prefix `path` with `file:`; FFmpeg would parse the text before a colon as a protocol."""
    return f"file:{Path(path)}"


@contextmanager
def translate_ffmpeg_errors(
    message: str, remedy: str = "Check the path, or convert it with ffmpeg"
) -> Iterator[None]:
    """Re-raise FFmpeg errors as LongflowError("{message}: {reason}. {remedy}.")."""
    try:
        yield
    except av.FFmpegError as error:
        raise LongflowError(f"{message}: {error.strerror}. {remedy}.") from error


def open_input(path: StrPath) -> InputContainer:
    """Open the media file at `path` for reading."""
    with Path(path).open("rb") as file:  # raises the operating system's error, which names the cause
        head = file.read(1024)
    try:
        return av.open(to_file_url(path), "r")
    except av.FFmpegError as error:
        raise LongflowError(f"Cannot read the video {path}: {_diagnose_content(head, error)}.") from error


def _diagnose_content(head: bytes, error: av.FFmpegError) -> str:
    """Name the reason that FFmpeg rejected a file that starts with `head`."""
    if not head:
        return "the file is empty"
    if head[4:8] in (b"ftyp", b"moov", b"mdat", b"wide"):
        return "it is truncated, or its recording was not finished: it has no valid index. Copy it again"
    if head.startswith((b"\x1aE\xdf\xa3", b"YUV4MPEG2", b"FLV")) or head[8:12] == b"AVI ":
        return f"it is truncated, or its header is corrupt ({error.strerror}). Copy it again"
    if head.startswith(b"version https://git-lfs"):
        return "it is a Git LFS pointer. Run `git lfs pull`"
    if head.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\x00-\x08\x0e-\x1a]", head):
        return "it is a text file, not a video. Pass a video or a directory of images"
    return "it is not a video in any format that FFmpeg knows. Pass a video or a directory of images"


def to_fraction(rational: Any) -> Fraction:
    """Convert an FFmpeg rational to a Fraction; an unset one becomes 0."""
    return Fraction(rational.numerator, rational.denominator) if rational else Fraction(0)


def apply_filters(frames: Iterable[Any], filters: Sequence[Filter]) -> Iterator[Any]:
    """Yield the output of the chain `filters`, which starts with a buffer source and ends with a sink."""
    graph = Graph()
    graph.link_nodes(*(graph.add(name, arguments or None) for name, arguments in filters)).configure()
    for frame in chain(frames, [None]):  # None flushes the graph
        with suppress(av.EOFError):  # a trimming filter ends before its input
            graph.push(frame)
        yield from pull_frames(graph)


def pull_frames(graph: Graph) -> Iterator[Any]:
    """Yield the frames that the sink of `graph` has ready."""
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.pull()
