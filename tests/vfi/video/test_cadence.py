"""Repeated frames and 3:2 pulldown."""

import logging
from fractions import Fraction

import cv2
import numpy as np
import pytest
from av.codec.context import Flags

from longflow.vfi.repeat_detection import RepeatDetector
from longflow.video import read_video
from support.video import interpolate_file, make_pan_frames, write_clip

pytestmark = pytest.mark.usefixtures("segmented_job")
VIDEO_RATE, FILM_RATE = Fraction(30000, 1001), Fraction(24000, 1001)
SIZE = 64, 96


def find_repeats(images, **settings):
    detector = RepeatDetector(**settings)
    decisions = [decision for image in images for decision in detector.add_frame(image)] + detector.flush()
    return np.flatnonzero(decisions).tolist()


def add_grain_and_compress(images):
    rng = np.random.default_rng(0)
    noisy = [(image + rng.normal(0, 4, image.shape)).clip(0, 255).astype(np.uint8) for image in images]
    with read_video(write_clip("noisy.mp4", noisy, qmin=24)) as video:
        return [frame.pixels for frame in video.frames]


def shift_image(image, offset):
    return cv2.warpAffine(
        image, np.float32([[1, 0, offset], [0, 1, 0]]), SIZE[::-1], borderMode=cv2.BORDER_REFLECT
    )


def write_fields(images, field_indices, **settings):
    is_bottom = np.arange(SIZE[0])[:, None, None] % 2
    frames = [
        np.where(is_bottom, images[bottom], images[top]) for top, bottom in field_indices.reshape(-1, 2)
    ]
    return write_clip("in.mkv", frames, VIDEO_RATE, **settings)


def test_repeats_are_found_under_grain_and_compression():
    frames = make_pan_frames(4, step=6, size=SIZE)
    images = add_grain_and_compress([frames[index] for index in (0, 0, 1, 1, 1, 2, 3, 3)])
    assert find_repeats(images) == [1, 3, 4, 7]
    assert 1 not in find_repeats(images, threshold=0)


@pytest.mark.parametrize("offsets", [np.arange(8) * 0.06, [0, 5, 5.2, 10, 10.2, 15]])
def test_slow_motion_is_not_repeated_frames(offsets):
    (image,) = make_pan_frames(1, size=SIZE)
    assert find_repeats([shift_image(image, offset) for offset in offsets]) == []


def test_small_moving_object_is_not_a_repeat():
    images = [image.copy() for image in make_pan_frames(2, step=8, size=SIZE) for _ in range(2)]
    images[1][30:35, 40:45] = 255 * (images[1][30:35, 40:45] < 128)
    assert find_repeats(images) == [3]


@pytest.mark.parametrize(
    ("lefts", "expected"),
    [([0, 0, 1, 1, 2, 2, 3], [1, 3, 5]), (range(6), []), ([0] * 6, []), ([0, 0, 0, 0, 0, 1, 2], [])],
)
def test_object_on_twos_over_a_smooth_pan_is_a_repeat(lefts, expected):
    images = make_pan_frames(len(lefts), size=SIZE)
    for image, left in zip(images, lefts, strict=True):
        image[16:48, 12 * left : 12 * left + 32] = 255, 0, 0
    assert find_repeats(images) == expected


def test_counts_are_logged_and_thresholds_apply(caplog):
    caplog.set_level(logging.INFO)
    first, second = make_pan_frames(2, step=4)
    source = write_clip("in.mkv", [first, first, second, *make_pan_frames(1, seed=1)], codec="ffv1")
    interpolate_file(source, "a.mp4", factor=1, replace_repeats=True)
    assert caplog.messages[-1] == "Cuts: 1 (held). Repeated frames: 1 (1 replaced)."
    interpolate_file(source, "b.mp4", factor=1, cut_threshold=1)
    assert caplog.messages[-1] == "Cuts: 0 (held). Repeated frames: 1 (kept)."


@pytest.mark.parametrize("settings", [{}, {"flags": Flags.interlaced_dct | Flags.global_header}])
def test_pulldown_is_detected_and_removed(settings):
    film = make_pan_frames(16, step=4, size=SIZE)
    source = write_fields(film, np.repeat(np.arange(16), [2, 3] * 8), **settings)
    with read_video(source, remove_pulldown=None) as video:
        frames = list(video.frames)
        assert (video.rate, video.frame_count) == (FILM_RATE, 16)
        assert np.array_equal(next(video.seek(13 / FILM_RATE)).pixels, frames[13].pixels)
    errors = [[np.abs(frame.pixels.astype(int) - image).mean() for image in film] for frame in frames]
    assert np.argmin(errors, axis=1).tolist() == list(range(16))


@pytest.mark.parametrize("field_counts", [[1] * 24, [2] * 12, [2, 2, 2, 4] * 3, [24]])
def test_interlaced_progressive_and_static_video_keep_their_rate(field_counts):
    images = make_pan_frames(len(field_counts), size=SIZE)
    source = write_fields(images, np.repeat(np.arange(len(images)), field_counts))
    with read_video(source, remove_pulldown=None) as video:
        assert video.rate == VIDEO_RATE


def test_soft_pulldown_is_read_at_the_film_rate():
    source = write_clip("in.mkv", make_pan_frames(6), 2 * VIDEO_RATE, ticks=[0, 3, 5, 8, 10, 13])
    with read_video(source) as video:
        assert [frame.seconds for frame in video.frames] == [index / FILM_RATE for index in range(6)]
