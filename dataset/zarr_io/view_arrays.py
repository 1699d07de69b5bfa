"""Reading arrays of shape (eye, frame, y, x, ...) in any Zarr v3 encoding."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location, read_file
from longflow.dataset.schema import View, Window
from longflow.dataset.zarr_io.array_specs import ArraySpec, get_array_spec
from longflow.dataset.zarr_io.metadata import (
    MAX_METADATA_BYTES,
    METADATA_FILE,
    OWN_SEPARATOR,
    MissingFileError,
    translate_read_errors,
)
from longflow.dataset.zarr_io.sharding import ChunkGrid, get_shard_path, read_sharded_image


@dataclass(frozen=True, slots=True)
class ViewArray:
    """An array with one image per view."""

    directory: Location
    spec: ArraySpec
    metadata: dict[str, Any]
    grid: ChunkGrid | None  # None if only zarr-python can read the encoding

    @classmethod
    def open(cls, directory: Location, shape: tuple[int, int, int, int]) -> Self:
        """Open the array in `directory`, which must have the (eyes, frames, height, width) of `shape`."""
        with translate_read_errors(path := directory / METADATA_FILE):
            metadata, grid = _parse_metadata(read_file(path, MAX_METADATA_BYTES), directory.name, shape)
        return cls(directory, get_array_spec(directory.name), metadata, grid)

    @property
    def is_reencoded(self) -> bool:
        """Return whether the metadata shows that another program wrote the chunks."""
        return self.grid is None or self.grid.key_separator != OWN_SEPARATOR

    def read(self, view: View, window: Window) -> tuple[NDArray[Any], list[Location]]:
        """Return `window` of one view as (H, W, ...), and the missing files, which read as the fill value."""
        if not self.grid:
            from longflow.dataset.zarr_io.general_reader import read_selection

            image, missing_paths = read_selection(self.directory, self.metadata, (*view, *window.slices))
            return image.astype(self.spec.dtype, copy=False), missing_paths
        arguments = self.directory, self.spec, self.grid
        try:
            return read_sharded_image(*arguments, view, window, allow_omitted_chunks=True), []
        except MissingFileError:
            shape = (window.height, window.width, *self.spec.channel_shape)
            return np.full(shape, self.spec.dtype(self.spec.fill_value)), [self.locate_view(view)]

    def locate_view(self, view: View) -> Location:
        """Return the file that holds `view`, or the array's directory if the encoding is not longflow's."""
        if not self.grid:
            return self.directory
        return get_shard_path(self.directory, self.spec, self.grid, self.grid.locate_view(view)[0])


@lru_cache(maxsize=64)  # the clips of a store share a few documents
def _parse_metadata(
    document: bytes, array_name: str, shape: tuple[int, ...]
) -> tuple[dict[str, Any], ChunkGrid | None]:
    spec = get_array_spec(array_name)
    metadata, expected_shape = json.loads(document), [*shape, *spec.channel_shape]
    if str(metadata["shape"]) != str(expected_shape):  # as text, since 1.0 == 1
        raise ValueError(f"shape is {metadata['shape']!r:.80}; expected {expected_shape}")
    dtype = np.dtype(metadata["data_type"])
    if dtype.kind not in "biuf" or not np.can_cast(spec.dtype, dtype):  # xarray may store bool as int8
        raise ValueError(f"data_type is {dtype}; expected {np.dtype(spec.dtype)} or a wider numeric type")
    return metadata, ChunkGrid.from_metadata(metadata, spec)
