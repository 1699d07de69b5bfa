"""The job that labels a clip's missing pairs and publishes the clip."""

import logging
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from functools import partial

from longflow.dataset.scheduling.events import LogEvent, ProgressEvent
from longflow.dataset.scheduling.task import Task, TaskResult
from longflow.dataset.scheduling.worker_context import WorkerContext
from longflow.dataset.schema import COLOR_THRESHOLD, LABEL_ARRAYS, View, get_label_group
from longflow.dataset.store.clip import Clip
from longflow.dataset.store.clip_directory import reject_directory_symlinks
from longflow.dataset.store.staging import ShardWriter, StagedClip

MAX_REPORTED_OBJECTS = 5
MIN_REPORTED_FRACTION = 1e-4


def find_missing_pairs(clip: Clip, gaps: Iterable[int]) -> list[tuple[View, View]]:
    """Return the unstored stereo pairs and pairs at `gaps`, ordered by target. None spans a cut."""
    offsets = sorted({sign * gap for gap in gaps for sign in (1, -1)})
    return [
        (source, target)
        for target in clip.views
        for source in (
            *(View(target.eye, target.frame + offset) for offset in offsets),
            View(1 - target.eye, target.frame),
        )
        if 0 <= source.frame < clip.frames
        and source.eye < clip.eyes
        and not clip.is_pair_stored(source, target)
        and not clip.geometry.spans_cut(source, target)
    ]


@dataclass(frozen=True)
class LabelJob:
    """Adds a clip's missing pairs. Shards that an interrupted run completed are kept."""

    staged_clip: StagedClip
    gaps: tuple[int, ...]
    pixel_count: int
    max_part_count: int

    @classmethod
    def from_clip(cls, clip: Clip, gaps: Iterable[int]) -> "LabelJob":
        """Create the job for a published clip."""
        reject_directory_symlinks(clip.path)
        pixel_count = len(clip.views) * clip.width * clip.height
        return cls(StagedClip(clip.path.parent.resolve() / clip.name), tuple(gaps), pixel_count, clip.frames)

    @property
    def name(self) -> str:
        """Return the clip's name."""
        return self.staged_clip.directory.name

    def create_stages(self, part_count: int) -> list[list[Task]]:
        """Return two stages: labelling in at most `part_count` parts, then publishing."""
        part_count = min(part_count, self.max_part_count)
        return [
            [partial(self._label_part, part, part_count) for part in range(part_count)],
            [self._publish_clip],
        ]

    def _label_part(self, part: int, part_count: int, context: WorkerContext, _: TaskResult) -> TaskResult:
        clip = self.staged_clip.open_clip()
        if (assembled := context.assembled_clip) and assembled.path == clip.path:
            geometry = assembled.geometry  # the consistency check has loaded its views
        else:
            geometry = clip.geometry
        writer = ShardWriter(clip.path, clip.grid, clip.attributes)
        pairs = find_missing_pairs(clip, self.gaps)
        owns_shard: dict[Hashable, bool] = {}  # a shard belongs to the part that has its first pair
        complete_shards: set[Hashable] = set()
        result = TaskResult()
        with context.labelling_lock:
            for index, (source, target) in enumerate(pairs):
                group = get_label_group(source, target)
                if (shard := (group, clip.grid.locate_view(source)[0])) not in owns_shard:
                    owns_shard[shard] = index * part_count // len(pairs) == part
                    if owns_shard[shard] and all(
                        writer.has_view(f"{group}/{name}", source) for name in LABEL_ARRAYS
                    ):
                        complete_shards.add(shard)
                if not owns_shard[shard]:
                    continue
                if shard not in complete_shards:
                    labels, unknown_counts = geometry.compute_labels_with_unknown_counts(source, target)
                    context.raise_if_stopped()
                    writer.write_labels(source, target, labels)
                    result += TaskResult(1, unknown_counts)
                context.emit_event(ProgressEvent("pairs"))
            writer.close()
        return result

    def _publish_clip(self, context: WorkerContext, labelled: TaskResult) -> TaskResult:
        clip = self.staged_clip.open_clip()
        if (pairs := find_missing_pairs(clip, self.gaps)) or not self.staged_clip.is_published():
            writer = ShardWriter(clip.path, clip.grid, clip.attributes)
            writer.register_pairs(pairs)
            writer.attributes["colour_threshold"] = COLOR_THRESHOLD
            context.raise_if_stopped()
            writer.finish()
        self.staged_clip.clean_up()
        if labelled.unknown_counts:
            pixel_count = labelled.pair_count * clip.width * clip.height
            summary = _format_unknown_counts(labelled.unknown_counts, pixel_count)
            context.emit_event(LogEvent(logging.INFO, f"{clip.name}: {summary}"))
        return labelled


def _format_unknown_counts(unknown_counts: Counter[str], pixel_count: int) -> str:
    fractions = [
        (name, count / pixel_count) for name, count in unknown_counts.most_common(MAX_REPORTED_OBJECTS)
    ]
    total_fraction = unknown_counts.total() / pixel_count
    total = (
        f"{total_fraction:.2%}"
        if total_fraction >= MIN_REPORTED_FRACTION
        else f"under {MIN_REPORTED_FRACTION:.2%}"
    )
    objects = ", ".join(
        f"{name!r} {fraction:.2%}" for name, fraction in fractions if fraction >= MIN_REPORTED_FRACTION
    )
    return f"{total} of labels are unknown, mostly because of {objects or repr(fractions[0][0])}"
