"""Samples survive the conversion to the network's RGB and back, on any device."""

from dataclasses import replace

import av
import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from longflow.errors import LongflowError
from longflow.ops import tensor_conversion
from longflow.ops.tensor_conversion import batch_to_array
from longflow.vfi.cut_detection import make_thumbnail
from longflow.vfi.video import color_conversion, interpolate_frames
from longflow.vfi.video.frame_conversion import FrameConverter
from longflow.vfi.video.sample_interpolator import SampleInterpolator
from longflow.video.frame_format import FrameFormat
from support.video import make_cross_fade_interpolator, make_pan_frames, make_random_samples

CPU = torch.device("cpu")
OPAQUE_FORMATS = ["yuv420p", "yuv411p", "yuv440p", "yuv422p10le", "yuv444p12le", "gray", "rgb24"]
OTHER_FORMATS = ["yuva420p", "rgba64le", "gbrpf16le", "gbrapf32le"]


@pytest.fixture(autouse=True)
def small_strips(monkeypatch):
    monkeypatch.setattr(tensor_conversion, "CPU_STRIP_PIXELS", 500)


class OperationRecorder(TorchDispatchMode):
    """Records the types of the host tensors that PyTorch reads on this thread."""

    def __init__(self):
        super().__init__()
        self.host_dtypes = set()

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.host_dtypes |= {value.dtype for value in args if torch.is_tensor(value) and value.is_cpu}
        return function(*args, **kwargs or {})


def make_converter(pixel_format, size=(33, 47), device=CPU, **tags):
    frame_format = FrameFormat.from_av_frame(av.VideoFrame(*size[::-1], pixel_format))
    return FrameConverter(replace(frame_format, **tags), device)


@pytest.mark.parametrize("pixel_format", [*OPAQUE_FORMATS, "yuv420p16le", "gray16le", "rgb48le"])
@pytest.mark.parametrize("size", [(1, 1), (33, 47)])
def test_round_trip_changes_no_sample(pixel_format, size):
    converter = make_converter(pixel_format, size, matrix=9)
    samples = make_random_samples(converter, seed=0)
    restored = converter.download_frame(torch.cat(converter.upload_frame(samples), dim=1))
    for actual, expected in zip(converter.unpack_frame(converter.pack_frame(restored)), samples, strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("pixel_format", OPAQUE_FORMATS)
@pytest.mark.parametrize("color_range", [1, 2])
def test_cross_fade_equals_the_rounded_mean_of_the_samples_even_outside_the_gamut(pixel_format, color_range):
    converter = make_converter(pixel_format, range=color_range)
    network = make_cross_fade_interpolator()  # bypassed, since even a warp by zero flow is inexact
    network.synthesize_tensors = lambda *inputs: iter(
        [inputs[0].image.lerp(inputs[1].image, 0.5).clamp(0, 1)]
    )
    interpolator = SampleInterpolator(network, converter)
    first, second = (make_random_samples(converter, seed) for seed in (0, 1))
    (result,) = interpolator.synthesize_samples(*map(interpolator.encode_samples, (first, second)), [0.5])
    for actual, *planes in zip(result, first, second, strict=True):
        np.testing.assert_array_equal(actual, np.rint(np.mean(planes, axis=0)))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv411p", "gray10le", "rgb24"])
def test_thumbnail_matches_that_of_the_converted_image_and_runs_no_torch_operation(pixel_format):
    converter = make_converter(pixel_format, (35, 801))
    rgb_frame = av.VideoFrame.from_ndarray(make_pan_frames(1, size=(35, 801))[0] // 2 + 64, "rgb24")
    with OperationRecorder() as recorder:
        samples = converter.unpack_frame(rgb_frame.reformat(format=pixel_format))
        thumbnail = converter.make_thumbnail(samples)
    assert not recorder.host_dtypes
    expected = make_thumbnail(batch_to_array(converter.upload_frame(samples)[0]))
    np.testing.assert_allclose(thumbnail, expected, atol=1e-5)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuv422p10le", "rgb24", *OTHER_FORMATS])
def test_only_stored_samples_cross_the_bus(pixel_format, monkeypatch):
    converter = make_converter(pixel_format, device=torch.device("meta"))
    samples = make_random_samples(converter, seed=0)
    monkeypatch.setattr(color_conversion, "download_samples", lambda tensor: tensor)
    with OperationRecorder() as recorder:
        results = converter.download_frame(torch.cat(converter.upload_frame(samples), dim=1))
    expected = [torch.from_numpy(plane) for plane in samples]
    assert recorder.host_dtypes == {expected[0].dtype}
    assert [(result.is_meta, result.shape, result.dtype) for result in results] == [
        (True, plane.shape, plane.dtype) for plane in expected
    ]


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_interpolate_frames_rounds_to_the_requested_type(dtype):
    first, second = make_pan_frames(2)
    frames = [
        image for _, image in interpolate_frames(make_cross_fade_interpolator(), [first, second], dtype=dtype)
    ]
    scale = np.iinfo(dtype).max / 255
    assert {frame.dtype for frame in frames} == {np.dtype(dtype)}
    assert np.array_equal(frames[0], scale * first.astype(float))
    assert np.abs(frames[1] - scale * np.mean([first, second], axis=0)).max() <= 0.5
    with pytest.raises(LongflowError, match="dtype is int32"):
        next(interpolate_frames(make_cross_fade_interpolator(), [first, second], dtype=np.int32))
