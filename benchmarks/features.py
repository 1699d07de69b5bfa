"""Every feature through its command and through Python, on a small and a large clip.

    python benchmarks/features.py [WxH ...] [--device cuda]

The clip is seven draft frames of one eye, and the networks are the packaged ones. A command's time includes
starting Python; a call's does not include imports.
"""

import argparse
import shlex
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

from timing import print_table, run_measured, time_function

FAMILY, SEED, STEPS = "street", 83, 5  # no setting was tuned on this clip
FRAMES = "spring/train/0001/frame_left"
PAIR = f"{FRAMES}/frame_left_0001.png", f"{FRAMES}/frame_left_0002.png"


def build_commands(size, device):
    clip = f"{FAMILY} --seed {SEED} --size {size} --quality draft --eyes 1 --split train"
    training, device_option = f"--preset cpu --steps {STEPS}", f"--device {device}"
    return {
        "render": f"longflow render {clip}",
        "label gap 6": "longflow label --gaps 6",
        "info": "longflow info",
        "verify": "longflow verify",
        "view": "longflow view",
        "export": "longflow export --format spring --gaps 1 --out spring",
        "import": "longflow import spring --out imported",
        f"{STEPS} steps of flow": f"flowtrain stage --k 0 {training} {device_option}",
        "flow of a pair": f"flowtrain predict {' '.join(PAIR)} -o pair.flo {device_option}",
        "flow of 7 frames": f"flowtrain predict {FRAMES} -o flows {device_option}",
        "with confidence": f"flowtrain predict {' '.join(PAIR)} -o both.flo --confidence {device_option}",
        "chained flow, gap 6": f"flowtrain predict {FRAMES} --gap 6 -o chained {device_option}",
        "track 7 frames": f"flowtrain track {FRAMES} {device_option}",
        "export tracks": "longflow export --format tapvid --out tapvid",
        "evaluate tracks": f"flowtrain eval --tracks first {device_option}",
        "predict a store, 2 pairs": f"flowtrain predict data --gap 6 -o predictions {device_option}",
        "report on those files": "flowtrain eval --gap 6 --predictions predictions --report report.html",
        "evaluate flow, 2 pairs": f"flowtrain eval --gap 5 --limit 2 {device_option}",
        f"{STEPS} steps of interpolation": f"vfi finetune --flow-prior {training} {device_option}",
        "interpolate a pair": f"vfi interpolate {' '.join(PAIR)} {device_option}",
        "double 7 frames": f"vfi interpolate {FRAMES} -o doubled.mp4 {device_option}",
        "evaluate interpolation, 2 frames": f"vfi eval --split all --limit 2 {device_option}",
    }


def build_calls(size, device):
    """Return the Python calls in the order of `build_commands`."""
    from longflow.dataset import open_store
    from longflow.dataset.exchange.exporter import export_store
    from longflow.dataset.exchange.flow_files import write_flow
    from longflow.dataset.exchange.importer import import_dataset
    from longflow.dataset.exchange.tapvid import export_tapvid
    from longflow.dataset.generate import render
    from longflow.dataset.inspection.statistics import compute_store_statistics
    from longflow.dataset.inspection.verify import verify_store
    from longflow.dataset.labelling.pairs import label_store
    from longflow.dataset.viewer import write_viewer
    from longflow.flowtrain import config
    from longflow.flowtrain import evaluation as flow_evaluation
    from longflow.flowtrain.comparison_report import write_comparison_report
    from longflow.flowtrain.dataset_prediction import predict_dataset
    from longflow.flowtrain.prediction_writer import OutputConfig, predict_pair, predict_sequence
    from longflow.flowtrain.predictor import FlowPredictor
    from longflow.flowtrain.stages import train_stages
    from longflow.flowtrain.track_evaluation import evaluate_tracker
    from longflow.flowtrain.track_writer import track_video
    from longflow.images import read_pixels, write_image
    from longflow.runtime.devices import select_device_config
    from longflow.vfi import evaluation, presets
    from longflow.vfi.finetuning import finetune
    from longflow.vfi.interpolator import Interpolator
    from longflow.vfi.video import interpolate_video

    hardware = select_device_config(device=device)
    clip = {"seed": SEED, "size": tuple(map(int, size.split("x"))), "quality": "draft", "eyes": 1}
    flow_config = config.resolve_config("cpu", steps=STEPS)
    vfi_config = presets.resolve_config("cpu", steps=STEPS)

    def load_predictor():
        return FlowPredictor.load(device=device)

    def load_interpolator():
        return Interpolator(hardware=hardware)

    return [
        lambda: render([FAMILY], split="train", **clip),
        lambda: label_store(open_store("data"), [6]),
        lambda: compute_store_statistics(open_store("data")),
        lambda: verify_store("data"),
        lambda: write_viewer(open_store("data"), "view.html"),
        lambda: export_store(open_store("data"), "spring", "spring", [1]),
        lambda: import_dataset("spring", "imported"),
        lambda: train_stages(["data"], "runs/flow", [0], flow_config, hardware=hardware),
        lambda: write_flow("pair.flo", load_predictor()(*PAIR)),
        lambda: predict_sequence(load_predictor(), Path(FRAMES), Path("flows"), OutputConfig()),
        lambda: predict_pair(
            load_predictor(), *map(Path, PAIR), Path("both.flo"), OutputConfig(confidence=True)
        ),
        lambda: predict_sequence(load_predictor(), Path(FRAMES), Path("chained"), OutputConfig(), gap=6),
        lambda: track_video(load_predictor(), FRAMES, "tracks.npz", preview_path="tracks_preview.mp4"),
        lambda: export_tapvid(open_store("data"), "tapvid"),
        lambda: evaluate_tracker(load_predictor(), "data"),
        lambda: predict_dataset(load_predictor(), "data", "predictions", gaps=[6]),
        lambda: write_comparison_report({"files": "predictions"}, "data", "report.html", gaps=[6]),
        lambda: flow_evaluation.evaluate(load_predictor(), "data", gaps=[5], limit=2),
        lambda: finetune("data", "runs/vfi", vfi_config, flow_prior="runs/flow", hardware=hardware),
        lambda: write_image("middle.png", load_interpolator()(*map(read_pixels, PAIR))),
        lambda: interpolate_video(load_interpolator(), FRAMES, "doubled.mp4"),
        lambda: evaluation.evaluate_interpolator(load_interpolator(), "data", limit=2, split="all"),
    ]


def measure_in_temp_directory(measure, jobs):
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        return [measure(job) for job in jobs]


def measure_command(command_line):
    program, *arguments = shlex.split(command_line)
    return run_measured([Path(sys.executable).with_name(program), *arguments], stdout=subprocess.DEVNULL)


def measure_call(call):
    return time_function(call, repeats=1, warm_up=False)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", default=["416x240", "1920x1080"])
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    command_lines = {size: build_commands(size, options.device) for size in options.sizes}
    # Commands first: a child's peak memory starts at its parent's.
    command_results = {
        size: measure_in_temp_directory(measure_command, command_lines[size].values())
        for size in command_lines
    }
    for size in command_lines:
        call_seconds = measure_in_temp_directory(measure_call, build_calls(size, options.device))
        rows = zip(command_lines[size], command_results[size], call_seconds, strict=True)
        header = [size, "Command, s", "Python, s", "Command, GB"]
        print_table(header, [[name, wall, call, peak] for name, (wall, peak), call in rows])
        print()


if __name__ == "__main__":
    main()
