"""The sampler that flow and interpolation share: cached frames, and their augmentation in batches.

A sample is made in two steps. On a loader thread, `draw_raw_sample` attaches random parameters to frames from
a `DeviceCache`; it touches no pixel. On the training device, `augment_views` applies the parameters of a
whole batch. That step is deterministic, has static shapes and never synchronizes, so it fits a CUDA graph.

V is the number of views of a sample. View 0 is the reference view, whose pixels the labels belong to.
"""

from longflow.sampling.cache import DeviceCache
from longflow.sampling.config import AugmentationConfig, SamplingConfig
from longflow.sampling.pipeline import RawSample, Views, augment_views, draw_raw_sample

__all__ = [
    "AugmentationConfig",
    "DeviceCache",
    "RawSample",
    "SamplingConfig",
    "Views",
    "augment_views",
    "draw_raw_sample",
]
