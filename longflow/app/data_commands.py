"""The commands that inspect, verify, view, import and export stores.

They import their implementations late, so that `--help` is fast.
"""

import json
import logging
import math
from pathlib import Path

import click

from longflow.click_utils import PATH, STORE_LOCATION, FrameRangeType, GapListType, format_count
from longflow.errors import LongflowError

log = logging.getLogger(__name__)

data_argument = click.argument("data", type=STORE_LOCATION, default="data")


@click.command("info")
@data_argument
@click.option("--exact", is_flag=True, help="Count every pixel. By default a large store is sampled.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, which lists every clip.")
def info_command(data: str, exact: bool, as_json: bool) -> None:
    """Print a store's clips, splits and sizes, and motion and match statistics per gap."""
    from longflow.dataset import open_store
    from longflow.dataset.inspection.statistics import compute_store_statistics
    from longflow.dataset.inspection.statistics_table import format_statistics

    statistics = compute_store_statistics(open_store(data), exact)
    click.echo(json.dumps(statistics, indent=2) if as_json else format_statistics(statistics))


@click.command("verify")
@data_argument
def verify_command(data: str) -> None:
    """Find lost clips, missing, corrupt or foreign files, and labels that disagree with the images.

    Corrupt clips are quarantined. Repeat the `render` or `import` command that created them to replace them.
    """
    from longflow.dataset.inspection.verify import verify_store

    report = verify_store(data)
    for clip_name, errors in report.errors.items():
        click.echo("\n  ".join([f"{clip_name}:", *errors]))
    if report.unfinished_clips:
        log.info("Skipped unfinished clips: %s.", ", ".join(report.unfinished_clips))
    if report.errors:
        lost_count = len(report.lost_clips)
        raise LongflowError(
            f"{len(report.errors) - lost_count:,} corrupt, {lost_count:,} lost, {len(report.valid_clips):,} "
            "valid. Repeat the command that created them (`longflow render` or `longflow import`), or "
            "restore the files and verify again. `longflow forget` acknowledges deleted clips."
        )
    click.echo(f"{format_count(len(report.valid_clips), 'clip')} verified; no errors found.")


@click.command("forget")
@data_argument
@click.option("--clip", "clip_names", multiple=True, help="A deleted clip; repeatable.  [default: all]")
def forget_command(data: str, clip_names: tuple[str, ...]) -> None:
    """Acknowledge that clips were deleted, so that the store no longer reports them as lost."""
    from longflow.dataset.store.clip_list import forget_clips

    names = forget_clips(data, clip_names)
    click.echo("\n  ".join([f"Removed {format_count(len(names), 'clip')} from the list of {data}.", *names]))


@click.command("view")
@data_argument
@click.option("-o", "--out", "output_path", type=PATH, default="view.html", help="The HTML file to write.")
@click.option("--overwrite", is_flag=True, help="Replace a file that this command did not write.")
@click.option(
    "--clip", "clip_names", multiple=True, help="A clip to show; repeatable.  [default: as many as fit]"
)
@click.option("--frames", type=FrameRangeType(), help="The source frames to show.  [default: 0:11]")
@click.option(
    "--width", type=click.IntRange(16, 8192), default=640, help="The longer side of each panel, in pixels."
)
@click.option(
    "--scale",
    type=click.FloatRange(0.001, 1e6),
    help="The flow magnitude at full saturation in all clips, in pixels.  [default: chosen per clip]",
)
def view_command(
    data: str,
    output_path: Path,
    overwrite: bool,
    clip_names: tuple[str, ...],
    frames: range | None,
    width: int,
    scale: float | None,
) -> None:
    """Write a self-contained HTML viewer for frames, eyes and gaps."""
    from longflow.dataset import open_store
    from longflow.dataset.viewer.page import PAGE_SUFFIXES, write_viewer

    if output_path.suffix.lower() not in PAGE_SUFFIXES:
        raise click.BadParameter(f"{output_path} must end in .html.", param_hint="--out")
    if scale is not None and math.isnan(scale):
        raise click.BadParameter("nan is not a positive number.", param_hint="--scale")
    store = open_store(data)
    excerpts = write_viewer(store, output_path, clip_names, frames, width, scale, overwrite=overwrite)
    if len(excerpts) < len(store.clip_names) or any(
        len(excerpt.frames) < excerpt.clip.frames for excerpt in excerpts
    ):
        clip_count = format_count(len(excerpts), "clip")
        log.info("The page shows a subset of the store, from %s. See --clip and --frames.", clip_count)
    click.echo(output_path)


@click.command("export")
@data_argument
@click.option(
    "--format",
    "layout",
    type=click.Choice(["sintel", "spring", "kitti", "exr", "tapvid"]),
    required=True,
    help="The dataset layout to write, exr for all labels, depth and cameras, or tapvid for point tracks.",
)
@click.option("--out", "output_directory", type=PATH, required=True, help="A new or empty directory.")
@click.option("--gaps", type=GapListType(), help="The gaps to export, such as 1,5.  [default: all stored]")
def export_command(data: str, layout: str, output_directory: Path, gaps: tuple[int, ...] | None) -> None:
    """Export a store to a layout that other training code reads. Run it again to resume."""
    from longflow.dataset import open_store
    from longflow.dataset.exchange.exporter import export_store
    from longflow.dataset.exchange.tapvid import export_tapvid

    if layout == "tapvid":
        if gaps:
            raise click.BadParameter("tracks cover all frames; omit it for tapvid.", param_hint="--gaps")
        click.echo("\n".join(map(str, export_tapvid(open_store(data), output_directory))))
        return
    result = export_store(open_store(data), layout, output_directory, gaps or ())
    if result.invalidated_count:
        vector_count = format_count(result.invalidated_count, "vector")
        log.warning("Marked %s outside the format's range as invalid.", vector_count)
    pair_count, clip_count = format_count(result.pair_count, "pair"), format_count(result.clip_count, "clip")
    click.echo(f"{output_directory} contains {pair_count} from {clip_count}.")


@click.command("import")
@click.argument("directory", type=PATH)
@click.option("--out", "data", type=STORE_LOCATION, required=True, help="The store to create or to add to.")
@click.option(
    "--split",
    type=click.Choice(["train", "test"]),
    help="The split of every imported clip.  [default: as in the dataset]",
)
def import_command(directory: Path, data: str, split: str | None) -> None:
    """Import a public flow dataset into a store. Run it again to resume.

    DIRECTORY holds Sintel, KITTI, Spring, FlyingChairs, FlyingThings3D, Middlebury, HD1K, TartanAir or
    Kubric. Its layout is detected automatically.
    """
    from longflow.dataset.exchange.importer import import_dataset

    result = import_dataset(directory, data, split)
    pair_count = format_count(result.pair_count, f"{result.layout} pair")
    click.echo(f"{data} contains {pair_count} in {format_count(len(result.clip_names), 'clip')}.")


COMMANDS: list[click.Command] = [
    info_command,
    verify_command,
    forget_command,
    view_command,
    export_command,
    import_command,
]
