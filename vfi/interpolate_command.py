"""The `vfi interpolate` command. Heavy modules are imported inside functions to keep `--help` fast."""

import re
import signal
from collections.abc import Container
from fractions import Fraction
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from longflow.click_utils import PATH, overwrite_option
from longflow.errors import LongflowError
from longflow.io.overwrite import check_output_paths
from longflow.vfi import DEFAULT_CUT_THRESHOLD, DEFAULT_REPEAT_THRESHOLD
from longflow.vfi.interpolator_options import add_interpolator_options, build_interpolator

_NTSC_TOLERANCE_FPS = 0.005
_TIMING_OPTIONS = (
    "factor",
    "fps",
    "slow_motion",
    "hold_cuts",
    "replace_repeats",
    "loop",
    "cut_threshold",
    "repeat_threshold",
)
_OUTPUT_OPTIONS = (
    "codec",
    "crf",
    "audio",
    "subtitles",
    "keep_location",
    "pixel_format",
    "encoder_options",
    "start_number",
    "compare",
)
_INPUT_OPTIONS = "input_fps", "start", "end", "remove_pulldown"
_FILM_IMAGE_SUFFIXES = ".exr", ".dpx"


class _PipeInterruptedError(click.ClickException):
    exit_code = 128 + signal.SIGINT


class FrameRateType(click.ParamType):  # type: ignore[type-arg]  # not generic in click 8.2
    """A positive frame rate in fps: an integer, a fraction, or a decimal (29.97 means 30000/1001)."""

    name = "rate"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Fraction:
        """Parse `value` as an exact fraction."""
        from longflow.video.frame_rate import round_to_ntsc

        text = str(value)
        if not re.fullmatch(r"[0-9]{1,9}(\.[0-9]{1,9}|/[1-9][0-9]{0,8})?", text) or not Fraction(text):
            self.fail(f"{text!r} is not a positive frame rate such as 60, 29.97 or 30000/1001.", param, ctx)
        return round_to_ntsc(Fraction(text), _NTSC_TOLERANCE_FPS) if "." in text else Fraction(text)


def _parse_encoder_options(
    context: click.Context, parameter: click.Parameter, values: tuple[str, ...]
) -> dict[str, str]:
    for value in values:
        if not re.fullmatch(r"\w[\w-]*=.+", value):
            raise click.BadParameter(f"{value!r} is not KEY=VALUE, such as preset=slow.")
    return dict(value.split("=", 1) for value in values)


@click.command()
@click.argument("inputs", type=PATH, nargs=-1, required=True)
@click.option(
    "-o",
    "--out",
    "output_path",
    type=PATH,
    help="A video (.mp4, .mov, .mkv, .webm, .gif, .y4m), a directory, a pattern such as shot.%04d.exr, or - "
    "for YUV4MPEG on standard output. For several inputs, a directory or a path with {name}. For two images, "
    "the output image.  [default: middle.png]",
)
@click.option(
    "--t",
    type=click.FloatRange(0, 1),
    default=0.5,
    help="Time of the output image: 0 is the first, 1 the second.",
)
@click.option(
    "--factor", type=int, metavar="N", help="Keep every frame and insert N - 1 after each.  [default: 2]"
)
@click.option(
    "--fps",
    type=FrameRateType(),
    help="Constant output frame rate, such as 60 or 60000/1001.  [default: from --factor]",
)
@click.option("--slow-motion", is_flag=True, help="Keep the input frame rate and time-stretch the audio.")
@click.option("--input-fps", type=FrameRateType(), help="Frame rate of an image sequence.  [default: 25]")
@click.option(
    "--start",
    metavar="POSITION",
    help="First frame: seconds (12.5, 1:02.5), a timecode (01:00:10:20) or a frame (250f).  "
    "[default: the first]",
)
@click.option("--end", metavar="POSITION", help="First frame to exclude.  [default: none]")
@click.option("--loop", is_flag=True, help="Interpolate from the last frame to the first.")
@click.option("--compare", is_flag=True, help="Show the input to the left of the result.")
@click.option(
    "--remove-pulldown/--keep-pulldown",
    default=None,
    help="Restore the film frames of telecined video.  [default: where 3:2 pulldown is detected]",
)
@click.option("--hold-cuts/--blend-cuts", default=True, help="At a cut, repeat the last frame of the shot.")
@click.option(
    "--cut-threshold",
    type=click.FloatRange(0, 1),
    default=DEFAULT_CUT_THRESHOLD,
    help="Fraction of detail that motion leaves unexplained at a cut; lower finds more cuts.",
)
@click.option("--replace-repeats", is_flag=True, help="Replace repeated frames with interpolated frames.")
@click.option(
    "--repeat-threshold",
    type=click.FloatRange(0, 1),
    default=DEFAULT_REPEAT_THRESHOLD,
    help="Largest change of a repeat, as a fraction of the changes around it; 0 means identical.",
)
@click.option(
    "--codec",
    help="h264, hevc, vp9, av1, prores, ffv1, or any FFmpeg encoder, such as hevc_nvenc.  "
    "[default: from the container]",
)
@click.option(
    "--crf",
    type=int,
    help="Constant rate factor: lower is higher quality, 0 is lossless.  [default: visually lossless]",
)
@click.option(
    "--pixel-format", help="FFmpeg pixel format, such as yuv420p10le.  [default: closest to the input]"
)
@click.option(
    "--encoder-option",
    "encoder_options",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_parse_encoder_options,
    help="FFmpeg option of the encoder, such as preset=slow. May be repeated.  [default: none]",
)
@click.option(
    "--start-number", type=click.IntRange(min=0), help="Number of the first output image.  [default: 0]"
)
@click.option("--audio/--no-audio", default=True, help="Keep the audio tracks.")
@click.option("--subtitles/--no-subtitles", default=True, help="Keep the subtitle tracks.")
@click.option("--keep-location", is_flag=True, help="Keep geolocation tags and GPS subtitle tracks.")
@overwrite_option
@add_interpolator_options
def interpolate(
    inputs: tuple[Path, ...], output_path: Path | None, t: float, overwrite: bool, **options: Any
) -> None:
    """Increase the frame rate of each of INPUTS, or interpolate between two images.

    An input is a video, an image directory, a pattern such as shot.%04d.exr, or - for YUV4MPEG on standard
    input. Run the command again to resume an interrupted job, unless it uses a pipe.
    """
    video_options = {
        name: options.pop(name) for name in (*_TIMING_OPTIONS, *_OUTPUT_OPTIONS, *_INPUT_OPTIONS)
    }
    if len(inputs) == 2 and _is_image_file(inputs[0]):
        _reject_options(video_options, "is for a video or image directory; for two images, use --t")
        _interpolate_images(inputs[0], inputs[1], output_path or Path("middle.png"), t, overwrite, options)
        return
    if len(inputs) == 2 and not inputs[1].exists() and "%" not in inputs[1].name:
        raise LongflowError(
            f"Input {inputs[1]} does not exist; to use it as the output for {inputs[0]}, put -o before it."
        )
    if len(inputs) > 2 and _is_image_file(inputs[0]):
        raise LongflowError(
            f"There are {len(inputs)} inputs, and {inputs[0]} is an image; pass two images, their directory, "
            "or a pattern such as shot.%04d.png."
        )
    _reject_options(["t"], "is for two images; for a video, use --factor or --fps")
    if output_path is None:
        raise LongflowError("-o is missing; pass the output video or directory, or a second input image.")
    _interpolate_videos(inputs, output_path, overwrite, video_options, options)


def _is_image_file(path: Path) -> bool:
    from longflow.images import IMAGE_SUFFIXES

    has_image_suffix = path.suffix.lower() in (*IMAGE_SUFFIXES, *_FILM_IMAGE_SUFFIXES)
    return has_image_suffix and (path.is_file() or not (path.is_dir() or "%" in path.name))


def _interpolate_videos(
    inputs: tuple[Path, ...],
    output_path: Path,
    overwrite: bool,
    video_options: dict[str, Any],
    interpolator_options: dict[str, Any],
) -> None:
    from longflow.vfi.video import Output, Timing, interpolate_video, interpolate_videos
    from longflow.vfi.video.batch import NAME_FIELD
    from longflow.video.pipe import is_pipe

    timing = Timing(**{name: video_options[name] for name in _TIMING_OPTIONS})
    output = Output(**{name: video_options[name] for name in _OUTPUT_OPTIONS})
    options = {"overwrite": overwrite, **{name: video_options[name] for name in _INPUT_OPTIONS}}
    interpolator = build_interpolator(**interpolator_options)
    if len(inputs) > 1 or NAME_FIELD in str(output_path):
        for path in interpolate_videos(interpolator, inputs, output_path, timing, output, **options):
            click.echo(path)
        return
    try:
        interpolate_video(interpolator, inputs[0], output_path, timing, output, **options)
    except KeyboardInterrupt:
        if is_pipe(inputs[0]) or is_pipe(output_path):
            raise _PipeInterruptedError("Stopped. A job with a pipe cannot resume.") from None
        raise
    if not is_pipe(output_path):
        click.echo(output_path)


def _reject_options(names: Container[str], reason: str) -> None:
    context = click.get_current_context()
    for option in context.command.params:
        if option.name in names and context.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise LongflowError(f"{'/'.join(option.opts + option.secondary_opts)} {reason}.")


def _interpolate_images(
    first: Path,
    second: Path,
    output_path: Path,
    t: float,
    overwrite: bool,
    interpolator_options: dict[str, Any],
) -> None:
    import numpy as np

    from longflow.images import IMAGE_SUFFIXES, read_image_header, read_pixels, write_image

    if output_path.suffix.lower() not in (suffixes := (*IMAGE_SUFFIXES, *_FILM_IMAGE_SUFFIXES)):
        raise LongflowError(f"--out is {output_path}; expected an image suffix: {', '.join(suffixes)}.")
    check_output_paths([output_path], [first, second], overwrite)
    is_film_format = any(path.suffix.lower() in _FILM_IMAGE_SUFFIXES for path in (first, second, output_path))
    if is_film_format or any(read_image_header(path).has_alpha for path in (first, second)):
        from longflow.vfi.video.image_pair import interpolate_image_files  # PyAV is slow to import

        interpolate_image_files(build_interpolator(**interpolator_options), first, second, output_path, t)
        click.echo(output_path)
        return
    images = read_pixels(first), read_pixels(second)
    frame = build_interpolator(**interpolator_options)(*images, t)
    is_high_bit_depth = any(image.dtype != np.uint8 for image in images)
    write_image(output_path, np.rint(frame * 65535).astype(np.uint16) if is_high_bit_depth else frame)
    click.echo(output_path)
