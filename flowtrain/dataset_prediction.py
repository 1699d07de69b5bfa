"""`flowtrain predict DATASET` and `flowtrain submit`: one flow file for each pair of a dataset."""

import logging
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from longflow.dataset.backends.locations import StrLocation, require_local_path
from longflow.dataset.exchange.benchmarks import BENCHMARKS, find_test_pairs, get_submission_path
from longflow.dataset.exchange.exporter import check_outside_store
from longflow.dataset.exchange.flow_files import FLOW_SUFFIXES, Flow
from longflow.errors import LongflowError
from longflow.flowtrain.chained_predictor import ChainedPredictor
from longflow.flowtrain.pair_sources import DatasetPair, PairSource, compute_pairs_digest, open_pair_source
from longflow.flowtrain.prediction_directory import open_prediction_directory
from longflow.flowtrain.prediction_writer import is_file_path, write_predicted_flow
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.store_chaining import get_chaining_order, predict_chained_pairs
from longflow.io.overwrite import check_output_paths
from longflow.io.paths import StrPath
from longflow.progress import track_progress
from longflow.runtime.prefetch import prefetch_map

log = logging.getLogger(__name__)


def predict_dataset(
    predictor: FlowPredictor | ChainedPredictor,
    data: StrLocation,
    output_directory: StrPath,
    *,
    split: str | None = None,
    gaps: Sequence[int] = (),
    suffix: str = ".flo",
    overwrite: bool = False,
) -> None:
    """Write the flow of the pairs that `evaluate` selects, under the names that it reads. This resumes."""
    if suffix not in FLOW_SUFFIXES:
        raise LongflowError(f"The format is {suffix!r}; for a dataset, expected {', '.join(FLOW_SUFFIXES)}.")
    source = open_pair_source(data, needs_ground_truth=False)
    pairs_by_path = {pair.stem + suffix: pair for pair in source.select_pairs(split, gaps)[1]}
    _write_predictions(predictor, source, pairs_by_path, Path(output_directory), suffix, overwrite)


def write_submission(
    predictor: FlowPredictor, data: StrPath, output_directory: StrPath, *, overwrite: bool = False
) -> None:
    """Write the flow of the test split of Sintel, KITTI or Spring, as that benchmark's tools expect it."""
    layout, file_pairs = find_test_pairs(require_local_path(data, "The dataset"))
    if not file_pairs:
        raise LongflowError(
            f"{data} has no test split; expected Sintel's test/clean and test/final, KITTI's "
            "testing/image_2 or testing/colored_0, or Spring's test/*/frame_left."
        )
    benchmark = BENCHMARKS[layout]
    if len(file_pairs) not in benchmark.pair_counts:
        expected_counts = " or ".join(map(str, benchmark.pair_counts))
        log.warning("%s has %d test pairs; %s expects %s.", data, len(file_pairs), layout, expected_counts)
    pairs_by_path = {
        get_submission_path(layout, pair): DatasetPair(pair.name, pair.name, 1, "test", pair.subset, pair)
        for pair in file_pairs
    }
    source = open_pair_source(data, needs_ground_truth=False)
    _write_predictions(predictor, source, pairs_by_path, Path(output_directory), benchmark.suffix, overwrite)
    log.info("The submission is in %s. %s", output_directory, benchmark.instructions)


def _write_predictions(
    predictor: FlowPredictor | ChainedPredictor,
    source: PairSource,
    pairs_by_path: Mapping[str, DatasetPair],
    output_directory: Path,
    suffix: str,
    overwrite: bool,
) -> None:
    if is_file_path(output_directory):
        raise LongflowError(f"-o is {output_directory}; for a dataset it must be a directory.")
    if source.store is not None:
        check_outside_store(output_directory, source.store)
    jobs = [(output_directory / path, pair) for path, pair in pairs_by_path.items()]
    jobs.sort(key=lambda job: get_chaining_order(job[1]))
    check_output_paths((path for path, _ in jobs), source.list_input_paths(), overwrite=True)
    pairs_digest = compute_pairs_digest(list(pairs_by_path.values()))
    settings = {"format": suffix, "pairs": pairs_digest, **predictor.describe()}
    with open_prediction_directory(output_directory, settings, overwrite) as is_resuming:
        pending_jobs = [(path, pair) for path, pair in jobs if not (is_resuming and path.exists())]
        flows = _predict_pairs(predictor, [pair for _, pair in pending_jobs])
        completed_count = len(jobs) - len(pending_jobs)
        with closing(flows), track_progress("Predicting", len(jobs), "pairs", completed_count) as advance:
            for (path, _), flow in zip(pending_jobs, flows, strict=True):
                write_predicted_flow(path, flow)
                advance()


def _predict_pairs(
    predictor: FlowPredictor | ChainedPredictor, pairs: list[DatasetPair]
) -> Generator[Flow, None, None]:
    if isinstance(predictor, ChainedPredictor):
        yield from predict_chained_pairs(predictor, pairs)
        return
    with closing(prefetch_map(DatasetPair.read_images, pairs, depth=1)) as images:
        yield from (predictor(first, second) for first, second in images)
