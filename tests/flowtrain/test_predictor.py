from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from longflow.errors import LongflowError
from longflow.flowtrain.network import COMPACT, COMPACT_REFINED, raft
from longflow.flowtrain.predictor import FlowPredictor, Prediction
from longflow.runtime.devices import select_device_config
from support.flow import TINY_NETWORK_CONFIG, build_tiny_network, make_frames

CPU_FP32 = select_device_config("fp32", "cpu")
NETWORK_VARIANTS = {
    "raft": TINY_NETWORK_CONFIG,
    "gma": replace(TINY_NETWORK_CONFIG, attention=True),
    "small": replace(TINY_NETWORK_CONFIG, scale=8, bottleneck=True, mask_width=None, separable_gru=False),
    "compact": replace(COMPACT, iterations=2, max_pixels=64 * 48),
    "refined": replace(COMPACT_REFINED, iterations=2, max_pixels=64 * 48),
}


@pytest.fixture(scope="module")
def predictor():
    return FlowPredictor(build_tiny_network(), CPU_FP32)


def build_constant_flow_network(**overrides):
    """Build a network whose two iterations add (1, -2) px at the working size to the initial flow."""
    network = build_tiny_network(mask_width=None, **overrides)
    torch.nn.init.zeros_(network.update_block.change.weight)
    network.update_block.change.bias.data = torch.tensor([1.0, -2]) / 32
    return network


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_flow_is_finite_and_has_input_size(variant, precision):
    network = build_tiny_network(NETWORK_VARIANTS[variant])
    predictor = FlowPredictor(network, select_device_config(precision, "cpu"))
    for size in (1, 1), (1, 300), (33, 2), (67, 101):
        flow = predictor(*make_frames(2, *size))
        assert (flow.shape, flow.dtype) == ((*size, 2), np.float32)
    assert np.isfinite(predictor(*np.zeros((2, 40, 40), np.uint8))).all()


@pytest.mark.parametrize("variant", NETWORK_VARIANTS)
def test_batched_forward_with_autograd_matches_predictor(variant):
    network, frames = build_tiny_network(NETWORK_VARIANTS[variant]), make_frames(4)
    images = torch.from_numpy(np.stack(frames)).permute(0, 3, 1, 2) / 255
    batch_flow = network(images[:2], images[2:]).detach().permute(0, 2, 3, 1)
    np.testing.assert_allclose(
        batch_flow[1], FlowPredictor(network, CPU_FP32)(frames[1], frames[3]), atol=1e-3
    )


def test_equivalent_image_formats_give_same_flow(predictor, tmp_path):
    first, second = make_frames(2)
    expected = predictor(first, second)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(first)).save(tmp_path / "rotated.png", exif=exif)
    equivalent_images = [
        first.astype(np.uint16) * 257,
        first / 255,
        np.dstack([first, first[..., 0]]),
        tmp_path / "rotated.png",
        np.asfortranarray(first),
    ]
    for image in equivalent_images:
        np.testing.assert_allclose(predictor(image, second), expected, atol=1e-4)
    np.testing.assert_array_equal(predictor(torch.tensor(first), torch.tensor(second)), expected)
    gray = first[..., 0]
    np.testing.assert_array_equal(predictor(gray, second), predictor(np.dstack([gray] * 3), second))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.zeros((48, 60, 3), np.uint8), "64x48 but the second is 60x48"),
        (np.full((48, 64, 3), 255.0), r"floats in \[0, 1\]"),
        (np.zeros((3, 48, 64), np.uint8), "1 to 4 channels"),
        (np.broadcast_to(np.uint8(0), (20_000, 20_000)), "20000x20000"),
    ],
)
def test_invalid_image_is_rejected(predictor, second, message):
    with pytest.raises(LongflowError, match=message):
        predictor(make_frames(1)[0], second)


def test_along_is_lazy_and_encodes_each_frame_once(predictor):
    frames, consumed_frames, encoder_hook = make_frames(4), [], Mock(return_value=None)

    def iterate_frames():
        reused_buffer = np.empty((48, 64, 3), np.float32)
        for frame in frames:
            consumed_frames.append(frame)
            yield np.divide(frame, 255, out=reused_buffer)

    with predictor.network.feature_encoder.register_forward_hook(encoder_hook):
        iterator = predictor.along(iterate_frames(), backward=True)
        predictions = [next(iterator)]
        assert len(consumed_frames) == 2
        predictions += iterator
    assert (len(predictions), encoder_hook.call_count) == (3, 4)
    np.testing.assert_allclose(predictions[2].forward, predictor(frames[2], frames[3]), atol=1e-4)
    np.testing.assert_allclose(predictions[2].backward, predictor(frames[3], frames[2]), atol=1e-4)


def test_along_rejects_path(predictor):
    with pytest.raises(LongflowError, match="read_video"):
        next(predictor.along("clip.mp4"))


def test_warm_start_initializes_with_previous_flow():
    predictions = FlowPredictor(build_constant_flow_network(), CPU_FP32).along(
        make_frames(4), warm_start=True
    )
    mean_flows = [prediction.forward.mean(axis=(0, 1)) for prediction in predictions]
    np.testing.assert_allclose(mean_flows, [[1, -2], [2, -4], [3, -6]], atol=1e-3)


def test_warm_start_skips_global_matching(monkeypatch):
    monkeypatch.setattr(raft, "estimate_initial_flow", spy := Mock(wraps=raft.estimate_initial_flow))
    network = build_tiny_network(global_matching=True, probability_pooling=True, max_pixels=10**5)
    assert len(list(FlowPredictor(network, CPU_FP32).along(make_frames(4), warm_start=True))) == 3
    assert spy.call_count == 1


def test_flow_at_working_size_is_rescaled_to_input_pixels():
    network = build_constant_flow_network(max_pixels=64 * 48)
    flow = FlowPredictor(network, CPU_FP32)(*make_frames(2, 144, 192))
    np.testing.assert_allclose(flow, np.broadcast_to([3, -6], flow.shape), atol=1e-4)


def test_occlusion_marks_inconsistent_and_out_of_frame_pixels():
    forward, backward = np.zeros((2, 4, 20, 2), np.float32)
    forward[:, 2:6, 0], backward[:, 5:9, 0] = 3, -3
    forward[:, 19, 0] = 0.6
    assert np.flatnonzero(Prediction(forward, backward).occlusion()[0]).tolist() == [6, 7, 8, 19]


@pytest.mark.parametrize("weights", ["tiny", "packaged"])
def test_batches_and_tensors_equal_single_arrays(flow_weights, weights):
    predictor = FlowPredictor.load(flow_weights if weights == "tiny" else None, precision="fp32")
    frames = np.stack(list(make_frames(3, 35, 50)))
    expected = list(predictor.along(frames, backward=True))
    expected_flows = np.stack([prediction.forward for prediction in expected])
    np.testing.assert_allclose(predictor(frames[:2], frames[1:]), expected_flows, atol=0.01)
    tensors = torch.from_numpy(frames).permute(0, 3, 1, 2)
    prediction = predictor.predict(tensors[:2] / 255, tensors[1:], backward=True)
    np.testing.assert_allclose(prediction.forward.permute(0, 2, 3, 1), expected_flows, atol=0.01)
    assert (prediction.occlusion()[1].numpy() == expected[1].occlusion()).mean() > 0.99
    torch.testing.assert_close(predictor(tensors[0], tensors[1]), prediction.forward[0], atol=0.01, rtol=0)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (torch.zeros(0, 3, 8, 8), r"shape \(0, 3, 8, 8\)"),
        (torch.zeros(3, 8, 8, dtype=torch.int64), "torch.int64"),
        (torch.full((3, 8, 8), 255.0), "from 255 to 255"),
        (torch.full((3, 8, 8), torch.nan), "from nan"),
        (torch.zeros(2, 3, 8, 8), "a batch of 2 at 8x8"),
    ],
)
def test_invalid_tensor_is_rejected(flow_weights, image, message):
    with pytest.raises(LongflowError, match=message):
        FlowPredictor.load(flow_weights)(image, torch.zeros(3, 8, 8))


def test_confidence_follows_input_convention(predictor):
    frames = np.stack(make_frames(3))
    expected = [prediction.confidence for prediction in predictor.along(frames, confidence=True)]
    assert (expected[0].shape, expected[0].dtype) == ((48, 64), np.float32)
    tensors = torch.from_numpy(frames).permute(0, 3, 1, 2)
    prediction = predictor.predict(tensors[:2], tensors[1:], confidence=True)
    np.testing.assert_allclose(prediction.confidence, expected, atol=1e-3)
    assert prediction.backward is None
    assert predictor.predict(*frames[:2], backward=True).confidence is None
