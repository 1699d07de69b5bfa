"""Evaluation of flow models on a store, a third-party dataset directory or a CSV manifest."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from longflow.dataset.backends.locations import StrLocation
from longflow.dataset.exchange.flow_files import Flow
from longflow.errors import LongflowError
from longflow.flowtrain.flow_models import FlowModel, Scorable, create_flow_model
from longflow.flowtrain.metrics import (
    PIXEL_GROUPS,
    ErrorSums,
    compute_error_map,
    compute_error_sums,
    compute_mean_error,
    summarize_metrics,
)
from longflow.flowtrain.pair_sources import DatasetPair, Images, open_pair_source
from longflow.flowtrain.store_chaining import get_chaining_order
from longflow.progress import track_progress
from longflow.reporting.text_table import format_table
from longflow.training_record import FrameFingerprint

TABLE_COLUMNS = (
    ("EPE", "epe", ".3f"),
    ("1px %", "1px", ".2f"),
    ("Fl %", "fl", ".2f"),
    ("zero flow", "zero_flow_epe", ".3f"),
    ("pixels", "pixels", ","),
)
"""The heading, metric key and number format of each column."""


class ScoredPair(NamedTuple):
    """One pair with each model's flow and EPE. `epes` is empty if no pixel has ground truth."""

    name: str
    images: Images
    true_flow: Flow
    flows: dict[str, Flow]
    epes: dict[str, float]


def evaluate(
    predictor: Scorable,
    data: StrLocation,
    split: str | None = None,
    gaps: Sequence[int] = (),
    limit: int | None = None,
) -> dict[str, Any]:
    """Return a JSON-serializable report with `summarize_metrics` overall, by gap and by subset.

    `predictor` is a `FlowPredictor`, a `ChainedPredictor`, a directory of flow files, or a function that
    takes two (H, W, 3) uint8 RGB arrays and returns an array or tensor (H, W, 2) or (2, H, W) in pixels.
    `split` defaults to "test" if there is one, else "train". `limit` selects evenly spaced pairs.
    """
    return evaluate_models({"": predictor}, data, split, gaps, limit)[""]


def evaluate_models(
    predictors: Mapping[str, Scorable],
    data: StrLocation,
    split: str | None = None,
    gaps: Sequence[int] = (),
    limit: int | None = None,
    *,
    on_pair: Callable[[ScoredPair], None] | None = None,
) -> dict[str, dict[str, Any]]:
    """Return the report of `evaluate` for each of the named `predictors`, reading each pair once."""
    if not predictors:
        raise LongflowError("predictors is empty; expected at least one model.")
    models = {name: create_flow_model(predictor) for name, predictor in predictors.items()}
    source = open_pair_source(data)
    split, selected_pairs = source.select_pairs(split, gaps, limit)
    order = sorted(range(len(selected_pairs)), key=lambda index: get_chaining_order(selected_pairs[index]))
    pairs = [selected_pairs[index] for index in order]
    for model in models.values():
        model.check_pairs(pairs)
    needs_fingerprints = any(
        model.training_record.frame_hashes or model.training_record.scene_keys for model in models.values()
    )

    pair_sums: dict[str, list[ErrorSums]] = {name: [] for name in models}
    fingerprints: list[list[FrameFingerprint]] = []
    with track_progress("Evaluating", len(pairs), "pairs") as advance:
        for pair in pairs:
            images = pair.read_images()
            fingerprints.append(pair.compute_fingerprints(images) if needs_fingerprints else [])
            true_flow, status = pair.read_ground_truth((images[0].shape[0], images[0].shape[1]))
            flows, epes = {}, {}
            for name, model in models.items():
                flows[name] = model.predict_pair(pair, images)
                pair_sums[name].append(_score_flow(flows[name], true_flow, status, model, pair))
                if (epe := compute_mean_error(pair_sums[name][-1])) is not None:
                    epes[name] = epe
            if on_pair:
                on_pair(ScoredPair(pair.name, images, true_flow, flows, epes))
            advance()

    prefix = {"store": "", "manifest": "listed pairs, "}.get(source.kind, f"{source.kind}, split {split}, ")
    reports = {}
    for name, model in models.items():
        trained_flags = model.training_record.find_trained_samples(fingerprints)
        reports[name] = {
            "measured_on": prefix + model.training_record.get_data_label(trained_flags),
            "split": split,
            "trained_pairs": sum(trained_flags),
            **model.description,
            **_summarize_pairs(selected_pairs, [pair_sums[name][index] for index in np.argsort(order)]),
        }
    return reports


def format_report(report: dict[str, Any]) -> str:
    """Format a report of `evaluate` as text, with a table section for each subset and each gap."""
    overall = report["overall"]
    sections = list(report["subsets"].items())
    if len(sections) != 1:
        sections.insert(0, ("overall", overall))
    if len(report["gaps"]) > 1:
        sections += [(f"gap {gap}", summary) for gap, summary in report["gaps"].items()]
    settings = f", {report['iterations']} iterations, {report['precision']}" if "iterations" in report else ""
    settings += ", chained" * report.get("chained", False)
    heading = f"Measured on {report['measured_on']}: {overall['pairs']} pairs{settings}."
    if 0 < report["trained_pairs"] < overall["pairs"]:
        heading += f" The weights were trained on {report['trained_pairs']} of them."
    return "\n\n".join([heading, *(_format_summary(title, summary) for title, summary in sections)])


def _format_summary(title: str, summary: dict[str, Any]) -> str:
    groups = {name.replace("_", "-"): summary[name] for name in PIXEL_GROUPS}
    groups |= {f"motion {name}": metrics for name, metrics in summary["motion"].items()}
    rows = [
        [f"  {name}", *(format(metrics[key], number_format) for _, key, number_format in TABLE_COLUMNS)]
        for name, metrics in groups.items()
        if metrics
    ]
    if summary["pair_epe"] is not None:
        rows.append(["  mean over pairs", f"{summary['pair_epe']:.3f}"])
    return format_table([title, *(heading for heading, _, _ in TABLE_COLUMNS)], rows)


def _summarize_by_key(keys: Iterable[int | str], pair_sums: list[ErrorSums]) -> dict[str, Any]:
    """Summarize the pairs of each distinct key, except the empty string."""
    groups = defaultdict(list)
    for key, sums in zip(keys, pair_sums, strict=True):
        groups[key].append(sums)
    return {str(key): summarize_metrics(groups[key]) for key in sorted(groups.keys() - {""})}


def _summarize_pairs(pairs: list[DatasetPair], pair_sums: list[ErrorSums]) -> dict[str, Any]:
    return {
        "overall": summarize_metrics(pair_sums),
        "gaps": _summarize_by_key((pair.gap for pair in pairs), pair_sums),
        "subsets": _summarize_by_key((pair.subset for pair in pairs), pair_sums),
        "pairs": [
            {"name": pair.name, "epe": compute_mean_error(sums)}
            for pair, sums in zip(pairs, pair_sums, strict=True)
        ],
    }


def _score_flow(
    flow: Flow, true_flow: Flow, status: NDArray[np.uint8], model: FlowModel, pair: DatasetPair
) -> ErrorSums:
    """Reject invalid vectors: skipping them would reward a model for omitting the hard pixels."""
    sums = compute_error_sums(flow, true_flow, status)
    if not np.isfinite(sums).all():
        has_ground_truth = np.isfinite(compute_error_map(np.zeros_like(flow), true_flow))
        invalid_count = np.count_nonzero(has_ground_truth & ~np.isfinite(flow).all(axis=2))
        raise LongflowError(
            f"{model.get_origin(pair)} has {invalid_count:,} invalid vectors at pixels with ground truth; "
            "expected finite flow. KITTI's PNG format holds at most 512 px."
        )
    return sums
