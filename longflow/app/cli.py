"""The `longflow` command. Subcommands import their implementations late, so that `--help` is fast."""

from pathlib import Path
from typing import Any, get_args

import click

from longflow.app.data_commands import COMMANDS, data_argument
from longflow.click_utils import (
    PATH,
    STORE_LOCATION,
    CommandGroup,
    FrameCountOrRangeType,
    GapListType,
    SizeType,
    format_count,
)
from longflow.render import DEFAULT_TIMEOUT_SECONDS
from longflow.scenes import FAMILIES, AssetDirectories
from longflow.scenes.options import Quality, Split

EXISTING_DIRECTORY = click.Path(file_okay=False, exists=True, resolve_path=True)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Number of local worker processes.  [default: this process]"
)
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the cluster of this Dask scheduler.  [default: none]"
)


@click.group(cls=CommandGroup, commands=COMMANDS)
def main() -> None:
    """Render long-range optical flow datasets with exact ground truth, and manage their stores."""


@main.command(epilog=f"Families: {', '.join(FAMILIES)}. Without SCENE, clips cycle through all of them.")
@click.argument("scenes", metavar="[SCENE]...", nargs=-1)
@click.option("--out", type=STORE_LOCATION, default="data", help="Store to create or extend.")
@click.option("--clips", type=click.IntRange(min=1), help="Number of clips.  [default: one per named family]")
@click.option("--seed", type=click.IntRange(min=0), help="Seed of the scenes and render noise.  [default: 0]")
@click.option("--size", type=SizeType(), help="View size in pixels.  [default: 3840x2160, or the file's]")
@click.option(
    "--frames",
    type=FrameCountOrRangeType(),
    help="Frame count or inclusive range.  [default: 7, or the file's]",
)
@click.option("--gaps", type=GapListType(), help="Frame distances to label.  [default: 1,2,3,4,5]")
@click.option("--eyes", type=click.IntRange(1, 2), help="1 for mono, 2 for stereo.  [default: 2]")
@click.option("--baseline", type=float, metavar="METRES", help="Stereo baseline.  [default: set per scene]")
@click.option(
    "--quality", type=click.Choice(get_args(Quality)), help="Samples and bounces preset.  [default: standard]"
)
@click.option(
    "--split",
    type=click.Choice(get_args(Split)),
    help="Split of every clip.  [default: one in eight is test]",
)
@click.option(
    "--passes",
    metavar="PASS,PASS",
    help="final, with blur and atmosphere; clean, without them; or clean,final.  [default: final]",
)
@click.option("--textures", type=EXISTING_DIRECTORY, help="Texture images for the families.  [default: none]")
@click.option("--hdris", type=EXISTING_DIRECTORY, help="Environment maps, .hdr or .exr.  [default: none]")
@click.option("--models", type=EXISTING_DIRECTORY, help="Models: glTF, FBX, OBJ, USD.  [default: none]")
@click.option(
    "--blender", type=click.Path(), help="Blender executable.  [default: the bpy wheel, or blender on PATH]"
)
@click.option(
    "--timeout",
    type=click.IntRange(min=1),
    default=DEFAULT_TIMEOUT_SECONDS,
    metavar="SECONDS",
    help="Time limit per frame, after which Blender is killed.",
)
@workers_option
@scheduler_option
@click.option("--dry-run", is_flag=True, help="Estimate time and disk space without rendering.")
def render(
    scenes: tuple[str, ...],
    out: str,
    frames: int | range | None,
    passes: str | None,
    textures: str | None,
    hdris: str | None,
    models: str | None,
    blender: str | None,
    timeout: int,
    workers: int | None,
    scheduler: str | None,
    dry_run: bool,
    **options: Any,
) -> None:
    """Render and label clips. Run it again to resume.

    SCENE is a family or its .py file, a recipe, a .blend, .glb or .gltf file, or the directory of a clip to
    render again.
    """
    options["passes"] = None if passes is None else passes.split(",")
    options["assets"] = AssetDirectories(textures, hdris, models)
    options |= (
        {"first_frame": frames.start, "frames": len(frames)}
        if isinstance(frames, range)
        else {"frames": frames}
    )
    if dry_run:
        from longflow.dataset.generation.cost_estimate import estimate_cost

        click.echo(estimate_cost(scenes, out, blender=blender, **options))
    else:
        from longflow.dataset.generate import render

        options |= {"timeout": timeout, "workers": workers, "scheduler": scheduler}
        click.echo(render(scenes, out, blender=blender, **options).path)


@main.command()
@data_argument
@click.option("--gaps", type=GapListType(), required=True, help="Frame distances to add, such as 6,8.")
@workers_option
@scheduler_option
def label(data: str, gaps: tuple[int, ...], workers: int | None, scheduler: str | None) -> None:
    """Add gaps to a store from its geometry, without Blender."""
    from longflow.dataset import open_store
    from longflow.dataset.labelling.pairs import label_store

    pair_count = label_store(open_store(data), gaps, workers=workers, scheduler=scheduler)
    click.echo(f"Added {format_count(pair_count, 'pair')} to {data}.")


@main.command()
@click.option("--out", type=PATH, default="demo", help="Output directory for data, runs and the report.")
def demo(out: Path) -> None:
    """Render, train and interpolate at a small scale, and write an HTML report. It takes a few minutes."""
    from longflow.app.demo import run_demo

    click.echo(run_demo(out))
