"""The batches of interpolation training."""

import math
from dataclasses import replace

import numpy as np
import torch

from longflow.config import to_dict
from longflow.sampling import (
    AugmentationConfig,
    DeviceCache,
    RawSample,
    SamplingConfig,
    Views,
    augment_views,
    draw_raw_sample,
)
from longflow.training.data_loader import TrainingBatch
from longflow.vfi.data.crop_reader import COARSE_STRIDE, CropReader
from longflow.vfi.data.extra_augmentation import ExtraAugmentationConfig
from longflow.vfi.data.triplets import TripletDataset

MAX_OCCLUDER_SHIFT = 0.25
MIN_STILL_SHAKE = 0.08  # without a camera motion, a sample of a single frame would teach nothing
STRETCH_PER_ZOOM_OCTAVE = 0.4


class TripletSampler:
    """Draws square crops of `crop_size` pixels, with flow labels if `needs_flow`.

    The paper's augmentation is always on: flips, transposition, channel reversal and time reversal, each with
    probability 1/2.
    """

    def __init__(
        self,
        dataset: TripletDataset,
        crop_size: int,
        config: ExtraAugmentationConfig,
        needs_flow: bool,
        cache: DeviceCache,
    ) -> None:
        self._dataset, self._needs_flow, self._cache = dataset, needs_flow, cache
        self._reader = CropReader(dataset.clips, cache, needs_flow)
        shared_settings = to_dict(config)
        octaves = shared_settings.pop("zoom_octaves")
        self._flat_probability = shared_settings.pop("flat")
        augmentation = AugmentationConfig(
            zoom=(2**-octaves, 2**octaves),
            stretch=STRETCH_PER_ZOOM_OCTAVE * octaves,
            flip_down=0.5,
            erase=0,
            **shared_settings,
        )
        self._config = SamplingConfig(
            (crop_size, crop_size), augmentation, MAX_OCCLUDER_SHIFT, channel_reversal=0.5, transposition=0.5
        )
        still_augmentation = replace(augmentation, shake=max(config.shake, MIN_STILL_SHAKE))
        self._still_config = replace(self._config, augmentation=still_augmentation)
        clip = dataset.find_smallest_clip()
        max_window_size = min(clip.width, clip.height) // COARSE_STRIDE * COARSE_STRIDE
        self._window_size = min(
            math.ceil(crop_size * 2**octaves / COARSE_STRIDE) * COARSE_STRIDE, max_window_size
        )

    def draw_sample(self, rng: np.random.Generator) -> RawSample:
        """Choose a triplet, load it as the middle frame and the two inputs, and draw its augmentation."""
        reader, augmentation = self._reader, self._config.augmentation
        triplet = self._dataset.draw_triplet(rng)
        window = reader.draw_window(triplet, self._window_size, rng)
        offsets, t = triplet.input_offsets, triplet.t
        if rng.random() < 0.5:
            offsets, t = offsets[::-1], 1 - t
        is_static = rng.random() < augmentation.still
        texture = middle = reader.load_image(triplet, 0, window)
        if is_static and self._flat_probability and rng.random() < self._flat_probability:
            middle = self._cache.upload(rng.integers(256, size=3, dtype=np.uint8)).expand_as(middle)
        inputs = [middle if is_static else reader.load_image(triplet, offset, window) for offset in offsets]
        flows = [
            torch.zeros_like(middle[..., :2], dtype=torch.float32)
            if is_static
            else reader.load_flow(triplet, offset, window)
            for offset in (offsets if self._needs_flow else ())
        ]
        if augmentation.pieces or augmentation.transition:
            other_triplet = self._dataset.draw_triplet(rng)
            texture = reader.load_image(
                other_triplet, 0, reader.draw_window(other_triplet, self._window_size, rng)
            )
        config = self._still_config if is_static else self._config
        views = Views([middle, *inputs], flows, [])
        return draw_raw_sample(views, np.array([0, -t, 1 - t]), texture, self._cache, config, rng)

    def augment_batch(self, samples: RawSample) -> TrainingBatch:
        """Return a batch with the fields of `TripletSample`. `flow` is present only if `needs_flow`."""
        (middle, *inputs), flows, _ = augment_views(samples, self._config)
        batch = {"middle": middle, "inputs": torch.stack(inputs, dim=1), "t": -samples.times[:, 1]}
        return batch | {"flow": torch.stack(flows, dim=1)} if flows else batch
