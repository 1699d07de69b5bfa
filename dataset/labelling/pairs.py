"""The entry point of `longflow label`.

Like `dataset.generate`, this module is above the scheduler; no other module of the package imports it.
"""

import logging
from collections.abc import Iterable
from itertools import compress
from typing import TYPE_CHECKING

from longflow.dataset.generation.label_job import LabelJob, find_missing_pairs
from longflow.dataset.scheduling.events import create_event_handler
from longflow.dataset.scheduling.executor import Executor
from longflow.dataset.scheduling.worker_context import RendererConfig
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.clip_list import lock_store
from longflow.dataset.store.reader import Store, open_store
from longflow.errors import LongflowError
from longflow.progress import track_progress

if TYPE_CHECKING:
    from distributed.deploy.cluster import Cluster

logger = logging.getLogger(__name__)


def label_store(
    store: Store, gaps: Iterable[int], *, workers: int | None = None, scheduler: "str | Cluster | None" = None
) -> int:
    """Add `gaps` to every clip that has geometry and is long enough; return the number of new pairs.

    `workers` starts that many local processes; `scheduler` is a Dask cluster or its address.
    """
    executor, gaps = Executor(workers, scheduler), sorted(set(gaps))
    with lock_store(store.path):
        clips = [clip for clip in open_store(store.path).values() if clip.has_geometry]
        _validate_gaps(store, clips, gaps)
        pair_counts = [len(find_missing_pairs(clip, gaps)) for clip in clips]
        jobs = [LabelJob.from_clip(clip, gaps) for clip in compress(clips, pair_counts)]
        with track_progress("Labelling", sum(pair_counts), "pairs") as advance:
            on_event = create_event_handler("pairs", advance)
            report = executor.run_jobs(jobs, store.path.resolve(), RendererConfig(), on_event)
    report.raise_on_failure(len(clips))
    return sum(pair_counts)


def _validate_gaps(store: Store, clips: list[Clip], gaps: list[int]) -> None:
    if not clips:
        raise LongflowError(f"{store.path} has no clip with geometry. Only rendered clips can be labelled.")
    max_frames = max(clip.frames for clip in clips)
    if not 1 <= min(gaps, default=0) < max_frames:
        raise LongflowError(
            f"gaps is {gaps}; expected 1 to {max_frames - 1}, since the longest clip has {max_frames} frames."
        )
    for gap in gaps:
        if short_clip_count := sum(clip.frames <= gap for clip in clips):
            logger.warning("%d of %d clips are too short for gap %d.", short_clip_count, len(clips), gap)
