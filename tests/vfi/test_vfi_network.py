from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from longflow.errors import LongflowError
from longflow.vfi.model import load_model
from longflow.vfi.network import LARGE, SMALL, EmaVfi, EmaVfiConfig, tiling
from longflow.vfi.network.alignment import compute_alignment_step
from longflow.vfi.network.motion import _pixel_shuffle_twice
from longflow.vfi.network.window_partition import get_window_partition
from support.official import PARITY_DIRECTORY, build_seeded_checkpoint, read_parity_images
from support.vfi import TINY_VFI_CONFIG, randomize_weights

CPU = torch.device("cpu")


def build_random_network(**overrides):
    return randomize_weights(EmaVfi(replace(TINY_VFI_CONFIG, **overrides)))


def make_random_frames(batch_size, height, width):
    return torch.rand(2, batch_size, 3, height, width, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("name", "config"), [("ema-vfi-small", SMALL), ("ema-vfi-large", LARGE)])
def test_official_checkpoint_matches_official_output(name, config, tmp_path):
    checkpoint, path = build_seeded_checkpoint(name), tmp_path / "ours.pkl"
    checkpoint["module.feature_bone.block4.1.attn_mask"] = torch.zeros(40, 49, 49)
    checkpoint["module.feature_bone.block4.1.HW"] = torch.ones(1)
    torch.save(checkpoint, path)
    network = load_model(path).network
    path.unlink()
    with torch.no_grad():
        output = network(*read_parity_images(), torch.tensor(0.3))
    expected = np.load(PARITY_DIRECTORY / f"{name}.npz")
    assert network.config == config
    assert np.abs(output.frame[0].permute(1, 2, 0).numpy() - expected["frame"]).max() < 1e-4
    assert np.abs(output.motions[1].flow[0].permute(1, 2, 0).numpy() - expected["flow"]).max() < 1e-4


@pytest.mark.parametrize(("key", "value"), [("width", 6), ("width", 0), ("depth", 3)])
def test_invalid_width_or_depth_raises(key, value):
    with pytest.raises(LongflowError, match=f"{key} is {value}"):
        EmaVfiConfig(**{key: value})


def test_t_is_per_sample():
    network, t = build_random_network(), torch.tensor([0.2, 0.5, 0.9])
    first, second = make_random_frames(3, 32, 48)
    with torch.no_grad():
        batched = network(first, second, t).frame
        unbatched = torch.cat(
            [network(first[[index]], second[[index]], t[index]).frame for index in range(3)]
        )
        with_reversed_t = network(first, second, t.flip(0)).frame
    assert (batched - unbatched).abs().max() < 1e-5
    assert (batched - with_reversed_t)[0].abs().max() > 1e-3


def test_mask_cache_distinguishes_transposed_sizes():
    network, t = build_random_network(), torch.tensor(0.5)
    first, second = make_random_frames(1, 112, 48)
    with torch.no_grad():
        get_window_partition.cache_clear()
        expected = network(first, second, t).frame
        get_window_partition.cache_clear()
        network(first.mT, second.mT, t)
        assert torch.equal(network(first, second, t).frame, expected)


def test_padding_mask_of_shifted_windows_is_not_rolled():
    partition = get_window_partition(7, 16, True, CPU)
    assert partition.token_indices[:7].tolist() == [3 * 16 + column for column in range(1, 8)]  # no padding
    assert partition.masked_windows[0] == 0
    assert partition.masks[0, 0, 0, :7].tolist() == [0, 0, -100, -100, -100, -100, -100]


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("grid_size", [(1, 1), (7, 14), (9, 16)])
def test_merge_windows_inverts_split_windows(grid_size, shifted):
    partition = get_window_partition(*grid_size, shifted, CPU)
    tokens = torch.rand(2, grid_size[0] * grid_size[1], 3)
    assert torch.equal(partition.merge_windows(partition.split_windows(tokens)), tokens)


def test_fused_pixel_shuffle_equals_two_of_factor_two():
    features = torch.rand(2, 48, 3, 5)
    assert torch.equal(_pixel_shuffle_twice(features), F.pixel_shuffle(F.pixel_shuffle(features, 2), 2))


def test_backward_after_inference_mode_reaches_every_parameter():
    network = build_random_network(seeded=True, aligned=True, cubic=True, guarded=True)
    first, second = torch.rand(2, 1, 3, 32, 32)
    flows = torch.ones(1, 2, 32, 32), -torch.ones(1, 2, 32, 32)
    get_window_partition.cache_clear()
    with torch.inference_mode():
        network(first, second, torch.tensor(0.5), flows)
    network(first, second, torch.tensor(0.5), flows).frame.sum().backward()
    assert [name for name, parameter in network.named_parameters() if not parameter.grad.any()] == []


def test_downscale_upsamples_motion_of_downscaled_frames():
    network, t = build_random_network(), torch.tensor(0.4)
    frames = torch.rand(2, 1, 3, 64, 96)
    with torch.no_grad():
        pair = network.encode_pair(*(network.encode_frame(frame, 2) for frame in frames))
        output = network.synthesize_frame(pair, t)
        half_motion = network(*(F.avg_pool2d(frame, 2) for frame in frames), t).motions[1]
    assert output.frame.shape == (1, 3, 64, 96)
    motion = output.motions[1]
    for actual, half_size in (motion.flow, 2 * half_motion.flow), (motion.logit, half_motion.logit):
        assert torch.allclose(actual, F.interpolate(half_size, scale_factor=2, mode="bilinear"), atol=1e-4)


def test_tiled_output_matches_untiled_output(monkeypatch):
    network, frames = build_random_network(), make_random_frames(1, 304, 48)
    with torch.no_grad():
        expected = network(*frames, torch.tensor(0.3)).frame
        monkeypatch.setattr(tiling, "MAX_UNTILED_ELEMENTS", 0)
        monkeypatch.setattr(tiling, "STRIP_ELEMENTS", 0)
        torch.testing.assert_close(network(*frames, torch.tensor(0.3)).frame, expected, atol=1e-4, rtol=0)


def test_flow_stays_float32_under_autocast():
    network, frames = build_random_network(), make_random_frames(1, 32, 32)
    with torch.no_grad():
        float32_output = network(*frames, torch.tensor(0.5))
        with torch.autocast("cpu", torch.bfloat16):
            autocast_output = network(*frames, torch.tensor(0.5))
    assert [motion.flow.dtype for motion in autocast_output.motions] == [torch.float32] * 2
    assert 0 < (autocast_output.frame - float32_output.frame).abs().mean() < 0.01


def test_bounded_flow_limits_response_to_large_motion():
    def measure_fine_correction(bounded_flow):
        network = build_random_network(bounded_flow=bounded_flow)
        with torch.no_grad():
            network.coarse_head.output[0].bias[:4] = 100
            coarse, fine = network(*torch.full((2, 1, 3, 32, 32), 0.5), torch.tensor(0.5)).motions
        return (fine.flow - coarse.resize(4).flow).abs().mean()

    assert measure_fine_correction(True) < 1 < measure_fine_correction(False)


def test_alignment_step_recovers_flow_error_and_is_zero_on_flat_frames():
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(32.0), indexing="ij")

    def make_sinusoid(shift_x, shift_y):
        return (
            torch.stack([x - shift_x, y - shift_y, x - shift_x + y - shift_y]).mul(0.4).sin()[None] / 2 + 0.5
        )

    t = torch.full((1, 1, 1, 1), 0.25)
    flow = (
        torch.tensor([-1.0, 0, 3, 0]).view(1, 4, 1, 1).expand(1, 4, 32, 32)
    )  # (4, 0) instead of (4.8, -0.4)
    step = compute_alignment_step((make_sinusoid(0, 0), make_sinusoid(4.8, -0.4)), flow, t)
    expected = torch.tensor([-0.2, 0.1, 0.6, -0.3])
    assert torch.allclose(step[0, :, 12:-12, 12:-12].movedim(0, -1), expected, atol=0.02)
    assert not compute_alignment_step((torch.zeros(1, 3, 32, 32), torch.ones(1, 3, 32, 32)), flow, t).any()
