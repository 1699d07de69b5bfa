from fractions import Fraction
from itertools import count, islice, pairwise

import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.runtime.devices import select_device_config
from longflow.runtime.prefetch import write_async
from longflow.vfi.cut_detection import Transition, classify_transitions
from longflow.vfi.interpolator import Interpolator
from longflow.vfi.video import Timing, interpolate_frames, interpolate_video
from longflow.vfi.video.timing import InputFrame, plan_intervals, skip_frames
from support.video import (
    make_cross_fade_interpolator,
    make_cross_fade_model,
    make_gray_frames,
    make_pan_frames,
)


def find_transitions(images, expected_transition):
    return [
        index
        for index, (_, transition) in enumerate(classify_transitions(images, lambda image: image))
        if transition is expected_transition and index
    ]


def interpolate_images(images, **timing):
    return [
        image * 255
        for _, image in interpolate_frames(make_cross_fade_interpolator(), images, Timing(**timing))
    ]


@pytest.mark.parametrize("seed", range(4))
def test_cuts_are_detected_when_consecutive_letterboxed_or_dark(seed):
    images = make_pan_frames(4, seed) + make_pan_frames(1, seed + 10) + make_pan_frames(4, seed + 20, step=12)
    assert find_transitions(images, Transition.CUT) == [4, 5]
    assert find_transitions(
        [np.pad(image, [(12, 12), (0, 0), (0, 0)]) for image in images], Transition.CUT
    ) == [4, 5]
    assert find_transitions([image // 4 for image in images], Transition.CUT) == [4, 5]


@pytest.mark.parametrize("step", [1, 10, 30, 50])
def test_pans_are_not_cuts(step):
    images = make_pan_frames(5, step=step, size=(72, 128))
    assert find_transitions(images[:1] * 2 + images, Transition.CUT) == []


def test_fades_and_small_objects_are_not_cuts_but_color_jumps_are():
    fade = [
        (image * gain).astype(np.uint8)
        for image, gain in zip(make_pan_frames(9), np.linspace(1, 0.2, 9), strict=True)
    ]
    assert find_transitions(fade, Transition.CUT) == []
    ball = make_gray_frames([90] * 4)
    for index, image in enumerate(ball):
        image[10:14, 12 * index : 12 * index + 4] = 255
    assert find_transitions(ball, Transition.MOTION) == [1, 2, 3]
    assert find_transitions(make_gray_frames([20, 30, 40, 220]), Transition.CUT) == [3]


def test_repeats_are_detected_under_noise():
    rng = np.random.default_rng(0)
    images = [make_pan_frames(3, size=(540, 960))[index] for index in (0, 0, 1, 2, 2)]
    noisy = [(image + rng.normal(0, 1, image.shape)).clip(0, 255).astype(np.uint8) for image in images]
    assert find_transitions(noisy, Transition.REPEAT) == [1, 4]


@pytest.mark.parametrize("seed", range(20))
def test_timestamps_cover_input_and_resume_at_any_frame(seed):
    rng = np.random.default_rng(seed)
    boundaries = [Fraction(int(tick), 30) for tick in np.cumsum([0, *rng.integers(1, 4, 12)])]
    images = make_gray_frames(np.cumsum(rng.choice([0, 0, 8, 90], 12)) % 256)
    input_frames = [
        InputFrame(a, b - a, image, None) for (a, b), image in zip(pairwise(boundaries), images, strict=True)
    ]
    rate = {"fps": Fraction(int(rng.integers(5000, 90000)), 1001)} if seed % 2 else {"factor": 2 + seed % 3}
    timing = Timing(**rate, replace_repeats=seed % 4 < 2)
    intervals = list(plan_intervals(input_frames, timing))
    timestamps = [timestamp for interval in intervals for timestamp in interval.timestamps]
    assert timestamps[0].seconds == 0
    assert all(a.seconds + a.duration == b.seconds for a, b in pairwise(timestamps))
    assert abs(timestamps[-1].seconds + timestamps[-1].duration - boundaries[-1]) <= (
        0.5 / timing.fps if seed % 2 else 0
    )
    for first, second, interval_timestamps in intervals:
        for timestamp in (timestamp for timestamp in interval_timestamps if timestamp.t):
            assert first.seconds + timestamp.t * (second.seconds - first.seconds) == pytest.approx(
                timestamp.seconds
            )
    completed_count = int(rng.integers(len(timestamps)))
    assert [
        timestamp for interval in skip_frames(intervals, completed_count) for timestamp in interval.timestamps
    ] == timestamps[completed_count:]


def test_cut_holds_last_frame_of_shot():
    images = make_pan_frames(3) + make_pan_frames(3, seed=1)
    assert np.abs(interpolate_images(images)[5] - images[2]).max() < 1e-3
    assert np.abs(interpolate_images(images, hold_cuts=False)[5] - np.mean(images[2:4], axis=0)).max() < 0.1


def test_replace_repeats_keeps_static_shots():
    images = make_gray_frames([10, 10, 30, 30, 30, 60, 60, 60, 60, 60, 60, 70])
    replaced = [round(frame.mean()) for frame in interpolate_images(images, factor=1, replace_repeats=True)]
    assert replaced == [10, 20, 30, 40, 50, 60, 60, 60, 60, 60, 60, 70]
    assert [round(frame.mean()) for frame in interpolate_images(images[:3])] == [10, 10, 10, 20, 30, 30]


def test_stream_is_read_lazily_and_may_reuse_its_buffer():
    read_counter = count()

    def iter_endless_frames():
        buffer = np.zeros((8, 8), np.uint8)
        while True:
            buffer[:] = 10 * next(read_counter)
            yield buffer

    outputs = list(
        islice(
            interpolate_frames(
                make_cross_fade_interpolator(), iter_endless_frames(), Timing(fps=60), rate=24
            ),
            6,
        )
    )
    assert [seconds for seconds, _ in outputs] == [Fraction(index, 60) for index in range(6)]
    assert [round(image.mean() * 255) for _, image in outputs] == [0, 4, 8, 12, 16, 20]
    assert next(read_counter) <= 5


def test_each_frame_and_pair_is_encoded_once(monkeypatch):
    model, calls = make_cross_fade_model(), []
    for name in "encode_frame", "encode_pair":
        method = getattr(model, name)
        monkeypatch.setattr(
            model, name, lambda *arguments, name=name, method=method: calls.append(name) or method(*arguments)
        )
    interpolator = Interpolator(model, hardware=select_device_config("fp32", "cpu"))
    assert len(list(interpolate_frames(interpolator, make_pan_frames(5), Timing(factor=4)))) == 20
    assert (calls.count("encode_frame"), calls.count("encode_pair")) == (5, 4)


def test_write_async_stops_after_failure():
    written = []
    with pytest.raises(ZeroDivisionError), write_async(lambda index: written.append(6 // index)) as submit:
        for index in 1, 0, 2, 3:
            submit(index)
    assert written == [6]


def test_float_rates_and_mixed_sizes_are_rejected():
    with pytest.raises(LongflowError, match="Fraction"):
        Timing(fps=29.97)
    with pytest.raises(LongflowError, match="input_fps is"):
        interpolate_video(make_cross_fade_interpolator(), "frames", "out.mp4", input_fps=29.97)
    with pytest.raises(LongflowError, match="rate is 0"):
        next(interpolate_frames(make_cross_fade_interpolator(), make_pan_frames(2), rate=0))
    with pytest.raises(LongflowError, match=r"images\[2\] has shape"):
        interpolate_images(make_pan_frames(2) + make_pan_frames(1, size=(20, 20)))
