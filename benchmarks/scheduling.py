"""Measure scheduling overhead: plan many clips, and dispatch their real tasks to workers that skip them.

python benchmarks/scheduling.py [--clips 10000] [--workers 2]
"""

import argparse
import os
import tempfile
from dataclasses import dataclass
from functools import partial

import numpy as np
from timing import print_table

from longflow.dataset.generate import plan_jobs
from longflow.dataset.generation.spec_resolver import RenderOptions, resolve_clip_specs
from longflow.dataset.scheduling.executor import Executor
from longflow.dataset.scheduling.worker_context import RendererConfig
from longflow.dataset.store.writer import create_store


def read_clocks():
    """Return wall seconds, and CPU seconds of this process and its terminated children."""
    times = os.times()
    return np.array([times.elapsed, sum(times[:4])])


def skip_task(task, context, previous_result):
    """Do nothing. `task` is an argument so that its serialisation is measured."""
    return previous_result


@dataclass(frozen=True)
class NoOpJob:
    """A job with the stages of `job`, whose tasks do nothing."""

    job: object
    name: str
    pixel_count: int

    def create_stages(self, part_count):
        return [[partial(skip_task, task) for task in tasks] for tasks in self.job.create_stages(part_count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--clips", type=int, default=10_000)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    executors = {"One process": Executor(), f"{arguments.workers} workers": Executor(arguments.workers)}
    with tempfile.TemporaryDirectory() as directory:
        store = create_store(directory)
        start = read_clocks()
        specs = resolve_clip_specs([], RenderOptions(clips=arguments.clips, size=(384, 256)))
        _, render_jobs, _ = plan_jobs(store, specs)
        durations = {"Planning": read_clocks() - start}
        jobs = [NoOpJob(job, job.name, job.pixel_count) for job in render_jobs]
        for name, executor in executors.items():
            start = read_clocks()
            executor.run_jobs(jobs, store.path, RendererConfig(), print).raise_on_failure(len(jobs))
            durations[name] = read_clocks() - start
    rows = [[name, wall, cpu, 1000 * cpu / arguments.clips] for name, (wall, cpu) in durations.items()]
    print_table([f"{arguments.clips:,} clips", "Wall seconds", "CPU seconds", "CPU ms per clip"], rows)


if __name__ == "__main__":
    main()
