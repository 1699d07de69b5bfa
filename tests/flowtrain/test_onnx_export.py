import shutil

import numpy as np
import pytest

from longflow.flowtrain.predictor import FlowPredictor
from support.flow import build_tiny_network, invoke_flowtrain, make_frames, save_network

# Export time grows with the node count, so two minimal networks cover the network options between them.
# They do not combine `second_scale` with `polishing`, whose detail recovery an export omits.
LEARNED_EXTENSIONS = {
    "attention": True,
    "cosine_features": True,
    "probability_pooling": True,
    "global_matching": True,
    "borrowing": True,
    "refinements": 1,
    "max_pixels": 64 * 48,
    "polishing": 1,
}
PHOTOMETRIC_EXTENSIONS = {
    "scale": 8,
    "encoder_widths": (8, 8),
    "lookup_widths": (8,),
    "mask_width": None,
    "second_scale": True,
}


@pytest.mark.parametrize(
    "overrides", [LEARNED_EXTENSIONS, PHOTOMETRIC_EXTENSIONS], ids=["learned", "photometric"]
)
def test_onnx_model_matches_predictor(overrides, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    frames, model_path = make_frames(2, 50, 70), tmp_path / "flow.onnx"
    network = build_tiny_network(iterations=1, separable_gru=False, **overrides)
    weights = save_network(network, tmp_path / "weights.safetensors")
    invoke_flowtrain("export", "--weights", weights, "--size", "70x50", "-o", model_path)
    first, second = (frame.transpose(2, 0, 1)[None] / np.float32(255) for frame in frames)
    (flow,) = onnxruntime.InferenceSession(model_path).run(["flow"], {"first": first, "second": second})
    expected = FlowPredictor.load(weights, precision="fp32", device="cpu")(*frames)
    np.testing.assert_allclose(flow[0].transpose(1, 2, 0), expected, atol=0.01)


def test_export_does_not_overwrite_its_weights(flow_weights, tmp_path):
    weights = shutil.copy(flow_weights, tmp_path)
    invoke_flowtrain(
        "export", "--size", "64x64", "--weights", weights, "-o", weights, "--overwrite", error="input"
    )
