"""Run every benchmark, and collect the tables in OUT/results.md. Nothing else should be running.

    python benchmarks/everything.py OUT [--peer PYTHON_WITH_PTLFLOW] [--init WEIGHTS] [--only NAME ...]

It renders its own inputs into OUT. Running it again skips what has finished. On two cores it takes most
of a day, over half of it for the ablations.
"""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

BENCHMARK_DIRECTORY = Path(__file__).resolve().parent
FAMILIES = "street valley room herd reef clutter closeup highway"
DRAFT = "--seed 71 --size 384x256 --quality draft"
INPUTS = {  # each command resumes, or does nothing if its output is complete
    "4k": ["longflow render --out 4k"],
    "small": [f"longflow render {FAMILIES} {DRAFT} --out small"],
    "training": ["longflow render packaged --out training"],
    "footage": [
        f"longflow render street {DRAFT} --frames 21 --eyes 1 --gaps 1 --split train --out long",
        "longflow export long --format spring --out frames",
        "vfi interpolate frames/train/0001/frame_left -o footage.mp4 --factor 1 --overwrite",
    ],
}
BENCHMARKS = {  # a script with its arguments, and the inputs that it needs
    "features": ("features.py --device {device}", []),
    "label-accuracy": (f"label_accuracy.py {FAMILIES}", []),
    "labels": ("render_speed.py labels small", ["small"]),
    "labels-4k": ("render_speed.py labels 4k", ["4k"]),
    "images": (f"render_speed.py images {FAMILIES}", []),
    "images-4k": (f"render_speed.py images {FAMILIES} --size 3840x2160 --band 0.0625", []),
    "draft": ("render_speed.py draft", []),
    "render-memory": ("render_speed.py memory", []),
    "scene-cost": ("scene_cost.py", []),
    "scene-motion": ("scene_motion.py motion --clips 48", []),
    "scheduling": ("scheduling.py", []),
    "loading": ("loading.py 4k", ["4k"]),
    "flow": ("flow_speed.py --peer {peer} --device {device}", []),
    "contention": ("contention.py", []),
    "interpolation": ("vfi_speed.py --device {device}", []),
    "video": ("video_speed.py {clips} --memory-frames 12 --device {device}", ["footage"]),
    "flow-ablation": (
        "flow_ablation.py training --init {init} --out flow-ablation --device {device}",
        ["training"],
    ),
    "vfi-ablation": ("vfi_ablation.py training --out vfi-ablation --device {device}", ["training"]),
}
REQUIRED_OPTIONS = {"flow": "peer", "flow-ablation": "init"}


def run_benchmark(name, options):
    """Write the benchmark's tables to NAME.md, and return whether it succeeded."""
    template, inputs = BENCHMARKS[name]
    for program, *arguments in (line.split() for input_name in inputs for line in INPUTS[input_name]):
        command = [Path(sys.executable).with_name(program), *arguments]
        subprocess.run(command, cwd=options.out, stdout=sys.stderr, check=True)
    paths = {
        "peer": [options.peer],
        "init": [options.init],
        "clips": options.clips,
        "device": [options.device],
    }
    quoted = {key: shlex.join(map(str, values)) for key, values in paths.items()}
    script, *arguments = shlex.split(template.format(**quoted))
    command = [sys.executable, BENCHMARK_DIRECTORY / script, *arguments]
    result = subprocess.run(command, cwd=options.out, stdout=subprocess.PIPE, text=True)
    if result.returncode == 0:
        (options.out / f"{name}.md").write_text(f"## {name}\n\n{result.stdout}\n")
    return result.returncode == 0


def make_absolute(path):
    """Do not resolve symbolic links, which would take a virtual environment's Python out of it."""
    return Path(path).absolute()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("out", type=make_absolute)
    parser.add_argument(
        "--peer", type=make_absolute, help="a Python that can import ptlflow; `flow` needs it"
    )
    parser.add_argument(
        "--clips", nargs="+", type=make_absolute, default=["footage.mp4"], help="videos for `video`"
    )
    parser.add_argument("--init", type=make_absolute, help="an official checkpoint; `flow-ablation` needs it")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS), metavar="NAME")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    table_paths, failed = {name: options.out / f"{name}.md" for name in BENCHMARKS}, []
    for name in options.only:
        if (option := REQUIRED_OPTIONS.get(name)) and not getattr(options, option):
            print(f"Skipped: {name}, which needs --{option}.", file=sys.stderr)
        elif not table_paths[name].exists() and not run_benchmark(name, options):
            failed.append(name)
    results = options.out / "results.md"
    results.write_text("".join(path.read_text() for path in table_paths.values() if path.exists()))
    print(results)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
