"""Clips that are being rendered. All their state is in the store, so any process can resume them.

The hidden staging directory holds the settings, one file per finished frame and, once the frames are
assembled, the clip's attributes. Readers ignore it, and it is deleted when the clip is published.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location, list_directory, remove_path, write_file
from longflow.dataset.schema import LABEL_ARRAYS, View, Window
from longflow.dataset.store.clip import Clip, open_clip
from longflow.dataset.store.clip_directory import prepare_clip_directory, remove_unfinished_files
from longflow.dataset.store.clip_state import UNFINISHED_MARKER
from longflow.dataset.store.writer import ClipWriter
from longflow.dataset.zarr_io.array_specs import get_array_spec
from longflow.dataset.zarr_io.metadata import METADATA_FILE, CorruptStoreError
from longflow.dataset.zarr_io.sharding import ChunkGrid, read_sharded_image

STAGING_DIRECTORY = ".draft"
_FRAME_FILE_PREFIX = "frame-"
_FRAME_METADATA_KEY = "notes"

FrameBuffers = dict[str, NDArray[np.uint8]]


class ShardWriter(ClipWriter):
    """One of several concurrent writers of a clip. Each writes whole shards; only one writes metadata."""

    def __init__(
        self, directory: Location, grid: ChunkGrid, attributes: Mapping[str, Any] | None = None
    ) -> None:
        super().__init__(directory, grid, dict(attributes or {}))

    def read_view(self, array_name: str, view: View, window: Window | None = None) -> NDArray[Any]:
        """Read one view from a written shard as (H, W, ...), without using the array's metadata."""
        spec, window = get_array_spec(array_name), window or Window(0, 0, *self._grid.image_shape)
        return read_sharded_image(self.directory / array_name, spec, self._grid, view, window)

    def has_view(self, array_name: str, view: View) -> bool:
        """Return whether a written shard contains `view`."""
        try:
            self.read_view(array_name, view, Window(0, 0, 1, 1))
        except CorruptStoreError:
            return False
        return True

    def register_pairs(self, pairs: Iterable[tuple[View, View]]) -> None:
        """Write the metadata for `pairs` that other writers stored, so that `finish` publishes them."""
        for source, target in pairs:
            self._register_pair(source, target)
        for group in self._labelled_frames:
            for name in LABEL_ARRAYS:
                self.write_metadata(f"{group}/{name}")

    def _initialize_array(self, array_name: str) -> None:
        """Skip the metadata, for which concurrent writers would race."""


@dataclass(frozen=True)
class StagedClip:
    """The persistent rendering state of the clip in `directory`."""

    directory: Location

    def read_settings(self) -> dict[str, Any] | None:
        """Return the settings that `begin` recorded, or None if no rendering is in progress."""
        if self._settings_path.is_file() and (self.directory / UNFINISHED_MARKER).is_file():
            return dict(json.loads(self._settings_path.read_bytes()))
        return None

    def begin(self, settings: Mapping[str, Any]) -> None:
        """Prepare the directory and record `settings`, unless the clip is in progress or published."""
        if not (self.is_published() or self.read_settings()):
            remove_path(self._settings_path)  # first, so that partially deleted state is never resumed
            prepare_clip_directory(self.directory.parent, self.directory.name)
            write_file(self._settings_path, json.dumps(settings).encode())

    def list_finished_frames(self) -> set[int]:
        """Return the indices of the frames that `write_frame` has stored."""
        names = (entry.name for entry in list_directory(self._staging_directory))
        prefix = _FRAME_FILE_PREFIX
        return {int(name.removeprefix(prefix)) for name in names if name.startswith(prefix)}

    def create_view_writer(self, grid: ChunkGrid) -> ShardWriter:
        """Return a writer with one shard per view. If `grid` has such shards, it writes the final files."""
        per_view_grid = replace(grid, shard_shape=(1, 1))
        directory = self.directory if grid == per_view_grid else self._staging_directory
        return ShardWriter(directory, per_view_grid)

    def write_frame(self, index: int, metadata: Mapping[str, Any], buffers: FrameBuffers) -> None:
        """Store a frame's JSON `metadata` and `buffers`, which marks it finished. Write its views first."""
        tensors = {**buffers, _FRAME_METADATA_KEY: np.frombuffer(json.dumps(metadata).encode(), np.uint8)}
        write_file(self._get_frame_path(index), safetensors.numpy.save(tensors))

    def read_frame(self, index: int) -> tuple[dict[str, Any], FrameBuffers]:
        """Return the metadata and buffers that `write_frame` stored."""
        buffers = safetensors.numpy.load(self._get_frame_path(index).read_bytes())
        return json.loads(buffers.pop(_FRAME_METADATA_KEY).tobytes()), buffers

    def write_attributes(self, attributes: Mapping[str, Any]) -> None:
        """Store the clip's attributes, which marks it assembled."""
        write_file(self._attributes_path, json.dumps(attributes).encode())

    def is_assembled(self) -> bool:
        """Return whether all frames have been merged into the clip's arrays."""
        return self._attributes_path.is_file() or self.is_published()

    def is_published(self) -> bool:
        """Return whether readers see the clip."""
        return (self.directory / METADATA_FILE).is_file()

    def open_clip(self) -> Clip:
        """Open the assembled clip, published or not."""
        if self.is_published():
            return open_clip(self.directory)
        return Clip(self.directory, json.loads(self._attributes_path.read_bytes()))

    def clean_up(self) -> None:
        """Delete the staging state of a published clip, or a staged clip without any finished frame."""
        if self.is_published():
            remove_path(self._staging_directory)
            remove_unfinished_files(self.directory)
        elif self.read_settings() and not self.list_finished_frames():
            remove_path(self._settings_path)
            remove_unfinished_files(self.directory)

    @property
    def _staging_directory(self) -> Location:
        return self.directory / STAGING_DIRECTORY

    @property
    def _settings_path(self) -> Location:
        return self._staging_directory / "settings.json"

    @property
    def _attributes_path(self) -> Location:
        return self._staging_directory / "attributes.json"

    def _get_frame_path(self, index: int) -> Location:
        return self._staging_directory / f"{_FRAME_FILE_PREFIX}{index}"
