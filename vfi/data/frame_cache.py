"""Access to video frames by index: sequential for evaluation, random for training."""

import mmap
import tempfile
import threading
import weakref
from array import array
from collections import deque
from collections.abc import Generator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Window
from longflow.errors import LongflowError
from longflow.images import encode_image, to_rgb_uint8
from longflow.video import VideoFrame, read_video

TILE_SIZE = 256
JPEG_QUALITY = 98
JPEG_BYTES_PER_PIXEL = 0.5  # typical at `JPEG_QUALITY`


class SequentialFrameReader:
    """Lossless reader that keeps one video open and buffers its last `buffer_size` frames.

    Reading an earlier frame, or another video, restarts decoding at frame 0.
    """

    def __init__(self, buffer_size: int) -> None:
        self._buffer: deque[VideoFrame] = deque(maxlen=buffer_size)
        self._path: Path | None = None
        self._decoder: Generator[VideoFrame, None, None] | None = None
        self._next_index = 0
        self._lock = threading.Lock()

    def read_frame(self, path: Path, index: int) -> NDArray[np.uint8]:
        """Read frame `index` of the video at `path` as (H, W, 3) RGB."""
        with self._lock:
            if self._decoder is None or path != self._path or index < self._next_index - len(self._buffer):
                self._path, self._decoder, self._next_index = path, _decode_frames(path), 0
                self._buffer.clear()
            while self._next_index <= index:
                self._buffer.append(next(self._decoder))
                self._next_index += 1
            return to_rgb_uint8(self._buffer[index - self._next_index].pixels)


def _decode_frames(path: Path) -> Generator[VideoFrame, None, None]:
    with read_video(path) as video:
        yield from video.frames
    raise LongflowError(f"{path} has fewer frames than when it was scanned; run the command again.")


class TileCache:
    """Frames stored as JPEG tiles in an unlinked temporary file, which is freed however the process exits.

    A crop decodes a few tiles, whereas seeking in a video decodes up to hundreds of full frames.
    """

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed by the finalizer)
        weakref.finalize(self, self._file.close)
        self._tile_offsets = array("q", [0])
        self._mapping: mmap.mmap | None = None

    def add_frame(self, image: NDArray[Any]) -> int:
        """Store an (H, W, C) image and return its key for `read_window`."""
        key, image = len(self._tile_offsets) - 1, to_rgb_uint8(image)
        for top in range(0, image.shape[0], TILE_SIZE):
            for left in range(0, image.shape[1], TILE_SIZE):
                tile = image[top : top + TILE_SIZE, left : left + TILE_SIZE]
                byte_count = self._file.write(encode_image(tile, ".jpg", JPEG_QUALITY))
                self._tile_offsets.append(self._tile_offsets[-1] + byte_count)
        self._file.flush()
        self._mapping = None  # it does not cover the new tiles
        return key

    def read_window(self, key: int, frame_width: int, window: Window) -> NDArray[np.uint8]:
        """Read `window` of the frame `key` as (h, w, 3) RGB."""
        rows, columns = (
            range(axis.start // TILE_SIZE, (axis.stop - 1) // TILE_SIZE + 1) for axis in window.slices
        )
        tiles_per_row = -(-frame_width // TILE_SIZE)
        mosaic = cv2.vconcat(
            [
                cv2.hconcat([self._decode_tile(key + row * tiles_per_row + column) for column in columns])
                for row in rows
            ]
        )
        mosaic_window = Window(window.top % TILE_SIZE, window.left % TILE_SIZE, window.height, window.width)
        return np.asarray(cv2.cvtColor(mosaic[mosaic_window.slices], cv2.COLOR_BGR2RGB))

    def _decode_tile(self, index: int) -> Any:
        start, stop = self._tile_offsets[index : index + 2]
        # A mapping has no file position, which threads and forked processes would share.
        self._mapping = self._mapping or mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        return cv2.imdecode(np.frombuffer(self._mapping[start:stop], np.uint8), cv2.IMREAD_COLOR)
