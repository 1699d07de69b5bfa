"""Instance tracking across frames. Blender's ids are often only indices, which may be reassigned."""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.render.protocol import Correspondence, FrameGeometry

MAX_INDEX_ID = 2**26  # larger ids are hashes, which Blender derives from a point's origin
# An instance is ambiguous if it is this much closer to another's previous position than to its own.
SWAP_DISTANCE_RATIO = 0.25
POSITION_TOLERANCE = 1e-5  # float32 rounding, relative to the largest coordinate


class InstanceKey(NamedTuple):
    """An instance as Blender identifies it."""

    parent: str | None
    name: str
    persistent_id: tuple[int, ...]  # one integer per instancing level


class MeshArrays(NamedTuple):
    """A mesh in object space."""

    vertices: NDArray[np.float32]  # (V, 3)
    triangles: NDArray[np.int32]  # (T, 3)


class InstanceTrack(NamedTuple):
    """The ids assigned to an instance. Only `track_id` changes when its vertices denote other points."""

    object_id: int
    track_id: int
    topology_digest: str
    mesh: MeshArrays | None  # retained only if the correspondence depends on it


@dataclass(frozen=True)
class InstanceGroup:
    """The instances under one parent whose ids may be indices."""

    keys: list[InstanceKey]
    positions: NDArray[np.float64]  # (instance, 3), in the parent's coordinates


class InstanceTracker:
    """Assigns ids to the instances of consecutive frames. An ambiguous instance gets new ids."""

    def __init__(self) -> None:
        self.object_names = ["sky"]  # indexed by object id
        self._tracks: dict[InstanceKey, InstanceTrack] = {}
        self._groups: dict[str | None, InstanceGroup] = {}
        self._track_ids = count()

    def assign_ids(
        self, frame: FrameGeometry, transforms: NDArray[Any], get_mesh: Callable[[int], MeshArrays]
    ) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
        """Return the next frame's (instance,) object and track ids.

        `transforms` is (instance, 3, 4), and `get_mesh` maps an index of `frame["meshes"]` to its arrays.
        """
        object_groups = frame["groups"]
        keys = [
            InstanceKey(object_groups[group]["parent"], object_groups[group]["name"], tuple(persistent_id))
            for group, _, *persistent_id in frame["instances"]
        ]
        groups = _group_instances(frame, keys, transforms)
        duplicate_keys = {key for key, key_count in Counter(keys).items() if key_count > 1}
        ambiguous_keys = set(duplicate_keys)
        for parent in groups.keys() & self._groups.keys():
            ambiguous_keys.update(_find_ambiguous_keys(self._groups[parent], groups[parent]))

        # An object keeps its ids while it is hidden. An instance does not, since its key may be reused.
        tracks_by_key = {key: track for key, track in self._tracks.items() if key.parent is None}
        tracks = []
        # Instances share their meshes, and so the comparison of two meshes.
        get_mesh = cache(get_mesh)
        comparisons: dict[tuple[Correspondence, int, int], bool] = {}
        for key, (group_index, mesh_index, *_) in zip(keys, frame["instances"], strict=True):
            topology_digest = frame["meshes"][mesh_index]["polygons"]
            correspondence = object_groups[group_index].get("correspondence", "vertices")
            mesh = get_mesh(mesh_index) if correspondence in ("islands", "static") else None
            previous = None if key in ambiguous_keys else self._tracks.get(key)
            is_continued = False
            if previous is None:
                self.object_names.append(
                    key.name if key.parent in (None, key.name) else f"{key.name} in {key.parent}"
                )
            elif previous.topology_digest == topology_digest:
                if (comparison := (correspondence, id(previous.mesh), mesh_index)) not in comparisons:
                    comparisons[comparison] = _keeps_surface_points(correspondence, previous.mesh, mesh)
                is_continued = comparisons[comparison]
            track = InstanceTrack(
                previous.object_id if previous else len(self.object_names) - 1,
                previous.track_id if previous and is_continued else next(self._track_ids),
                topology_digest,
                mesh,
            )
            tracks_by_key[key] = track
            tracks.append(track)
        self._tracks = {key: track for key, track in tracks_by_key.items() if key not in duplicate_keys}
        self._groups = groups
        object_ids = np.array([track.object_id for track in tracks], np.int32)
        return object_ids, np.array([track.track_id for track in tracks], np.int64)


def _group_instances(
    frame: FrameGeometry, keys: list[InstanceKey], transforms: NDArray[Any]
) -> dict[str | None, InstanceGroup]:
    indices_by_parent, parent_to_world = defaultdict(list), {}
    for index, (group_index, *_) in enumerate(frame["instances"]):
        object_group = frame["groups"][group_index]
        if not object_group["stable_ids"]:
            indices_by_parent[object_group["parent"]].append(index)
            parent_to_world[object_group["parent"]] = object_group["parent_to_world"]
    groups = {}
    for parent, indices in indices_by_parent.items():
        matrix = np.array(parent_to_world[parent])
        positions = (transforms[indices, :, 3] - matrix[:3, 3]) @ np.linalg.pinv(matrix[:3, :3]).T
        groups[parent] = InstanceGroup([keys[index] for index in indices], positions)
    return groups


def _find_ambiguous_keys(previous: InstanceGroup, current: InstanceGroup) -> list[InstanceKey]:
    """Return the keys of `current` that may have belonged to other instances in `previous`."""
    if _mask_hashed_levels(previous) != _mask_hashed_levels(current):
        return current.keys
    previous_index_by_key = {key: index for index, key in enumerate(previous.keys)}
    index_pairs = [
        (index, previous_index_by_key[key])
        for index, key in enumerate(current.keys)
        if key in previous_index_by_key and not _is_hashed(key)
    ]
    if len(index_pairs) < 2:
        return []
    current_indices, previous_indices = np.array(index_pairs).T
    has_jumped = _find_jumps(previous.positions[previous_indices], current.positions[current_indices])
    return (
        current.keys if has_jumped.all() else [current.keys[index] for index in current_indices[has_jumped]]
    )


def _find_jumps(previous_positions: NDArray[Any], positions: NDArray[Any]) -> NDArray[np.bool_]:
    """Return an (N,) mask of the (N, 3) `positions` that may be those of other elements than before."""
    from scipy.spatial import KDTree  # slow to import, and few scenes need it

    # At a constant count, a reordering or a replacement appears as a jump to another's previous position.
    displacements = np.linalg.norm(positions - previous_positions, axis=1)
    nearest_distances = KDTree(previous_positions).query(positions)[0]
    tolerance = POSITION_TOLERANCE * np.abs(previous_positions).max()
    has_jumped = (displacements > 10 * tolerance) & (nearest_distances < SWAP_DISTANCE_RATIO * displacements)
    is_renumbered = (has_jumped & (nearest_distances <= tolerance)).any()
    return np.asarray(has_jumped | is_renumbered)


def _keeps_surface_points(
    correspondence: Correspondence, previous: MeshArrays | None, current: MeshArrays | None
) -> bool:
    """Return whether the vertices of two meshes with equal polygons denote the same surface points."""
    if previous is None or current is None:
        return correspondence == "vertices"
    if previous.vertices.shape != current.vertices.shape:  # loose vertices are not part of the topology
        return False
    if not (np.isfinite(previous.vertices).all() and np.isfinite(current.vertices).all()):
        return False
    tolerance = POSITION_TOLERANCE * np.abs(previous.vertices).max()
    if np.abs(current.vertices - previous.vertices).max() <= tolerance:
        return True
    if correspondence == "static":
        return False
    islands = _label_islands(current)
    return not _find_jumps(*(_average_by_label(mesh.vertices, islands) for mesh in (previous, current))).any()


def _label_islands(mesh: MeshArrays) -> NDArray[np.int32]:
    """Return (V,) indices of the connected components."""
    from scipy.sparse import coo_array, csgraph

    starts, ends = mesh.triangles[:, :2].ravel(), mesh.triangles[:, 1:].ravel()
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(mesh.vertices),) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _average_by_label(points: NDArray[np.float32], labels: NDArray[np.int32]) -> NDArray[np.float64]:
    sums = np.stack([np.bincount(labels, coordinates) for coordinates in points.T], axis=1)
    return np.asarray(sums / np.bincount(labels)[:, None])


def _is_hashed(key: InstanceKey) -> bool:
    return any(abs(value) > MAX_INDEX_ID for value in key.persistent_id)


def _mask_hashed_levels(group: InstanceGroup) -> set[tuple[int | None, ...]]:
    """Return the persistent ids with None at hashed levels. They change only if indices are reassigned."""
    ids = [key.persistent_id for key in group.keys]
    hashed_levels = {
        (len(values), level)
        for values in ids
        for level, value in enumerate(values)
        if abs(value) > MAX_INDEX_ID
    }
    return {
        tuple(None if (len(values), level) in hashed_levels else value for level, value in enumerate(values))
        for values in ids
    }
