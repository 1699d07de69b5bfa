"""Compare flow inference and training speed with ptlflow, using the same weights and iterations.

python benchmarks/flow_speed.py --peer PYTHON_WITH_PTLFLOW [--device cuda] [CASE ...]

A case is MODEL/SCALE/WxH for inference and MODEL/SCALE/WxH/BATCH for a training step. Weights are random,
unless --weights names an official checkpoint. Inference runs 12 iterations at 1/8 and 24 at 1/16.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from timing import print_table, run_measured

PEER_SCRIPT = Path(__file__).with_name("flow_peer.py")
WORKER_SCRIPT = Path(__file__).with_name("flow_worker.py")
DEFAULT_CASES = [
    *(f"{model}/8/{size}" for model in ("raft", "gma") for size in ("512x384", "1920x1080")),
    *(f"{model}/16/{size}" for model in ("raft", "gma") for size in ("512x384", "1920x1080", "3840x2160")),
    *("raft/8/496x368/2", "gma/8/496x368/2", "raft/16/1920x1088/1"),
]
MAX_PEER_BYTES = 16 * 10**9
GPU_REPEATS = 7
INFERENCE_HEADER = [
    *("case", "peer s", "ours s", "ratio", "fp32 ratio", "peer command s", "our command s", "ratio"),
    *("peer GB", "our GB", "fp32 GB", "fp32 difference px"),
]
TRAINING_HEADER = ["case", "peer s", "ours s", "ratio", "peer GB", "our GB", "distilling s", "distilling GB"]


class Measurement(NamedTuple):
    """The result of one worker process."""

    seconds: float
    """Of one call."""
    peak_gb: float
    """On the device."""
    process_seconds: float
    """Of the whole process, without the repeated calls."""


class FlowBenchmark:
    """Runs the cases in worker processes, with their files in `scratch_directory`."""

    def __init__(self, peer_python, scratch_directory, weights_path, device):
        self.peer_python, self.scratch_directory = peer_python, scratch_directory
        self.weights_path, self.device = weights_path, device

    def measure_inference(self, model, scale, width, height):
        """Return the cells of `INFERENCE_HEADER` after the case name."""
        frames = write_frames(self.scratch_directory, width, height)
        weights, iterations = self._prepare_weights(model, scale), {"8": 12, "16": 24}[scale]
        is_small = width < 1000
        repeats = GPU_REPEATS if self.device != "cpu" else 3 if is_small else 0
        auto = self._run_worker("predict", weights, "auto", iterations, *frames, repeats)
        fp32 = self._run_worker("predict", weights, "fp32", iterations, *frames, repeats)
        command_seconds = self._time_predict_command(weights, iterations, frames, "auto")
        try:
            peer = self._run_peer("predict", model, scale, iterations, *frames, repeats)
        except subprocess.CalledProcessError:
            return [
                "failed",
                auto.seconds,
                "",
                "",
                "",
                command_seconds,
                "",
                "",
                auto.peak_gb,
                fp32.peak_gb,
                "",
            ]
        flow_difference = ""
        if is_small:
            self._time_predict_command(weights, iterations, frames, "fp32")
            peer_flow, flow = (
                cv2.readOpticalFlow(str(self.scratch_directory / name))
                for name in ("peer.flo", "longflow.flo")
            )
            flow_difference = float(np.linalg.norm(peer_flow - flow, axis=2).mean())
        return [
            *(peer.seconds, auto.seconds, peer.seconds / auto.seconds, peer.seconds / fp32.seconds),
            *(peer.process_seconds, command_seconds, peer.process_seconds / command_seconds),
            *(peer.peak_gb, auto.peak_gb, fp32.peak_gb, flow_difference),
        ]

    def measure_training(self, model, scale, *shape):
        """Return the cells of `TRAINING_HEADER` after the case name. `shape` is width, height, batch size."""
        weights, repeats = self._prepare_weights(model, scale), GPU_REPEATS if self.device != "cpu" else 1
        baseline = self._run_worker("train", weights, "auto", *shape, False, repeats)
        distillation = self._run_worker("train", weights, "auto", *shape, True, repeats)
        longflow_cells = [baseline.peak_gb, distillation.seconds, distillation.peak_gb]
        try:
            peer = self._run_peer("train", model, scale, *shape, repeats)
        except subprocess.CalledProcessError:
            return ["failed", baseline.seconds, "", "", *longflow_cells]
        return [
            peer.seconds,
            baseline.seconds,
            peer.seconds / baseline.seconds,
            peer.peak_gb,
            *longflow_cells,
        ]

    def _prepare_weights(self, model, scale):
        path = self.weights_path or self.scratch_directory / f"{model}-{scale}.pth"
        if not path.exists():
            run_measured([self.peer_python, PEER_SCRIPT, "weights", model, scale, path])
        return path

    def _run_peer(self, job, model, scale, *arguments):
        report_path, weights = self.scratch_directory / "peer.json", self._prepare_weights(model, scale)
        memory_limit = ["prlimit", f"--data={MAX_PEER_BYTES}"] if self.device == "cpu" else []
        command = [*memory_limit, self.peer_python, PEER_SCRIPT, job, model, scale, weights, report_path]
        return measure_process([*command, self.device, *arguments], report_path)

    def _run_worker(self, job, *arguments):
        report_path = self.scratch_directory / "longflow.json"
        command = [sys.executable, WORKER_SCRIPT, job, report_path, self.device, *arguments]
        return measure_process(command, report_path)

    def _time_predict_command(self, weights, iterations, frames, precision):
        options = ["--weights", weights, "--iters", str(iterations), "--precision", precision]
        options += ["-o", self.scratch_directory / "longflow.flo", "--overwrite", "--device", self.device]
        return run_measured(["flowtrain", "predict", *frames, *options])[0]


def measure_process(command, report_path):
    """Run a worker that writes its timing to `report_path`, and return its `Measurement`."""
    wall_seconds, peak_gb = run_measured(list(map(str, command)))
    report = json.loads(report_path.read_text())
    return Measurement(report["seconds"], report["gpu"] or peak_gb, wall_seconds - report["repeating"])


def write_frames(directory, width, height):
    """Write a texture and a slightly rotated and zoomed copy, and return their paths."""
    rng = np.random.default_rng(0)
    octaves = [rng.random((height // period, width // period, 3), np.float32) for period in (4, 16, 64)]
    texture = sum(cv2.resize(octave, (width, height)) for octave in octaves) * 85
    motion = cv2.getRotationMatrix2D((width / 3, height / 3), 2, 1.03)
    paths = [directory / "first.png", directory / "second.png"]
    for path, image in zip(paths, (texture, cv2.warpAffine(texture, motion, (width, height))), strict=True):
        cv2.imwrite(str(path), image.astype(np.uint8))
    return paths


def main():
    """Measure the cases and print Markdown tables."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("cases", nargs="*", default=DEFAULT_CASES)
    parser.add_argument("--peer", required=True, help="a Python interpreter that can import ptlflow")
    parser.add_argument("--weights", type=Path, help="an official checkpoint of the cases' model")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    inference_rows, training_rows = [], []
    with tempfile.TemporaryDirectory() as scratch_directory:
        benchmark = FlowBenchmark(options.peer, Path(scratch_directory), options.weights, options.device)
        for case in options.cases:
            model, scale, size, *batch_size = case.split("/")
            measure_case = benchmark.measure_training if batch_size else benchmark.measure_inference
            row = [case, *measure_case(model, scale, *map(int, size.split("x")), *batch_size)]
            (training_rows if batch_size else inference_rows).append(row)
            print(row, file=sys.stderr)
    for header, rows in ((INFERENCE_HEADER, inference_rows), (TRAINING_HEADER, training_rows)):
        if rows:
            print_table(header, rows)


if __name__ == "__main__":
    main()
