"""Decode the video stream of a file from any timestamp, and report corrupt data."""

import logging
from bisect import bisect_right
from collections.abc import Generator, Iterator
from fractions import Fraction
from itertools import dropwhile
from pathlib import Path
from typing import Any

import av

from longflow.errors import LongflowError
from longflow.images import check_image_size
from longflow.video.ffmpeg import open_input
from longflow.video.probe import StreamInfo
from longflow.video.stream import VideoFrame

log = logging.getLogger(__name__)

_SEEK_MARGIN_FRAMES = 2  # packet and frame timestamps differ by rounding and, in AVI, by the decoder's delay


def decode_frames(
    path: Path, info: StreamInfo, start_pts: Fraction | None = None
) -> Generator[av.VideoFrame, None, None]:
    """Yield the frames of `path`, from the last keyframe before `start_pts` if it is given.

    A frame from `start_pts` on that the decoder could only conceal raises LongflowError.
    """
    with open_input(path) as container:
        stream: Any = container.streams[info.stream_index]
        decoder = _create_decoder(stream, path)
        packets = container.demux(stream) if start_pts is None else _seek_packets(stream, info, start_pts)
        first_size, pts, is_corrupt = None, None, False
        try:
            for av_frame in (av_frame for packet in packets for av_frame in decoder.decode(packet)):
                if is_corrupt:
                    raise _make_corruption_error(path, info, pts, "the decoder found invalid data")
                # AVI stores only decode timestamps, so the inferred PTS of reordered frames is wrong.
                pts = av_frame.pts = av_frame.dts if info.is_avi else av_frame.best_effort_timestamp
                size = av_frame.width, av_frame.height
                first_size = first_size or size
                if size != first_size:
                    raise LongflowError(
                        f"{path} changes from {first_size[0]}x{first_size[1]} to {size[0]}x{size[1]}"
                        f"{_format_position(info, pts)}; scale it to one size with ffmpeg."
                    )
                if start_pts is None or pts is None or pts >= start_pts:
                    if pts in info.timestamps_after_loss:
                        raise _make_corruption_error(path, info, pts, "frames are missing")
                    is_corrupt = bool(av_frame.is_corrupt or av_frame.decode_error_flags)
                if not is_corrupt:
                    yield av_frame
        except av.FFmpegError as error:
            raise _make_corruption_error(path, info, pts, str(error.strerror)) from error
        if is_corrupt:  # as in every recording that was stopped within a frame
            log.warning("The last frame of %s is incomplete and is omitted.", path)


def assign_timestamps(
    av_frames: Iterator[av.VideoFrame], info: StreamInfo, start_time: Fraction
) -> Iterator[VideoFrame]:
    """Yield frames with strictly increasing timestamps, relative to `start_time`."""
    period, time_base = 1 / info.rate, info.time_base
    previous_seconds = -period
    for av_frame in av_frames:
        seconds, duration = previous_seconds + period, period
        if av_frame.pts is not None:
            pts_seconds = av_frame.pts * time_base - start_time
            if pts_seconds < previous_seconds - period:  # timestamps restart in concatenated recordings
                start_time += pts_seconds - seconds
            elif info.is_constant_rate:
                seconds = max(round(pts_seconds / period) * period, seconds)
            else:
                seconds = max(pts_seconds, previous_seconds + time_base)
                duration = av_frame.duration * time_base or period
        previous_seconds = seconds
        yield VideoFrame(seconds, duration, av_frame)


def _create_decoder(stream: Any, path: Path) -> Any:
    decoder = stream.codec_context
    if decoder is None:
        raise LongflowError(f"PyAV cannot decode the codec of {path}; convert it with ffmpeg.")
    check_image_size(decoder.width, decoder.height, path)
    has_alpha = "1" in (stream.metadata.get("alpha_mode"), stream.metadata.get("ALPHA_MODE"))
    if has_alpha and decoder.name in ("vp8", "vp9"):  # FFmpeg's own decoders ignore the alpha
        decoder = av.CodecContext.create("libvpx" if decoder.name == "vp8" else "libvpx-vp9", "r")
    if decoder.name == "mjpeg":  # it does not flag the frames that it conceals
        decoder.options = {"err_detect": "explode"}
    decoder.thread_type = "AUTO"
    return decoder


def _seek_packets(stream: Any, info: StreamInfo, start_pts: Fraction) -> Iterator[Any]:
    """Seek two keyframes early and skip packets undecoded, since MPEG streams have no exact index."""
    target = start_pts - _SEEK_MARGIN_FRAMES / (info.rate * info.time_base)
    index = bisect_right(info.keyframe_timestamps, target) - 1
    if index > 2:
        stream.container.seek(info.keyframe_timestamps[index - 2], stream=stream)
    offset = info.keyframe_offsets[index] if index > 0 else -1
    return dropwhile(lambda packet: (packet.pos or 0) < offset, stream.container.demux(stream))


def _format_position(info: StreamInfo, pts: int | None) -> str:
    if pts is None:
        return ""
    seconds = max((pts - info.first_timestamp) * info.time_base, Fraction(0))
    return f" near frame {round(seconds * info.rate)} ({float(seconds):.2f} s)"


def _make_corruption_error(path: Path, info: StreamInfo, pts: int | None, cause: str) -> LongflowError:
    return LongflowError(
        f"{path} is corrupt: decoding error{_format_position(info, pts)}: {cause}. Copy it again, or accept "
        "the damage with `ffmpeg -i FILE -c:v ffv1 concealed.mkv`."
    )
