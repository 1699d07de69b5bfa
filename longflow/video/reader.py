"""Read a video file, an image sequence or a pipe as a stream of upright frames."""

import logging
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import chain
from pathlib import Path
from weakref import WeakSet

import av

from longflow.errors import LongflowError
from longflow.io.frame_names import find_unicode_path
from longflow.io.paths import StrPath
from longflow.video import pulldown
from longflow.video.decoder import assign_timestamps, decode_frames
from longflow.video.filters import DEINTERLACE_FILTER, filter_video, select_orientation_filters
from longflow.video.frame_format import FrameFormat, read_hdr_metadata
from longflow.video.frame_rate import DEFAULT_FRAME_RATE
from longflow.video.image_sequence import is_frame_pattern, open_image_sequence
from longflow.video.pipe import is_pipe, open_pipe
from longflow.video.probe import probe_video
from longflow.video.stream import Video, VideoFrame

log = logging.getLogger(__name__)


@contextmanager
def read_video(
    path: StrPath,
    image_sequence_rate: Fraction = DEFAULT_FRAME_RATE,
    *,
    remove_pulldown: bool | None = False,
) -> Iterator[Video]:
    """Open a video file, a YUV4MPEG pipe (`-`), or an image directory or pattern. Frames are decoded lazily.

    Images play at `image_sequence_rate` fps. If `remove_pulldown` is None, 3:2 pulldown is removed where it
    is detected. A truncated file, mixed image sizes or ambiguous names raise LongflowError immediately.
    """
    path = find_unicode_path(Path(path))
    if not is_pipe(path) and (path.is_dir() or is_frame_pattern(path)):
        yield open_image_sequence(path, image_sequence_rate)
        return
    with open_pipe(path) if is_pipe(path) else _open_file(path) as (video, first_frame):
        filters = select_orientation_filters(first_frame)
        if remove_pulldown is None:
            video, remove_pulldown = pulldown.detect_pulldown(video, first_frame.interlaced_frame)
        if remove_pulldown:
            if not pulldown.can_have_pulldown(video):
                raise LongflowError(
                    f"--remove-pulldown needs a constant 29.97 or 30 fps; {path} has {float(video.rate):g}."
                )
            video = pulldown.remove_pulldown(video)
            log.info("%s is telecined; its pulldown is removed, which gives %g fps.", path, video.rate)
        elif first_frame.interlaced_frame:
            log.info("%s is interlaced; its frames are deinterlaced.", path)
            filters.insert(0, DEINTERLACE_FILTER)
        yield filter_video(video, filters) if filters else video


@contextmanager
def _open_file(path: Path) -> Iterator[tuple[Video, av.VideoFrame]]:
    """Yield the video as it is stored, and its first frame."""
    info = probe_video(path)
    open_decoders: WeakSet[Generator[av.VideoFrame, None, None]] = WeakSet()
    with closing(decode_frames(path, info)) as av_frames:
        if (first_frame := next(av_frames, None)) is None:
            raise LongflowError(f"{path} has no frame that can be decoded; copy it again.")
        start_time = (first_frame.pts or 0) * info.time_base

        def seek(seconds: Fraction) -> Iterator[VideoFrame]:
            decoder = decode_frames(path, info, (start_time + seconds - 1 / (2 * info.rate)) / info.time_base)
            open_decoders.add(decoder)
            frames = assign_timestamps(decoder, info, start_time)
            return (frame for frame in frames if frame.seconds >= seconds)

        frame_format = FrameFormat.from_av_frame(first_frame)
        video = Video(
            files=[path],
            frame_format=replace(frame_format, aspect=info.aspect, hdr=read_hdr_metadata(first_frame)),
            frame_count=info.frame_count,
            duration=info.duration,
            rate=info.rate,
            time_base=1 / info.rate if info.is_constant_rate else info.time_base,
            frames=assign_timestamps(chain([first_frame], av_frames), info, start_time),
            seek=seek,
            stream_index=info.stream_index,
            start_time=info.stream_start_time if info.is_avi else start_time,
            timestamps=info.variable_timestamps,
            timecode=info.timecode,
        )
        try:
            yield video, first_frame
        finally:
            for decoder in list(open_decoders):
                decoder.close()
