"""Selection of the output's pixel format and encoder from the input and the options."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Self

from longflow.vfi.video.gif_muxer import select_gif_config
from longflow.vfi.video.output import Output, OutputKind
from longflow.vfi.video.timing import Timing
from longflow.vfi.video.y4m_writer import select_y4m_config
from longflow.video import Video
from longflow.video.encoder import DEFAULT_TIME_BASE, EncoderConfig, find_closest_format
from longflow.video.frame_format import FrameFormat
from longflow.video.image_files import select_image_format

# Ticks per second: enough to align video with audio, within MP4's 32-bit timestamps.
_MIN_TIMESCALE, _MAX_TIMESCALE = 10_000, 1_000_000
_PLANAR_FORMATS = [
    f"yuv{alpha}{sampling}p{depth}"
    for alpha in ("", "a")
    for sampling in (420, 422, 444)
    for depth in ("", "10le", "16le")
]


@dataclass(frozen=True)
class OutputFormat:
    """How frames are stored."""

    stored_format: FrameFormat
    working_format: FrameFormat
    """The format of the frames that are interpolated; it differs if `stored_format` is not planar."""
    encoder_config: EncoderConfig | None
    """None for image files."""
    image_pattern: str | None

    @classmethod
    def select(cls, path: Path, video: Video, source: FrameFormat, timing: Timing, output: Output) -> Self:
        """Select the format for `path` that preserves most of `source`, the format of `video`."""
        kind, config, pattern = OutputKind.from_path(path), None, None
        width = source.width
        if output.compare:  # the matrix of untagged video must not follow the doubled width
            source = replace(source, width=2 * width, matrix=source.effective_matrix)
        if kind.is_image_sequence:
            suffix = video.files[0].suffix.lower() if video.frame_numbers else ""
            pattern = f"%06d{suffix if suffix in ('.exr', '.dpx') else '.png'}"
            pattern = path.name if kind is OutputKind.PATTERN else pattern
            stored = select_image_format(Path(pattern).suffix.lower(), source)
        else:
            config = _select_encoder_config(path, kind, video, source, timing, output)
            stored = config.layout
        is_native = stored.format == source.format and not output.compare
        return cls(stored, replace(_select_working_format(stored, is_native), width=width), config, pattern)


def _select_encoder_config(
    path: Path, kind: OutputKind, video: Video, source: FrameFormat, timing: Timing, output: Output
) -> EncoderConfig:
    rate = timing.get_output_rate(video.rate)
    if source.is_linear:
        source = source.to_rgb().with_alpha(source.has_alpha)
    if kind is OutputKind.GIF:
        return select_gif_config(source, rate)
    if kind.is_y4m:
        return select_y4m_config(source, rate, output.pixel_format)
    return EncoderConfig.select(
        *(path, source, rate, _select_time_base(video, timing), output.codec, output.crf),
        pixel_format=output.pixel_format,
        encoder_options=output.encoder_options,
    )


def _select_working_format(stored: FrameFormat, is_native: bool) -> FrameFormat:
    """Return `stored` if frames can stay in it, which keeps input frames bit for bit."""
    if stored.is_rgb:
        return stored if is_native or stored.is_linear else stored.to_rgb().with_alpha(stored.has_alpha)
    if stored.format.startswith(("yuv", "gray")) and not stored.format.endswith(("be", "msble")):
        return stored
    return stored.with_pixel_format(find_closest_format(_PLANAR_FORMATS, stored.format))


def _select_time_base(video: Video, timing: Timing) -> Fraction:
    """Return a time base in seconds in which every output timestamp is an integer, if one fits."""
    period = 1 / Fraction(timing.fps) if timing.fps else video.time_base / timing.effective_factor
    timescale = (period * timing.get_time_stretch(video.rate)).denominator
    if timescale > _MAX_TIMESCALE:
        return DEFAULT_TIME_BASE
    return Fraction(1, timescale * math.ceil(_MIN_TIMESCALE / timescale))
