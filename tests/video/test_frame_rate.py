from fractions import Fraction

import pytest

from longflow.video.frame_rate import round_to_ntsc


@pytest.mark.parametrize(
    ("text", "nominal_rate"), [("23.976", 24), ("23.98", 24), ("29.97", 30), ("59.94", 60), ("119.88", 120)]
)
def test_decimal_abbreviation_rounds_to_ntsc_rate(text, nominal_rate):
    assert round_to_ntsc(Fraction(text), 0.005) == Fraction(nominal_rate * 1000, 1001)


@pytest.mark.parametrize("text", ["0.001", "1.0", "6.0", "24.0", "24.975", "29.9", "60"])
def test_other_rates_are_unchanged(text):
    assert round_to_ntsc(Fraction(text), 0.005) == Fraction(text)
