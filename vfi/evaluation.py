"""Evaluation of an interpolator against ground-truth frames, with frame averaging as the baseline."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from longflow.io.paths import StrPath
from longflow.progress import track_progress
from longflow.reporting.text_table import format_table
from longflow.training_record import DataLabel, get_training_record
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.data.fingerprints import find_trained_triplets
from longflow.vfi.data.triplets import Triplet, TripletDataset
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.metrics import ImageQuality, QualityAccumulator

log = logging.getLogger(__name__)

_TABLE_HEADER = (
    "\nmotion",
    "\npixels",
    *(f"{method}\n{metric}" for method in ("network", "frame averaging") for metric in ("PSNR", "SSIM")),
)


@dataclass(frozen=True)
class MotionBinMetrics:
    """Metrics over the pixels whose motion magnitude lies in one bin."""

    share: float  # fraction of the pixels with known motion
    network: ImageQuality
    averaging: ImageQuality


@dataclass(frozen=True)
class InterpolationMetrics:
    """The result of an evaluation. Field names are keys in weights files and in `vfi eval --json`."""

    measured_on: DataLabel | Literal["all data"]
    triplets: int
    sizes: tuple[str, ...]  # "WxH" of the evaluated frames, after any downscaling
    network: ImageQuality
    averaging: ImageQuality  # of the baseline (1 - t) * first + t * second
    by_motion: dict[str, MotionBinMetrics]  # binned by the displacement between the inputs, in pixels

    def __str__(self) -> str:
        bins = {"all": MotionBinMetrics(1, self.network, self.averaging)}
        bins |= {f"{name} px": metrics for name, metrics in self.by_motion.items()}
        rows = (
            (
                name,
                f"{metrics.share:.1%}",
                *_format_quality(metrics.network),
                *_format_quality(metrics.averaging),
            )
            for name, metrics in bins.items()
        )
        title = f"Measured on {self.measured_on}: {self.triplets} triplets at {', '.join(self.sizes)}."
        return f"{title}\n{format_table(_TABLE_HEADER, rows)}"


def _format_quality(quality: ImageQuality) -> tuple[str, str]:
    return f"{quality.psnr:.2f}", f"{quality.ssim:.4f}"


def evaluate_interpolator(
    interpolator: Interpolator,
    data: StrPath,
    spans: Sequence[int] = (2,),
    limit: int | None = None,
    longest_side: int | None = None,
    split: Literal["test", "all"] = "test",
) -> InterpolationMetrics:
    """Evaluate on up to `limit` triplets of `data` whose inputs are one of `spans` frames apart.

    Frames larger than `longest_side` pixels are downscaled by an integer factor, and their motion too.
    """
    train_dataset, test_dataset = open_triplets(data, spans, for_training=False)
    if split == "test":
        return evaluate_triplets(interpolator, train_dataset, test_dataset, limit, longest_side)
    triplets = TripletDataset([*train_dataset.clips, *test_dataset.clips], spans).list_triplets(limit)
    return _compute_metrics(interpolator, triplets, longest_side, "all data")


def evaluate_triplets(
    interpolator: Interpolator,
    train_dataset: TripletDataset,
    test_dataset: TripletDataset,
    limit: int | None,
    longest_side: int | None,
) -> InterpolationMetrics:
    """Evaluate on `test_dataset`, or on `train_dataset` if the test split is empty.

    Triplets that the weights were trained on are excluded, unless that leaves none.
    """
    record = get_training_record(getattr(interpolator, "model", None))  # any callable can be evaluated
    triplets = (test_dataset or train_dataset).list_triplets(limit)
    trained_flags = find_trained_triplets(record, triplets)
    if any(trained_flags) and not all(trained_flags):
        log.info("%d of %d triplets show training data and are excluded.", sum(trained_flags), len(triplets))
        triplets = [
            triplet for triplet, is_trained in zip(triplets, trained_flags, strict=True) if not is_trained
        ]
        trained_flags = []
    return _compute_metrics(interpolator, triplets, longest_side, record.get_data_label(trained_flags))


def _compute_metrics(
    interpolator: Interpolator,
    triplets: Sequence[Triplet],
    longest_side: int | None,
    measured_on: DataLabel | Literal["all data"],
) -> InterpolationMetrics:
    network_quality, baseline_quality, sizes = QualityAccumulator(), QualityAccumulator(), set()
    with track_progress("Evaluating", len(triplets), "triplets") as advance:
        for triplet in triplets:
            sample = triplet.read_sample(longest_side)
            (first, second), target = sample.inputs / np.float32(255), sample.middle / np.float32(255)
            motion = np.linalg.norm(sample.flow[1] - sample.flow[0], axis=-1)
            network_quality.add_frame(interpolator(first, second, sample.t), target, motion)
            baseline_quality.add_frame((1 - sample.t) * first + sample.t * second, target, motion)
            sizes.add(f"{target.shape[1]}x{target.shape[0]}")
            advance()
    network_bins, baseline_bins = network_quality.compute_by_motion(), baseline_quality.compute_by_motion()
    total_pixel_count = sum(pixel_count for pixel_count, _ in network_bins.values())
    return InterpolationMetrics(
        measured_on=measured_on,
        triplets=len(triplets),
        sizes=tuple(sorted(sizes)),
        network=network_quality.compute_mean(),
        averaging=baseline_quality.compute_mean(),
        by_motion={
            name: MotionBinMetrics(pixel_count / total_pixel_count, quality, baseline_bins[name][1])
            for name, (pixel_count, quality) in network_bins.items()
        },
    )
