"""Architecture configuration of EMA-VFI."""

from typing import Annotated

from pydantic import Field

from longflow.config import check_value, config_dataclass

MAX_BASE_CHANNELS = 64  # twice the large model's; limits the memory that a weights file can request
SIZE_MULTIPLE = 16
BASE_WORKING_PIXELS = 400 * 224
BASE_FRAME_PIXELS = 854 * 480  # from this frame area on, the working area grows
WORKING_AREA_EXPONENT = 2 / 3


@config_dataclass
class EmaVfiConfig:
    """The defaults are the paper's small model. The flags are extensions, disabled in official weights."""

    width: Annotated[int, Field(ge=4, le=MAX_BASE_CHANNELS, multiple_of=4)] = 16
    """Channels at full resolution, doubled at each lower level. Attention heads need a multiple of 4."""
    depth: int = 2
    """Blocks in each of the two transformer stages: 1, 2, 4 or 8, to divide the motion channels evenly."""
    seeded: bool = False
    """Initialize the coarse motion head from a flow prior. Set by `--prior-mode init` and `both`."""
    bounded_flow: bool = False
    """Squash flow with tanh before layers read it, so that motion beyond the training range is harmless."""
    cross_fade: bool = False
    """Predict the blend mask as a residual to (1 - t, t) instead of (1/2, 1/2)."""
    aligned: bool = False
    """Add Lucas-Kanade steps to each motion head's flow, weighted by a learned confidence."""
    cubic: bool = False
    """Sample the inputs bicubically in the final blend, which preserves detail."""
    guarded: bool = False
    """Gate the U-Net residual to where the warped inputs differ, so that static text does not flicker."""
    compact: bool = False
    """Run every layer on a reduced copy of the frames, and replace the U-Net with a small compositor."""

    def __post_init__(self) -> None:
        check_value("depth", self.depth, is_valid=self.depth in (1, 2, 4, 8), expected="1, 2, 4 or 8")


def compute_working_size(height: int, width: int, downscale: float = 1) -> tuple[int, int]:
    """Return the height and width at which a compact network runs, further reduced by `downscale`.

    Larger frames are reduced more, since their motion is larger and their finest detail is softer.
    """
    area = height * width
    working_area = min(area, BASE_WORKING_PIXELS * max(area / BASE_FRAME_PIXELS, 1) ** WORKING_AREA_EXPONENT)
    scale = (working_area / area) ** 0.5 / downscale
    rows, columns = (max(round(side * scale / SIZE_MULTIPLE), 2) for side in (height, width))
    return rows * SIZE_MULTIPLE, columns * SIZE_MULTIPLE


NARROW = EmaVfiConfig(width=8)
SMALL = EmaVfiConfig()
LARGE = EmaVfiConfig(width=32, depth=4)
