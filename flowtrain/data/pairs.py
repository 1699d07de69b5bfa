"""Pairs of views in a store."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from longflow.dataset import Clip, Labels, View

T = TypeVar("T")


class ViewPair(NamedTuple):
    """A source and a target view of one clip."""

    clip: Clip
    source: View
    target: View

    def with_gap(self, gap: int) -> "ViewPair":
        """Return the pair with the same source and direction whose target is `gap` frames away."""
        offset = gap if self.target.frame > self.source.frame else -gap
        return self._replace(target=View(self.source.eye, self.source.frame + offset))

    def read(self) -> tuple[NDArray[np.uint8], NDArray[np.uint8], Labels]:
        """Read the source and target images, (H, W, 3) RGB, and the labels of the pair."""
        clip, source, target = self
        return clip.rgb(source), clip.rgb(target), clip.labels(source, target)


def list_pairs(clips: Sequence[Clip], gap: int) -> list[ViewPair]:
    """Return all labelled pairs of `clips` whose frames are `gap` apart."""
    return [ViewPair(clip, *views) for clip in clips for views in clip.pairs(gap)]


def subsample_evenly(items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced elements of `items`."""
    count = min(max_count, len(items))
    return [items[(2 * index + 1) * len(items) // (2 * count)] for index in range(count)]
