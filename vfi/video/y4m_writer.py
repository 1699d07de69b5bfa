"""YUV4MPEG output, to a pipe as frames arrive or to a file from resumable segments."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, BinaryIO

import av
from av.video.reformatter import ColorRange

from longflow.errors import LongflowError
from longflow.vfi.video.timing import OutputTimestamp
from longflow.video.encoder import EncoderConfig, find_closest_format
from longflow.video.frame_format import UNSPECIFIED, FrameFormat
from longflow.video.pipe import STANDARD_STREAM

_COLOR_SPACES = {  # the header's C parameter, by pixel format
    "yuv411p": "411",
    "gray": "mono",
    **{f"gray{depth}le": f"mono{depth}" for depth in (9, 10, 12, 16)},
    **{f"yuv{sampling}p": sampling for sampling in ("420", "422", "444")},
    **{
        f"yuv{sampling}p{depth}le": f"{sampling}p{depth}"
        for sampling in ("420", "422", "444")
        for depth in (9, 10, 12, 14, 16)
    },
}
_CHROMA_SITINGS = {1: "mpeg2", 3: "paldv"}  # by FFmpeg's chroma location; only 8-bit 4:2:0 declares one


def select_y4m_config(source: FrameFormat, rate: Fraction, pixel_format: str | None) -> EncoderConfig:
    """Return the settings of a YUV4MPEG stream that preserve `source`, except for its alpha."""
    if pixel_format not in (None, *_COLOR_SPACES):
        raise LongflowError(f"--pixel-format is {pixel_format}; YUV4MPEG holds {', '.join(_COLOR_SPACES)}.")
    preferred = source.with_alpha(False).format.replace("yuvj", "yuv")
    layout = source.with_pixel_format(pixel_format or find_closest_format(list(_COLOR_SPACES), preferred))
    if source.is_rgb:  # the stream has no color tags, so its reader assumes the matrix from the size
        layout = replace(layout, matrix=UNSPECIFIED)
    return EncoderConfig(".y4m", "rawvideo", {}, None, layout, rate, 1 / rate)


@dataclass(frozen=True)
class Y4mMuxer:
    """Writes a .y4m file from raw packets."""

    encoder_config: EncoderConfig

    def write(self, path: Path, read_packets: Callable[[], Iterator[Any]]) -> None:
        """Write the frames of `read_packets()` to `path`."""
        with path.open("wb") as file:
            file.write(_format_header(self.encoder_config))
            for packet in read_packets():
                _write_frame(file, packet)


class PipeWriter:
    """Writes each frame to standard output or to the named pipe `path` at once."""

    def __init__(self, path: Path, encoder_config: EncoderConfig) -> None:
        self._context = nullcontext(sys.stdout.buffer) if path == STANDARD_STREAM else path.open("wb")
        self._file = self._context.__enter__()
        self._config, self._encoder = encoder_config, encoder_config.open_encoder()
        self.frame_count = 0

    def write(self, av_frame: av.VideoFrame, timestamp: OutputTimestamp) -> None:
        """Write the next frame. The stream has a constant rate and does not store `timestamp`."""
        if not self.frame_count:
            self._file.write(_format_header(self._config))
        self._encode(self._config.prepare_frame(av_frame, self.frame_count))
        self.frame_count += 1

    def _encode(self, av_frame: av.VideoFrame | None) -> None:
        for packet in self._encoder.encode(av_frame):
            _write_frame(self._file, packet)
        self._file.flush()

    def close(self) -> None:
        """Write the frames that the encoder's threads hold, and close a named pipe."""
        self._encode(None)
        self._context.__exit__(None, None, None)


def _format_header(config: EncoderConfig) -> bytes:
    layout, rate = config.layout, config.rate
    color_space = _COLOR_SPACES[layout.format]
    if color_space == "420":
        color_space += _CHROMA_SITINGS.get(layout.chroma_location, "jpeg")
    aspect = f"{layout.aspect.numerator}:{layout.aspect.denominator}" if layout.aspect else "0:0"
    return (
        f"YUV4MPEG2 W{layout.width} H{layout.height} F{rate.numerator}:{rate.denominator} Ip A{aspect} "
        f"C{color_space} XCOLORRANGE={'FULL' if layout.range == ColorRange.JPEG else 'LIMITED'}\n"
    ).encode()


def _write_frame(file: BinaryIO, packet: Any) -> None:
    file.write(b"FRAME\n")
    file.write(packet)
