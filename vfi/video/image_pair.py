"""Interpolation between two image files that have alpha, linear light or 10-bit samples."""

from fractions import Fraction
from pathlib import Path

from longflow.vfi.interpolator import Interpolator, check_frame_area
from longflow.vfi.video.frame_conversion import FrameConverter
from longflow.vfi.video.sample_interpolator import SampleInterpolator
from longflow.video import DEFAULT_FRAME_RATE
from longflow.video.frame_format import is_opaque
from longflow.video.image_files import select_image_format, write_image_frame
from longflow.video.image_sequence import open_image_files


def interpolate_image_files(
    interpolator: Interpolator, first: Path, second: Path, output_path: Path, t: float
) -> None:
    """Write the image at time `t`, where 0 is `first` and 1 is `second`, to `output_path`."""
    video = open_image_files([first, second], [Fraction(0), Fraction(1)], DEFAULT_FRAME_RATE)
    check_frame_area((video.frame_format.height, video.frame_format.width), first)
    av_frames = [frame.av_frame for frame in video.frames]
    source = video.frame_format.with_alpha(not all(map(is_opaque, av_frames)))
    converter = FrameConverter(
        select_image_format(output_path.suffix.lower(), source), interpolator.hardware.device
    )
    sample_interpolator = SampleInterpolator(interpolator, converter)
    first_input, second_input = (
        sample_interpolator.encode_samples(converter.unpack_frame(converter.convert_frame(av_frame)))
        for av_frame in av_frames
    )
    result = converter.pack_frame(
        next(sample_interpolator.synthesize_samples(first_input, second_input, [t]))
    )
    write_image_frame(output_path, converter.frame_format.convert_frame(result))
