"""Type aliases that the scene modules share."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Color = tuple[float, float, float]  # sRGB in [0, 1]
Range = tuple[float, float]  # minimum, maximum
