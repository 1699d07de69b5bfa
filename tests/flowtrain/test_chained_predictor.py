import gc
import json

import numpy as np
import pytest
import torch

from longflow.dataset import View
from longflow.dataset.exchange.flow_files import read_flow
from longflow.errors import LongflowError
from longflow.flowtrain import frame_window
from longflow.flowtrain.chain_refinement import refine_chained_flow
from longflow.flowtrain.chained_predictor import ChainedPredictor
from longflow.flowtrain.chaining import Chain, FlowLink
from longflow.flowtrain.predictor import FlowPredictor
from longflow.images import read_pixels, write_image
from longflow.ops.tensor_conversion import image_to_batch
from support.exact_flow import ExactPredictor, get_true_flow, make_bar_frames
from support.flow import invoke_flowtrain, make_frames


@pytest.fixture(scope="module")
def predictor(flow_weights):
    return FlowPredictor.load(flow_weights)


def test_points_keep_their_motion_behind_an_occluder_and_outside_the_image():
    exact_predictor = ExactPredictor()
    predictions = list(ChainedPredictor(exact_predictor).along(make_bar_frames(), 7, backward=True))
    assert (len(predictions), exact_predictor.adjacent_count) == (2, 8)
    for source, prediction in enumerate(predictions):
        for flow, frames in (
            (prediction.forward, (source, source + 7)),
            (prediction.backward, (source + 7, source)),
        ):
            assert np.percentile(np.abs(flow - get_true_flow(*frames)).max(axis=2), 95) < 0.5


@pytest.mark.parametrize(("residual", "expected"), [(-1.5, 3), (6, 4.5)])
def test_refinement_is_accepted_only_where_it_matches_better(residual, expected):
    source = image_to_batch(make_frames(1)[0], torch.device("cpu"))
    direction = torch.tensor([1.0, 0]).view(1, 2, 1, 1).expand(1, 2, 48, 64)
    chain = Chain(4.5 * direction, torch.zeros(1, 1, 48, 64), 3.0)
    flow = refine_chained_flow(lambda *_: residual * direction, chain, source, source.roll(3, dims=3))
    assert flow[0, 0, 8:-8, 16:-16].sub(expected).abs().median() < 0.2


def test_window_holds_a_bounded_number_of_flows():
    def count_links():
        return sum(type(value) is FlowLink for value in gc.get_objects(generation=0))

    gc.disable()
    try:
        counts = [count_links() for _ in ChainedPredictor(ExactPredictor()).along(make_bar_frames(), 2)]
    finally:
        gc.enable()
    assert 0 < counts[-1] == counts[1]


def test_large_frames_are_chained_at_a_reduced_size(predictor, monkeypatch):
    monkeypatch.setattr(frame_window, "MAX_CHAIN_PIXELS", 32 * 24)
    frames = make_frames(3)
    adjacent_flow, chained_flow = ChainedPredictor(predictor).predict_pairs(frames, [(0, 1), (2, 0)])
    np.testing.assert_array_equal(adjacent_flow, predictor(*frames[:2]))
    assert chained_flow.shape == (48, 64, 2)


def test_command_writes_and_resumes_a_gap(predictor, flow_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, frame in enumerate(frames := make_frames(4, 35, 50)):
        write_image(f"frames/{index}.png", frame)
    command = f"predict frames --weights {flow_weights} --confidence -o"
    invoke_flowtrain(f"{command} out --gap 2")
    assert sorted(path.name for path in tmp_path.glob("out/*.flo")) == ["0.flo", "1.flo"]
    expected = read_flow("out/1.flo")
    (tmp_path / "out/1.flo").unlink()
    invoke_flowtrain(f"{command} out --gap 2")
    np.testing.assert_array_equal(read_flow("out/1.flo"), expected)
    np.testing.assert_array_equal(ChainedPredictor(predictor)(frames[1:]), expected)
    invoke_flowtrain(f"{command} out --gap 3", error="gap was 2, now 3")
    invoke_flowtrain(f"{command} long --gap 4", error="a gap of at most 3")
    invoke_flowtrain(f"{command} warm --gap 2 --warm-start", error="requires consecutive frames")

    invoke_flowtrain(f"{command} direct --gap 2 --no-chain")
    direct = predictor.predict(frames[1], frames[3], confidence=True)
    np.testing.assert_array_equal(read_flow("direct/1.flo"), direct.forward)
    np.testing.assert_allclose(
        read_pixels("direct/confidence/1.png")[..., 0] / 65535, direct.confidence, atol=1e-5
    )


def test_store_is_predicted_and_scored_with_chaining(predictor, flow_weights, sliding_store, tmp_path):
    selection = f"{sliding_store.path} --gap 5"
    invoke_flowtrain(f"predict {selection} --chain --weights {flow_weights} -o {tmp_path}")
    frames = [sliding_store["sliding-2"].rgb(View(0, frame)) for frame in range(1, 7)]
    expected = next(ChainedPredictor(predictor).predict_pairs(frames, [(5, 0)]))
    np.testing.assert_array_equal(read_flow(tmp_path / "sliding-2/6-1.flo"), expected)
    result = invoke_flowtrain(
        f"eval {selection} --chain --weights {flow_weights} --predictions {tmp_path} --json"
    )
    chained_report, directory_report = json.loads(result.stdout).values()
    assert chained_report["chained"] and chained_report["pairs"] == directory_report["pairs"]
    assert [pair["name"][-3:] for pair in chained_report["pairs"]] == ["0-5", "1-6", "5-0", "6-1"]


@pytest.mark.parametrize(
    ("pairs", "message"), [([(0, 2), (0, 1)], "sorted by"), ([(0, 9)], "beyond the end")]
)
def test_invalid_pairs_are_rejected(pairs, message):
    with pytest.raises(LongflowError, match=message):
        list(ChainedPredictor(ExactPredictor()).predict_pairs(make_bar_frames(), pairs))
