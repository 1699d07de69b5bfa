"""Open a directory of images, or the images that match a pattern such as shot.%04d.exr, as a video."""

import math
import re
from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path

from longflow.errors import LongflowError
from longflow.io.frame_names import (
    compute_frame_positions,
    find_unicode_path,
    normalize_name,
    parse_frame_numbers,
)
from longflow.video.frame_format import FrameFormat, get_packed_rgb_format
from longflow.video.image_files import FRAME_SUFFIXES, read_image_frame, read_image_header
from longflow.video.stream import Video, VideoFrame

_PLACEHOLDER = re.compile("%(?:0([1-9]))?d")
_UNSUPPORTED_SUFFIXES = (
    *(".avif", ".cin", ".cr2", ".cr3", ".dng", ".gif", ".hdr", ".heic", ".heif", ".j2k", ".jp2", ".jxl"),
    *(".nef", ".arw", ".pbm", ".pcx", ".psd", ".qoi", ".sgi", ".tga"),
)


def is_frame_pattern(path: Path) -> bool:
    """Return whether `path` names numbered image files with one placeholder, %d or %0Nd."""
    has_placeholder = len(_PLACEHOLDER.findall(path.stem)) == 1
    return has_placeholder and path.suffix.lower() in FRAME_SUFFIXES and not path.exists()


def format_frame_name(pattern: str, number: int) -> str:
    """Replace the placeholder in `pattern` by `number`."""
    return _PLACEHOLDER.sub(lambda match: f"{number:0{match[1] or 1}d}", pattern)


def find_pattern_files(pattern: Path) -> dict[Path, Fraction]:
    """Return the files that match `pattern` with their numbers, in increasing order."""
    directory, name = find_unicode_path(pattern.parent), normalize_name(pattern.name)
    prefix, _, suffix = _PLACEHOLDER.split(name)
    expression = re.compile(f"{re.escape(prefix)}(-?[0-9]+){re.escape(suffix)}")
    matches = [
        (Fraction(match[1]), path)
        for path in (directory.iterdir() if directory.is_dir() else ())
        if (match := expression.fullmatch(normalize_name(path.name)))
    ]
    return {path: number for number, path in sorted(matches)}


def open_image_sequence(path: Path, rate: Fraction) -> Video:
    """Open the directory or pattern `path` at `rate` fps. A missing number is a missing frame."""
    if path.is_dir():
        numbers = parse_frame_numbers(_list_frame_files(path))
    elif numbers := find_pattern_files(path):
        parse_frame_numbers(list(numbers))  # rejects duplicates
    else:
        raise LongflowError(f"No file matches the pattern {path}; check the directory and the name.")
    return open_image_files(list(numbers), list(numbers.values()), rate)


def open_image_files(paths: list[Path], numbers: list[Fraction], rate: Fraction) -> Video:
    """Open `paths`, which have the increasing frame `numbers`, as a video at `rate` fps."""
    positions = compute_frame_positions(numbers)
    ticks_per_frame = math.lcm(*(position.denominator for position in positions))
    frames = [
        VideoFrame(position / rate, 1 / rate, path) for position, path in zip(positions, paths, strict=True)
    ]

    def seek(seconds: Fraction) -> Iterator[VideoFrame]:
        return (frame for frame in frames if frame.seconds >= seconds)

    is_constant_rate = positions == list(range(len(paths)))
    return Video(
        files=paths,
        frame_format=_read_common_format(paths),
        frame_count=len(paths),
        duration=(positions[-1] + 1) / rate,
        rate=rate,
        time_base=1 / (rate * ticks_per_frame),
        frames=iter(frames),
        seek=seek,
        timestamps=None if is_constant_rate else [int(position * ticks_per_frame) for position in positions],
        frame_numbers=numbers,
    )


def _list_frame_files(directory: Path) -> list[Path]:
    """List the frames, and reject a directory in which some would be omitted."""
    entries = sorted(path for path in directory.iterdir() if path.name[0] != "." and not path.is_dir())
    paths = [path for path in entries if path.suffix.lower() in FRAME_SUFFIXES]
    stems = {normalize_name(path.stem) for path in paths}
    name_forms = {re.sub("[0-9]+", "0", stem) for stem in stems}
    for path in entries:
        stem = normalize_name(path.stem)
        is_omitted = not paths or (stem not in stems and re.sub("[0-9]+", "0", stem) in name_forms)
        if is_omitted and path.suffix.lower() in _UNSUPPORTED_SUFFIXES:
            raise LongflowError(
                f"{path} is a frame in the unsupported format {path.suffix}; convert it to one of "
                f"{', '.join(FRAME_SUFFIXES)}."
            )
    if not paths:
        raise LongflowError(f"{directory} contains no images ({', '.join(FRAME_SUFFIXES)}); check the path.")
    return paths


def _read_common_format(paths: list[Path]) -> FrameFormat:
    """Return a format that holds every frame; PNG optimizers remove the alpha of opaque frames."""
    headers = [read_image_header(path) for path in paths]
    for path, header in zip(paths, headers, strict=True):
        if header.size != headers[0].size:
            sizes = ["{}x{}".format(*size) for size in (headers[0].size, header.size)]
            raise LongflowError(
                f"{path.parent} contains mixed sizes: {paths[0].name} is {sizes[0]} and {path.name} is "
                f"{sizes[1]}. Remove or resize the mismatched images."
            )
    first = FrameFormat.from_av_frame(read_image_frame(paths[0]))
    if len(set(headers)) == 1:
        return first
    has_alpha = any(header.has_alpha for header in headers)
    if first.is_linear:
        return first.with_alpha(has_alpha)
    is_high_bit_depth = any(header.is_high_bit_depth for header in headers)
    return first.with_pixel_format(get_packed_rgb_format(is_high_bit_depth, has_alpha))
