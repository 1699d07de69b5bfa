"""The `vfi` command. Heavy modules are imported inside the commands to keep `--help` fast."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

from longflow.click_utils import (
    PATH,
    STORE_LOCATION,
    CommandGroup,
    device_option,
    json_option,
    make_precision_option,
    overrides_option,
    preset_option,
    reduce_gc_frequency,
)
from longflow.errors import LongflowError
from longflow.runtime.parent_death import exit_with_torchrun
from longflow.vfi import DEFAULT_RUN_DIRECTORY
from longflow.vfi.interpolate_command import interpolate
from longflow.vfi.interpolator_options import WEIGHTS_HELP, add_interpolator_options, build_interpolator

if TYPE_CHECKING:
    from longflow.vfi.presets import PriorMode

log = logging.getLogger(__name__)

_NO_VALUE = "<default>"  # sentinel for an option that is passed without a value


@click.group(cls=CommandGroup)
def main() -> None:
    """Train, run and evaluate EMA-VFI frame interpolation with a flow prior."""
    reduce_gc_frequency()


main.add_command(interpolate)


@main.command()
@click.option(
    "--flow-prior",
    is_flag=False,
    flag_value=_NO_VALUE,
    metavar="[WEIGHTS]",
    help="Flow network to use: a weights file, an official RAFT or GMA checkpoint or a run directory. "
    "Without a value: the prior of --init or, from scratch, ./runs/flow; else the packaged weights.  "
    "[default: none, or that of --init]",
)
@click.option(
    "--prior-mode",
    type=click.Choice(["supervise", "init", "both"]),
    help="Whether flow supervises the motion head, initializes it (also at inference), or both.  "
    "[default: init]",
)
@click.option(
    "--data",
    type=STORE_LOCATION,
    default="data",
    help="A store, a Vimeo90K directory, a video, an image directory, or a directory of videos and image "
    "directories.",
)
@click.option(
    "--follow", is_flag=True, help="Also train on the clips that are still being rendered into --data."
)
@click.option("--run", type=PATH, default=DEFAULT_RUN_DIRECTORY, help="Run directory for weights and logs.")
@click.option(
    "--init",
    is_flag=False,
    flag_value=_NO_VALUE,
    metavar="[WEIGHTS]",
    help=f"Initial weights: {WEIGHTS_HELP}. Without a value, the packaged weights.  [default: random]",
)
@preset_option
@click.option("--steps", type=click.IntRange(min=1), help="Training steps.  [default: from the preset]")
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Training time, which replaces --steps.  [default: none]",
)
@overrides_option
@make_precision_option(training=True)
@device_option
def finetune(
    flow_prior: str | None,
    prior_mode: "PriorMode | None",
    data: str,
    follow: bool,
    run: Path,
    init: str | None,
    preset: str | None,
    steps: int | None,
    time_limit: float | None,
    overrides: Path | None,
    precision: str,
    device: str,
) -> None:
    """Train on frame triplets and evaluate the result. Run the command again to resume."""
    exit_with_torchrun()
    if flow_prior is not None:
        prior_mode = prior_mode or "init"
    elif prior_mode is not None:
        raise LongflowError(f"--prior-mode {prior_mode} needs a flow network; add --flow-prior.")

    from longflow.training import joined, select_preset
    from longflow.vfi import finetuning
    from longflow.vfi.model import PACKAGED_WEIGHTS
    from longflow.vfi.presets import resolve_config

    with joined(precision, device) as hardware:
        config = resolve_config(
            select_preset(preset, hardware), init is not None, overrides, steps, time_limit
        )
        if init is None:
            log.info("Initial weights: random. Add --init to start from the packaged weights.")
        result = finetuning.finetune(
            data,
            run,
            config,
            prior_mode=prior_mode,
            flow_prior=None if flow_prior == _NO_VALUE else flow_prior,
            init=PACKAGED_WEIGHTS if init == _NO_VALUE else init,
            overrides=overrides,
            follow=follow,
            hardware=hardware,
        )
        click.echo(result.scores, err=True)
        click.echo(result.weights)


@main.command("eval")
@click.argument("data", type=STORE_LOCATION, default="data")
@click.option(
    "--span",
    "spans",
    type=click.IntRange(min=2),
    multiple=True,
    default=[2],
    help="Distance between the inputs in frames; every intermediate frame is evaluated. May be repeated.",
)
@click.option("--limit", type=click.IntRange(min=1), help="Maximum number of triplets.  [default: all]")
@click.option(
    "--longest-side",
    type=click.IntRange(min=16),
    help="Maximum frame side in pixels; larger frames are downscaled by an integer factor.  "
    "[default: no limit]",
)
@click.option(
    "--split",
    type=click.Choice(["test", "all"]),
    default="test",
    help="The test split, or all clips for weights that were not trained on DATA.",
)
@json_option
@add_interpolator_options
def evaluate(
    data: str,
    spans: tuple[int, ...],
    limit: int | None,
    longest_side: int | None,
    split: Literal["test", "all"],
    as_json: bool,
    **interpolator_options: Any,
) -> None:
    """Measure PSNR and SSIM on the test split of DATA, with frame averaging as the baseline.

    DATA is any value of `finetune --data`, or a CSV file with the columns first, middle and last.
    """
    from longflow.config import to_dict
    from longflow.vfi.evaluation import evaluate_interpolator

    interpolator = build_interpolator(**interpolator_options)
    metrics = evaluate_interpolator(interpolator, data, spans, limit, longest_side, split)
    click.echo(json.dumps(to_dict(metrics), indent=2) if as_json else metrics)
