"""Read access to one clip."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import (
    Location,
)
from longflow.dataset.schema import (
    LABEL_ARRAYS,
    NO_MATCH_DISTANCE,
    Labels,
    Status,
    View,
    Window,
    get_label_group,
)
from longflow.dataset.store.attributes import check_attributes
from longflow.dataset.store.checksums import find_checksum_error, has_checksums
from longflow.dataset.zarr_io.arrays import read_array
from longflow.dataset.zarr_io.metadata import (
    METADATA_FILE,
    MissingFileError,
    read_metadata,
    translate_read_errors,
)
from longflow.dataset.zarr_io.sharding import ChunkGrid
from longflow.dataset.zarr_io.view_arrays import ViewArray
from longflow.errors import LongflowError

if TYPE_CHECKING:
    from longflow.dataset.labelling.geometry import Geometry


class Clip:
    """The images, labels and cameras of one clip. A `window` argument limits decoding to its chunks."""

    def __init__(self, path: Location, attributes: Mapping[str, Any]) -> None:
        self.path = path
        self.attributes = attributes
        self.name = path.name
        self.split: str = attributes["split"]
        self.eyes: int = attributes["eyes"]
        self.frames: int = attributes["frames"]
        self.width: int = attributes["width"]
        self.height: int = attributes["height"]
        self._labelled_frames: Mapping[str, list[list[int]]] = attributes["labelled"]
        self._view_arrays: dict[str, ViewArray] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Clip, (self.path, self.attributes)  # omits the cached properties

    def __repr__(self) -> str:
        return f"Clip({self.name!r}, {self.eyes} x {self.frames} views of {self.width}x{self.height})"

    @property
    def views(self) -> list[View]:
        """Return all views, ordered by eye and then by frame."""
        return [View(eye, frame) for eye in range(self.eyes) for frame in range(self.frames)]

    @property
    def gaps(self) -> tuple[int, ...]:
        """Return the sorted gaps, in frames, that have stored pairs."""
        groups = self._labelled_frames.keys() - {"stereo"}
        return tuple(sorted({int(group.partition("_")[2]) for group in groups}))

    @property
    def passes(self) -> tuple[str, ...]:
        """Return the stored render passes, "clean", "final" or both. `rgb` reads the last one."""
        return tuple(self.attributes.get("passes", ["final"]))

    @property
    def has_geometry(self) -> bool:
        """Return whether labels can be computed for any pair. Imported clips have only stored pairs."""
        return "objects" in self.attributes

    def pairs(self, gap: int) -> list[tuple[View, View]]:
        """Return the stored (source, target) pairs that are `gap` frames apart, forward pairs first."""
        return [
            (View(eye, frame), View(eye, frame + step))
            for group, step in ((f"forward_{gap}", gap), (f"backward_{gap}", -gap))
            for eye, frames in enumerate(self._labelled_frames.get(group, ()))
            for frame in frames
        ]

    def list_stereo_pairs(self) -> list[tuple[View, View]]:
        """Return the stored (source, target) pairs between the two eyes."""
        return [
            (View(eye, frame), View(1 - eye, frame))
            for eye, frames in enumerate(self._labelled_frames.get("stereo", ()))
            for frame in frames
        ]

    def list_stored_pairs(self, gaps: Iterable[int]) -> list[tuple[View, View]]:
        """Return the stored pairs at each of `gaps`, followed by the stereo pairs."""
        return [*(pair for gap in gaps for pair in self.pairs(gap)), *self.list_stereo_pairs()]

    def has_array(self, array_name: str) -> bool:
        """Return whether the clip has an array that imported clips lack, such as "depth"."""
        # For a rendered clip, a missing array is corruption, which reading it reports.
        if self.has_geometry or has_checksums(self.attributes, array_name):
            return True
        return (self.path / array_name).exists()

    def list_view_arrays(self) -> dict[str, list[View]]:
        """Return the stored views of each array that has one image per view, by array name."""
        names = ["rgb", *["depth"] * self.has_array("depth"), *["geometry/surface"] * self.has_geometry]
        names += ["rgb_clean"] * (len(self.passes) > 1)
        views_by_array = dict.fromkeys(names, self.views)
        for group, frames_by_eye in self._labelled_frames.items():
            sources = [View(eye, frame) for eye, frames in enumerate(frames_by_eye) for frame in frames]
            views_by_array |= {f"{group}/{name}": sources for name in LABEL_ARRAYS}
        return views_by_array

    def list_whole_arrays(self) -> list[str]:
        """Return the names of the arrays that are read whole: cameras and meshes."""
        names = ["intrinsics", "camera_to_world"] if self.has_array("intrinsics") else []
        if self.has_geometry:
            names += ["geometry/objects", *(f"geometry/frame_{frame}" for frame in range(self.frames))]
        return names

    def is_pair_stored(self, source: View, target: View) -> bool:
        """Return whether the labels from `source` to `target` are stored."""
        group = get_label_group(source, target) or ""
        return group in self._labelled_frames and source.frame in self._labelled_frames[group][source.eye]

    def rgb(self, view: View, window: Window | None = None) -> NDArray[np.uint8]:
        """Read the (H, W, 3) uint8 sRGB image."""
        return self.read_view("rgb", view, window)

    def clean_rgb(self, view: View, window: Window | None = None) -> NDArray[np.uint8]:
        """Read the (H, W, 3) uint8 sRGB image without blur and atmosphere. It has the labels of `rgb`."""
        if "clean" not in self.passes:
            raise LongflowError(f"Clip {self.name} has no clean pass. Render it with --passes clean,final.")
        return self.read_view("rgb_clean" if len(self.passes) > 1 else "rgb", view, window)

    def depth(self, view: View, window: Window | None = None) -> NDArray[np.float32]:
        """Read the (H, W) float32 planar depth in meters; infinity for sky, NaN where unknown."""
        self._require_array("depth")
        return self.read_view("depth", view, window)

    def labels(self, source: View, target: View, window: Window | None = None) -> Labels:
        """Read the labels of a stored pair, or compute those of any other pair from the clip's geometry."""
        source, target = self.validate_view(source), self.validate_view(target)
        if self.is_pair_stored(source, target):
            group, names = get_label_group(source, target), ("flow", "status", "distance")
            return Labels(*(self.read_view(f"{group}/{name}", source, window) for name in names))
        slices = self._validate_window(window).slices
        labels = self.geometry.compute_labels(source, target)
        return Labels(labels.flow[slices], labels.status[slices], labels.distance[slices])

    def flow(self, source: View, target: View, window: Window | None = None) -> NDArray[np.float32]:
        """Return `labels(...).flow`, (H, W, 2) float32 in pixels, without reading the other label arrays."""
        source, target = self.validate_view(source), self.validate_view(target)
        if self.is_pair_stored(source, target):
            return self.read_view(f"{get_label_group(source, target)}/flow", source, window)
        return self.labels(source, target, window).flow

    def disparity(self, view: View, window: Window | None = None) -> NDArray[np.float32]:
        """Return the (H, W) float32 disparity in pixels, positive in both eyes."""
        eye, frame = view
        return self.flow(view, View(1 - eye, frame), window)[..., 0] * np.float32(1 if eye else -1)

    @cached_property
    def intrinsics(self) -> NDArray[np.float64]:
        """Read the (eye, frame, 3, 3) camera matrices; pixel centers are at integers."""
        self._require_array("intrinsics")
        return read_array(self.path / "intrinsics", (self.eyes, self.frames, 3, 3))

    @cached_property
    def camera_to_world(self) -> NDArray[np.float64]:
        """Read the (eye, frame, 4, 4) camera poses in meters; camera x is right, y down and z forward."""
        self._require_array("camera_to_world")
        return read_array(self.path / "camera_to_world", (self.eyes, self.frames, 4, 4))

    @cached_property
    def geometry(self) -> "Geometry":
        """Return the accessor for scene flow, object IDs and point tracks."""
        from longflow.dataset.labelling.geometry import Geometry  # numba takes half a second to import

        if not self.has_geometry:
            raise LongflowError(
                f"Clip {self.name} was not rendered and has no geometry to compute labels from; "
                f"it stores only {', '.join(self._labelled_frames)}."
            )
        return Geometry(self)

    @cached_property
    def grid(self) -> ChunkGrid:
        """Return the chunk grid with which longflow writes the clip's per-view arrays."""
        return ChunkGrid.from_clip_shape(self.eyes, self.frames, self.height, self.width)

    def open_view_array(self, array_name: str) -> ViewArray:
        """Return a per-view array, reading its metadata on first access."""
        if array_name not in self._view_arrays:
            shape = self.eyes, self.frames, self.height, self.width
            self._view_arrays[array_name] = ViewArray.open(self.path / array_name, shape)
        return self._view_arrays[array_name]

    def read_view(self, array_name: str, view: View, window: Window | None = None) -> NDArray[Any]:
        """Read one view of a stored array, such as "forward_1/status", as (H, W, ...)."""
        view, window = self.validate_view(view), self._validate_window(window)
        image, missing_paths = self.open_view_array(array_name).read(view, window)
        if missing_paths and not self._is_omission_valid(array_name, view):
            raise MissingFileError.from_path(missing_paths[0])
        return image

    def validate_view(self, view: View) -> View:
        """Return `view` with Python ints. Raise LongflowError if it is out of range."""
        eye, frame = view
        if not (0 <= eye < self.eyes and 0 <= frame < self.frames):
            raise LongflowError(
                f"Clip {self.name} has no eye {eye}, frame {frame}; "
                f"expected eye 0 to {self.eyes - 1} and frame 0 to {self.frames - 1}."
            )
        return View(int(eye), int(frame))

    def _is_omission_valid(self, array_name: str, view: View) -> bool:
        """Return whether the view's missing files held only the fill value, which Zarr writers omit."""

        def read_filled(name: str) -> NDArray[Any]:
            return self.open_view_array(name).read(view, self._validate_window(None))[0]

        if has_checksums(self.attributes, array_name):
            return not find_checksum_error(self.attributes, array_name, read_filled(array_name), view)
        # Without a checksum, the evidence is the other arrays of a label group, or else the encoding.
        group, _, name = array_name.rpartition("/")
        if name not in LABEL_ARRAYS:
            return self.open_view_array(array_name).is_reencoded
        flow, status, match, distance = (read_filled(f"{group}/{name}") for name in LABEL_ARRAYS)
        has_flow, is_unknown = ~np.isnan(flow[..., 0]), status == Status.UNKNOWN.value
        if name == "flow":
            needs_flow = ~is_unknown & (status != Status.BEHIND_CAMERA.value)
            return not (needs_flow & ~has_flow).any() and bool(self.has_geometry or has_flow.any())
        return (
            np.array_equal(match, status == Status.MATCHED.value)
            and bool(((distance == NO_MATCH_DISTANCE) != match.any()).all())
            and not (self.has_geometry and (is_unknown & has_flow).any())
        )

    def _validate_window(self, window: Window | None) -> Window:
        top, left, height, width = window or (0, 0, self.height, self.width)
        if not (0 <= top < top + height <= self.height and 0 <= left < left + width <= self.width):
            raise LongflowError(
                f"window is {window}; expected a non-empty region within clip {self.name} "
                f"({self.width}x{self.height})."
            )
        return Window(int(top), int(left), int(height), int(width))

    def _require_array(self, array_name: str) -> None:
        if not self.has_array(array_name):
            raise LongflowError(f"Clip {self.name} was not rendered and has no {array_name}.")


def open_clip(directory: Location, metadata_filename: str = METADATA_FILE) -> Clip:
    """Open the clip in `directory` and validate its attributes."""
    metadata = read_metadata(directory, metadata_filename)
    with translate_read_errors(directory / metadata_filename):
        check_attributes(metadata["attributes"])
    return Clip(directory, metadata["attributes"])
