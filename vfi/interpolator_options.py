"""The command-line options that select an `Interpolator`, shared by `vfi interpolate` and `vfi eval`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from longflow.click_utils import PATH, device_option, make_precision_option
from longflow.vfi import DOWNSCALE_FACTORS, QUALITIES

if TYPE_CHECKING:
    from longflow.vfi.interpolator import Interpolator

WEIGHTS_HELP = "a weights file, an official EMA-VFI checkpoint or a run directory"


def add_interpolator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add an option for each parameter of `build_interpolator`."""
    options = [
        click.option(
            "--weights", type=PATH, help=f"Model weights: {WEIGHTS_HELP}.  [default: the packaged weights]"
        ),
        click.option(
            "--quality",
            type=click.Choice(QUALITIES),
            default="standard",
            help="best averages passes at several sizes, which takes several times as long.",
        ),
        click.option(
            "--tta",
            is_flag=True,
            help="Test-time augmentation: average with the result for inputs rotated by 180 degrees, at "
            "twice the cost.",
        ),
        click.option(
            "--downscale",
            type=click.Choice(DOWNSCALE_FACTORS),
            default=1,
            help="Downscale factor for motion estimation, which extends the motion range.",
        ),
        make_precision_option(),
        device_option,
    ]
    for option in reversed(options):
        command = option(command)
    return command


def build_interpolator(
    weights: Path | None, quality: str, tta: bool, downscale: int, precision: str, device: str
) -> "Interpolator":
    """Load the model that the options select."""
    from longflow.runtime.devices import select_device_config
    from longflow.vfi.interpolator import Interpolator

    hardware = select_device_config(precision, device)
    return Interpolator(weights, quality=quality, tta=tta, downscale=downscale, hardware=hardware)
