import json

import numpy as np
import pytest

from longflow.dataset import open_store
from longflow.dataset.exchange.tapvid import export_tapvid, sample_clip_tracks
from longflow.errors import LongflowError
from longflow.flowtrain.track_evaluation import evaluate_tracker
from longflow.flowtrain.track_metrics import compute_track_metrics, select_queries
from support.flow import invoke_flowtrain


def test_metrics_of_a_worked_example():
    # After the query in frame 1: exact; 3 px off; wrongly visible; exact but wrongly occluded.
    true_visible, visible = np.array([[[1, 1, 1, 1, 0, 1]], [[1, 1, 1, 1, 1, 0]]], bool)
    true_points = np.zeros((1, 6, 2))
    points = true_points + np.array([99, 0, 0, 3, 0, 0])[:, None] * [1 / 256, 0]
    first, strided = (
        compute_track_metrics(points, visible, true_points, true_visible, np.array([1]), mode)
        for mode in ("first", "strided")
    )
    assert (first["occlusion_accuracy"], first["jaccard_2"], first["jaccard_4"]) == (50, 20, 50)
    assert first["average_pts_within_thresh"] == pytest.approx((2 * 200 / 3 + 3 * 100) / 5)
    assert (strided["occlusion_accuracy"], strided["pts_within_16"]) == (60, 75)


def test_queries_are_in_tapvid_order():
    occluded = np.array([[1, 1, 0, 0, 0, 0], [1] * 6, [0] * 6], bool)
    assert np.array(select_queries(occluded, "first")).tolist() == [[0, 2], [2, 0]]
    assert np.array(select_queries(occluded, "strided")).tolist() == [[2, 0, 2], [0, 5, 5]]


def test_exact_tracks_score_100_as_function_and_as_files(released_store_path, tmp_path):
    clip = open_store(released_store_path)["clutter-0-0000"]
    video = sample_clip_tracks(clip, 1)
    (tmp_path / clip.name).mkdir()

    def track_exactly(frames, queries):
        assert frames.shape == (3, 64, 80, 3)
        positions, visible = video.points.swapaxes(0, 1) * (80, 64) - 0.5, ~video.occluded.T
        np.testing.assert_allclose(
            positions[np.int64(queries[:, 0]), range(len(queries))], queries[:, 1:], atol=2e-3
        )
        np.savez(tmp_path / f"{video.name}.npz", positions=positions, visible=visible)
        return positions, visible

    def evaluate_right_eye(tracker):
        return evaluate_tracker(tracker, released_store_path, "all", limit=1)

    for tracker in track_exactly, tmp_path:
        assert set(evaluate_right_eye(tracker)["videos"][video.name].values()) == {100}
    with pytest.raises(LongflowError, match="tracks of clutter-0-0000/right have positions"):
        evaluate_right_eye(lambda *arguments: [array[1:] for array in track_exactly(*arguments)])
    with pytest.raises(LongflowError, match="Cannot read the tracks of clutter-0-0000/right"):
        evaluate_right_eye(tmp_path / "missing")


def test_command_scores_a_store_and_its_export_equally(released_store_path, flow_weights, tmp_path):
    export_tapvid(open_store(released_store_path), tmp_path)
    options = f"--weights {flow_weights} --limit 1"
    store_report, file_report = (
        json.loads(invoke_flowtrain(f"eval {data} {options} --json").stdout)
        for data in (f"{released_store_path} --tracks first --split train", tmp_path / "train.pkl")
    )
    assert store_report["videos"] == file_report["videos"]
    assert "Jaccard (AJ)" in invoke_flowtrain(f"eval {tmp_path}/train.pkl {options}").stdout
