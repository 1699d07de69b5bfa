"""The demo's report."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from longflow.dataset import Clip, Store, View
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.training.report import render_curves_and_metrics
from longflow.flowtrain.training.results import StageResult
from longflow.images import to_rgb_uint8
from longflow.pictures import flow_picture, flow_scale, render_heatmap
from longflow.reporting.html_elements import (
    render_animation,
    render_figure,
    render_line_chart,
    render_paragraph,
    render_report_page,
    render_row,
    render_table,
)
from longflow.vfi.finetuning import Finetuned
from longflow.vfi.interpolator import Interpolator

GAP = 5
FACTOR = 4


@dataclass(frozen=True)
class DemoResults:
    """The outputs of the demo's steps, and their durations by title."""

    showcase: Clip
    store: Store
    stages: list[StageResult]
    interpolation: Finetuned
    step_seconds: dict[str, float]


def render_demo_report(results: DemoResults) -> str:
    """Return the report as one self-contained HTML page."""
    median_clip = _select_median_clip(results.store)
    times = [(title, f"{step_seconds:.0f} s") for title, step_seconds in results.step_seconds.items()]
    body = [
        render_paragraph(
            "Everything on this page was rendered, trained and measured on the machine that ran the demo."
        ),
        *_render_ground_truth_section(results.showcase),
        *_render_flow_section(results, median_clip),
        *_render_interpolation_section(results.interpolation, median_clip),
        "<h2>Time</h2>",
        render_table(("Step", "In the latest run"), times),
    ]
    return render_report_page("longflow demo", body)


def _select_median_clip(store: Store) -> Clip:
    """Return the held-out clip with the median motion, so that the figures are not cherry-picked."""
    clips = sorted(store.split("test"), key=lambda clip: flow_scale(clip.flow(View(0, 0), View(0, GAP))))
    return clips[len(clips) // 2]


def _render_ground_truth_section(clip: Clip) -> list[str]:
    source, target = View(0, 0), View(0, GAP)
    labels, disparity = clip.labels(source, target), clip.disparity(source)
    scale, max_distance = flow_scale(labels.flow), clip.width // 10
    return [
        "<h2>Ground truth</h2>",
        render_paragraph(f"Clip {clip.name}, {clip.width}x{clip.height}. Its labels come from its geometry."),
        render_row(
            render_figure(clip.rgb(source), "Frame 0"),
            render_figure(clip.rgb(target), f"Frame {GAP}"),
            render_figure(
                render_heatmap(disparity, float(np.nanpercentile(disparity, 99))),
                "Disparity between the eyes",
            ),
            render_figure(
                flow_picture(labels.flow, scale), f"Flow: hue is direction, full colour is {scale:.0f} px"
            ),
            render_figure(
                labels.match * np.uint8(255), f"Match: white is matched ({labels.match.mean():.0%})"
            ),
            render_figure(
                render_heatmap(labels.distance, max_distance),
                f"Distance to the nearest match, up to {max_distance} px",
            ),
            columns=3,
        ),
    ]


def _render_flow_section(results: DemoResults, clip: Clip) -> list[str]:
    stages = results.stages
    step_count = sum(stage.curve[-1]["step"] for stage in stages)
    predictor, source = FlowPredictor.load(stages[-1].weights), View(0, 0)
    figures = []
    for gap in (1, GAP):
        true_flow, target = clip.flow(source, View(0, gap)), clip.rgb(View(0, gap))
        scale = flow_scale(true_flow)
        figures += [
            render_figure(clip.rgb(source), f"Held-out clip {clip.name}"),
            render_figure(target, f"Frame {gap}"),
            render_figure(flow_picture(true_flow, scale), f"True flow, up to {scale:.0f} px"),
            render_figure(flow_picture(predictor(clip.rgb(source), target), scale), "The demo's network"),
        ]
    return [
        "<h2>Flow</h2>",
        render_paragraph(
            f"From the demo's own short training: {step_count} steps from scratch, on"
            f" {len(results.store.split('train'))} small clips. It shows that the pipeline learns, not how"
            " good a model gets in hours. Scores are end-point errors in pixels, on held-out clips.",
            "notice",
        ),
        render_curves_and_metrics(stages),
        render_row(*figures, columns=4),
    ]


def _render_interpolation_section(result: Finetuned, clip: Clip) -> list[str]:
    interpolator = Interpolator(result.weights)
    input_frames = [clip.rgb(View(0, frame)) for frame in range(clip.frames)]
    times = [step / FACTOR for step in range(1, FACTOR)]
    output_frames = input_frames[:1]
    for (first, second), last in zip(
        pairwise(map(interpolator.encode, input_frames)), input_frames[1:], strict=True
    ):
        output_frames += [*map(to_rgb_uint8, interpolator.between(first, second, times)), last]
    repeated_frames = [input_frames[index // FACTOR] for index in range(len(output_frames))]
    loss_ratios = [
        (record["step"], record["losses"]["frame"] / record["losses"]["averaging"]) for record in result.curve
    ]
    scores = result.scores
    rows = [
        (title, f"{quality.psnr:.2f} dB", f"{quality.ssim:.3f}")
        for title, quality in (("The demo's network", scores.network), ("Frame averaging", scores.averaging))
    ]
    return [
        "<h2>Interpolation</h2>",
        render_paragraph(
            f"From the demo's own short training: {result.curve[-1]['step']} steps from scratch, with the"
            f" flow network above as the prior, which does most of the work after so few steps. Scores are"
            f" measured on {scores.measured_on}: {scores.triplets} triplets.",
            "notice",
        ),
        render_row(
            render_line_chart(
                {"network": loss_ratios},
                "Training loss, as a fraction of frame averaging's on the same batches",
            ),
            render_table(("Method", "PSNR", "SSIM"), rows),
        ),
        render_row(
            render_animation(
                [np.hstack(pair) for pair in zip(repeated_frames, output_frames, strict=True)],
                milliseconds=60,
                caption=f"A held-out clip: as rendered, and at {FACTOR} times the frame rate",
            )
        ),
    ]
