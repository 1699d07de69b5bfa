"""The jobs behind the release fixtures. They use documented names only, so every release can run them."""

from pathlib import Path

import numpy as np

from longflow.dataset import View, open_store
from longflow.flowtrain.predictor import FlowPredictor
from longflow.vfi.interpolator import Interpolator

RENDER_COMMANDS = [
    f"render clutter --out store --size 80x64 --frames 3 --gaps 1,2 --quality draft {options}"
    for options in ("--seed 0 --split train", "--seed 1 --split test --eyes 1")
]
FLOW_TRAINING = (
    "stage --k 0,1 --data store --preset packaged --config flow.toml --steps 4 --precision fp32 --device cpu"
)
VFI_TRAINING = (
    "finetune --data store --preset smoke --config vfi.toml --steps 2 --precision fp32 --device cpu "
    "--init vfi-initial.safetensors --prior-mode both --flow-prior flow-finished/stage1.safetensors"
)
FLOW_CONFIG = """
gaps = [1, 2]
crop = "64x48"
iterations = 2

[network]
encoder_widths = [8, 8, 16]
feature_width = 16
hidden_width = 16
context_width = 16
radius = 2
lookup_widths = [16, 16]
flow_widths = [8, 8]
motion_width = 16
head_width = 16
mask_width = 8
iterations = 2
attention = true

[loss]
alpha = 0.3

[schedule]
batch_size = 2
"""


def write_configs():
    """Write the TOML files that the training commands name into the working directory."""
    Path("flow.toml").write_text(FLOW_CONFIG)
    Path("vfi.toml").write_text("longest_span = 2\n")


def compute_results(hardware):
    """Return, by name, the arrays that the fixtures in the working directory hold and predict."""
    clip = open_store("store")["clutter-0-0000"]
    source, target = View(0, 0), View(0, 2)
    results = {
        "store/rgb": clip.rgb(source),
        "store/depth": clip.depth(source),
        "store/object_ids": clip.geometry.object_ids(source),
        "geometry/scene_flow": clip.geometry.scene_flow(source, frame=2),
        "geometry/flow": clip.labels(source, View(1, 2)).flow,
    }
    for field in "flow", "status", "match", "distance":
        results[f"store/{field}"] = np.asarray(getattr(clip.labels(source, target), field))
    images = clip.rgb(source), clip.rgb(target)
    predictor = FlowPredictor.load("flow-finished/stage1.safetensors", precision="fp32", device="cpu")
    results["network/flow"] = predictor(*images)
    interpolator = Interpolator("vfi-finished/finetune.safetensors", hardware=hardware)
    results["network/image"] = interpolator(*images, t=0.25)
    return results
