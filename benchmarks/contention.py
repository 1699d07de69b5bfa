"""Flow prediction under each OpenMP wait policy, on idle CPUs and beside one busy process for each CPU.

    python benchmarks/contention.py [WxH ...]

Each policy has its own process, and they take their calls in turn. The figures are median seconds.
"""

import os
import statistics
import subprocess
import sys
import time

import numpy as np
from timing import print_table, time_function

POLICIES = {
    "longflow's default": {},
    "OpenMP's default": {"GOMP_SPINCOUNT": "300000"},
    "one passive thread": {"OMP_NUM_THREADS": "1", "OMP_WAIT_POLICY": "PASSIVE"},
}
IDLE_ROUNDS, BUSY_ROUNDS = 21, 5


def serve_requests():
    """Time one prediction for each size on standard input."""
    from longflow.flowtrain.predictor import FlowPredictor

    predictor = FlowPredictor.load(device="cpu")
    for size in sys.stdin:
        width, height = map(int, size.split("x"))
        image = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
        print(time_function(lambda image=image: predictor(image, image), 1, warm_up=False), flush=True)


def measure_policies(workers, size, round_count):
    def time_call(worker):
        time.sleep(0.05)  # until the previous worker's threads stop spinning
        print(size, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    rounds = [[time_call(worker) for worker in workers] for _ in range(round_count)]
    return [statistics.median(durations) for durations in zip(*rounds, strict=True)]


def main(sizes):
    command, pipes = (
        [sys.executable, __file__, "worker"],
        {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
    )
    workers = [
        subprocess.Popen(command, env=os.environ | env, text=True, **pipes) for env in POLICIES.values()
    ]
    rows = [[f"{size}, idle", *measure_policies(workers, size, IDLE_ROUNDS)] for size in sizes]
    competitors = [
        subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in os.sched_getaffinity(0)
    ]
    try:
        rows += [[f"{size}, busy", *measure_policies(workers, size, BUSY_ROUNDS)] for size in sizes]
    finally:
        for process in *competitors, *workers:
            process.kill()
    print_table(["", *POLICIES], rows)


if __name__ == "__main__":
    serve_requests() if sys.argv[1:] == ["worker"] else main(sys.argv[1:] or ["128x96", "416x240"])
