"""The table of docs/benchmark.md, on a store that `longflow render benchmark` wrote.

    python benchmarks/flow_table.py DATA [--no-packaged] [--dis] [--weights FILE ...]

Each clip is scored from its first frame to the frame at each gap. The packaged weights get three rows:
direct, plain chaining, and `--chain`.
"""

import argparse
from collections import defaultdict
from pathlib import Path

import cv2
from timing import print_table

from longflow.dataset import View, open_store
from longflow.flowtrain.chained_predictor import ChainedPredictor
from longflow.flowtrain.frame_window import FrameWindow
from longflow.flowtrain.metrics import compute_error_sums, summarize_metrics
from longflow.flowtrain.network.photometric import resize_flow
from longflow.flowtrain.predictor import FlowPredictor
from longflow.ops.tensor_conversion import batch_to_array
from longflow.ops.warping import warp

GAPS = (1, 2, 4, 8, 16)
TABLES = {"EPE, matched": ("matched", "epe"), "EPE, all": ("all", "epe"), "Fl %, all": ("all", "fl")}


def estimate_dis_flow(first, second):
    gray_images = (cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in (first, second))
    return cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM).calc(*gray_images, None)


def iterate_chained_flows(predictor, images):
    """Yield (row name, gap, flow) for both kinds of chaining, which share the adjacent flows."""
    window, plain_flow = FrameWindow(predictor, max(GAPS)), None
    for index in window.add_frames(images):
        step = window.get_link(index - 1, index).forward
        plain_flow = step if plain_flow is None else plain_flow + warp(step, plain_flow)
        if index in GAPS:
            yield "Ours, plain chaining", index, batch_to_array(resize_flow(plain_flow, images[0].shape[:2]))
            yield (
                "Ours, `--chain`",
                index,
                batch_to_array(ChainedPredictor(predictor).estimate_flow(window, 0, index)),
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--no-packaged", action="store_true")
    parser.add_argument("--dis", action="store_true")
    parser.add_argument("--weights", nargs="*", type=Path, default=[])
    options = parser.parse_args()
    models = {} if options.no_packaged else {"Ours": FlowPredictor.load()}
    models |= {"OpenCV DIS": estimate_dis_flow} if options.dis else {}
    models |= {path.stem: FlowPredictor.load(path) for path in options.weights}
    sums = defaultdict(lambda: defaultdict(list))
    for clip in open_store(options.data).values():
        images = [clip.rgb(View(0, frame)) for frame in range(max(GAPS) + 1)]
        flows = [(name, gap, model(images[0], images[gap])) for name, model in models.items() for gap in GAPS]
        flows += iterate_chained_flows(models["Ours"], images) if "Ours" in models else []
        for name, gap, flow in flows:
            labels = clip.labels(View(0, 0), View(0, gap))
            sums[name][gap].append(compute_error_sums(flow, labels.flow, labels.status))
    for title, (group, metric) in TABLES.items():
        rows = [[name, *(summarize_metrics(sums[name][gap])[group][metric] for gap in GAPS)] for name in sums]
        print_table([title, *(f"Gap {gap}" for gap in GAPS)], rows)
        print()


if __name__ == "__main__":
    main()
