"""`flowtrain eval --report`: one HTML page that compares models on the same pairs."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import StrLocation
from longflow.errors import LongflowError
from longflow.flowtrain.evaluation import ScoredPair, evaluate_models
from longflow.flowtrain.flow_models import Scorable
from longflow.flowtrain.metrics import MOTION_BIN_NAMES, PIXEL_GROUPS, compute_error_map
from longflow.images import to_rgb_uint8
from longflow.io.overwrite import check_output_paths
from longflow.io.paths import StrPath
from longflow.pictures import flow_picture, flow_scale, render_heatmap
from longflow.reporting.category_chart import render_category_chart
from longflow.reporting.html_elements import (
    render_figure,
    render_paragraph,
    render_report_page,
    render_row,
    render_table,
)
from longflow.reporting.html_page import write_page

WORST_PAIR_COUNT = 6
THUMBNAIL_WIDTH = 640
UNKNOWN_ERROR_COLOR = (90, 90, 90)

Reports = Mapping[str, dict[str, Any]]


class _PairThumbnail(NamedTuple):
    """A scored pair at a reduced size. The flow and the errors stay in pixels of the original."""

    name: str
    epes: dict[str, float]
    images: list[NDArray[Any]]
    true_flow: NDArray[Any]
    error_maps: dict[str, NDArray[Any]]


def write_comparison_report(
    models: Mapping[str, Scorable],
    data: StrLocation,
    output_path: StrPath,
    split: str | None = None,
    gaps: Sequence[int] = (),
    limit: int | None = None,
    *,
    overwrite: bool = False,
) -> dict[str, dict[str, Any]]:
    """Score `models` as `evaluate_models` does, write the page, and return each model's report."""
    output_path = Path(output_path)
    if output_path.suffix.lower() not in (".html", ".htm") or output_path.is_dir():
        raise LongflowError(f"The report path is {output_path}; it must be a file that ends in .html.")
    check_output_paths([output_path], [], overwrite)
    worst_pairs: list[_PairThumbnail] = []

    def keep_worst_pairs(pair: ScoredPair) -> None:
        is_full = len(worst_pairs) == WORST_PAIR_COUNT
        if pair.epes and not (is_full and sum(pair.epes.values()) <= sum(worst_pairs[-1].epes.values())):
            worst_pairs.append(_create_thumbnail(pair))
            worst_pairs.sort(key=lambda thumbnail: -sum(thumbnail.epes.values()))
            del worst_pairs[WORST_PAIR_COUNT:]

    reports = evaluate_models(models, data, split, gaps, limit, on_pair=keep_worst_pairs)
    elements = [
        *_render_summary(reports),
        *_render_breakdown(reports),
        "<h2>Worst pairs</h2>",
        render_paragraph(
            "By EPE, averaged over the models. In an error map, gray pixels have no ground truth."
        ),
        *(element for pair in worst_pairs for element in _render_pair(pair)),
    ]
    write_page(output_path, render_report_page(f"Optical flow on {data}", elements))
    return reports


def _get_metric(metrics: dict[str, float] | None, key: str = "epe") -> float | None:
    return metrics[key] if metrics else None


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.3f}"


def _render_summary(reports: Reports) -> list[str]:
    first_summary = next(iter(reports.values()))["overall"]
    groups = [group for group in PIXEL_GROUPS if first_summary[group]]
    columns = [*((group, "epe") for group in groups), ("all", "1px"), ("all", "fl")]
    header = [
        "Model",
        "Measured on",
        *(f"EPE {group.replace('_', '-')}" for group in groups),
        "1px %",
        "Fl %",
    ]
    rows = [
        [name, report["measured_on"]]
        + [_format_number(_get_metric(report["overall"][group], key)) for group, key in columns]
        for name, report in reports.items()
    ]
    zero_flow_epes = [_format_number(first_summary[group]["zero_flow_epe"]) for group in groups]
    rows.append(["zero flow", "", *zero_flow_epes, "", ""])
    introduction = f"{first_summary['pairs']:,} pairs. EPE is the mean endpoint error in pixels."
    return [render_paragraph(introduction), render_table(header, rows)]


def _render_breakdown(reports: Reports) -> list[str]:
    def render_chart(caption: str, categories: Sequence[str], get_metrics: Any) -> tuple[str, str]:
        series = {
            name: [_get_metric(get_metrics(report, category)) for category in categories]
            for name, report in reports.items()
        }
        rows = [[name, *map(_format_number, values)] for name, values in series.items()]
        return render_category_chart(categories, series, caption), render_table([caption, *categories], rows)

    first_report = next(iter(reports.values()))
    gap_charts, gap_tables = zip(
        *(
            render_chart(
                f"EPE by gap, {group} pixels",
                list(first_report["gaps"]),
                lambda report, gap, group=group: report["gaps"][gap][group],
            )
            for group in ("all", "matched", "unmatched")
            if first_report["overall"][group] or group == "all"
        ),
        strict=True,
    )
    motion_chart, motion_table = render_chart(
        "EPE by true displacement in pixels",
        [name for name in MOTION_BIN_NAMES if first_report["overall"]["motion"][name]],
        lambda report, name: report["overall"]["motion"][name],
    )
    return [
        "<h2>Error by gap and by displacement</h2>",
        render_row(gap_charts[0], motion_chart, *gap_charts[1:], columns=2),
        render_row(gap_tables[0], motion_table, *gap_tables[1:], columns=2),
    ]


def _create_thumbnail(pair: ScoredPair) -> _PairThumbnail:
    height, width = pair.images[0].shape[:2]
    scale = min(THUMBNAIL_WIDTH / max(height, width), 1)
    size = max(round(width * scale), 1), max(round(height * scale), 1)

    def subsample(array: NDArray[Any]) -> NDArray[Any]:  # averaging would spread the NaNs of sparse labels
        return cv2.resize(array, size, interpolation=cv2.INTER_NEAREST)

    images = [cv2.resize(to_rgb_uint8(image), size, interpolation=cv2.INTER_AREA) for image in pair.images]
    error_maps = {
        name: subsample(compute_error_map(flow, pair.true_flow)) for name, flow in pair.flows.items()
    }
    return _PairThumbnail(pair.name, pair.epes, images, subsample(pair.true_flow), error_maps)


def _render_pair(pair: _PairThumbnail) -> list[str]:
    errors = np.concatenate([errors[np.isfinite(errors)] for errors in pair.error_maps.values()])
    error_scale = max(float(np.percentile(errors, 95)), 1) if errors.size else 1
    color_scale = flow_scale(pair.true_flow)
    figures = [
        render_figure(pair.images[0], "First image"),
        render_figure(pair.images[1], "Second image"),
        render_figure(flow_picture(pair.true_flow, color_scale), f"True flow, to {color_scale:.0f} px"),
    ]
    for name, error_map in pair.error_maps.items():
        heatmap = render_heatmap(error_map, error_scale)
        heatmap[np.isnan(error_map)] = UNKNOWN_ERROR_COLOR
        caption = f"{name}: EPE {pair.epes[name]:.2f}; error from 0 (black) to {error_scale:.0f} px (yellow)"
        figures.append(render_figure(heatmap, caption))
    return [render_paragraph(pair.name, "notice"), render_row(*figures, columns=3)]
