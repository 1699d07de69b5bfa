"""Zarr v3 arrays that are read whole, such as camera matrices and meshes."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location, read_file, write_file
from longflow.dataset.schema import is_int_list_in_range
from longflow.dataset.zarr_io import codecs
from longflow.dataset.zarr_io.array_specs import BloscConfig
from longflow.dataset.zarr_io.metadata import (
    METADATA_FILE,
    MissingFileError,
    find_key_separator,
    get_chunk_key,
    make_array_metadata,
    read_metadata,
    translate_read_errors,
    write_array_metadata,
)
from longflow.runtime.thread_pool import parallel_map

MAX_DIMENSIONS = 8


def write_array(
    directory: Location, data: NDArray[Any], dimension_names: tuple[str, ...], typesize: int
) -> None:
    """Write `data` as one chunk. `typesize` is the element size in bytes for Blosc's shuffle."""
    config = BloscConfig("zstd", 1, typesize)
    write_array_metadata(directory, _make_metadata(data.dtype, data.shape, config), dimension_names)
    (encoded,) = parallel_map(lambda chunk: codecs.encode_chunk(chunk, config), [data])
    write_file(directory / get_chunk_key(data.ndim), encoded)


def read_array(directory: Location, expected_shape: tuple[int, ...] | None = None) -> NDArray[Any]:
    """Read a whole array. An array of another shape than `expected_shape` is rejected unread."""
    metadata = read_metadata(directory)
    with translate_read_errors(directory / METADATA_FILE):
        shape, dtype = metadata["shape"], np.dtype(metadata["data_type"])
        if not is_int_list_in_range(shape, 0, codecs.MAX_CHUNK_BYTES) or len(shape) > MAX_DIMENSIONS:
            raise ValueError(f"shape is {shape!r:.80}; expected at most {MAX_DIMENSIONS} non-negative sizes")
        if expected_shape not in (None, tuple(shape)):
            raise ValueError(f"shape is {tuple(shape)}; expected {expected_shape}")
        if dtype.kind not in "biuf":
            raise ValueError(f"data_type is {dtype}; expected a numeric type")
        if (size := math.prod(shape) * dtype.itemsize) > codecs.MAX_CHUNK_BYTES:
            raise ValueError(f"the array has {size:,} bytes; expected at most {codecs.MAX_CHUNK_BYTES:,}")
        separator = find_key_separator(metadata, _make_metadata(dtype, tuple(shape), BloscConfig("", 0, 0)))
    if not separator:
        return _read_with_zarr(directory, metadata)
    with translate_read_errors(path := directory / get_chunk_key(len(shape), separator=separator)):
        encoded = read_file(path, size + codecs.MAX_OVERHEAD_BYTES)
        (decoded,) = parallel_map(lambda chunk: codecs.decode_chunk(chunk, size), [encoded])
        return np.frombuffer(decoded, dtype).reshape(tuple(shape))


def check_array_metadata(directory: Location) -> None:
    """Raise CorruptStoreError unless zarr-python accepts the array's metadata."""
    from longflow.dataset.zarr_io.general_reader import open_zarr_array

    open_zarr_array(directory, read_metadata(directory))


def _read_with_zarr(directory: Location, metadata: dict[str, Any]) -> NDArray[Any]:
    from longflow.dataset.zarr_io.general_reader import read_selection

    data, missing_paths = read_selection(directory, metadata, ...)
    # No camera or mesh is NaN or constant, so these chunks were not omitted for equalling the fill value.
    if missing_paths and (np.isnan(data).any() or data.min() == data.max()):
        raise MissingFileError.from_path(missing_paths[0])
    return data


def _make_metadata(dtype: np.dtype[Any], shape: tuple[int, ...], config: BloscConfig) -> dict[str, Any]:
    fill_value = "NaN" if dtype.kind == "f" else 0
    return make_array_metadata(dtype, fill_value, shape, shape, codecs.make_codec_metadata(config))
