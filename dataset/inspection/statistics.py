"""Store statistics: clips, and the distributions of status and flow magnitude per gap."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import Location, list_file_sizes, map_requests
from longflow.dataset.schema import Status, View, Window, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.reader import Store
from longflow.dataset.zarr_io.sharding import ChunkGrid
from longflow.runtime.jobs import run_jobs

SAMPLE_CHUNK_COUNT = 1000  # per gap; gives a 95% confidence interval of about 3 percentage points
MAGNITUDE_BIN_EDGES = (0, 1, 10, 40, 160, 640)  # pixels; the last bin is unbounded
MAGNITUDE_BIN_NAMES = (
    *(f"{low}-{high}" for low, high in pairwise(MAGNITUDE_BIN_EDGES)),
    f"{MAGNITUDE_BIN_EDGES[-1]}+",
)
LARGE_MOTION_WIDTH_FRACTION = 400 / 3840
_CLIP_KEYS = ("name", "split", "width", "height", "eyes", "frames", "gaps")


class _PairRegion(NamedTuple):
    clip: Clip
    source: View
    target: View
    window: Window


def compute_store_statistics(store: Store, exact: bool = False) -> dict[str, Any]:
    """Return JSON-serializable statistics. Unless `exact`, a large store is sampled with a fixed seed."""
    clips = list(store.values())
    return {
        "clips": [{key: getattr(clip, key) for key in _CLIP_KEYS} for clip in clips],
        "splits": Counter(clip.split for clip in clips),
        "sizes": Counter(f"{clip.width}x{clip.height}" for clip in clips),
        "images": sum(clip.eyes * clip.frames for clip in clips),
        "bytes": sum(map_requests(_sum_shard_bytes, (clip.path for clip in clips))),
        "gaps": {gap: _compute_gap_statistics(clips, gap, exact) for gap in store.gaps},
    }


def _compute_gap_statistics(clips: list[Clip], gap: int, exact: bool) -> dict[str, Any]:
    grids = [ChunkGrid.from_clip_shape(clip.eyes, clip.frames, clip.height, clip.width) for clip in clips]
    pair_counts = [len(clip.pairs(gap)) for clip in clips]
    cumulative_counts = np.cumsum(np.multiply(pair_counts, [np.prod(grid.tile_counts) for grid in grids]))
    chunk_count = int(cumulative_counts[-1])
    exact = exact or chunk_count <= SAMPLE_CHUNK_COUNT

    def locate_chunk(chunk_index: int) -> _PairRegion:
        clip_index = int(np.searchsorted(cumulative_counts, chunk_index, side="right"))
        clip, grid = clips[clip_index], grids[clip_index]
        pair_index, row, column = np.unravel_index(
            cumulative_counts[clip_index] - 1 - chunk_index, (pair_counts[clip_index], *grid.tile_counts)
        )
        tile_height, tile_width = grid.tile_shape
        top, left = int(row) * tile_height, int(column) * tile_width
        window = Window(top, left, min(tile_height, clip.height - top), min(tile_width, clip.width - left))
        return _PairRegion(clip, *clip.pairs(gap)[pair_index], window)

    regions = _iter_full_pairs(clips, gap) if exact else map(locate_chunk, _sample_stratified(chunk_count))
    counts = sum(run_jobs(_count_pixels, regions), np.zeros(1))
    status_counts, magnitude_counts, (large_motion_count,) = np.split(counts, [len(Status), -1])
    return {
        "pairs": sum(pair_counts),
        "exact": exact,
        "status": _normalize_counts((status.name.lower() for status in Status), status_counts),
        "known_flow": float(magnitude_counts.sum() / status_counts.sum()),
        "motion": _normalize_counts(MAGNITUDE_BIN_NAMES, magnitude_counts),
        "matched_beyond_400_at_4k": float(large_motion_count / max(status_counts[Status.MATCHED], 1)),
    }


def _iter_full_pairs(clips: list[Clip], gap: int) -> Iterator[_PairRegion]:
    for clip in clips:
        window = Window(0, 0, clip.height, clip.width)
        yield from (_PairRegion(clip, *pair, window) for pair in clip.pairs(gap))


def _sample_stratified(chunk_count: int) -> list[int]:
    """Draw one index from each of SAMPLE_CHUNK_COUNT equal strata, so that no clip is omitted by chance."""
    positions = np.arange(SAMPLE_CHUNK_COUNT) + np.random.default_rng(0).random(SAMPLE_CHUNK_COUNT)
    return [int(position * chunk_count / SAMPLE_CHUNK_COUNT) for position in positions]


def _count_pixels(region: _PairRegion) -> NDArray[np.int64]:
    """Return the pixel counts per status, then per magnitude bin, then of matches with large motion."""
    clip, source, target, window = region
    status_map = clip.read_view(f"{get_label_group(source, target)}/status", source, window)
    flow = clip.flow(source, target, window)
    squared_magnitude = np.square(flow[..., 0]) + np.square(flow[..., 1])
    tail_counts = [np.count_nonzero(squared_magnitude >= edge**2) for edge in MAGNITUDE_BIN_EDGES]
    is_large = squared_magnitude > (LARGE_MOTION_WIDTH_FRACTION * clip.width) ** 2
    large_motion_count = np.count_nonzero(is_large & (status_map == Status.MATCHED.value))
    status_counts = [np.count_nonzero(status_map == status.value) for status in Status]
    return np.array([*status_counts, *-np.diff([*tail_counts, 0]), large_motion_count])


def _normalize_counts(names: Iterable[str], counts: NDArray[Any]) -> dict[str, float]:
    return dict(zip(names, (counts / max(counts.sum(), 1)).tolist(), strict=True))


def _is_chunk_file(relative_path: str) -> bool:
    return not relative_path.startswith(".") and not relative_path.endswith(".json")


def _sum_shard_bytes(directory: Location) -> int:
    file_sizes = list_file_sizes(directory)
    return sum(size for name, size in file_sizes.items() if _is_chunk_file(name))
