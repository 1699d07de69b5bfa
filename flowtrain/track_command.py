"""The `flowtrain track` command."""

from pathlib import Path
from typing import Any

import click

from longflow.click_utils import PATH, device_option, make_precision_option, overwrite_option
from longflow.errors import LongflowError
from longflow.flowtrain.command_options import iterations_option, weights_option
from longflow.io.overwrite import check_output_paths

MAX_GRID_SIZE = 256


def _parse_points(_context: click.Context, _parameter: click.Parameter, texts: tuple[str, ...]) -> Any:
    try:
        points = [[float(number) for number in text.split(",")] for text in texts]
    except ValueError:
        points = [[]]
    if any(len(point) not in (2, 3) for point in points):
        raise click.BadParameter(
            f"received {' '.join(texts)}; expected X,Y or FRAME,X,Y, such as 0,120.5,80."
        )
    return [[0, *point][-3:] for point in points]


@click.command("track")
@click.argument("video", type=PATH)
@click.option("-o", "--out", "output_path", type=PATH, default="tracks.npz", help="A .npz or .csv file.")
@click.option(
    "--point",
    "points",
    multiple=True,
    callback=_parse_points,
    metavar="[FRAME,]X,Y",
    help="A query point in pixels, by default in frame 0. May be repeated.  [default: a grid]",
)
@click.option(
    "--queries",
    "queries_path",
    type=PATH,
    help="A CSV file of query points, with the columns frame, x and y.  [default: a grid]",
)
@click.option(
    "--grid",
    "grid_size",
    type=click.IntRange(1, MAX_GRID_SIZE),
    help="Query a grid in frame 0, with this many points along the longer side.  [default: 24]",
)
@click.option(
    "--preview",
    "preview_path",
    type=PATH,
    help="The video that shows the tracks.  [default: NAME_preview.mp4, beside the output]",
)
@click.option("--no-preview", is_flag=True, help="Write no preview.")
@overwrite_option
@weights_option
@iterations_option
@make_precision_option()
@device_option
def track_command(
    video: Path,
    output_path: Path,
    points: list[list[float]],
    queries_path: Path | None,
    grid_size: int | None,
    preview_path: Path | None,
    no_preview: bool,
    overwrite: bool,
    **predictor_options: Any,
) -> None:
    """Track points through a video or a directory of frames, with their visibility.

    Each point is followed from its query frame to both ends of VIDEO.
    """
    if sum(map(bool, (points, queries_path, grid_size))) > 1:
        raise LongflowError("--point, --queries and --grid are mutually exclusive.")
    if preview_path and no_preview:
        raise LongflowError("--preview and --no-preview are mutually exclusive.")

    from longflow.flowtrain.predictor import FlowPredictor
    from longflow.flowtrain.track_writer import DEFAULT_GRID_SIZE, read_queries, track_video

    if not (preview_path or no_preview):
        preview_path = output_path.parent / f"{output_path.stem}_preview.mp4"
    if queries_path:
        check_output_paths([output_path], [queries_path], overwrite=True)
    queries = read_queries(queries_path) if queries_path else points or None
    track_video(
        FlowPredictor.load(**predictor_options),
        video,
        output_path,
        queries,
        grid_size=grid_size or DEFAULT_GRID_SIZE,
        preview_path=preview_path,
        overwrite=overwrite,
    )
    for path in filter(None, [output_path, preview_path]):
        click.echo(path)
