"""PSNR of each flow prior mode, at equal training time from scratch.

    longflow render packaged --out data
    python benchmarks/vfi_ablation.py data --out runs/ablation --seconds 900 [--real triplets.csv]

A trial run measures each mode's steps per second. Run the script again to resume.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from ablation import create_ablation_parser, create_process_pool, load_or_compute, measure_step_rate
from timing import print_table

from longflow.flowtrain.network.loading import PACKAGED_WEIGHTS
from longflow.flowtrain.predictor import FlowPredictor
from longflow.ops.tensor_conversion import array_to_batch, batch_to_array
from longflow.runtime.devices import select_device_config
from longflow.vfi.evaluation import evaluate_interpolator
from longflow.vfi.finetuning import finetune
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.network.flow_prior import COARSE_STRIDE, PriorFlows
from longflow.vfi.network.motion import warp_pair
from longflow.vfi.presets import PACKAGED

PRIOR_MODES = {"none": None, "supervise": "supervise", "init": "init", "both": "both"}
DOWNSCALED_VARIANT, WARP_VARIANT = "none, flow at half size", "the prior's warp alone"
TRIAL_STEPS, EVALUATION_TRIPLET_COUNT, SPANS = 24, 72, (2, 4, 6)


def train_variant(options, variant, run_name, steps):
    """Train or resume the prior mode `variant` in `options.out / run_name`."""
    schedule = replace(PACKAGED.schedule, steps=steps, warmup=0.05)
    return finetune(
        options.data,
        options.out / run_name,
        replace(PACKAGED, schedule=schedule, validation_triplets=1),
        prior_mode=PRIOR_MODES[variant],
        flow_prior=options.flow_prior if PRIOR_MODES[variant] else None,
        hardware=select_device_config(device=options.device),
    )


def measure_step_rates(options):
    """Return the training steps per second of each prior mode."""
    return {
        variant: measure_step_rate(train_variant(options, variant, f"trial-{variant}", TRIAL_STEPS).curve)
        for variant in PRIOR_MODES
    }


def make_warp_interpolator(predictor):
    """Return an interpolation function that blends the inputs along the prior's motion, without EMA-VFI."""

    def interpolate_pair(first, second, t):
        height, width, _ = first.shape
        padding = (0, -height % COARSE_STRIDE), (0, -width % COARSE_STRIDE), (0, 0)
        first, second = (np.pad(frame, padding, mode="edge") for frame in (first, second))
        prediction = predictor.predict(first, second, backward=True)
        frames = array_to_batch(first), array_to_batch(second)
        flows = array_to_batch(prediction.forward), array_to_batch(prediction.backward)
        coarse_motion, _ = PriorFlows.from_flows(frames, flows).splat_motion(torch.full((1, 1, 1, 1), t))
        motion = coarse_motion.resize(COARSE_STRIDE)
        return batch_to_array(motion.blend(warp_pair(frames, motion.flow)))[:height, :width]

    return interpolate_pair


def load_variant(options, variant):
    """Return the interpolation function of `variant`."""
    if variant == WARP_VARIANT:
        return make_warp_interpolator(FlowPredictor.load(options.flow_prior, device=options.device))
    run_name, downscale = ("none", 2) if variant == DOWNSCALED_VARIANT else (variant, 1)
    hardware = select_device_config(device=options.device)
    return Interpolator(options.out / run_name, downscale=downscale, hardware=hardware)


def evaluate_variant(options, variant):
    """Return the test split's PSNR in dB, overall and by motion bin, cached in a JSON file."""

    def compute_psnr_columns():
        interpolator = load_variant(options, variant)
        metrics = evaluate_interpolator(interpolator, options.data, SPANS, EVALUATION_TRIPLET_COUNT)
        by_motion = {
            f"{name} px ({motion_bin.share:.0%})": motion_bin.network.psnr
            for name, motion_bin in metrics.by_motion.items()
        }
        return {"Test split": metrics.network.psnr, **by_motion}

    return load_or_compute(options.out / f"{variant}.json", compute_psnr_columns)


def main():
    parser = create_ablation_parser(__doc__)
    parser.add_argument("--flow-prior", type=Path, default=PACKAGED_WEIGHTS)
    parser.add_argument("--real", type=Path, help="additional evaluation data, in any format of `vfi eval`")
    options = parser.parse_args()
    step_rates = load_or_compute(options.out / "paces.json", partial(measure_step_rates, options))
    steps = {variant: round(options.seconds * step_rates[variant]) for variant in PRIOR_MODES}
    variants = [*PRIOR_MODES, DOWNSCALED_VARIANT, WARP_VARIANT]
    with create_process_pool(options) as pool:
        list(pool.map(partial(train_variant, options), PRIOR_MODES, PRIOR_MODES, steps.values()))
        results = dict(zip(variants, pool.map(partial(evaluate_variant, options), variants), strict=True))
    for variant in variants if options.real else ():
        results[variant]["Real"] = evaluate_interpolator(
            load_variant(options, variant), options.real
        ).network.psnr
    rows = [
        [variant, steps.get(variant, ""), *(f"{psnr:.2f}" for psnr in results[variant].values())]
        for variant in variants
    ]
    print_table(["Prior", "Steps", *results[WARP_VARIANT]], rows)


if __name__ == "__main__":
    main()
