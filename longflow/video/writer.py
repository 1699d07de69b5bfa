"""Write image arrays to a video file with its container's default codec."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import av
from numpy.typing import NDArray

from longflow.io.atomic import write_atomically
from longflow.io.paths import StrPath
from longflow.video.encoder import DEFAULT_TIME_BASE, EncoderConfig, get_container_suffix
from longflow.video.ffmpeg import to_file_url, translate_ffmpeg_errors
from longflow.video.frame_format import FrameFormat, array_to_av_frame


@contextmanager
def write_video(path: StrPath, rate: Fraction | int) -> Iterator[Callable[..., None]]:
    """Yield `write_frame(image, seconds=None)` for (H, W, 3) images; `seconds` defaults to index / `rate`."""
    get_container_suffix(path)  # rejects an unsupported suffix before any frame is computed
    with (
        write_atomically(path) as partial_path,
        translate_ffmpeg_errors(f"Cannot write the video {path}"),
        av.open(to_file_url(partial_path), "w") as container,
    ):
        config, frame_count, pts = None, 0, -1

        def write_frame(image: NDArray[Any], seconds: Fraction | None = None) -> None:
            nonlocal config, frame_count, pts
            av_frame = array_to_av_frame(image, high_bit_depth=False)
            if config is None:
                config = EncoderConfig.select(path, FrameFormat.from_av_frame(av_frame), Fraction(rate))
                config.add_stream(container)
            seconds = Fraction(frame_count) / rate if seconds is None else seconds
            frame_count, pts = frame_count + 1, max(round(seconds / DEFAULT_TIME_BASE), pts + 1)
            container.mux(container.streams.video[0].encode(config.prepare_frame(av_frame, pts)))

        yield write_frame
        for stream in container.streams.video:
            container.mux(stream.encode())
