"""Interpolation speed against the float32 reference implementation, with the same random weights.

    python benchmarks/vfi_speed.py [--device cuda] [--model small|large] [WxH/FACTOR ...]

Both implementations take uint8 arrays from a frame sequence and return float arrays. Times are seconds per
frame pair. PSNR compares longflow's frame with the reference's.
"""

import argparse
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np
import torch
from flow_speed import write_frames
from reference_ema_vfi import ReferenceEmaVfi
from timing import print_table, time_function

from longflow.images import read_pixels
from longflow.runtime.devices import select_device_config
from longflow.vfi.interpolator import Interpolator

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.official import build_seeded_checkpoint

DEFAULT_CASES = [f"{size}/{factor}" for size in ("854x480", "1920x1080") for factor in (2, 8)]


def make_reference_workload(network, frames, times, device):
    """Return a function that interpolates one pair with the reference implementation."""

    def interpolate_pair():
        tensors = (
            torch.from_numpy(frame).to(device).flip(2).permute(2, 0, 1)[None] / 255 for frame in frames
        )
        outputs = network(*(tensor.contiguous() for tensor in tensors), times)
        return [output[0].flip(0).permute(1, 2, 0).cpu().numpy() for output in outputs]

    return interpolate_pair


def make_longflow_workload(interpolator, frames, times):
    """Return a function that encodes one new frame and interpolates one pair, as in a video."""
    encoded, next_frames = [interpolator.encode(frames[0])], cycle(frames[::-1])

    def interpolate_pair():
        encoded.append(interpolator.encode(next(next_frames)))
        return list(interpolator.between(encoded.pop(0), encoded[0], times))

    return interpolate_pair


def measure_case(case, weights_path, device, directory):
    """Return the table row for `case`, of the form WxH/FACTOR."""
    size, factor = case.split("/")
    frames = [read_pixels(path) for path in write_frames(directory, *map(int, size.split("x")))]
    times = [step / int(factor) for step in range(1, int(factor))]
    reference = ReferenceEmaVfi(torch.load(weights_path), device)
    workloads = [make_reference_workload(reference, frames, times, device)]
    for precision in dict.fromkeys([select_device_config(device=device).precision, "fp32"]):
        interpolator = Interpolator(weights_path, hardware=select_device_config(precision, device))
        workloads.append(make_longflow_workload(interpolator, frames, times))
    expected, actual = [workload()[0] for workload in workloads][:2]
    if device != "cpu":
        for workload in workloads * 3:  # warm up cuDNN's autotuner
            workload()
    round_count = 3 if device == "cpu" else 5
    durations = [
        [time_function(workload, 1, warm_up=False) for workload in workloads] for _ in range(round_count)
    ]
    reference_seconds, *longflow_seconds = np.median(durations, axis=0).tolist()
    speedups = reference_seconds / longflow_seconds[0], reference_seconds / longflow_seconds[-1]
    return [case, reference_seconds, longflow_seconds[0], *speedups, cv2.PSNR(expected, actual, 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--model", choices=["small", "large"], default="small")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temp_directory:
        weights_path = Path(temp_directory) / "official.pkl"
        torch.save(build_seeded_checkpoint(f"ema-vfi-{options.model}"), weights_path)
        rows = [
            measure_case(case, weights_path, options.device, weights_path.parent) for case in options.cases
        ]
    print_table(["case", "reference s", "longflow s", "speedup", "fp32 speedup", "PSNR"], rows)


if __name__ == "__main__":
    main()
