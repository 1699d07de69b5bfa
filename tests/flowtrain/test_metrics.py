import numpy as np
import pytest

from longflow.dataset import Status
from longflow.flowtrain.metrics import compute_error_map, compute_error_sums, summarize_metrics


def compute_pixel_sums(*pixels):
    """Each pixel is (estimate, ground truth, status), with flow along x."""
    flow_x, true_flow_x, status = (np.array([column]) for column in zip(*pixels, strict=True))
    flows = (np.dstack([x, 0 * x]).astype(np.float32) for x in (flow_x, true_flow_x))
    return compute_error_sums(*flows, status.astype(np.uint8))


def test_metrics_match_definitions():
    sums = compute_pixel_sums(
        (1, 0, Status.MATCHED),  # an error of exactly 1 px is not above 1 px
        (14, 10, Status.MATCHED),
        (104, 100, Status.OCCLUDED),  # above 3 px, but within 5%
        (0, 700, Status.OUT_OF_FRAME),
        (5, np.nan, Status.BEHIND_CAMERA),
    )
    summary = summarize_metrics([sums, compute_pixel_sums((2, 0, Status.UNKNOWN))])
    assert summary["all"] == {"pixels": 5, "epe": 711 / 5, "1px": 80, "fl": 40, "zero_flow_epe": 162}
    assert summary["pair_epe"] == (709 / 4 + 2) / 2
    assert (summary["matched"]["epe"], summary["unmatched"]["epe"]) == (2.5, 352)
    epe_by_motion = {name: metrics and metrics["epe"] for name, metrics in summary["motion"].items()}
    assert epe_by_motion == {"0-10": 1.5, "10-40": 4, "40-160": 4, "160-640": None, "640+": 700}


def test_color_mismatch_is_unmatched_but_not_occluded():
    summary = summarize_metrics([compute_pixel_sums(*((2**status, 0, status) for status in range(6)))])
    epes = [summary[group]["epe"] for group in ("matched", "unmatched", "non_occluded", "occluded")]
    assert epes == [2, (4 + 8 + 16 + 32) / 4, (2 + 32) / 2, (4 + 8 + 16) / 3]


def test_doubled_ground_truth_follows_the_rules_of_spring():
    rng = np.random.default_rng(0)
    flow, vectors = rng.normal(0, 20, (20, 30, 2)), rng.normal(0, 1, (4, 20, 30, 2))
    vectors = (flow + vectors * rng.choice([1, 10, 50], (4, 20, 30, 1))).astype(np.float32)
    vectors[rng.random((4, 20, 30)) < 0.05] = np.nan
    flow, true_flow = flow.astype(np.float32), np.empty((40, 60, 2), np.float32)
    true_flow[::2, ::2], true_flow[::2, 1::2], true_flow[1::2, ::2], true_flow[1::2, 1::2] = vectors
    errors, lengths = np.linalg.norm(vectors - flow, axis=3).min(axis=0), np.linalg.norm(vectors, axis=3)
    is_known = ~np.isnan(errors)
    summary = summarize_metrics([compute_error_sums(flow, true_flow, np.ones((20, 30), np.uint8))])
    assert summary["all"]["epe"] == pytest.approx(np.nanmean(errors))
    is_outlier = (errors > 3) & (errors > 0.05 * lengths.max(axis=0))
    assert summary["all"]["fl"] == pytest.approx(100 * is_outlier[is_known].mean())
    assert summary["motion"]["40-160"]["pixels"] == (lengths.mean(axis=0) >= 40).sum()
    np.testing.assert_allclose(compute_error_map(flow, true_flow), errors, rtol=1e-5)


def test_shape_mismatch_is_rejected():
    flow = np.zeros((2, 3, 2), np.float32)
    with pytest.raises(ValueError, match=r"status is \(3, 2\)"):
        compute_error_sums(flow, flow, np.zeros((3, 2), np.uint8))
