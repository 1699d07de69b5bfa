"""Interpolation from a video, an image sequence or a pipe to another."""

import logging
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import Any

import av

from longflow import __version__
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.progress import track_progress
from longflow.runtime.prefetch import QUEUE_DEPTH, prefetch, write_async
from longflow.vfi.interpolator import Interpolator, check_frame_area
from longflow.vfi.video.frame_conversion import FrameConverter, stack_side_by_side
from longflow.vfi.video.frame_range import FrameRange, Position
from longflow.vfi.video.gif_muxer import GifMuxer
from longflow.vfi.video.image_writer import ImageWriter
from longflow.vfi.video.muxer import Muxer
from longflow.vfi.video.output import Output, OutputKind, check_output
from longflow.vfi.video.output_format import OutputFormat
from longflow.vfi.video.sample_interpolator import SampleInterpolator
from longflow.vfi.video.streaming import interpolate_intervals
from longflow.vfi.video.timing import (
    InputFrame,
    Interval,
    OutputTimestamp,
    Timing,
    TransitionCounts,
    plan_intervals,
    skip_frames,
    to_exact_rate,
)
from longflow.vfi.video.video_writer import VideoWriter
from longflow.vfi.video.work_directory import open_work_directory
from longflow.vfi.video.y4m_writer import PipeWriter, Y4mMuxer
from longflow.video import DEFAULT_FRAME_RATE, Video, VideoFrame, read_video
from longflow.video.frame_format import is_opaque

log = logging.getLogger(__name__)

MAX_MISSING_FRAME_COUNT = 100  # a longer gap in an image sequence separates shots
_GPU_QUEUE_DEPTH = 16  # the frames that a GPU produces while the encoder flushes and reopens for a segment


def interpolate_video(
    interpolator: Interpolator,
    source: StrPath,
    out: StrPath,
    timing: Timing | None = None,
    output: Output | None = None,
    *,
    input_fps: Fraction | int | None = None,
    start: Position | None = None,
    end: Position | None = None,
    remove_pulldown: bool | None = None,
    overwrite: bool = False,
) -> int:
    """Write or resume `out`, and return its frame count.

    `source` and `out` are video files, image directories, patterns such as shot.%04d.exr, or `-` for
    YUV4MPEG on the standard streams. `input_fps` is the frame rate of images. `start` and `end` (exclusive)
    are seconds, or text such as "1:02.5", "01:00:10:20" or "250f". If `remove_pulldown` is None, 3:2
    pulldown is removed where it is detected.
    """
    source, out, timing, output = Path(source), Path(out), timing or Timing(), output or Output()
    input_rate = DEFAULT_FRAME_RATE if input_fps is None else to_exact_rate(input_fps, "input_fps")
    with read_video(source, input_rate, remove_pulldown=remove_pulldown) as video:
        if input_fps is not None and not video.frame_numbers:
            raise LongflowError(
                f"--input-fps is {input_fps}, but applies only to an image sequence; {source} has timestamps."
            )
        inputs = [source, *video.files]
        check_output(out, inputs, output, overwrite)
        _check_source(video, source)
        kind, frame_range = OutputKind.from_path(out), FrameRange.select(video, start, end)
        # Resampling fills in the missing frames of an image sequence. YUV4MPEG has no timestamps.
        if video.timestamps and not timing.fps and (video.frame_numbers or kind.is_y4m):
            timing = replace(timing, factor=None, fps=timing.get_sampling_rate(video.rate))
        has_alpha = _has_transparency(frame_range)
        source_format = video.frame_format.with_alpha(has_alpha)
        output_format = OutputFormat.select(out, video, source_format, timing, output)
        job = _Job(interpolator, frame_range, timing, output, output_format, has_alpha)
        job.log_formats()
        if video.is_pipe or kind is OutputKind.PIPE:
            log.info("A job with a pipe cannot resume.")
        if kind is OutputKind.PIPE and output_format.encoder_config:
            return job.run(PipeWriter(out, output_format.encoder_config))
        output_path = out.resolve()
        with open_work_directory(output_path, job.get_settings(), overwrite, not video.is_pipe) as directory:
            writer = job.create_writer(kind, directory)
            frame_count = job.run(writer)
            check_output(out, inputs, output, overwrite)  # again, since hours may have passed
            writer.finish(output_path)
    return frame_count


@dataclass(frozen=True)
class _Job:
    """The resolved settings for one input and one output."""

    interpolator: Interpolator
    frame_range: FrameRange
    timing: Timing
    output: Output
    output_format: OutputFormat
    has_alpha: bool

    def get_settings(self) -> dict[str, Any]:
        """Return the resume record. None equals an absent key, so it stands for each default."""
        video, config = self.frame_range.video, self.output_format.encoder_config
        defaults = asdict(Timing())
        optional_keys = "loop", "cut_threshold", "repeat_threshold"
        return {
            "versions": [__version__, av.__version__],
            "input": video.get_file_signatures(),
            "input rate": video.rate,
            **{
                key: None if key in optional_keys and value == defaults[key] else value
                for key, value in asdict(self.timing).items()
            },
            **self.interpolator.get_settings(),
            "encoding": config and asdict(config),
            "start": self.frame_range.start or None,
            "end": self.frame_range.end,
            "start number": self.output.start_number or None,
            "compare": self.output.compare or None,
            "alpha": self.has_alpha or None,
        }

    def create_writer(self, kind: OutputKind, directory: Path) -> ImageWriter | VideoWriter:
        """Return a writer that appends to the results in `directory`."""
        config, output = self.output_format.encoder_config, self.output
        if config is None:
            return ImageWriter(directory, self.output_format.image_pattern or "", output.start_number or 0)
        time_stretch = self.timing.get_time_stretch(self.frame_range.video.rate)
        if kind is not OutputKind.VIDEO:
            muxer_class = GifMuxer if kind is OutputKind.GIF else Y4mMuxer
            return VideoWriter(directory, config, time_stretch, muxer_class(config).write)
        config.check_encoder()
        stream_types = frozenset(["audio"] * output.audio + ["subtitle"] * output.subtitles)
        muxer = Muxer(self.frame_range, config, time_stretch, stream_types, output.keep_location)
        muxer.dry_run(directory.with_name(".dry-run"))
        return VideoWriter(directory, config, time_stretch, muxer.write)

    def run(self, writer: ImageWriter | VideoWriter | PipeWriter) -> int:
        """Run the network on this thread, decoding and encoding on others, and return the frame count."""
        device = self.interpolator.hardware.device
        converter = FrameConverter(self.output_format.working_format, device, is_opaque=not self.has_alpha)
        interpolator = SampleInterpolator(self.interpolator, converter)
        counts = TransitionCounts()
        input_frames: deque[av.VideoFrame] = deque()  # for `compare`, the one on screen at each timestamp

        def prepare_frame(frame: VideoFrame) -> InputFrame:
            av_frame = converter.convert_frame(frame.av_frame)
            samples = converter.unpack_frame(av_frame)
            thumbnail = converter.make_thumbnail(samples)
            return InputFrame(frame.seconds, frame.duration, thumbnail, av_frame, samples)

        def record_input_frames(intervals: Iterator[Interval]) -> Iterator[Interval]:
            for interval in intervals:
                input_frames.extend([interval.first.original] * len(interval.timestamps))
                yield interval

        def write_frame(timestamp: OutputTimestamp, frame: Any) -> None:
            av_frame, input_frame = (
                converter.pack_frame(frame) if timestamp.t else frame,
                input_frames.popleft(),
            )
            if self.output.compare:
                av_frame = stack_side_by_side(input_frame, av_frame)
            writer.write(self.output_format.stored_format.convert_frame(av_frame), timestamp)

        queue_depth = QUEUE_DEPTH if device.type == "cpu" else _GPU_QUEUE_DEPTH
        if writer.frame_count:
            log.info("Resuming after %d frames.", writer.frame_count)
        with (
            track_progress("Interpolating", self._count_frames(), "frames", writer.frame_count) as advance,
            closing(writer),
            closing(self.frame_range.map_frames(prepare_frame)) as frames,
            prefetch(
                skip_frames(plan_intervals(frames, self.timing, counts), writer.frame_count)
            ) as intervals,
            write_async(write_frame, queue_depth) as submit_frame,
        ):
            for timestamp, frame in interpolate_intervals(
                record_input_frames(intervals), interpolator.encode_samples, interpolator.synthesize_samples
            ):
                submit_frame(timestamp, frame)
                advance()
        if not writer.frame_count:
            raise LongflowError("The output would have no frame; lower --start, or raise --fps.")
        log.info(
            "Cuts: %d (%s). Repeated frames: %d (%s).",
            *(counts.cuts, "held" if self.timing.hold_cuts else "blended", counts.repeats),
            f"{counts.replaced_repeats} replaced" if self.timing.replace_repeats else "kept",
        )
        return writer.frame_count

    def log_formats(self) -> None:
        """Log the formats of the input and the output."""
        video, output_format = self.frame_range.video, self.output_format
        source, config = video.frame_format, output_format.encoder_config
        codec = Path(output_format.image_pattern or "").suffix[1:].upper()
        if config:
            codec = {".gif": "GIF from", ".y4m": "YUV4MPEG"}.get(config.container, config.encoder)
        log.info(
            "Input: %s of %dx%d %s at %g fps%s. Output: %s %s at %g fps.",
            "a pipe" if video.is_pipe else f"{self.frame_range.frame_count} frames",
            *(source.width, source.height, source.format, video.rate),
            " (set by --input-fps)" if video.frame_numbers else "",
            *(codec, output_format.stored_format.format, self.timing.get_output_rate(video.rate)),
        )
        if self.has_alpha and not output_format.stored_format.has_alpha:
            log.info("The output cannot hold alpha, so the frames are composited over black.")
        if video.frame_numbers and video.timestamps:
            log.info("The frame numbers are not consecutive; frames are timed by their numbers.")

    def _count_frames(self) -> int | None:
        if self.frame_range.video.is_pipe:
            return None
        if self.timing.fps:
            return max(round(self.frame_range.duration * self.timing.fps), 1)
        return self.frame_range.frame_count * self.timing.effective_factor


def _check_source(video: Video, source: Path) -> None:
    if video.frame_count == 1:
        raise LongflowError(
            f"{source} has a single frame, and interpolation needs at least 2; give a video, a frame "
            "directory, or a second image."
        )
    video.check_no_missing_frames(MAX_MISSING_FRAME_COUNT)
    check_frame_area((video.frame_format.height, video.frame_format.width), source)


def _has_transparency(frame_range: FrameRange) -> bool:
    """Search for a transparent pixel: screenshots and renders often have an alpha that is 1 throughout."""
    video = frame_range.video
    if not video.frame_format.has_alpha or video.is_pipe:
        return video.frame_format.has_alpha
    rewound_range = replace(frame_range, video=replace(video, frames=video.seek(Fraction(0))))
    with closing(rewound_range.map_frames(lambda frame: is_opaque(frame.av_frame))) as opacities:
        return not all(opacities)
