"""GIF output: losslessly encoded segments are reduced to one palette, which does not flicker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from itertools import chain
from pathlib import Path
from typing import Any

import av
from av.filter import Graph

from longflow.errors import LongflowError
from longflow.video.encoder import DEFAULT_TIME_BASE, EncoderConfig
from longflow.video.ffmpeg import pull_frames, to_file_url, translate_ffmpeg_errors
from longflow.video.filters import filter_av_frames, format_buffer_arguments
from longflow.video.frame_format import FrameFormat

MAX_GIF_RATE = 50  # browsers slow a delay of 0.01 s down to 0.1 s
_TIME_BASE = Fraction(1, 100)


def select_gif_config(source: FrameFormat, rate: Fraction) -> EncoderConfig:
    """Return the settings of the segments that a GIF file at `rate` fps is made from."""
    if rate > MAX_GIF_RATE:
        raise LongflowError(
            f"The output frame rate would be {float(rate):g} fps, and GIF plays at most {MAX_GIF_RATE}; "
            f"add --fps {MAX_GIF_RATE} or --slow-motion."
        )
    layout = source.with_pixel_format("bgr0")
    return EncoderConfig(".gif", "ffv1", {"level": "1"}, None, layout, rate, DEFAULT_TIME_BASE)


@dataclass(frozen=True)
class GifMuxer:
    """Writes a looping GIF file in two passes, so that no frames accumulate in memory."""

    encoder_config: EncoderConfig

    def write(self, path: Path, read_packets: Callable[[], Iterator[Any]]) -> None:
        """Write the frames that `read_packets()` encodes to `path`."""
        layout = self.encoder_config.layout
        with translate_ffmpeg_errors("Cannot write this video as .gif", "Choose another -o"):
            (palette,) = filter_av_frames(self._decode(read_packets()), layout, [("palettegen", "")])
            with av.open(to_file_url(path), "w", "gif") as container:
                stream: Any = container.add_stream(
                    "gif", width=layout.width, height=layout.height, pix_fmt="pal8"
                )
                stream.time_base = stream.codec_context.time_base = _TIME_BASE
                for av_frame in self._apply_palette(self._decode(read_packets()), palette):
                    for packet in stream.encode(av_frame):
                        packet.duration = av_frame.duration
                        container.mux(packet)
                container.mux(stream.encode())

    def _decode(self, packets: Iterator[Any]) -> Iterator[av.VideoFrame]:
        """Yield frames timed in hundredths of a second; rounding each timestamp keeps the mean rate."""
        config, last_pts = self.encoder_config, -2
        decoder: Any = av.CodecContext.create(config.encoder, "r")
        decoder.width, decoder.height, decoder.thread_count = config.layout.width, config.layout.height, 1
        for packet in packets:
            start, end = (
                round(pts * config.tick / _TIME_BASE) for pts in (packet.pts, packet.pts + packet.duration)
            )
            for av_frame in decoder.decode(packet):
                last_pts = av_frame.pts = max(start, last_pts + 1, 0)
                av_frame.duration, av_frame.time_base = max(end - last_pts, 1), _TIME_BASE
                yield av_frame

    def _apply_palette(self, av_frames: Iterator[av.VideoFrame], palette: av.VideoFrame) -> Iterator[Any]:
        graph = Graph()
        sources = [
            graph.add("buffer", format_buffer_arguments(frame_format, _TIME_BASE))
            for frame_format in (self.encoder_config.layout, FrameFormat.from_av_frame(palette))
        ]
        quantizer = graph.add("paletteuse", "diff_mode=rectangle")
        for index, source in enumerate(sources):
            source.link_to(quantizer, 0, index)
        graph.link_nodes(quantizer, graph.add("buffersink")).configure()
        palette.pts = 0
        sources[1].push(palette)
        sources[1].push(None)
        for av_frame in chain(av_frames, [None]):
            sources[0].push(av_frame)
            yield from pull_frames(graph)
