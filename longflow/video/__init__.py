"""Read video files and image sequences as streams of upright frames, and encode video."""

from longflow.video.encoder import CONTAINERS
from longflow.video.frame_rate import DEFAULT_FRAME_RATE
from longflow.video.image_files import FRAME_SUFFIXES
from longflow.video.reader import read_video
from longflow.video.stream import Video, VideoFrame
from longflow.video.writer import write_video

__all__ = [
    "CONTAINERS",
    "DEFAULT_FRAME_RATE",
    "FRAME_SUFFIXES",
    "Video",
    "VideoFrame",
    "read_video",
    "write_video",
]
