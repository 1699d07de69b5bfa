"""Helpers of both ablations."""

import argparse
import json
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from multiprocessing import get_context
from pathlib import Path
from statistics import median

from longflow.io.atomic import write_atomically


def create_ablation_parser(description, is_timed=True):
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    if is_timed:  # a run gets the steps that fit its duration at the step rate of a trial run
        parser.add_argument("--seconds", type=float, default=900, help="training time of each run")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--jobs", type=int, default=1, help="concurrent runs, to utilise a GPU better")
    return parser


def load_or_compute(path, compute):
    """Return the result of `compute()`, cached as JSON at `path`."""
    if not path.exists():
        text = json.dumps(compute())
        with write_atomically(path) as partial_path:
            partial_path.write_text(text)
    return json.loads(path.read_text())


def measure_step_rate(curve):
    """Return the steps per second of a training log. The median ignores warm-up and transient load."""
    return median((b["step"] - a["step"]) / (b["seconds"] - a["seconds"]) for a, b in pairwise(curve))


def create_process_pool(options):
    return ProcessPoolExecutor(options.jobs, get_context("spawn"))
