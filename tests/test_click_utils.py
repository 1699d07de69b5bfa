import click
import pytest

from longflow.click_utils import FrameCountOrRangeType, FrameRangeType, GapListType, IndexListType, SizeType


@pytest.mark.parametrize(
    ("param_type", "valid_values", "invalid_texts"),
    [
        (SizeType(), {"1920x1080": (1920, 1080), " 4 X 3": (4, 3)}, ["1920", "4x-3"]),
        (SizeType(max_side=99), {"99x1": (99, 1)}, ["100x1", "1x0"]),
        (FrameRangeType(), {"20:31": range(20, 32), "0:0": range(1)}, ["3", "5:4", "-1:4"]),
        (FrameCountOrRangeType(), {"12": 12, "-3:0": range(-3, 1)}, ["0", "-2", "5:4", "1:"]),
        (GapListType(), {"5, 1,1": (1, 5)}, ["0,1", "1,,2", "1..3"]),
        (IndexListType(), {"0": [0], "4, 0..2": [4, 0, 1, 2]}, ["2..1", "1,", "-1"]),
    ],
)
def test_param_type_converts_valid_text_and_quotes_invalid_text(param_type, valid_values, invalid_texts):
    for text, expected in valid_values.items():
        assert param_type(text) == param_type(expected) == expected
    for text in invalid_texts:
        with pytest.raises(click.BadParameter) as raised:
            param_type(text)
        assert raised.value.message.startswith(f"{text!r} is not ")
