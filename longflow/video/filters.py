"""Video filters that make decoded frames look as they do in a player."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction

import av
import numpy as np

from longflow.video.ffmpeg import Filter, apply_filters
from longflow.video.frame_format import FrameFormat
from longflow.video.stream import Video, VideoFrame

DEINTERLACE_FILTER = "bwdif", "mode=send_frame:deint=interlaced"


def select_orientation_filters(av_frame: av.VideoFrame) -> list[Filter]:
    """Return the filters that apply the rotation and mirroring of `av_frame`."""
    filters = []
    if (matrix := av_frame.side_data.get("DISPLAYMATRIX")) is not None:
        # The matrix maps (x, y) to (a x + c y, b x + d y): rotations by multiples of 90 degrees, and flips.
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            filters.append(("transpose", "cclock_flip"))
            a, d = c, b
        filters += [("hflip", "")] * (a < 0) + [("vflip", "")] * (d < 0)
    return filters


def filter_video(video: Video, filters: Sequence[Filter]) -> Video:
    """Apply `filters`, which must output one frame per input, and preserve the timestamps."""

    def filter_frames(frames: Iterator[VideoFrame]) -> Iterator[VideoFrame]:
        pending_frames: deque[VideoFrame] = deque()

        def iter_inputs() -> Iterator[av.VideoFrame]:
            for frame in frames:
                pending_frames.append(frame)
                yield frame.av_frame

        for av_frame in filter_av_frames(iter_inputs(), video.frame_format, filters):
            yield replace(pending_frames.popleft(), source=av_frame)

    def seek(seconds: Fraction) -> Iterator[VideoFrame]:
        frames = filter_frames(video.seek(seconds - 1 / video.rate))  # deinterlacing uses the previous frame
        return (frame for frame in frames if frame.seconds >= seconds)

    output_format = video.frame_format
    if any(name == "transpose" for name, _ in filters):
        aspect = output_format.aspect and 1 / output_format.aspect
        output_format = replace(
            output_format, width=output_format.height, height=output_format.width, aspect=aspect
        )
    return replace(video, frame_format=output_format, frames=filter_frames(video.frames), seek=seek)


def filter_av_frames(
    av_frames: Iterable[av.VideoFrame], frame_format: FrameFormat, filters: Sequence[Filter]
) -> Iterator[av.VideoFrame]:
    """Pass `av_frames`, converted to `frame_format`, through the chain `filters`."""
    # vflip only negates the stride, which the array conversion does not support; copy restores it.
    chain = [("buffer", format_buffer_arguments(frame_format)), *filters, ("copy", ""), ("buffersink", "")]
    return apply_filters(map(frame_format.convert_frame, av_frames), chain)


def format_buffer_arguments(frame_format: FrameFormat, time_base: Fraction = Fraction(1)) -> str:
    """Return the arguments of a `buffer` source filter. Its frame rate is nominal; `decimate` needs one."""
    return (
        f"video_size={frame_format.width}x{frame_format.height}:pix_fmt={frame_format.format}:frame_rate=30"
        f":time_base={time_base}:colorspace={frame_format.matrix}:range={frame_format.range}"
    )
