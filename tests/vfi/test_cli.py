import json
from fractions import Fraction
from pathlib import Path

import click
import numpy as np
import pytest
import torch

from longflow.config import to_dict
from longflow.flowtrain import cli as flow_cli
from longflow.images import read_pixels, write_image
from longflow.io.weights import compute_weights_digest, save_weights
from longflow.vfi import KIND
from longflow.vfi.cli import main
from longflow.vfi.interpolate_command import FrameRateType
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import InterpolationModel, load_model
from longflow.vfi.network import EmaVfi
from support.cli import invoke_cli
from support.synthetic import make_texture
from support.vfi import TINY_VFI_CONFIG, randomize_weights

INTERPOLATE_PAIR = "interpolate a.png b.png"
FINETUNE_ONE_STEP = "finetune --preset smoke --steps 1 --config quick.toml"


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, sliding_store):
    """Contains ./data, a.png, b.png, the narrower small.png, model.safetensors and TOML overrides."""
    monkeypatch.chdir(tmp_path)
    Path("data").symlink_to(sliding_store.path)
    for seed, (name, width) in enumerate([("a", 50), ("b", 50), ("small", 40)]):
        write_image(f"{name}.png", make_texture(np.random.default_rng(seed), 35, width))
    model = InterpolationModel(randomize_weights(EmaVfi(TINY_VFI_CONFIG)))
    save_weights("model.safetensors", model, KIND, to_dict(model.config), {})
    Path("quick.toml").write_text("validation_triplets = 1\nvalidation_side = 64\nschedule.batch_size = 1")
    for value in "true", "false":
        Path(f"seeded_{value}.toml").write_text(f"network.seeded = {value}")
    Path("width.toml").write_text("network.width = 12")
    Path("flow_weight.toml").write_text("flow_weight = 0.1")
    return tmp_path


def test_commands_find_previous_results_at_default_paths():
    invoke_cli(flow_cli.main, "stage --k 0 --preset smoke --steps 1")
    result = invoke_cli(main, "finetune --flow-prior --preset smoke --steps 2 --config quick.toml")
    assert "Flow weights: runs/flow/best.safetensors" in result.stderr
    assert "Measured on held-out data" in result.stderr
    rerun = invoke_cli(main, "finetune --preset smoke --steps 2 --config quick.toml --flow-prior")
    assert "already finished" in rerun.stderr
    Path("runs/flow").rename("moved")
    interpolation = invoke_cli(main, f"{INTERPOLATE_PAIR} --weights runs/vfi")
    assert f"{result.stdout.strip()} (with a flow prior)" in interpolation.stderr
    assert read_pixels("middle.png").shape == (35, 50, 3)
    metrics = json.loads(invoke_cli(main, "eval --limit 2 --json --weights runs/vfi").stdout)
    assert metrics["triplets"] == 2
    assert metrics["network"]["psnr"] > metrics["averaging"]["psnr"] - 3


def test_packaged_weights_are_the_default_without_a_run():
    assert "packaged.safetensors (with a flow prior)" in invoke_cli(main, INTERPOLATE_PAIR).stderr
    assert "packaged.safetensors" in invoke_cli(main, f"{FINETUNE_ONE_STEP} --flow-prior").stderr
    invoke_cli(flow_cli.main, "stage --k 0 --preset smoke --steps 1")  # it must not replace that run's prior
    assert "already finished" in invoke_cli(main, f"{FINETUNE_ONE_STEP} --flow-prior").stderr


def test_init_starts_from_weights_file(prior_path):
    invoke_cli(main, f"{FINETUNE_ONE_STEP} --init model.safetensors --flow-prior {prior_path}")
    initial_psnr, trained_psnr = (
        json.loads(invoke_cli(main, f"eval --limit 1 --json --weights {weights}").stdout)["network"]["psnr"]
        for weights in ("model.safetensors", "runs/vfi")
    )
    assert 0 < abs(trained_psnr - initial_psnr) < 0.5


def test_init_without_value_starts_from_packaged_weights_and_keeps_their_prior():
    invoke_cli(flow_cli.main, "stage --k 0 --preset smoke --steps 1")
    result = invoke_cli(main, f"{FINETUNE_ONE_STEP} --init --flow-prior")
    assert "Measured on held-out data" in result.stderr
    trained, packaged = load_model("runs/vfi"), load_model()
    assert compute_weights_digest(trained.prior) == compute_weights_digest(packaged.prior)
    assert compute_weights_digest(trained) != compute_weights_digest(packaged)
    torch.testing.assert_close(trained.state_dict(), packaged.state_dict(), rtol=0, atol=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_output_image_is_rounded_to_input_bit_depth(dtype):
    max_value = np.iinfo(dtype).max
    images = np.random.default_rng(0).integers(max_value, size=(2, 35, 50, 3), dtype=dtype)
    for name, image in zip(("a.png", "b.png"), images, strict=True):
        write_image(name, image)
    invoke_cli(
        main, f"{INTERPOLATE_PAIR} -o out/frame.png --t 0.3 --tta --downscale 2 --weights model.safetensors"
    )
    expected = Interpolator("model.safetensors", tta=True, downscale=2)(*images, 0.3)
    assert np.abs(read_pixels("out/frame.png") - expected * max_value).max() <= 0.51


def test_overwrite_flag_replaces_outputs_but_never_inputs():
    contents = {name: Path(name).read_bytes() for name in ("a.png", "b.png", "small.png")}
    for name in "a.png", "b.png":
        result = invoke_cli(main, f"{INTERPOLATE_PAIR} -o {name} --overwrite", exit_code=1)
        assert "one of the inputs" in result.stderr
    assert "--overwrite" in invoke_cli(main, f"{INTERPOLATE_PAIR} -o small.png", exit_code=1).stderr
    assert contents == {name: Path(name).read_bytes() for name in contents}
    invoke_cli(main, f"{INTERPOLATE_PAIR} -o small.png --weights model.safetensors --overwrite")
    assert read_pixels("small.png").shape == (35, 50, 3)


def test_eval_table_covers_every_frame_of_each_span_and_the_baseline():
    table = invoke_cli(main, "eval --span 2 --span 6 --longest-side 48 --weights model.safetensors").stdout
    assert "possible training data: 10 triplets at 48x40" in table
    assert "frame averaging" in table


@pytest.mark.parametrize(
    ("text", "expected"),
    [("60", 60), ("29.97", Fraction(30000, 1001)), ("2997/100", Fraction(2997, 100)), ("12.5", 12.5)],
)
def test_frame_rate_type_expands_only_ntsc_decimals(text, expected):
    assert FrameRateType()(text) == expected


@pytest.mark.parametrize("text", ["0", "0.0", "-30", "30/0", "1e9", "fast"])
def test_frame_rate_type_rejects_invalid_text(text):
    with pytest.raises(click.BadParameter, match="not a positive frame rate"):
        FrameRateType()(text)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (f"{INTERPOLATE_PAIR} --weights a.png", "a.png is not a weights file"),
        (f"{INTERPOLATE_PAIR} --weights PRIOR", "holds flow weights"),
        ("interpolate a.png small.png --weights model.safetensors", "50x35 and 40x35"),
        ("interpolate a.png absent.png --weights model.safetensors", "absent.png"),
        (f"{INTERPOLATE_PAIR} -o middle.mp4", "expected an image suffix"),
        ("finetune --flow-prior model.safetensors", "holds interpolation weights"),
        ("finetune --prior-mode init", "add --flow-prior"),
        ("finetune --data absent", "absent does not exist"),
        ("finetune --config seeded_true.toml", "network.seeded is true"),
        ("finetune --config seeded_false.toml --flow-prior", "network.seeded is false"),
        ("finetune --config seeded_false.toml --init", "network.seeded is false, which cannot take effect"),
        ("finetune --config width.toml --init model.safetensors", "the --init weights set it to 4"),
        ("finetune --config flow_weight.toml", "requires --prior-mode supervise or both"),
        ("eval --span 7 --weights model.safetensors", "no frames 7 apart"),
    ],
)
def test_invalid_arguments_print_one_error_and_write_no_files(
    arguments, message, working_directory, prior_path
):
    initial_paths = set(working_directory.iterdir())
    result = invoke_cli(main, arguments.replace("PRIOR", str(prior_path)), exit_code=1)
    assert message in result.stderr.splitlines()[-1]
    assert set(working_directory.iterdir()) == initial_paths
