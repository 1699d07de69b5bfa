"""Timing, peak memory and Markdown tables for the benchmarks."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path


def time_function(function, repeats=3, warm_up=True):
    """Return the median wall time of `function()` in seconds."""
    if warm_up:
        function()
    durations = []
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return statistics.median(durations)


def write_timing_report(function, repeats, report_path):
    """Write as JSON the seconds of a synchronous call, and PyTorch's peak reserved GPU memory in GB.

    As many calls warm up as are timed. With no `repeats`, a single cold call is timed.
    """
    import torch

    start = time.perf_counter()
    for _ in range(repeats):
        function()
    median_seconds = time_function(function, repeats or 1, warm_up=False)
    repeat_seconds = time.perf_counter() - start if repeats else 0
    gpu_gigabytes = torch.cuda.max_memory_reserved() / 1e9 if torch.cuda.is_initialized() else None
    Path(report_path).write_text(
        json.dumps({"seconds": median_seconds, "repeating": repeat_seconds, "gpu": gpu_gigabytes})
    )


def run_measured(command, stdout=None):
    """Run a command; return its wall seconds and the peak resident GB of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen(command, stdout=stdout)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def print_table(header, rows):
    """Print a Markdown table, with floats to three significant digits."""
    for row in (header, ["---"] * len(header), *rows):
        print(
            "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row) + " |"
        )
