import math
import re
from dataclasses import FrozenInstanceError, replace

import pytest

from longflow.config import apply_overrides, check_value, config_dataclass, iter_config_fields, read_toml
from longflow.errors import LongflowError
from longflow.training import Schedule


@config_dataclass
class ExampleConfig:
    schedule: Schedule
    crop: tuple[int, int]
    """Width and height."""

    def __post_init__(self):
        check_value("crop", self.crop, is_valid=self.crop[0] % 8 == 0, expected="a multiple of 8 wide")


CONFIG = ExampleConfig(Schedule(1, 1, 0.5), (8, 8))


@pytest.fixture
def apply_toml(tmp_path):
    def apply(text):
        (path := tmp_path / "user.toml").write_bytes(text.encode())
        return apply_overrides(CONFIG, read_toml(path), path.name)

    return apply


@pytest.mark.parametrize(
    "text",
    [
        "crop = [256, 192]\n[schedule]\nsteps = 1000\nlearning_rate = 1.0",
        '\ufeffcrop = "256x192"\r\n[schedule]\r\nsteps = 1e3\r\nlearning_rate = 1\r\n',
        'crop = "256 X 192"\nschedule = {steps = "1000", learning_rate = "1e0"}',
    ],
)
def test_equivalent_toml_forms_give_equal_configs(apply_toml, text):
    assert apply_toml(text) == ExampleConfig(Schedule(1000, 1, 1.0), (256, 192))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("steps = 3", "steps: unknown key; it belongs under [schedule]"),
        ("[schedule]\ncrop = [1, 1]", "it belongs above every table"),
        ("[schedule]\nbatchsize = 3", "the nearest is batch_size"),
        ("[schedule]\nlr = 3", "the keys there are steps, batch_size, learning_rate"),
        ("crop = 256", "crop is 256; write a list in brackets"),
        ("crop = [9, 8]", "user.toml: crop is [9, 8]; it must be a multiple of 8 wide"),
        ("schedule.steps = 1.5", "schedule.steps is 1.5; it must be a valid integer"),
        ("schedule.steps = true", "schedule.steps must be a number, not true or false"),
        ("crop = [8, true]", "crop.1 must be a number"),
        ("schedule.warmup = 500", "user.toml: schedule.warmup is 500; it must be less than 1"),
        ("schedule.learning_rate = inf", "schedule.learning_rate is Infinity; it must be a finite number"),
        ("schedule.clip_norm = nan", "schedule.clip_norm is NaN; it must be greater than 0"),
        ("[schedule]\nsteps = 3;\n", "line 2, column 10), in `steps = 3;`"),
        ("crop = [1, 1\n", "in `crop = [1, 1`"),
    ],
)
def test_invalid_config_error_names_key_and_fix(apply_toml, text, message):
    with pytest.raises(LongflowError, match=re.escape(message)):
        apply_toml(text)


def test_field_may_allow_infinity(apply_toml):
    assert apply_toml("schedule.clip_norm = inf").schedule.clip_norm == math.inf


def test_constructor_and_replace_validate_and_config_is_frozen():
    with pytest.raises(LongflowError, match=r"^batch_size is 0; it must be greater than 0$"):
        Schedule(1, 0, 0.5)
    with pytest.raises(LongflowError, match=r"^seed is -1; it must be greater than or equal to 0$"):
        replace(CONFIG.schedule, seed=-1)
    with pytest.raises(FrozenInstanceError):
        CONFIG.crop = (16, 16)


def test_fields_are_listed_with_dotted_keys_and_docstrings():
    fields = dict(iter_config_fields(ExampleConfig))
    assert fields["crop"].description == "Width and height."
    assert fields["schedule.warmup"].default == 0.05


def test_oversized_toml_is_rejected_from_its_size(tmp_path):
    with (path := tmp_path / "config.toml").open("wb") as file:
        file.truncate(2**40)
    with pytest.raises(LongflowError, match="expected at most 1,048,576"):
        read_toml(path)
