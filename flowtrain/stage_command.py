"""The `flowtrain stage` command. It imports PyTorch late, so that `--help` is fast."""

from dataclasses import replace
from pathlib import Path

import click

from longflow.click_utils import (
    PATH,
    STORE_LOCATION,
    IndexListType,
    device_option,
    make_precision_option,
    overrides_option,
    preset_option,
)
from longflow.flowtrain.command_options import WEIGHTS_HELP
from longflow.runtime.parent_death import exit_with_torchrun


@click.command("stage")
@click.option("--k", "stages", type=IndexListType(), help="Stages to train: 2, 0..4 or 0,4.  [default: all]")
@click.option(
    "--data",
    "stores",
    type=STORE_LOCATION,
    multiple=True,
    default=["data"],
    help="Training store. Repeat the option to mix several stores.",
)
@click.option(
    "--follow", is_flag=True, help="Also train on the clips that are still being rendered into --data."
)
@click.option(
    "--validation-data",
    "validation_store",
    type=STORE_LOCATION,
    help="Store whose clips are validated on.  [default: the test split of --data]",
)
@click.option(
    "--run", "run_directory", type=PATH, help="Directory for weights and logs.  [default: runs/flow]"
)
@click.option(
    "--model",
    type=click.Choice(["raft", "gma"]),
    help="Network architecture.  [default: raft, or from --init]",
)
@preset_option
@click.option(
    "--steps", type=click.IntRange(min=1), help="Training steps per stage.  [default: from the preset]"
)
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0, min_open=True),
    metavar="SECONDS",
    help="Total training time, divided equally among the stages. It replaces --steps.  [default: none]",
)
@click.option(
    "--init",
    type=PATH,
    help=f"Initial weights of the first stage: {WEIGHTS_HELP}.  [default: the preceding stage]",
)
@click.option(
    "--scale",
    type=click.Choice([8, 16]),
    help="Stride of the feature maps. 16 converts --init weights of scale 8, as if they ran at half size.  "
    "[default: from --init, else 16]",
)
@click.option(
    "--tensorboard", is_flag=True, help="Also log to RUN/tensorboard. Requires the extra `tensorboard`."
)
@overrides_option
@make_precision_option(training=True)
@device_option
def stage_command(
    stages: list[int] | None,
    stores: tuple[str, ...],
    follow: bool,
    validation_store: str | None,
    run_directory: Path | None,
    model: str | None,
    preset: str | None,
    steps: int | None,
    time_limit: float | None,
    init: Path | None,
    scale: int | None,
    tensorboard: bool,
    overrides: Path | None,
    precision: str,
    device: str,
) -> None:
    """Train in stages of increasing frame gap. Repeat the command to resume."""
    exit_with_torchrun()

    from longflow.flowtrain.config import resolve_config
    from longflow.flowtrain.network import DEFAULT_RUN_DIRECTORY, WEIGHTS_KIND
    from longflow.flowtrain.stages import train_stages
    from longflow.flowtrain.training.initialization import find_fine_tuned_predecessor
    from longflow.io.run_directory import RunDirectory
    from longflow.training import joined, select_preset
    from longflow.training.run_data import is_legacy_phase

    run = RunDirectory(run_directory or DEFAULT_RUN_DIRECTORY, WEIGHTS_KIND)
    with joined(precision, device) as hardware:
        is_legacy_run = any(is_legacy_phase(run, phase) for phase in run.read_settings())
        predecessor = None if is_legacy_run or not stages else find_fine_tuned_predecessor(run, stages[0])
        config = resolve_config(
            select_preset(preset, hardware),
            model,
            init or predecessor,
            overrides,
            steps,
            time_limit,
            scale=scale,
            is_legacy_run=is_legacy_run,
        )
        stages = stages or list(range(config.stage_count))
        if time_limit is not None:
            config = replace(config, schedule=replace(config.schedule, time_limit=time_limit / len(stages)))
        results = train_stages(
            stores,
            run.path,
            stages,
            config,
            init=init,
            validation_store=validation_store,
            hardware=hardware,
            tensorboard=tensorboard,
            follow=follow,
        )
        click.echo(results[-1].weights)
