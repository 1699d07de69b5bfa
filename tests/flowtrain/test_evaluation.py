import json
import re
import shutil

import numpy as np
import pytest
import torch

from longflow.dataset.exchange.flow_files import write_flow
from longflow.errors import LongflowError
from longflow.flowtrain.evaluation import evaluate
from longflow.flowtrain.predictor import FlowPredictor
from longflow.images import write_image
from longflow.training_record import TrainingRecord, compute_frame_fingerprint, set_training_record
from support.flow import invoke_flowtrain
from support.synthetic import require_real_data


@pytest.fixture
def invoke_eval(flow_weights):
    return lambda *arguments, **options: invoke_flowtrain(
        "eval", *arguments, "--weights", flow_weights, **options
    )


@pytest.fixture
def get_report(invoke_eval):
    return lambda *arguments: json.loads(invoke_eval(*arguments, "--json").stdout)


@pytest.fixture
def sintel_directory(sliding_store, tmp_path):
    """The test clip's first forward pair, in Sintel's layout."""
    (clip,) = sliding_store.split("test")
    pair, root = clip.pairs(1)[0], tmp_path / "training"
    for subset in ("clean", "final"):
        for view in pair:
            write_image(root / subset / f"scene/frame_{view.frame + 1:04d}.png", clip.rgb(view))
    write_flow(root / "flow/scene/frame_0001.flo", clip.flow(*pair))
    write_image(root / "occlusions/scene/frame_0001.png", ~clip.labels(*pair).match * np.uint8(255))
    return tmp_path


def test_store_is_evaluated_on_test_split_by_gap(sliding_store, flow_weights, get_report):
    report = get_report(sliding_store.path, "--gap", 4, "--gap", 5)
    assert report["measured_on"] == "possible training data"  # the weights have no record
    assert {gap: summary["pairs"] for gap, summary in report["gaps"].items()} == {"4": 6, "5": 4}
    predictor, (clip,) = FlowPredictor.load(flow_weights), sliding_store.split("test")
    errors = [
        np.linalg.norm(predictor(*map(clip.rgb, pair)) - clip.flow(*pair), axis=2)[~clip.labels(*pair).match]
        for pair in clip.pairs(5)
    ]
    assert report["gaps"]["5"]["unmatched"]["epe"] == pytest.approx(np.concatenate(errors).mean(), rel=1e-5)


def test_table_shows_the_metrics_of_the_json_report(sliding_store, invoke_eval, get_report):
    arguments = sliding_store.path, "--split", "train", "--limit", 5
    table, metrics = invoke_eval(*arguments).stdout, get_report(*arguments)["overall"]["all"]
    for text in ("training data: 5 pairs", "gap 5", "unmatched", "non-occluded", "motion 0-10", "Fl %"):
        assert text in table
    expected_row = "all {epe:.3f} {1px:.2f} {fl:.2f} {zero_flow_epe:.3f} {pixels:,}".format(**metrics)
    assert table.splitlines()[3].split() == expected_row.split()


def test_missing_gap_is_rejected(sliding_store, invoke_eval):
    invoke_eval(sliding_store.path, "--gap", 9, error="no pairs at gap 9")


def test_dataset_layout_and_manifest_match_store(sliding_store, sintel_directory, get_report):
    report = get_report(sintel_directory)
    assert list(report["subsets"]) == ["clean", "final"]
    assert report["subsets"]["clean"]["unmatched"]["pixels"] > 0
    expected_epe = get_report(sliding_store.path, "--gap", 1)["pairs"][0]["epe"]
    assert report["overall"]["all"]["epe"] == pytest.approx(expected_epe)

    paths = "flow/scene/frame_0001.flo", "clean/scene/frame_0001.png", "clean/scene/frame_0002.png"
    for template in ("flow,first,second\n{},{},{}", "\ufeffFlow; First; Second\r\n\r\n{}; {}; {};\r\n;;\r\n"):
        (sintel_directory / "training/pairs.csv").write_bytes(template.format(*paths).encode())
        assert get_report(sintel_directory / "training")["overall"]["pair_epe"] == pytest.approx(expected_epe)


@pytest.mark.parametrize(
    ("text", "message"), [("a,b\n", "the columns first"), ("first,second,flow\nx,y,z", "line 2")]
)
def test_invalid_manifest_is_rejected(invoke_eval, tmp_path, text, message):
    (tmp_path / "list.csv").write_text(text)
    invoke_eval(tmp_path / "list.csv", error=message)


@pytest.mark.parametrize(
    ("name", "message"), [("clip.mp4", "no ground-truth flow"), ("missing", "does not exist")]
)
def test_path_without_ground_truth_is_rejected(invoke_eval, tmp_path, name, message):
    (tmp_path / "clip.mp4").touch()
    invoke_eval(tmp_path / name, error=message)


def predict_zero_flow(first, second):
    return np.zeros((*first.shape[:2], 2))


def test_label_depends_on_content_and_not_on_the_split(sliding_store, sintel_directory, flow_weights):
    predictor, (clip,) = FlowPredictor.load(flow_weights, iterations=1), sliding_store.split("test")
    fingerprints = [compute_frame_fingerprint(clip.rgb(view)) for view in clip.views]
    set_training_record(predictor.network, TrainingRecord.from_fingerprints(fingerprints))
    labels = {"test": "training data", "train": "held-out data", "all": "partly training data"}
    for split, expected_label in labels.items():
        assert evaluate(predictor, sliding_store.path, split, [5], 3)["measured_on"] == expected_label
    assert evaluate(predictor, sintel_directory)["measured_on"] == "sintel, split train, training data"
    assert evaluate(predict_zero_flow, sliding_store.path, limit=1)["measured_on"] == "possible training data"


def test_quarantined_clip_stops_the_evaluation(sliding_store, tmp_path):
    clip_path = shutil.copytree(sliding_store.path, tmp_path / "store") / "sliding-0"
    (clip_path / "zarr.json").rename(clip_path / ".damaged.json")
    with pytest.raises(LongflowError, match="sliding-0"):
        evaluate(predict_zero_flow, tmp_path / "store", "all")


def test_spring_is_scored_by_the_nearest_of_four_vectors(tmp_path):
    directory = tmp_path / "train/0001"
    for index in (1, 2):
        write_image(directory / f"frame_left/frame_left_{index:04}.png", np.zeros((1, 1, 3), np.uint8))
    write_flow(
        directory / "flow_FW_left/flow_FW_left_0001.flo5", np.array([[[9, 0], [8, 0]], [[0, 2], [7, 0]]])
    )
    assert evaluate(predict_zero_flow, tmp_path)["overall"]["all"]["epe"] == 2


def test_function_may_return_an_array_or_a_tensor(sintel_directory):
    flow = np.random.default_rng(0).normal(size=(64, 96, 2))
    tensor = torch.tensor(flow, requires_grad=True).permute(2, 0, 1)
    first_report, *reports = (
        evaluate(lambda *_, result=result: result, sintel_directory)
        for result in (flow, tensor, tensor[None])
    )
    assert reports == [first_report] * 2


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (np.zeros((32, 48, 2)), r"clean/scene/1-2 has shape \(32, 48, 2\)"),
        (None, "is a NoneType"),
        (np.full((64, 96, 2), np.nan), "6,144 invalid vectors"),
    ],
)
def test_invalid_result_of_a_function_is_rejected(sintel_directory, result, message):
    with pytest.raises(LongflowError, match=message):
        evaluate(lambda *_: result, sintel_directory)


def test_missing_wrongly_sized_and_ambiguous_predictions_are_named(sintel_directory, tmp_path):
    arguments = "eval", sintel_directory, "--predictions", tmp_path / "flows"
    write_flow(tmp_path / "flows/clean/scene/frame0001.flo", np.zeros((64, 96, 2)))
    invoke_flowtrain(*arguments, error="1 of 2 pairs, such as final/scene/1-2")
    write_flow(tmp_path / "flows/final/scene/frame_0001.npy", np.zeros((64, 95, 2)))
    invoke_flowtrain(*arguments, error="frame_0001.npy is 95x64; expected 96x64")
    write_flow(tmp_path / "flows/final/scene/frame_0001.pfm", np.zeros((64, 96, 2)))
    invoke_flowtrain(*arguments, error="are both predictions")
    (tmp_path / "flows/final/scene/frame_0001.npy").unlink()
    metrics = json.loads(invoke_flowtrain(*arguments, "--json").stdout)["overall"]["all"]
    assert metrics["epe"] == metrics["zero_flow_epe"] > 0


def test_report_compares_models_and_shows_the_worst_pairs(sliding_store, invoke_eval, tmp_path):
    (clip,), page_path = sliding_store.split("test"), tmp_path / "report.html"
    for source, target in (*clip.pairs(4), *clip.pairs(5)):
        write_flow(
            tmp_path / f"<exact>/{clip.name}/{source.frame}-{target.frame}.flo", clip.flow(source, target)
        )
    arguments = sliding_store.path, "--gap", 4, "--gap", 5, "--predictions", tmp_path / "<exact>"
    network_report, exact_report = json.loads(
        invoke_eval(*arguments, "--report", page_path, "--json").stdout
    ).values()
    assert exact_report["overall"]["all"]["epe"] == 0
    page = page_path.read_text()
    assert (
        "&lt;exact&gt;" in page and f"<td>{network_report['gaps']['5']['unmatched']['epe']:.3f}</td>" in page
    )
    worst_pairs = sorted(network_report["pairs"], key=lambda pair: -pair["epe"])[:6]
    assert re.findall(r'"notice">(.*?)<', page) == [pair["name"] for pair in worst_pairs]
    invoke_eval(*arguments, "--report", page_path, error="report.html exists")


def test_official_raft_small_reproduces_reference_epe_on_benchmark_pairs():
    data, weights = require_real_data("flow"), require_real_data("weights/raft-small.pth")
    report = json.loads(invoke_flowtrain("eval", data, "--weights", weights, "--json").stdout)
    assert report["overall"]["pair_epe"] == pytest.approx(1.77, rel=0.02)
