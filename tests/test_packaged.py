"""The packaged weights match their presets, and are accurate on unseen synthetic images."""

import subprocess
import sys
from pathlib import Path

import numpy as np

from longflow.flowtrain import config as flow_presets
from longflow.flowtrain.network import loading
from longflow.flowtrain.predictor import FlowPredictor
from longflow.vfi import model, presets
from longflow.vfi.initialization import build_initial_model
from longflow.vfi.interpolator import Interpolator
from support.synthetic import make_texture

RECIPE_DIRECTORY = Path(__file__).parents[1] / "docs/recipes"
SCENE = make_texture(np.random.default_rng(0), 128, 232)


def crop_scene(shift):
    return SCENE[:, 40 - shift : 232 - shift]


def test_packaged_weights_match_size_limits_and_presets():
    assert loading.PACKAGED_WEIGHTS.stat().st_size <= 12e6
    assert model.PACKAGED_WEIGHTS.stat().st_size <= 20e6
    config = model.load_model().config
    flow_network = loading.load_network()
    assert flow_network.config == flow_presets.PACKAGED.network
    recipe = presets.resolve_config("packaged", overrides=RECIPE_DIRECTORY / "interpolation.toml")
    assert config == build_initial_model(recipe, None, flow_network).config


def test_loading_does_not_import_torch_compiler():
    script = """
import sys
from longflow.vfi.model import load_model
load_model()
sys.exit("torch._dynamo" in sys.modules or "sympy" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_flow_recovers_translation():
    error = np.linalg.norm(FlowPredictor.load()(crop_scene(0), crop_scene(21)) - (21, 0), axis=2)
    assert error[:, :-21].mean() < 1


def test_interpolation_recovers_translation_at_arbitrary_t():
    interpolator = Interpolator()
    for t in 0.25, 0.5:
        frame = interpolator(crop_scene(0), crop_scene(24), t) * 255
        assert np.abs(frame - crop_scene(round(24 * t)))[:, 24:-24].mean() < 4


def test_interpolation_preserves_static_detail_under_noise():
    rng = np.random.default_rng(0)
    sharp = rng.integers(40, 216, (48, 64, 3)).repeat(2, axis=0).repeat(2, axis=1)
    first, second = ((sharp + rng.integers(-1, 2, sharp.shape)).astype(np.uint8) for _ in range(2))
    assert np.abs(Interpolator()(first, second) * 255 - sharp).mean() < 0.65  # the inputs' own error is 2/3


def test_interpolation_of_identical_frames_is_identity():
    np.testing.assert_array_equal(
        np.rint(Interpolator()(crop_scene(0), crop_scene(0), 0.3) * 255), crop_scene(0)
    )
