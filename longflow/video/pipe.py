"""Read YUV4MPEG from standard input or a named pipe."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av

from longflow.errors import LongflowError
from longflow.images import check_image_size
from longflow.video.ffmpeg import to_fraction, translate_ffmpeg_errors
from longflow.video.frame_format import FrameFormat
from longflow.video.stream import Video, VideoFrame

STANDARD_STREAM = Path("-")
_SIGNATURE = b"YUV4MPEG2"
_REMEDY = "Produce it with `ffmpeg -i FILE -f yuv4mpegpipe -strict -1 -`"


def is_pipe(path: Path) -> bool:
    """Return whether `path` is `-`, a named pipe or a device."""
    return path == STANDARD_STREAM or path.is_fifo() or path.is_char_device()


class _CountingReader:
    """Hides `seek` from FFmpeg, replays `prefix`, and counts the bytes."""

    def __init__(self, file: Any, prefix: bytes) -> None:
        self._file, self._prefix, self.byte_count = file, io.BytesIO(prefix), 0

    def read(self, size: int) -> bytes:
        data: bytes = self._prefix.read(size) or self._file.read1(size)
        self.byte_count += len(data)
        return data


@contextmanager
def open_pipe(path: Path) -> Iterator[tuple[Video, av.VideoFrame]]:
    """Yield the video in the pipe `path`, and its first frame."""
    name = "Standard input" if path == STANDARD_STREAM else str(path)
    with nullcontext(sys.stdin.buffer) if path == STANDARD_STREAM else path.open("rb") as file:
        prefix = b"" if file.isatty() else file.read(len(_SIGNATURE))
        if prefix != _SIGNATURE:
            content = f"starts with {prefix!r}" if prefix else "is empty"
            raise LongflowError(f"{name} {content}; expected a YUV4MPEG stream in a pipe. {_REMEDY}.")
        reader: Any = _CountingReader(file, prefix)
        with translate_ffmpeg_errors(f"{name} has an invalid YUV4MPEG header", _REMEDY):
            container = av.open(reader, "r", "yuv4mpegpipe")
        with container:
            stream = container.streams.video[0]
            check_image_size(stream.codec_context.width, stream.codec_context.height, name)
            period = to_fraction(stream.time_base)
            frames = _decode_frames(container, reader, period, name)
            if (first := next(frames, None)) is None:
                raise LongflowError(f"{name} has a YUV4MPEG header but no frame. {_REMEDY}.")
            aspect = to_fraction(stream.sample_aspect_ratio)
            frame_format = replace(FrameFormat.from_av_frame(first.av_frame), aspect=aspect)
            video = Video([], frame_format, 0, Fraction(0), 1 / period, period, frames, lambda _: frames)
            yield video.with_frames(chain([first], frames)), first.av_frame


def _decode_frames(container: Any, reader: Any, period: Fraction, name: str) -> Iterator[VideoFrame]:
    frame_count, end_offset = 0, None
    with translate_ffmpeg_errors(f"{name} is corrupt", _REMEDY):
        for packet in container.demux():
            end_offset = packet.pos + packet.size if packet.size else end_offset
            for av_frame in packet.decode():
                yield VideoFrame(frame_count * period, period, av_frame)
                frame_count += 1
    if end_offset is not None and reader.byte_count > end_offset:
        raise LongflowError(f"{name} ends within frame {frame_count}; check the program that writes it.")
