"""The batches of a flow training stage."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from longflow.dataset import Clip
from longflow.errors import LongflowError
from longflow.flowtrain.config import TrainingConfig
from longflow.flowtrain.data.pairs import ViewPair, list_pairs
from longflow.flowtrain.data.reader import ViewReader
from longflow.sampling import RawSample, SamplingConfig, Views, augment_views, draw_raw_sample
from longflow.sampling.distance import compute_match_distance
from longflow.training.data_loader import TrainingBatch

T = TypeVar("T")

WIDTH_4K = 3840
MAX_OCCLUDER_SHIFT = 0.35
ASYMMETRY = 0.2
CHANNEL_REVERSAL_PROBABILITY = 0.25


class FlowSample(NamedTuple):
    """A sample before augmentation. Its views are the source, the target and any intermediate frame."""

    raw_sample: RawSample
    query_indices: Any
    scale_to_4k: Any
    """() pixels of a 4K frame per pixel of the crop."""


class StageSampler:
    """Draws the samples of one stage. `teacher_gap` is the gap of the distilled stage, or None."""

    def __init__(
        self,
        clips: Sequence[Clip],
        reader: ViewReader,
        config: TrainingConfig,
        stage: int,
        teacher_gap: int | None,
    ) -> None:
        self._reader, self._config, self._gap = reader, config, config.gaps[stage]
        self._stage_gaps = config.gaps if config.mixed_gaps else (self._gap,)
        self.teacher_gap = teacher_gap
        self._sampling_config = SamplingConfig(
            config.crop,
            config.augmentation,
            MAX_OCCLUDER_SHIFT,
            asymmetry=ASYMMETRY,
            channel_reversal=CHANNEL_REVERSAL_PROBABILITY if config.augmentation.colour else 0,
        )
        self._pairs: list[ViewPair] = []
        self._replay_pairs_by_gap: dict[int, list[ViewPair]] = {gap: [] for gap in config.gaps[:stage]}
        self.add_clips(clips)
        if not self._pairs:
            required_gaps = ",".join(str(gap) for gap in (teacher_gap, *self._stage_gaps) if gap)
            stored_gaps = ",".join(map(str, sorted({gap for clip in clips for gap in clip.gaps}))) or "none"
            raise LongflowError(
                f"Stage {stage} requires training clips with gaps {required_gaps}, but the stored gaps are "
                f"{stored_gaps}. Add them with `longflow label DATA --gaps {required_gaps}`, or train fewer "
                "stages with --k."
            )

    def add_clips(self, clips: Sequence[Clip]) -> None:
        """Add the pairs of `clips` to those that are sampled. Other threads may be drawing samples."""
        pairs = [pair for gap in self._stage_gaps for pair in list_pairs(clips, gap)]
        if self.teacher_gap is not None:
            teacher_pairs = set(list_pairs(clips, self.teacher_gap))
            pairs = [pair for pair in pairs if pair.with_gap(self.teacher_gap) in teacher_pairs]
        self._pairs.extend(pairs)
        for gap, replay_pairs in self._replay_pairs_by_gap.items():
            replay_pairs.extend(list_pairs(clips, gap))

    def draw_sample(self, rng: np.random.Generator) -> FlowSample:
        """Choose a pair, load it, and draw the parameters of its augmentation."""
        config, reader = self._config, self._reader
        replay_pair_lists = [pairs for pairs in self._replay_pairs_by_gap.values() if pairs]
        is_replay = bool(replay_pair_lists) and rng.random() < config.replay
        pair = _choose_item(_choose_item(replay_pair_lists, rng) if is_replay else self._pairs, rng)
        is_static = rng.random() < config.augmentation.still
        pairs, times = [pair], [0.0, 1.0]
        if self.teacher_gap is not None:
            is_within_teacher_range = is_static or is_replay
            pairs.append(pair if is_within_teacher_range else pair.with_gap(self.teacher_gap))
            times.append(1.0 if is_within_teacher_range else self.teacher_gap / self._gap)
        views = [pair.source, *(pair.source if is_static else target for *_, target in pairs)]
        images = [reader.load_image(pair.clip, view) for view in views]
        labels = [reader.load_static_labels() if is_static else reader.load_labels(item) for item in pairs]
        texture, texture_pair = images[0], _choose_item(self._pairs, rng)
        if config.augmentation.pieces or config.augmentation.transition:
            texture = reader.load_image(texture_pair.clip, texture_pair.source)
        frame_size = reader.get_working_size(pair.clip)
        raw_sample = draw_raw_sample(
            Views(images, [label.flow for label in labels], [label.match for label in labels]),
            np.array(times),
            texture,
            reader.cache,
            self._sampling_config,
            rng,
            frame_size=frame_size,
            coarse_flow=labels[0].coarse_flow,
        )
        feature_count = config.crop[0] * config.crop[1] // config.network.scale**2
        query_indices = rng.permutation(feature_count)[: config.loss.rows]
        return FlowSample(raw_sample, query_indices, WIDTH_4K / max(frame_size) / raw_sample.camera.zoom)

    def augment_batch(self, samples: FlowSample) -> TrainingBatch:
        """Return a batch. Its Q queries are the feature pixels of the matching and distillation losses.

        source, target          (B, H, W, 3) uint8
        flow                    (B, H, W, 2) in pixels, not finite where unknown
        distance                (B, H, W) to the nearest matched pixel, in pixels of a 4K frame
        query_indices           (B, Q) flat indices into the source feature map
        target_query_flow       (B, Q, 2) in pixels
        target_query_match      (B, Q) bool

        With a teacher, `intermediate`, `intermediate_query_flow` and `intermediate_query_match` are added.
        """
        (source, *targets), flows, matches = augment_views(samples.raw_sample, self._sampling_config)
        distance = compute_match_distance(matches[0]) * samples.scale_to_4k[:, None, None]
        indices, scale = samples.query_indices, self._config.network.scale
        batch = {"source": source, "flow": flows[0], "distance": distance, "query_indices": indices}
        centers = slice(scale // 2, None, scale)
        for name, image, flow, match in zip(
            ("target", "intermediate"), targets, flows, matches, strict=False
        ):
            feature_flow = flow[:, centers, centers].flatten(1, 2)
            batch[name] = image
            batch[f"{name}_query_flow"] = feature_flow.gather(1, indices[..., None].expand(-1, -1, 2))
            batch[f"{name}_query_match"] = match[:, centers, centers].flatten(1).gather(1, indices)
        return batch


def _choose_item(items: Sequence[T], rng: np.random.Generator) -> T:
    return items[int(rng.random() * len(items))]  # several times faster than `rng.integers`
