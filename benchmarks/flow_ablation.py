"""Measure the gain of each part of relay training, from an official checkpoint that is converted to 1/16.

    longflow render packaged --out data
    python benchmarks/flow_ablation.py data --init gma-things.pth --out runs/ablation --steps 2000 --jobs 4

The checkpoint is first fine-tuned on the shortest gap, once. Every arm continues from those weights, and has
the same steps and learning rate schedule on the longest gap. An incremental arm trains as long on each gap in
between, and `plain-longer` is its control. Repeat the command to resume, or to add --seeds or --arms.
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import mean, stdev
from typing import NamedTuple

import cv2
import numpy as np
from ablation import create_ablation_parser, create_process_pool, load_or_compute
from timing import print_table

from longflow.config import parse_size
from longflow.dataset import open_store
from longflow.errors import LongflowError
from longflow.flowtrain.config import LossConfig, TrainingConfig
from longflow.flowtrain.evaluation import evaluate
from longflow.flowtrain.metrics import MOTION_BIN_NAMES
from longflow.flowtrain.network import load_network
from longflow.flowtrain.network.scale_conversion import convert_to_scale_16
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.stages import train_stages
from longflow.flowtrain.training.initialization import compute_start_digest
from longflow.io.resume import check_resume_settings
from longflow.runtime.devices import select_device_config
from longflow.sampling import AugmentationConfig
from longflow.training import Schedule

PLAIN_LOSS = LossConfig(alpha=0, beta=0, upsample_every_iteration=False)
# At the paper's alpha of 0.3, distillation is a few percent of the loss, so its variants use this weight.
STRONG_WEIGHT = 10.0
RESUME_OPTIONS = "steps", "batch_size", "crop", "iterations", "learning_rate", "pairs"
SCORES_FILENAME = "scores.json"
BASELINES = "half-size", "converted", "start"


class Arm(NamedTuple):
    """The settings in which a run differs from plain fine-tuning on the longest gap."""

    loss: dict
    is_incremental: bool = False
    """Train on every gap. A teacher then sees the previous gap, and otherwise only the shortest."""
    is_longer: bool = False
    """Spend an incremental arm's total steps on the longest gap."""


ARMS = {
    "plain": Arm({}),
    "distance": Arm({"beta": 0.8}),
    "distillation": Arm({"alpha": 0.3}),
    "incremental": Arm({}, is_incremental=True),
    "matching": Arm({"matching": STRONG_WEIGHT}),
    "full": Arm({"beta": 0.8, "alpha": 0.3}, is_incremental=True),
    "plain-longer": Arm({}, is_longer=True),
    "distillation-strong": Arm({"alpha": STRONG_WEIGHT}),
    "distillation-temperature-0.5": Arm({"alpha": STRONG_WEIGHT, "temperature": 0.5}),
    "distillation-temperature-2": Arm({"alpha": STRONG_WEIGHT, "temperature": 2.0}),
    "distillation-features": Arm({"alpha": STRONG_WEIGHT, "distill_features": True}),
}


def train_run(options, name, arm, seed, init, is_start=False):
    """Train one run, and return its last weights. The start trains stage 0, and an arm the later stages."""
    gaps = options.gaps if arm.is_incremental else (options.gaps[0], options.gaps[-1])
    steps = options.steps * (len(options.gaps) - 1 if arm.is_longer else 1)
    config = TrainingConfig(
        network=load_network(options.init).config.to_wide_stem(),
        schedule=Schedule(steps, options.batch_size, options.learning_rate, seed=seed),
        rate_decay=1.0,
        gaps=gaps,
        iterations=options.iterations,
        crop=options.crop,
        augmentation=AugmentationConfig(zoom=(1.0, 1.5)),
        loss=replace(PLAIN_LOSS, **arm.loss),
        validation_megapixels=0.001,  # `evaluate_predictor` scores the run
    )
    results = train_stages(
        options.data,
        options.out / name,
        [0] if is_start else range(1, len(gaps)),
        config,
        init=init,
        validation_store=options.test,
        hardware=select_device_config(device=options.device),
    )
    return results[-1].weights


def create_predictor(options, network):
    return FlowPredictor(network, select_device_config(device=options.device))


def predict_half_size(predictor, first, second):
    """Return the flow (H, W, 2) that `predictor` estimates on the images at half their size."""
    size = np.array(first.shape[1::-1])
    flow = predictor(
        *(cv2.resize(image, size // 2, interpolation=cv2.INTER_AREA) for image in (first, second))
    )
    return cv2.resize(flow, size) * (size / (size // 2)).astype(np.float32)


def evaluate_predictor(options, predictor):
    """Return the EPE by column name: of the pixel groups at the longest gap, and overall at the shortest."""
    longest, shortest = (
        evaluate(predictor, options.test or options.data, "test", [gap], pair_count)["overall"]
        for gap, pair_count in ((options.gaps[-1], options.pairs), (options.gaps[0], -(-options.pairs // 4)))
    )
    columns = {name.title(): longest[name] for name in ("all", "matched", "unmatched")}
    columns |= {f"{name} px": longest["motion"].get(name) for name in MOTION_BIN_NAMES}
    columns[f"Gap {options.gaps[0]}"] = shortest["all"]
    return {name: metrics["epe"] for name, metrics in columns.items() if metrics}


def score_run(options, name, build_network):
    """Evaluate the result of `build_network()`, unless the run `name` already has scores."""
    load_or_compute(
        options.out / name / SCORES_FILENAME,
        lambda: evaluate_predictor(options, create_predictor(options, build_network())),
    )


def run_baselines(options):
    """Score the checkpoint before and after conversion, and train the weights that all arms start from."""
    half_size_predictor = partial(predict_half_size, create_predictor(options, load_network(options.init)))
    load_or_compute(
        options.out / "half-size" / SCORES_FILENAME, partial(evaluate_predictor, options, half_size_predictor)
    )
    score_run(options, "converted", lambda: convert_to_scale_16(load_network(options.init)))
    train_start = partial(train_run, options, "start", ARMS["plain"], 0, options.init, is_start=True)
    score_run(options, "start", lambda: load_network(train_start()))


def run_arm(options, arm_name, seed):
    """Train and score one arm with one seed."""
    name = f"{arm_name}-seed-{seed}"
    train_arm = partial(train_run, options, name, ARMS[arm_name], seed, options.out / "start")
    score_run(options, name, lambda: load_network(train_arm()))


def print_results(output_directory):
    """Print the mean EPE of each arm's finished seeds, and their standard deviation over all pixels."""
    patterns = {name: name for name in BASELINES} | {name: f"{name}-seed-*" for name in ARMS}
    runs = {
        name: [load_or_compute(path, None) for path in output_directory.glob(f"{pattern}/{SCORES_FILENAME}")]
        for name, pattern in patterns.items()
    }
    runs = {name: scores for name, scores in runs.items() if scores}
    means = {
        name: {column: mean(run[column] for run in scores) for column in scores[0]}
        for name, scores in runs.items()
    }
    columns = list(means.get("converted", ()))
    rows = [
        [
            name,
            len(scores),
            f"{means[name]['All'] / means['plain']['All'] - 1:+.1%}" if "plain" in runs else "",
            f"{stdev(run['All'] for run in scores):.2f}" if len(scores) > 1 else "",
            *(f"{means[name][column]:.2f}" for column in columns),
        ]
        for name, scores in runs.items()
    ]
    print_table(["Arm", "Seeds", "Against plain", "Standard deviation", *columns], rows)


def check_same_experiment(options):
    """Record the settings in the output directory, or check them against those of its earlier runs."""
    settings = {name: getattr(options, name) for name in (*RESUME_OPTIONS, "gaps")}
    settings["init"] = compute_start_digest(options.init)
    settings["clips"] = [list(open_store(path)) for path in (options.data, options.test) if path]
    recorded = load_or_compute(options.out / "settings.json", lambda: settings)
    check_resume_settings(recorded, settings, subject=str(options.out), remedy="Use another --out.")


def parse_crop(text):
    if (size := parse_size(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not WIDTHxHEIGHT")
    return size


def main():
    """Train the missing runs, one seed of all arms after another, and print a Markdown table."""
    parser = create_ablation_parser(__doc__, is_timed=False)
    parser.add_argument("--init", type=Path, required=True, help="an official RAFT or GMA checkpoint")
    parser.add_argument("--test", type=Path, help="a store whose test split replaces that of the data")
    parser.add_argument("--steps", type=int, default=2000, help="of each stage")
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--crop", type=parse_crop, default=(640, 384), help="limited to the frame size")
    parser.add_argument("--iterations", type=int, default=8, help="in training; evaluation uses 12")
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--pairs", type=int, default=144, help="evaluated at the longest gap")
    parser.add_argument("--seeds", type=int, default=3, help="number of seeds")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=list(ARMS))
    parser.add_argument("--report", action="store_true", help="only print the finished runs")
    options = parser.parse_args()
    if not options.report:
        try:
            options.gaps = tuple(open_store(options.data).gaps)
            if len(options.gaps) < 3:
                parser.error(f"{options.data} has the gaps {list(options.gaps)}; expected at least three")
            check_same_experiment(options)
            jobs = [(arm_name, seed) for seed in range(options.seeds) for arm_name in options.arms]
            with create_process_pool(options) as pool:
                pool.submit(run_baselines, options).result()
                list(pool.map(partial(run_arm, options), *zip(*jobs, strict=True)))
        except LongflowError as error:
            parser.error(str(error))
    print_results(options.out)


if __name__ == "__main__":
    main()
