from dataclasses import replace

import pytest

from longflow.config import iter_config_fields
from longflow.flowtrain.config import PAPER, LossConfig, TrainingConfig, resolve_config
from longflow.flowtrain.network import RAFT
from support.flow import build_tiny_network, invoke_flowtrain, save_network
from support.synthetic import ROOT


def test_paper_preset_has_paper_values_and_no_extensions():
    network, loss, schedule = PAPER.network, PAPER.loss, PAPER.schedule
    assert (schedule.steps, schedule.batch_size) == (100_000, 1)
    assert (schedule.learning_rate, PAPER.rate_decay) == (2e-4, 0.5)
    assert (network.scale, PAPER.crop, PAPER.iterations, network.iterations) == (16, (1920, 1088), 12, 24)
    assert (loss.alpha, loss.beta, loss.gamma, loss.zeta) == (0.3, 0.8, 0.85, 368)
    assert not any([network.cosine_features, network.probability_pooling, network.global_matching])
    assert not any([network.borrowing, network.refinements, network.max_pixels, loss.matching, PAPER.replay])
    assert loss.upsample_every_iteration


@pytest.mark.parametrize("name", ["chairs", "things", "sintel"])
def test_raft_schedule_resolves_to_plain_raft_training(name):
    config = resolve_config("paper", overrides=ROOT / "docs" / "recipes" / f"raft-{name}.toml")
    assert (config.gaps, config.loss.beta, config.schedule.steps) == ((1,), 0, 100_000)
    assert name != "chairs" or replace(config.network, iterations=12) == RAFT


@pytest.mark.parametrize(("scale", "learning_rate"), [(8, 2e-4), (16, 1e-3)])
def test_legacy_run_keeps_the_init_defaults_of_the_first_release(tmp_path, scale, learning_rate):
    init = save_network(build_tiny_network(scale=scale, iterations=5), tmp_path / "init.safetensors")
    config = resolve_config("smoke", init=init, is_legacy_run=True)
    assert (config.network.scale, config.network.iterations) == (16, 2)
    assert config.schedule.learning_rate == learning_rate


def test_toml_overrides_preset(tmp_path):
    (tmp_path / "settings.toml").write_text("gaps = [1, 8]\n[loss]\nalpha = 0")
    config = resolve_config("paper", overrides=tmp_path / "settings.toml")
    assert config == replace(PAPER, gaps=(1, 8), loss=LossConfig(alpha=0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[loss]\nalfa = 1", "loss.alfa: unknown key"),
        ("=", "not valid"),
        ("crop = [100, 96]", "crop is [100, 96]; it must be two multiples of 16"),
        ("gaps = [2, 2]", "gaps is [2, 2]; it must be positive and increasing"),
        ("replay = 1", "replay is 1"),
        ("[loss]\ngamma = 0", "loss.gamma is 0"),
        ("[augmentation]\nzoom = [2, 1]", "zoom is [2.0, 1.0]"),
        ("[network]\nhead_width = 2000", "network.head_width is 2000"),
        ("[network]\nlookup_widths = []", "lookup_widths is []"),
        ("[network]\nencoder_widths = [8, 8]", "3 or 4 stages at scale 16"),
        ("[network]\nenlargement = 2", "unless max_pixels is set"),
        ("[network]\nglobal_matching = true", "at most 2097152"),
        ("[network]\nscale = 8\nencoder_widths = [8, 8]\nrefinements = 1", "unless scale is 16"),
    ],
)
def test_invalid_config_error_names_key_and_value(tmp_path, text, message):
    (config_path := tmp_path / "settings.toml").write_text(text)
    invoke_flowtrain(
        "stage", "--preset", "paper", "--config", config_path, "--run", tmp_path / "run", error=message
    )


def test_every_config_key_has_description():
    descriptions = {key: field.description for key, field in iter_config_fields(TrainingConfig)}
    assert {"network.scale", "augmentation.zoom", "loss.alpha"} < descriptions.keys()
    assert [key for key, description in descriptions.items() if not description] == []
