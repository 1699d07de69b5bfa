"""Frame rate constants and rounding."""

from fractions import Fraction

DEFAULT_FRAME_RATE = Fraction(25)
NTSC_FACTOR = Fraction(1000, 1001)


def round_to_ntsc(rate: Fraction, tolerance: Fraction | float, *, multiple_of: int = 6) -> Fraction:
    """Return the rate `n * 1000/1001` that differs from `rate` by less than `tolerance` fps, else `rate`.

    `n` must be a positive multiple of `multiple_of`; the default covers 24, 30, 48, 60 and 120.
    """
    nominal_rate = round(rate / NTSC_FACTOR)
    ntsc_rate = nominal_rate * NTSC_FACTOR
    is_candidate = nominal_rate > 0 and nominal_rate % multiple_of == 0
    return ntsc_rate if is_candidate and abs(ntsc_rate - rate) < tolerance else rate
