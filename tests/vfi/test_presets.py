import pytest

from longflow.config import apply_overrides, iter_config_fields
from longflow.errors import LongflowError
from longflow.vfi.presets import PAPER, FinetuneConfig, resolve_config


def test_paper_preset_matches_published_schedule():
    rates = [PAPER.schedule.get_learning_rate(step) for step in (999, 2000, PAPER.schedule.steps - 1)]
    assert rates == pytest.approx([1e-4, 2e-4, 2e-5], rel=1e-3)


def test_overrides_apply_in_argument_order(tmp_path):
    assert resolve_config("cpu", from_weights=True).schedule.learning_rate == PAPER.schedule.learning_rate
    (path := tmp_path / "overrides.toml").write_text(
        "crop = 96\n[schedule]\nlearning_rate = 0.5\nsteps = 3\n"
    )
    config = resolve_config("cpu", True, path, 7)
    assert (config.crop, config.schedule.learning_rate, config.schedule.steps) == (96, 0.5, 7)


def test_every_config_key_has_a_description():
    descriptions = {key: field.description for key, field in iter_config_fields(FinetuneConfig)}
    assert {"crop", "network.width", "variety.blur"} <= descriptions.keys()
    assert [key for key, description in descriptions.items() if not description] == []


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"crop": 32}, "crop is 32"),
        ({"crop": 100}, "crop is 100"),
        ({"flow_weight": float("inf")}, "flow_weight is Infinity"),
        ({"longest_span": 1}, "longest_span is 1"),
        ({"variety": {"blur": 2}}, "variety.blur is 2"),
        ({"variety": {"pieces": -1}}, "variety.pieces is -1"),
    ],
)
def test_out_of_range_value_error_names_key_and_value(overrides, message):
    with pytest.raises(LongflowError, match=message):
        apply_overrides(PAPER, overrides, "overrides.toml")
