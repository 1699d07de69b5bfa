"""The HTML report of a flow run: loss curves, metrics and preview images."""

from collections.abc import Sequence
from itertools import accumulate

from longflow.flowtrain.training.results import StageResult
from longflow.images import read_pixels, to_rgb_uint8
from longflow.reporting.html_elements import (
    render_figure,
    render_line_chart,
    render_paragraph,
    render_report_page,
    render_row,
    render_table,
)


def render_run_report(run_name: str, results: Sequence[StageResult]) -> str:
    """Return the HTML page for the finished stages of a run."""
    previews = [_render_preview(result) for result in results if result.preview_path.exists()]
    data_labels = " and ".join(sorted({result.measured_on for result in results}))
    note = render_paragraph(f"Metrics are end-point errors in pixels, on whole frames of {data_labels}.")
    return render_report_page(f"Flow run {run_name}", [note, render_curves_and_metrics(results), *previews])


def render_curves_and_metrics(results: Sequence[StageResult]) -> str:
    """Return HTML with the loss curves and the EPE at the first and last gap, which all stages have."""
    start_steps = accumulate(
        (result.curve[-1]["step"] if result.curve else 0 for result in results), initial=0
    )
    curves = {
        f"stage {result.stage}": [
            (start_step + record["step"], record["losses"]["loss"]) for record in result.curve
        ]
        for result, start_step in zip(results, start_steps, strict=False)
    }
    validated_gaps = results[-1].scores.keys()
    gaps = sorted({min(validated_gaps), max(validated_gaps)}) if validated_gaps else []

    def format_metric(result: StageResult, key: str) -> list[str]:
        gap_metrics = (result.scores.get(gap, {}).get("all") for gap in gaps)
        return [f"{metrics[key]:.2f}" if metrics else "" for metrics in gap_metrics]

    rows = [[f"Stage {result.stage}, gap {result.gap}", *format_metric(result, "epe")] for result in results]
    rows.append(["Zero flow", *format_metric(results[-1], "zero_flow_epe")])
    return render_row(
        render_line_chart(curves, "Training loss. Each stage uses a larger gap, so its task is harder."),
        render_table(["Weights", *(f"Gap {gap}" for gap in gaps)], rows),
    )


def _render_preview(result: StageResult) -> str:
    image = to_rgb_uint8(read_pixels(result.preview_path))
    return render_row(render_figure(image, f"Stage {result.stage}: source, true flow, estimate"))
