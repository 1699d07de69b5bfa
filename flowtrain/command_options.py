"""Options and help texts that several `flowtrain` commands share."""

import click

from longflow.click_utils import PATH

WEIGHTS_HELP = "a weights file, an official RAFT or GMA checkpoint, or a run directory"

weights_option = click.option(
    "--weights", type=PATH, help=f"Model weights: {WEIGHTS_HELP}.  [default: the packaged weights]"
)
iterations_option = click.option(
    "--iters",
    "iterations",
    type=click.IntRange(min=1),
    help="Number of update iterations at the coarse scale.  [default: from the weights]",
)
