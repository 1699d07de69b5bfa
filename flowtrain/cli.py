"""The `flowtrain` command. Commands import PyTorch late, so that `--help` is fast."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Literal

import click

from longflow.click_utils import (
    PATH,
    STORE_LOCATION,
    CommandGroup,
    SizeType,
    device_option,
    json_option,
    make_precision_option,
    overwrite_option,
    reduce_gc_frequency,
)
from longflow.errors import LongflowError
from longflow.flowtrain.command_options import WEIGHTS_HELP, iterations_option, weights_option
from longflow.flowtrain.stage_command import stage_command
from longflow.flowtrain.track_command import track_command
from longflow.io.overwrite import check_output_paths

MAX_EXPORT_SIDE = 9999

_split_option = click.option(
    "--split",
    type=click.Choice(["test", "train", "all"]),
    help="Split of a dataset.  [default: test if it has ground truth, else train]",
)
_make_gaps_option = partial(click.option, "--gap", "gaps", type=click.IntRange(min=1), multiple=True)


@click.group(cls=CommandGroup)
def main() -> None:
    """Train, run and evaluate RAFT and GMA optical flow networks."""
    reduce_gc_frequency()


main.add_command(stage_command)
main.add_command(track_command)


@main.command("predict")
@click.argument("first", type=STORE_LOCATION)
@click.argument("second", type=click.Path(exists=True, dir_okay=False, path_type=Path), required=False)
@click.option(
    "-o",
    "--out",
    "output_path",
    type=PATH,
    required=True,
    help="For two images: .flo, .flo5, .png (KITTI), .pfm, .npy, or a color image (.jpg, .png with "
    "--colour). For a video or frames: a directory, or a color video (.mp4, .mov, .mkv, .webm). For a "
    "dataset: a directory.",
)
@click.option(
    "--format",
    "file_format",
    type=click.Choice(["flo", "flo5", "png", "pfm", "npy", "jpg"]),
    help="File format in an output directory.  [default: flo, or png with --colour]",
)
@click.option(
    "--colour", "--color", "color", is_flag=True, help="Write PNG files as color images, not KITTI flow."
)
@click.option(
    "--colour-scale",
    "color_scale",
    type=click.FloatRange(0, 1e6, min_open=True),
    metavar="PIXELS",
    help="Flow magnitude at full saturation.  [default: from the flow of a pair; 2% of a sequence's "
    "longer side, times the gap]",
)
@click.option("--backward", is_flag=True, help="Also write the flow from the second image to the first.")
@click.option(
    "--occlusion", is_flag=True, help="Also write an occlusion mask, white where a pixel has no match."
)
@click.option(
    "--confidence",
    is_flag=True,
    help="Also write a 16-bit confidence map, white where the error is probably below 1 px.",
)
@click.option("--warm-start", is_flag=True, help="Initialize each pair of a sequence with the previous flow.")
@_split_option
@_make_gaps_option(
    help="Distance in frames from each frame of a video to its target. For a dataset, selects pairs and "
    "may be repeated.  [default: 1 for a video, every gap of a dataset]"
)
@click.option(
    "--chain/--no-chain",
    default=None,
    help="Use the frames in between at gaps above 1.  [default: for a video, not for a store]",
)
@overwrite_option
@weights_option
@iterations_option
@make_precision_option()
@device_option
def predict_command(
    first: str,
    second: Path | None,
    output_path: Path,
    file_format: str | None,
    color: bool,
    color_scale: float | None,
    backward: bool,
    occlusion: bool,
    confidence: bool,
    warm_start: bool,
    split: str | None,
    gaps: tuple[int, ...],
    chain: bool | None,
    overwrite: bool,
    **predictor_options: Any,
) -> None:
    """Estimate flow between two images, along a video, or for a dataset.

    Predicts from the image FIRST to the image SECOND, or from each frame to the one --gap later if FIRST is
    a video or a directory of frames. For a dataset that `eval` takes, writes what `eval --predictions` reads.
    """
    if second is not None and (file_format or warm_start or gaps or chain):
        raise LongflowError(
            "--format, --warm-start, --gap and --chain require a video or a directory; for two images, the "
            "suffix of -o selects the format."
        )

    from longflow.flowtrain.network import find_flow_weights
    from longflow.flowtrain.prediction_writer import OutputConfig, predict_pair, predict_sequence
    from longflow.flowtrain.predictor import FlowPredictor

    config = OutputConfig(backward, occlusion, color, color_scale, confidence)
    suffix = file_format and f".{file_format}"
    if second is None and _is_dataset(first):
        from longflow.flowtrain.chained_predictor import ChainedPredictor
        from longflow.flowtrain.dataset_prediction import predict_dataset

        if config != OutputConfig() or warm_start:
            raise LongflowError(
                f"{first} is a dataset; --backward, --occlusion, --confidence, --colour, --colour-scale and "
                "--warm-start require images or a video."
            )
        predictor = FlowPredictor.load(**predictor_options)
        predict_dataset(
            ChainedPredictor(predictor) if chain else predictor,
            first,
            output_path,
            split=split,
            gaps=gaps,
            suffix=suffix or ".flo",
            overwrite=overwrite,
        )
        click.echo(output_path)
        return
    if not Path(first).exists():
        raise click.BadParameter(f"Path {first!r} does not exist.", param_hint="'FIRST'")
    if split or len(gaps) > 1:
        raise LongflowError(f"--split and a repeated --gap require a dataset, but {first} is not one.")
    predictor = FlowPredictor.load(**predictor_options)
    if output_path.is_file():
        check_output_paths([output_path], [find_flow_weights(predictor_options["weights"])], overwrite=True)
    if second is None:
        written_paths = predict_sequence(
            predictor,
            Path(first),
            output_path,
            config,
            suffix,
            warm_start,
            overwrite,
            gap=max(gaps, default=1),
            chain=chain is not False,
        )
    else:
        written_paths = predict_pair(predictor, Path(first), second, output_path, config, overwrite)
    for path in written_paths:
        click.echo(path)


def _is_dataset(location: str) -> bool:
    from longflow.flowtrain.pair_sources import is_dataset  # slow to import, and a pair does not need it

    return is_dataset(location)


@main.command("submit")
@click.argument("dataset", type=PATH)
@click.option("-o", "--out", "output_directory", type=PATH, required=True, help="Output directory.")
@overwrite_option
@weights_option
@iterations_option
@make_precision_option()
@device_option
def submit_command(dataset: Path, output_directory: Path, overwrite: bool, **predictor_options: Any) -> None:
    """Write a submission for Sintel, KITTI or Spring. Repeat the command to resume.

    DATASET is the extracted download, with its test split. The files have the benchmark's names and format.
    """
    from longflow.flowtrain.dataset_prediction import write_submission
    from longflow.flowtrain.predictor import FlowPredictor

    write_submission(FlowPredictor.load(**predictor_options), dataset, output_directory, overwrite=overwrite)
    click.echo(output_directory)


@main.command("eval")
@click.argument("data", type=STORE_LOCATION, default="data")
@_split_option
@_make_gaps_option(help="Frame gap of a dataset's pairs. May be repeated.  [default: every gap]")
@click.option("--chain", is_flag=True, help="Let the weights use the frames between those of a store's pair.")
@click.option(
    "--tracks",
    "query_mode",
    type=click.Choice(["first", "strided"]),
    help="Score point tracks by TAP-Vid's metrics, in this query mode.  [default: first for a .pkl file, "
    "else score flow]",
)
@click.option(
    "--limit",
    type=click.IntRange(min=1),
    help="Maximum number of pairs or videos, evenly spaced.  [default: all]",
)
@click.option(
    "--weights",
    "weights_paths",
    type=PATH,
    multiple=True,
    help=f"Weights to score: {WEIGHTS_HELP}. May be repeated.  [default: the packaged weights, unless "
    "--predictions is given]",
)
@click.option(
    "--predictions",
    "prediction_directories",
    type=PATH,
    multiple=True,
    help="Directory of any program's flow files, named as by `predict`. May be repeated.  [default: none]",
)
@click.option(
    "--report",
    "report_path",
    type=PATH,
    help="Also write an HTML page that compares the models.  [default: none]",
)
@overwrite_option
@json_option
@iterations_option
@make_precision_option()
@device_option
def eval_command(
    data: str,
    split: str | None,
    gaps: tuple[int, ...],
    chain: bool,
    query_mode: Literal["first", "strided"] | None,
    limit: int | None,
    weights_paths: tuple[Path, ...],
    prediction_directories: tuple[Path, ...],
    report_path: Path | None,
    overwrite: bool,
    as_json: bool,
    **predictor_options: Any,
) -> None:
    """Evaluate weights or flow files against ground-truth flow: EPE, 1px and Fl.

    DATA is a store (by default ./data), the directory of a dataset that `longflow import` supports, or a CSV
    file with the columns first, second and flow. Tracks are scored on a store or on a TAP-Vid .pkl file.
    """
    from longflow.dataset.exchange.tapvid import PICKLE_SUFFIXES
    from longflow.flowtrain.comparison_report import write_comparison_report
    from longflow.flowtrain.evaluation import evaluate_models, format_report

    if not query_mode and Path(data).suffix.lower() in PICKLE_SUFFIXES and Path(data).is_file():
        query_mode = "first"
    if query_mode and (gaps or chain or report_path):
        raise LongflowError("--gap, --chain and --report apply to flow, not to tracks.")
    models: dict[str, Any] = {}
    if weights_paths or not prediction_directories:
        from longflow.flowtrain.chained_predictor import ChainedPredictor
        from longflow.flowtrain.predictor import FlowPredictor

        for path in weights_paths or [None]:
            predictor = FlowPredictor.load(path, **predictor_options)
            models[str(path or "packaged weights")] = ChainedPredictor(predictor) if chain else predictor
    elif predictor_options["iterations"] or chain:
        option = "--chain" if chain else "--iters"
        raise LongflowError(f"{option} requires --weights; it has no effect on --predictions.")
    for path in prediction_directories:
        models[f"{path}/" if str(path) in models else str(path)] = path
    format_text: Callable[[dict[str, Any]], str] = format_report
    if query_mode:
        from longflow.flowtrain.track_evaluation import evaluate_tracker, format_track_report

        reports = {
            name: evaluate_tracker(model, data, split, query_mode, limit) for name, model in models.items()
        }
        format_text = format_track_report
    elif report_path:
        reports = write_comparison_report(models, data, report_path, split, gaps, limit, overwrite=overwrite)
    else:
        reports = evaluate_models(models, data, split, gaps, limit)
    if len(reports) == 1:
        (report,) = reports.values()
        click.echo(json.dumps(report, indent=2) if as_json else format_text(report))
    elif as_json:
        click.echo(json.dumps(reports, indent=2))
    else:
        click.echo("\n\n".join(f"{name}\n{format_text(report)}" for name, report in reports.items()))


@main.command("export")
@click.option("-o", "--out", "output_path", type=PATH, default="flow.onnx", help="Output file.")
@click.option(
    "--size", required=True, type=SizeType(MAX_EXPORT_SIDE), help="Size of the model's input frames."
)
@overwrite_option
@weights_option
@iterations_option
def export_command(
    output_path: Path, size: tuple[int, int], overwrite: bool, weights: Path | None, iterations: int | None
) -> None:
    """Export the network as an ONNX model. Requires the extra `onnx`."""
    from longflow.flowtrain.network import find_flow_weights, load_network
    from longflow.flowtrain.onnx_export import export_onnx

    check_output_paths([output_path], [find_flow_weights(weights)], overwrite)
    export_onnx(load_network(weights), output_path, size, iterations)
    click.echo(output_path)
