"""Chained prediction for the pairs of a store, which reads each clip's frames once."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import TYPE_CHECKING

from longflow.dataset import View
from longflow.dataset.exchange.flow_files import Flow
from longflow.errors import LongflowError
from longflow.flowtrain.data.pairs import ViewPair
from longflow.flowtrain.pair_sources import DatasetPair

if TYPE_CHECKING:
    from longflow.flowtrain.chained_predictor import ChainedPredictor


def get_chaining_order(pair: DatasetPair) -> tuple[str, int, int]:
    """Return the sort key that `predict_chained_pairs` requires. It is constant outside a store."""
    if not isinstance(pair.origin, ViewPair):
        return "", 0, 0
    clip, source, target = pair.origin
    return clip.name, source.eye, max(source.frame, target.frame)


def predict_chained_pairs(predictor: "ChainedPredictor", pairs: Sequence[DatasetPair]) -> Iterator[Flow]:
    """Return the (H, W, 2) flows of `pairs`, which are sorted by `get_chaining_order`, computed lazily."""
    view_pairs = [pair.origin for pair in pairs if isinstance(pair.origin, ViewPair)]
    if len(view_pairs) < len(pairs):
        raise LongflowError("Chaining requires a store, which has the frames between those of a pair.")
    return (
        flow
        for _, clip_pairs in groupby(view_pairs, lambda pair: (pair.clip.name, pair.source.eye))
        for start, segment in _split_segments(list(clip_pairs))
        for flow in _predict_segment(predictor, start, segment)
    )


def _split_segments(pairs: list[ViewPair]) -> list[tuple[int, list[ViewPair]]]:
    """Group pairs whose frame ranges overlap, with their first frame, so that unused frames are skipped."""
    segments: list[tuple[int, list[ViewPair]]] = []
    for pair in reversed(pairs):
        start, stop = sorted([pair.source.frame, pair.target.frame])
        if segments and stop >= segments[-1][0]:
            later_start, later_pairs = segments.pop()
            segments.append((min(start, later_start), [pair, *later_pairs]))
        else:
            segments.append((start, [pair]))
    return segments[::-1]


def _predict_segment(predictor: "ChainedPredictor", start: int, pairs: list[ViewPair]) -> Iterator[Flow]:
    clip, (eye, _), _ = pairs[0]
    images = (clip.rgb(View(eye, frame)) for frame in range(start, clip.frames))
    indices = [(source.frame - start, target.frame - start) for _, source, target in pairs]
    return predictor.predict_pairs(images, indices)
