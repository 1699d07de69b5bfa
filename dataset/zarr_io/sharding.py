"""Sharded Zarr v3 arrays of shape (eye, frame, y, x, ...). A chunk is one tile of one view.

This is the fast path for longflow's own encoding: zarr-python's overhead per chunk is several times Blosc's
decoding time, and the compiled Zarr libraries hang or abort in the workers that a torch DataLoader forks.

A shard file holds its chunks, the content checksum of each view, and the index. The index does not refer to
the checksums, so Zarr readers skip them. They let one process publish what others wrote without decoding it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location, get_backend, map_requests, write_file
from longflow.dataset.schema import View, Window, is_int_list_in_range
from longflow.dataset.zarr_io import codecs
from longflow.dataset.zarr_io.array_specs import ArraySpec, get_array_spec
from longflow.dataset.zarr_io.metadata import (
    MALFORMED_DATA_ERRORS,
    OWN_SEPARATOR,
    find_key_separator,
    get_chunk_key,
    make_array_metadata,
    translate_read_errors,
    write_array_metadata,
)
from longflow.runtime.thread_pool import parallel_map

TILE_SIZE = 240  # a 1920x1088 crop then decodes 1.37 times its area
MAX_UNTILED_PIXELS = 512 * 512
MAX_SHARD_PIXELS = 3840 * 2160
MISSING_CHUNK = 2**64 - 1  # the offset and length of an unwritten chunk in the shard index
_MAX_CHUNK_OFFSET = 2**40
_INDEX_ENTRY_BYTES = 16  # offset and length, as uint64
_DIMENSION_NAMES = ("eye", "frame", "y", "x")

EyeFrameIndex = tuple[int, int]


@dataclass(frozen=True)
class ChunkGrid:
    """The partition of a clip's images into chunks and shards."""

    view_shape: tuple[int, int]  # eyes, frames
    image_shape: tuple[int, int]  # height, width
    shard_shape: tuple[int, int]  # eyes, frames
    tile_shape: tuple[int, int]  # height, width
    key_separator: str = OWN_SEPARATOR

    @classmethod
    def from_clip_shape(cls, eyes: int, frames: int, height: int, width: int) -> Self:
        """Choose the grid for a new clip."""
        max_views = max(MAX_SHARD_PIXELS // (height * width), 1)
        shard_shape = (eyes, frames) if eyes * frames <= max_views else (1, min(max_views, frames))
        is_tiled = height * width > MAX_UNTILED_PIXELS
        tile_height, tile_width = (
            math.ceil(side / math.ceil(side / TILE_SIZE)) if is_tiled else side for side in (height, width)
        )
        return cls((eyes, frames), (height, width), shard_shape, (tile_height, tile_width))

    @classmethod
    def from_metadata(cls, metadata: dict[str, Any], spec: ArraySpec) -> Self | None:
        """Return the grid of an array with a valid shape, or None unless it has longflow's own encoding."""
        with suppress(*MALFORMED_DATA_ERRORS):
            eyes, frames, height, width = metadata["shape"][:4]
            outer_shape = metadata["chunk_grid"]["configuration"]["chunk_shape"]
            inner_shape = metadata["codecs"][0]["configuration"]["chunk_shape"]
            shard_shape, tile_shape = (outer_shape[0], outer_shape[1]), (inner_shape[2], inner_shape[3])
            limits = zip(shard_shape + tile_shape, (eyes, frames, height, width), strict=True)
            if all(is_int_list_in_range([size], 1, maximum) for size, maximum in limits):
                grid = cls((eyes, frames), (height, width), shard_shape, tile_shape)
                separator = find_key_separator(metadata, _make_metadata(spec, grid))
                if separator and grid.chunks_per_shard <= codecs.MAX_CHUNKS_PER_SHARD:
                    return replace(grid, key_separator=separator)
        return None

    @property
    def index_bytes(self) -> int:
        """Return the size of a shard index, with its checksum."""
        return _INDEX_ENTRY_BYTES * self.chunks_per_shard + codecs.CHECKSUM_BYTES

    @property
    def chunks_per_shard(self) -> int:
        """Return the number of entries in a shard index."""
        return math.prod((*self.shard_shape, *self.tile_counts))

    @property
    def padded_shape(self) -> tuple[int, int]:
        """Return the image's (height, width), rounded up to whole tiles."""
        row_count, column_count = self.tile_counts
        return row_count * self.tile_shape[0], column_count * self.tile_shape[1]

    @property
    def tile_counts(self) -> tuple[int, int]:
        """Return the number of tile rows and tile columns in an image."""
        (height, width), (tile_height, tile_width) = self.image_shape, self.tile_shape
        return math.ceil(height / tile_height), math.ceil(width / tile_width)

    def locate_view(self, view: View) -> tuple[EyeFrameIndex, EyeFrameIndex]:
        """Return the position of the view's shard in the array, and that of the view in the shard."""
        (shard_eye, eye), (shard_frame, frame) = map(divmod, view, self.shard_shape)
        return (shard_eye, shard_frame), (eye, frame)


def read_sharded_image(
    directory: Location,
    spec: ArraySpec,
    grid: ChunkGrid,
    view: View,
    window: Window,
    *,
    allow_omitted_chunks: bool = False,
) -> NDArray[Any]:
    """Read `window` of one view as (H, W, ...), decoding only the chunks that it overlaps.

    If `allow_omitted_chunks`, a chunk that the shard index omits has the fill value.
    """
    shard_position, view_position = grid.locate_view(view)
    path = get_shard_path(directory, spec, grid, shard_position)
    backend = get_backend(path)
    image = np.empty((window.height, window.width, *spec.channel_shape), spec.dtype)
    tile_height, tile_width = grid.tile_shape
    rows, columns = window.slices
    tile_rows = range(rows.start // tile_height, math.ceil(rows.stop / tile_height))
    tile_columns = range(columns.start // tile_width, math.ceil(columns.stop / tile_width))
    chunk_shape = (*grid.tile_shape, *spec.channel_shape)
    decoded_size = math.prod(chunk_shape) * image.itemsize
    max_length = decoded_size + codecs.MAX_OVERHEAD_BYTES

    def decode_tile_row(tile_row: int) -> None:
        # Each chunk is read, decoded and copied before the next, so that it stays in the CPU cache.
        top = tile_row * tile_height - window.top
        byte_ranges = {}
        for tile_column in tile_columns:
            offset, length = view_index[tile_row, tile_column].tolist()
            if length <= max_length and offset <= _MAX_CHUNK_OFFSET:
                byte_ranges[tile_column] = offset, length
            elif not (allow_omitted_chunks and offset == length == MISSING_CHUNK):
                raise ValueError(f"a chunk is missing at eye {view.eye}, frame {view.frame}")
        if len(byte_ranges) < len(tile_columns):
            image[max(top, 0) : top + tile_height] = spec.dtype(spec.fill_value)
        chunks = backend.read_ranges(path, list(byte_ranges.values())) if byte_ranges else ()
        for tile_column, chunk in zip(byte_ranges, chunks, strict=True):
            tile = np.frombuffer(codecs.decode_chunk(chunk, decoded_size), spec.dtype).reshape(chunk_shape)
            left = tile_column * tile_width - window.left
            overlap = tile[max(-top, 0) : window.height - top, max(-left, 0) : window.width - left]
            image[Window(max(top, 0), max(left, 0), *overlap.shape[:2]).slices] = overlap

    with translate_read_errors(path):
        shard_index = np.frombuffer(codecs.verify_checksum(backend.read_tail(path, grid.index_bytes)), "<u8")
        view_index = shard_index.reshape(*grid.shard_shape, *grid.tile_counts, 2)[view_position]
        parallel_map(decode_tile_row, tile_rows)
    return image


def read_view_checksums(directory: Location, grid: ChunkGrid, views: Sequence[View]) -> list[int]:
    """Return the content checksums of `views` of an array that `ShardedArrayWriter` wrote."""
    spec = get_array_spec(directory.name)
    table_bytes = (math.prod(grid.shard_shape) + 1) * codecs.CHECKSUM_BYTES
    paths = {view: get_shard_path(directory, spec, grid, grid.locate_view(view)[0]) for view in views}

    def read_table(path: Location) -> NDArray[np.uint32] | None:
        with translate_read_errors(path), suppress(ValueError):
            tail = get_backend(path).read_tail(path, table_bytes + grid.index_bytes)
            return np.frombuffer(codecs.verify_checksum(tail[:table_bytes]), "<u4").reshape(grid.shard_shape)
        return None  # a shard of an interrupted run of the first release

    distinct_paths = list(dict.fromkeys(paths.values()))
    tables = dict(zip(distinct_paths, map_requests(read_table, distinct_paths), strict=True))
    window = Window(0, 0, *grid.image_shape)
    return [
        codecs.compute_content_checksum(read_sharded_image(directory, spec, grid, view, window))
        if (table := tables[paths[view]]) is None
        else int(table[grid.locate_view(view)[1]])
        for view in views
    ]


class ShardedArrayWriter:
    """Writes the shards of one array, without its metadata.

    A shard is written once, so each eye's frames must arrive in increasing order.
    """

    def __init__(self, directory: Location, spec: ArraySpec, grid: ChunkGrid) -> None:
        self._directory, self._spec, self._grid = directory, spec, grid
        # (content checksum, encoded chunks) by shard position, then by view position within the shard.
        self._pending_shards: dict[EyeFrameIndex, dict[EyeFrameIndex, tuple[int, list[bytes]]]] = {}
        self._last_frame_by_eye: dict[int, int] = {}

    def write_view(self, view: View, image: NDArray[Any]) -> None:
        """Encode one (H, W, ...) image, and write every shard that can receive no further view."""
        grid, spec = self._grid, self._spec
        expected_shape = (*grid.image_shape, *spec.channel_shape)
        if image.shape != expected_shape or image.dtype != spec.dtype:
            raise ValueError(
                f"image for {self._directory} is {image.dtype} of shape {image.shape}; "
                f"expected {np.dtype(spec.dtype)} of shape {expected_shape}"
            )
        if view.frame <= (last_frame := self._last_frame_by_eye.get(view.eye, -1)):
            raise ValueError(f"view for {self._directory} is {view}; expected a frame after {last_frame}")
        self._last_frame_by_eye[view.eye] = view.frame
        checksum = codecs.compute_content_checksum(image)
        if grid.image_shape != grid.padded_shape:
            padding = [(0, amount) for amount in np.subtract(grid.padded_shape, grid.image_shape)]
            image = np.pad(image, padding + [(0, 0)] * len(spec.channels))
        shard_position, view_position = grid.locate_view(view)
        for position in list(self._pending_shards):
            if position[0] == shard_position[0] and position != shard_position:
                self._write_shard(position)
        tile_height, tile_width = grid.tile_shape
        tiles = [
            image[Window(row * tile_height, column * tile_width, tile_height, tile_width).slices]
            for row, column in np.ndindex(grid.tile_counts)
        ]
        shard = self._pending_shards.setdefault(shard_position, {})
        chunks = parallel_map(lambda tile: codecs.encode_chunk(tile, spec.blosc_config), tiles)
        shard[view_position] = checksum, chunks
        if len(shard) == math.prod(grid.shard_shape):
            self._write_shard(shard_position)

    def close(self) -> None:
        """Write the partially filled shards."""
        for position in list(self._pending_shards):
            self._write_shard(position)

    def _write_shard(self, shard_position: EyeFrameIndex) -> None:
        grid = self._grid
        shard_index = np.full((*grid.shard_shape, math.prod(grid.tile_counts), 2), MISSING_CHUNK, "<u8")
        checksums, chunks, offset = np.zeros(grid.shard_shape, "<u4"), [], 0
        shard = self._pending_shards.pop(shard_position)
        for view_position, (checksum, view_chunks) in sorted(shard.items()):
            checksums[view_position] = checksum
            for tile_index, chunk in enumerate(view_chunks):
                shard_index[view_position][tile_index] = offset, len(chunk)
                offset += len(chunk)
            chunks += view_chunks
        path = get_shard_path(self._directory, self._spec, grid, shard_position)
        tables = (codecs.append_checksum(table.tobytes()) for table in (checksums, shard_index))
        write_file(path, *chunks, *tables)


def write_sharded_metadata(directory: Location, grid: ChunkGrid) -> None:
    """Write the metadata of the array in `directory`, whose name selects its `ArraySpec`."""
    spec = get_array_spec(directory.name)
    dimension_names = (*_DIMENSION_NAMES, *(name for name, _ in spec.channels))
    write_array_metadata(directory, _make_metadata(spec, grid), dimension_names)


def get_shard_path(
    directory: Location, spec: ArraySpec, grid: ChunkGrid, shard_position: EyeFrameIndex
) -> Location:
    """Return the file of a shard of the array in `directory`."""
    dimension_count = len(_DIMENSION_NAMES) + len(spec.channels)
    return directory / get_chunk_key(dimension_count, shard_position, grid.key_separator)


def _make_metadata(spec: ArraySpec, grid: ChunkGrid) -> dict[str, Any]:
    sharding_config = {
        "chunk_shape": (1, 1, *grid.tile_shape, *spec.channel_shape),
        "codecs": codecs.make_codec_metadata(spec.blosc_config),
        "index_codecs": [codecs.BYTES_CODEC, codecs.CRC32C_CODEC],
        "index_location": "end",
    }
    return make_array_metadata(
        np.dtype(spec.dtype),
        spec.fill_value,
        shape=(*grid.view_shape, *grid.image_shape, *spec.channel_shape),
        chunk_shape=(*grid.shard_shape, *grid.padded_shape, *spec.channel_shape),
        codecs=[{"name": "sharding_indexed", "configuration": sharding_config}],
    )
