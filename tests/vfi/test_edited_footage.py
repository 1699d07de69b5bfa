"""The packaged weights on what editing adds to footage, and on small fast objects."""

import cv2
import numpy as np
import pytest

from longflow.vfi.interpolator import Interpolator
from support.synthetic import make_texture

HEIGHT, WIDTH = 144, 256
SCENE = cv2.GaussianBlur(make_texture(np.random.default_rng(0), HEIGHT + 16, WIDTH + 32), (0, 0), 1)


def crop_scene(x, y=0):
    return SCENE[y : y + HEIGHT, x : x + WIDTH].copy()


def draw_subtitle(index):
    frame = crop_scene(9 * index)
    for color, thickness in ((0, 0, 0), 4), ((255, 255, 255), 1):
        cv2.putText(frame, "Turn left at the mill.", (40, 128), 0, 0.55, color, thickness, cv2.LINE_AA)
    return frame


def draw_bars(index):
    frame = crop_scene(5 * index, 4 * index)
    frame[:18] = frame[-18:] = 0
    return frame


def draw_ball(index):
    return cv2.circle(crop_scene(0), (50 + 18 * index, 60 + 5 * index), 6, (255, 230, 40), -1, cv2.LINE_AA)


@pytest.fixture(scope="module")
def interpolator():
    return Interpolator()


def interpolate_middle(interpolator, draw_frame):
    first, expected, second = (np.rint(draw_frame(index)).astype(np.uint8) for index in range(3))
    return np.rint(interpolator(first, second) * 255).astype(np.uint8), expected


@pytest.mark.parametrize(
    ("draw_frame", "min_psnr"),
    [
        pytest.param(lambda index: crop_scene(4 * index) * (1 - 0.2 * index), 40, id="fade"),
        pytest.param(lambda index: 255 - (255 - crop_scene(3 * index)) * (1 - 0.25 * index), 40, id="flash"),
        pytest.param(lambda index: crop_scene(0) * (1 - 0.1 * index), 50, id="dimming"),
        pytest.param(draw_subtitle, 30, id="subtitle"),  # neither input shows the gaps between its words
        pytest.param(draw_bars, 35, id="letterbox"),
        pytest.param(draw_ball, 35, id="ball"),
    ],
)
def test_middle_frame_is_restored(interpolator, draw_frame, min_psnr):
    assert cv2.PSNR(*interpolate_middle(interpolator, draw_frame)) >= min_psnr


def test_subtitle_text_is_unchanged(interpolator):
    frame, expected = interpolate_middle(interpolator, draw_subtitle)
    is_text = (draw_subtitle(0) == expected).all(axis=2) & (draw_subtitle(2) == expected).all(axis=2)
    assert is_text.sum() > 1000
    assert cv2.PSNR(frame[is_text], expected[is_text]) >= 40


def test_extra_channels_follow_a_small_fast_object(interpolator):
    masks = [(draw_ball(index) != crop_scene(0)).any(axis=2, keepdims=True) for index in range(3)]
    inputs = [interpolator.encode(draw_ball(index), masks[index]) for index in (0, 2)]
    (frame,) = interpolator.between(*inputs, [0.5])
    assert ((frame[..., 3:] > 0.5) != masks[1]).sum() < 0.3 * masks[1].sum()


def test_letterbox_bars_stay_black(interpolator):
    frame, _ = interpolate_middle(interpolator, draw_bars)
    assert not frame[:18].any() and not frame[-18:].any()


@pytest.mark.parametrize("noise_level", [0.4, 1.5, 5])
def test_static_noisy_footage_is_no_worse_than_averaging(interpolator, noise_level):
    rng = np.random.default_rng(0)
    first, expected, second = (
        np.rint(rng.normal(crop_scene(0), noise_level, (3, HEIGHT, WIDTH, 3))).clip(0, 255) / 255
    )
    error, averaging_error = (
        np.square(frame - expected).mean() for frame in (interpolator(first, second), (first + second) / 2)
    )
    assert error <= 1.01 * averaging_error
