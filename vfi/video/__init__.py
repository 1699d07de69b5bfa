"""Video interpolation: from file to file, or over any stream of arrays."""

from longflow.vfi.video.batch import interpolate_videos
from longflow.vfi.video.output import Output
from longflow.vfi.video.pipeline import interpolate_video
from longflow.vfi.video.streaming import interpolate_frames
from longflow.vfi.video.timing import Timing

__all__ = ["Output", "Timing", "interpolate_frames", "interpolate_video", "interpolate_videos"]
