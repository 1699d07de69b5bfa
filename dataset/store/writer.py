"""Writing stores and clips. A clip's `zarr.json` is written last, so readers never see a partial clip."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import (
    Location,
    StrLocation,
    get_backend,
    list_directory,
    parse_location,
    remove_path,
)
from longflow.dataset.backends.locking import lock_location
from longflow.dataset.schema import (
    LABEL_ARRAYS,
    STORE_ATTRIBUTES,
    Labels,
    View,
    check_clip_shape,
    get_label_group,
)
from longflow.dataset.store.checksums import CHECKSUMS_KEY, MAX_CHECKSUM_COUNT, format_checksums
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.clip_directory import prepare_clip_directory, remove_unfinished_files
from longflow.dataset.store.clip_state import UNFINISHED_MARKER, has_metadata
from longflow.dataset.store.reader import Store, open_store
from longflow.dataset.zarr_io.array_specs import get_array_spec
from longflow.dataset.zarr_io.arrays import read_array, write_array
from longflow.dataset.zarr_io.codecs import compute_content_checksum
from longflow.dataset.zarr_io.metadata import METADATA_FILE, encode_group_metadata, write_group
from longflow.dataset.zarr_io.sharding import (
    ChunkGrid,
    ShardedArrayWriter,
    read_view_checksums,
    write_sharded_metadata,
)
from longflow.errors import LongflowError

_CREATION_LOCK_FILE = f".{METADATA_FILE}.lock"


def create_store(path: StrLocation) -> Store:
    """Open the store at `path`, creating it if the directory is missing or empty."""
    directory = parse_location(path)
    entry_names = [entry.name for entry in list_directory(directory)]
    if METADATA_FILE not in entry_names:
        if any(not name.startswith(".") for name in entry_names):
            raise LongflowError(
                f"{directory} holds other files and is not a store. Choose a new or empty directory."
            )
        with lock_location(directory, filename=_CREATION_LOCK_FILE, wait=True):
            write_group(directory, STORE_ATTRIBUTES)
    elif _CREATION_LOCK_FILE in entry_names:
        # A process was killed right after creating the store: remove its lock file and temporary file.
        with lock_location(directory, filename=_CREATION_LOCK_FILE, wait=True):
            remove_path(directory / UNFINISHED_MARKER)
    return open_store(directory)


class ClipWriter:
    """Writes one clip. Within each array, each eye's frames must be written in increasing order."""

    def __init__(self, directory: Location, grid: ChunkGrid, attributes: dict[str, Any]) -> None:
        self.directory = directory
        self.attributes = attributes
        self._grid = grid
        self._array_writers: dict[str, ShardedArrayWriter] = {}
        self._labelled_frames: dict[str, list[list[int]]] = {}

    @classmethod
    def create(
        cls, store: Store, name: str, *, eyes: int, frames: int, width: int, height: int, split: str
    ) -> "ClipWriter":
        """Start a clip, replacing an unfinished or quarantined clip of the same name."""
        try:
            check_clip_shape(eyes, frames, width, height)
        except ValueError as error:
            raise LongflowError(f"Cannot create the clip {name}: {error}.") from error
        directory = prepare_clip_directory(store.path, name)
        grid = ChunkGrid.from_clip_shape(eyes, frames, height, width)
        attributes = {"split": split, "eyes": eyes, "frames": frames, "width": width, "height": height}
        return cls(directory, grid, {**attributes, "labelled": {}})

    def write_view(self, array_name: str, view: View, image: NDArray[Any]) -> None:
        """Write one (H, W, ...) image of the array at a path within the clip, such as "rgb" or "depth"."""
        if array_name not in self._array_writers:
            self._initialize_array(array_name)
            self._array_writers[array_name] = ShardedArrayWriter(
                self.directory / array_name, get_array_spec(array_name), self._grid
            )
        self._array_writers[array_name].write_view(view, image)

    def write_metadata(self, array_name: str) -> None:
        """Write the Zarr metadata of a per-view array."""
        write_sharded_metadata(self.directory / array_name, self._grid)

    def write_labels(self, source: View, target: View, labels: Labels) -> None:
        """Write the full-size labels from `source` to `target`."""
        group = self._register_pair(source, target)
        for name in LABEL_ARRAYS:
            self.write_view(f"{group}/{name}", source, getattr(labels, name))

    def write_cameras(self, intrinsics: NDArray[np.float64], camera_to_world: NDArray[np.float64]) -> None:
        """Write the (eye, frame, 3, 3) camera matrices and the (eye, frame, 4, 4) camera poses."""
        for name, matrices in (("intrinsics", intrinsics), ("camera_to_world", camera_to_world)):
            size = matrices.shape[-1]
            dimension_names = ("eye", "frame", f"row{size}", f"column{size}")
            write_array(self.directory / name, matrices, dimension_names, typesize=8)

    def close(self) -> None:
        """Write the partially filled shards of all arrays."""
        while self._array_writers:
            self._array_writers.popitem()[1].close()

    def flush(self) -> Clip:
        """Close the arrays and return the clip, which other readers do not see yet."""
        self.close()
        self.attributes["labelled"] = {**self.attributes["labelled"], **self._labelled_frames}
        return Clip(self.directory, self.attributes)

    def finish(self) -> Clip:
        """Publish the clip with `self.attributes` and return it."""
        clip, directory = self.flush(), self.directory
        for group in self._labelled_frames:
            write_group(directory / group)
        self._record_checksums(clip)
        metadata = encode_group_metadata(self.attributes)
        get_backend(directory).commit_file(directory / UNFINISHED_MARKER, directory / METADATA_FILE, metadata)
        remove_unfinished_files(directory)
        return clip

    def _record_checksums(self, clip: Clip) -> None:
        """Add the checksums of the new arrays: those of a new clip, or the new labels of a published one."""
        views_by_array, whole_array_names = clip.list_view_arrays(), clip.list_whole_arrays()
        if len(views_by_array) * len(clip.views) > MAX_CHECKSUM_COUNT:
            return
        is_new_clip, checksums = not has_metadata(clip.path), dict(self.attributes.get(CHECKSUMS_KEY, {}))
        for name, views in views_by_array.items():
            if is_new_clip or name.partition("/")[0] in self._labelled_frames:
                view_checksums = read_view_checksums(clip.path / name, self._grid, views)
                by_view = dict(zip(views, view_checksums, strict=True))
                checksums[name] = format_checksums(by_view.get(view, 0) for view in clip.views)
        for name in whole_array_names if is_new_clip else ():
            checksums[name] = format_checksums([compute_content_checksum(read_array(clip.path / name))])
        self.attributes[CHECKSUMS_KEY] = dict(sorted(checksums.items()))

    def _initialize_array(self, array_name: str) -> None:
        self.write_metadata(array_name)

    def _register_pair(self, source: View, target: View) -> str:
        """Add the pair to the `labelled` attribute that `flush` sets, and return its label group."""
        group = get_label_group(source, target)
        if group is None:
            raise ValueError(f"source {source} and target {target} must differ in either eye or frame")
        frames_by_eye = self._labelled_frames.setdefault(group, [[] for _ in range(self.attributes["eyes"])])
        frames_by_eye[source.eye].append(source.frame)
        return group
