"""The networks on a CUDA GPU, against the CPU and against eager execution."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import numpy as np
import pytest
import torch

from longflow.flowtrain.config import PACKAGED, SMOKE
from longflow.flowtrain.data.reader import ViewReader
from longflow.flowtrain.data.sampler import StageSampler
from longflow.flowtrain.network import correlation, load_network
from longflow.flowtrain.predictor import FlowPredictor
from longflow.flowtrain.stages import train_stages
from longflow.io.run_directory import RunDirectory
from longflow.runtime import cuda_graph, devices
from longflow.runtime.devices import select_device_config
from longflow.sampling import DeviceCache
from longflow.training import Schedule, trainer
from longflow.training.data_loader import iterate_batches
from longflow.training.optimizer import Optimizer
from longflow.vfi import presets
from longflow.vfi.data.factory import open_triplets
from longflow.vfi.data.sampler import TripletSampler
from longflow.vfi.initialization import build_initial_model
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.model import load_model
from longflow.vfi.network.window_partition import get_window_partition
from longflow.vfi.task import InterpolationTask
from longflow.vfi.video import Output, interpolate_video
from longflow.vfi.video.frame_conversion import FrameConverter
from longflow.video.frame_format import FrameFormat
from support.flow import QUICK_TRAINING_CONFIG, build_tiny_network
from support.official import PARITY_DIRECTORY, build_seeded_checkpoint, read_parity_images
from support.synthetic import make_sliding_store, make_texture
from support.vfi import make_untrained_prior
from support.video import decode_frames, get_samples, make_pan_frames, make_random_samples, write_clip

REFINED = replace(SMOKE.network, borrowing=True, refinements=2)

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA GPU")


@pytest.fixture(autouse=True)
def disable_tf32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("has_triton", [True, False])
@pytest.mark.parametrize("name", ["raft", "gma"])
def test_official_flow_parity(tmp_path, monkeypatch, name, has_triton):
    monkeypatch.setattr(devices, "HAS_TRITON", has_triton and devices.HAS_TRITON)
    torch.save(build_seeded_checkpoint(name), tmp_path / "official.pth")
    with torch.no_grad():
        flow = load_network(tmp_path / "official.pth").cuda()(
            *(item.cuda() for item in read_parity_images()), 4
        )
    np.testing.assert_allclose(
        flow[0].permute(1, 2, 0).cpu(), np.load(PARITY_DIRECTORY / f"{name}.npy"), atol=1e-3
    )


@pytest.mark.parametrize("name", ["ema-vfi-small", "ema-vfi-large"])
def test_official_interpolation_parity(tmp_path, name):
    torch.save(build_seeded_checkpoint(name), tmp_path / "ours.pkl")
    inputs = (item.cuda() for item in (*read_parity_images(), torch.tensor(0.3)))
    with torch.no_grad():
        frame = load_model(tmp_path / "ours.pkl").network.cuda()(*inputs).frame
    expected = np.load(PARITY_DIRECTORY / f"{name}.npz")["frame"]
    np.testing.assert_allclose(frame[0].permute(1, 2, 0).cpu(), expected, atol=1e-4)


@pytest.mark.parametrize("seed", range(6))
def test_triton_lookup_matches_dense_lookup(seed):
    kernels = pytest.importorskip("longflow.flowtrain.network.correlation_triton")
    torch.manual_seed(seed)
    batch, radius, size = 1 + seed % 2, 2 + seed // 2, [(1, 1), (2, 9), (37, 50)][seed % 3]
    source, target = torch.randn(2, batch, 83, *size, device="cuda")
    inputs = source, correlation.build_pyramid(target, 4), radius
    lookup, dense = kernels.build_triton_lookup(*inputs), correlation.build_dense_lookup(*inputs)
    positions = torch.full((batch, 2, *size), 4.0, device="cuda")
    for spread in (5, 0, 0.1, 0.5, 2, 0.1, 30):
        positions = positions + torch.randn_like(positions) * spread
        torch.testing.assert_close(lookup(positions), dense(positions), atol=1e-3, rtol=1e-4)
    for invalid_position in (torch.nan, torch.inf, -1e30):
        assert not lookup(torch.full_like(positions, invalid_position)).any()


def test_packaged_flow_matches_cpu_under_cuda_graphs():
    scene = make_texture(np.random.default_rng(0), 128, 232)
    frames = [scene[:, left : left + 192] for left in range(0, 40, 7)]
    flows = (FlowPredictor.load(precision="fp32", device=name).along(frames) for name in ("cpu", "cuda"))
    for expected, actual in zip(*flows, strict=True):
        assert np.abs(actual.forward - expected.forward).mean() < 0.02


@pytest.mark.parametrize("options", [{}, {"tta": True}, {"downscale": 2}], ids=str)
def test_packaged_interpolation_matches_cpu_under_cuda_graphs(options):
    scene = make_texture(np.random.default_rng(0), 128, 232)
    cpu, gpu = (
        Interpolator(hardware=select_device_config("fp32", name), **options) for name in ("cpu", "cuda")
    )
    for step in range(6):
        pair = scene[:, step : step + 192], scene[:, 20 + 3 * step :][:, :192]
        assert np.abs(gpu(*pair, 0.2 + step / 10) - cpu(*pair, 0.2 + step / 10)).mean() < 1e-3
        if step == 3:  # as other sizes would
            get_window_partition.cache_clear()
            _reused_allocations = [torch.zeros(128, device="cuda") for _ in range(20_000)]


@pytest.mark.parametrize("warm_start", [False, True])
@pytest.mark.parametrize("network", [{}, {"attention": True}, {"config": REFINED}], ids=str)
def test_sequence_flow_matches_cpu_as_sizes_and_weights_change(network, warm_start):
    rng = np.random.default_rng(0)
    cpu, gpu = (
        FlowPredictor(build_tiny_network(**network), select_device_config("fp32", device))
        for device in ("cpu", "cuda")
    )
    for height, width in (70, 100), (70, 100), (1, 1), (33, 48):
        scene = make_texture(rng, height, width + 12)
        frames = [scene[:, shift : shift + width] for shift in range(0, 12, 2)]
        actual, expected = (
            [prediction.forward for prediction in item.along(frames, warm_start=warm_start)]
            for item in (gpu, cpu)
        )
        np.testing.assert_allclose(actual, expected, atol=0.01, rtol=1e-4)
        for predictor in cpu, gpu:
            predictor.network.update_block.change.weight.data *= 1.5


def test_action_outside_graph_runs_on_each_replay_and_passes_gradients():
    network, factors = torch.nn.Linear(3, 1, bias=False).cuda(), iter(range(1, 7))

    def compute_gradient(x):
        loss = network(x).sum()
        scale = torch.ones_like(loss)
        cuda_graph.run_outside_graph(lambda: scale.mul_(next(factors)))
        return torch.autograd.grad(loss * scale, network.weight)[0]

    graph_function = cuda_graph.CudaGraphFunction(compute_gradient, network)
    for factor in range(1, 7):
        x = torch.randn(1, 3, device="cuda")
        torch.testing.assert_close(graph_function(x), factor * x)


def test_predictor_is_thread_safe():
    frames = [make_texture(np.random.default_rng(seed), 64, 96) for seed in range(25)]
    predictor = FlowPredictor(build_tiny_network(), select_device_config("bf16", "cuda"))
    expected = [FlowPredictor(predictor.network, predictor.hardware)(frames[0], item) for item in frames]
    with ThreadPoolExecutor(4) as pool:
        actual = list(pool.map(lambda item: predictor(frames[0], item), frames))
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize(
    "config", [QUICK_TRAINING_CONFIG, replace(SMOKE, network=REFINED)], ids=["raft", "compact"]
)
def test_cuda_graph_training_matches_eager_loss_curve(tmp_path, monkeypatch, config):
    store, curves = make_sliding_store(tmp_path / "data"), []
    config = replace(config, schedule=replace(config.schedule, steps=6))
    for warmup_calls in (cuda_graph.WARMUP_CALLS, 100):
        monkeypatch.setattr(cuda_graph, "WARMUP_CALLS", warmup_calls)
        run = RunDirectory(tmp_path / str(warmup_calls), "flow")
        train_stages([store.path], run.path, [0, 1], config, hardware=select_device_config("fp32", "cuda"))
        records = run.read_log("stage0") + run.read_log("stage1")
        curves.append([record["losses"]["loss"] for record in records if "losses" in record])
    assert len(curves[0]) == 12
    assert curves[0] == pytest.approx(curves[1], rel=0.02)


@pytest.mark.parametrize(("orthogonal", "compact"), [(False, False), (True, False), (True, True)])
def test_interpolation_training_matches_cpu_without_synchronizing(orthogonal, compact):
    curves, schedule = {}, Schedule(1, 2, 1e-3, orthogonal=orthogonal)
    config = replace(presets.SMOKE, network=replace(presets.SMOKE.network, compact=compact))
    for device in "cpu", "cuda":
        hardware, prior = select_device_config("fp32", device), make_untrained_prior()
        model = build_initial_model(config, None, prior).to(device)
        task = InterpolationTask(model, True, prior, None, None, presets.PAPER, {}, hardware)
        compute_gradients, optimizer = (
            trainer.make_gradient_function(task, hardware),
            Optimizer(model, schedule),
        )
        curves[device] = []
        for step in range(6):
            scene = torch.from_numpy(make_texture(np.random.default_rng(step), 64, 70))
            frames = torch.stack([scene[:, shift : shift + 64] for shift in (0, 3, 6)])[None]
            batch = {"middle": frames[:, 1], "inputs": frames[:, ::2], "t": torch.tensor([0.5])}
            batch["flow"] = torch.zeros(1, 2, 64, 64, 2)
            batch = {name: tensor.to(device) for name, tensor in batch.items()}
            torch.cuda.set_sync_debug_mode("error" if step > cuda_graph.WARMUP_CALLS else "default")
            try:
                curves[device].append(
                    trainer.train_step(compute_gradients, batch, optimizer, 1e-3)[0]["frame"]
                )
            finally:
                torch.cuda.set_sync_debug_mode("default")
    torch.testing.assert_close(
        torch.stack(curves["cuda"]).cpu(), torch.stack(curves["cpu"]), rtol=0.03, atol=0
    )


@pytest.mark.parametrize("task_name", ["flow", "interpolation"])
def test_sampler_matches_cpu(tmp_path, task_name):
    store = make_sliding_store(tmp_path / "data", size=(160, 128))
    schedule, batches = Schedule(5, 4, 1), {}
    for device in torch.device("cpu"), torch.device("cuda"):
        if task_name == "flow":
            clips, config = store.split("train"), replace(PACKAGED, crop=(96, 64))
            sampler = StageSampler(clips, ViewReader(clips, config.network, device), config, 3, teacher_gap=3)
        else:
            dataset, _ = open_triplets(store.path, range(2, 7))
            sampler = TripletSampler(dataset, 64, presets.PACKAGED.variety, True, DeviceCache(device))
        batches[device.type] = list(iterate_batches(sampler, schedule, range(schedule.steps), device))
    for batch, expected_batch in zip(batches["cuda"], batches["cpu"], strict=True):
        for name, expected in expected_batch.items():
            tolerance = 1 if expected.dtype == torch.uint8 else 0.01
            is_close = torch.isclose(batch[name].cpu().float(), expected.float(), atol=tolerance)
            assert is_close.float().mean() > 0.99, name  # rounding moves some pixels across an edge


@pytest.mark.parametrize(
    "pixel_format", ["yuv420p", "yuv422p10le", "gray12le", "rgb24", "rgba64le", "gbrapf16le"]
)
def test_color_conversion_matches_cpu(pixel_format):
    frame_format, results = FrameFormat.from_av_frame(av.VideoFrame(47, 33, pixel_format)), []
    for device in "cpu", "cuda":
        converter = FrameConverter(frame_format, torch.device(device))
        first, second = (
            torch.cat(converter.upload_frame(make_random_samples(converter, seed)), dim=1) for seed in (0, 1)
        )
        assert first.device.type == device
        results.append(converter.download_frame(first.lerp(second, 0.5)))
    for expected, actual in zip(*results, strict=True):
        assert actual.dtype == expected.dtype
        np.testing.assert_allclose(
            actual.astype(float), expected, rtol=2e-3 * frame_format.has_alpha, atol=frame_format.has_alpha
        )


def test_video_matches_cpu_while_graphs_are_captured(tmp_path):
    source = write_clip(tmp_path / "in.mkv", make_pan_frames(8, size=(96, 128)), codec="ffv1")
    samples = []
    for device in "cpu", "cuda":
        interpolator = Interpolator(hardware=select_device_config("fp32", device))
        interpolate_video(interpolator, source, tmp_path / f"{device}.mkv", output=Output(codec="ffv1"))
        samples.append(np.stack([get_samples(frame) for frame in decode_frames(tmp_path / f"{device}.mkv")]))
    assert np.abs(samples[0] - samples[1]).mean() < 0.05


@pytest.mark.skipif(not devices.HAS_TRITON, reason="torch.compile needs Triton and a C compiler")
def test_compiled_training_matches_eager_loss_curve(tmp_path):
    store, curves = make_sliding_store(tmp_path / "data"), []
    for is_compiled in False, True:
        config = replace(QUICK_TRAINING_CONFIG, schedule=Schedule(6, 4, 1e-4, compile=is_compiled))
        hardware = select_device_config("fp32", "cuda")
        (result,) = train_stages(store.path, tmp_path / str(is_compiled), [0], config, hardware=hardware)
        curves.append([record["losses"]["loss"] for record in result.curve])
    assert curves[1] == pytest.approx(curves[0], rel=0.02)
