import cv2
import numpy as np
import pytest
import torch

from longflow.flowtrain.network.recovery import recover_missed_motion
from support.synthetic import make_texture

HEIGHT, WIDTH, MARGIN = 96, 160, 16


def make_pan(seed, shift):
    """Return two uint8 images whose content moves by the integer `shift`, and that flow (H, W, 2)."""
    texture = make_texture(np.random.default_rng(seed), HEIGHT + 2 * MARGIN, WIDTH + 2 * MARGIN)
    first, second = (
        texture[MARGIN - y : MARGIN - y + HEIGHT, MARGIN - x : MARGIN - x + WIDTH].copy()
        for x, y in ((0, 0), shift)
    )
    return first, second, np.full((HEIGHT, WIDTH, 2), shift, np.float32)


def recover_flow(first, second, flow, noise=0):
    rng = np.random.default_rng(0)
    images = (np.clip(image + rng.normal(0, noise, image.shape), 0, 255) / 255 for image in (first, second))
    tensors = (torch.tensor(array, dtype=torch.float32).permute(2, 0, 1)[None] for array in (flow, *images))
    return recover_missed_motion(*tensors)[0].permute(1, 2, 0).numpy()


def draw_shape(images, draw, color, shift):
    """Paint `draw(mask, offset)` on both images, moved by `shift` in the second. Return the first mask."""
    masks = [draw(np.zeros((HEIGHT, WIDTH), np.uint8), offset) > 0 for offset in (np.zeros(2, int), shift)]
    for image, mask in zip(images, masks, strict=True):
        image[mask] = color
    return masks[0]


def compute_error(flow, expected):
    return np.linalg.norm(flow - expected, axis=-1).mean()


@pytest.mark.parametrize("seed", range(6))
def test_small_fast_objects_are_matched(seed):
    rng = np.random.default_rng(seed)
    *images, flow = make_pan(seed, rng.integers(-6, 7, 2))
    objects = []
    for center, color in (np.array([30, 25]), (255, 230, 0)), (np.array([40, 70]), (0, 0, 255)):
        radius, shift = int(rng.integers(3, 9)), rng.integers((30, -8), (90, 8))
        mask = draw_shape(
            images,
            lambda mask, offset, c=center, r=radius: cv2.circle(mask, c + offset, r, 1, -1),
            color,
            shift,
        )
        objects.append((mask, shift))
    result = recover_flow(images[0], images[1] * (1 - 0.05 * seed), flow, noise=seed / 2)
    assert max(compute_error(result[mask], shift) for mask, shift in objects) < 2
    assert compute_error(result[~(objects[0][0] | objects[1][0])], flow[0, 0]) < 0.05


@pytest.mark.parametrize(("thickness", "shift"), [(1, 6), (1, -15), (2, 9)])
def test_thin_line_is_matched(thickness, shift):
    *images, flow = make_pan(0, (0, 0))
    mask = draw_shape(
        images,
        lambda mask, offset: cv2.line(mask, (80 + offset[0], 0), (80 + offset[0], HEIGHT), 1, thickness),
        0,
        (shift, 0),
    )
    result = recover_flow(*images, flow)
    assert compute_error(result[mask], (shift, 0)) < 2
    assert compute_error(result[~mask], 0) < 0.05


def test_static_text_has_zero_flow():
    *images, flow = make_pan(0, (11, 3))
    mask = draw_shape(images, lambda mask, _: cv2.putText(mask, "Subtitle", (20, 70), 0, 0.8, 1, 2), 255, 0)
    result = recover_flow(*images, flow, noise=1)
    assert compute_error(result[mask], 0) < 0.5
    assert compute_error(result[~mask], (11, 3)) < 0.05


@pytest.mark.parametrize("shift", [(8, 0), (-5, 9)])
@pytest.mark.parametrize(("bar_height", "bar_width"), [(12, 0), (0, 20), (9, 15)])
def test_bars_have_zero_flow(shift, bar_height, bar_width):
    *images, flow = make_pan(0, shift)
    is_bar = np.ones((HEIGHT, WIDTH), bool)
    is_bar[bar_height : HEIGHT - bar_height, bar_width : WIDTH - bar_width] = False
    for image in images:
        image[is_bar] = 16
    result = recover_flow(*images, flow, noise=2)
    assert not result[is_bar].any()
    assert compute_error(result[~is_bar], shift) < 0.05


def test_clear_sky_is_not_a_bar():
    *images, flow = make_pan(0, (8, 0))
    y, x = np.mgrid[:HEIGHT, :WIDTH]
    for image, offset in zip(images, (0, 8), strict=True):
        image[y < 30 + 20 * np.sin((x - offset) / 15)] = 120, 160, 250
    np.testing.assert_array_equal(recover_flow(*images, flow), flow)


@pytest.mark.parametrize("gain", [1, 0.6])
def test_occlusion_and_fade_keep_correct_flow(gain):
    first, second, flow = make_pan(0, (-3, 2))
    first[20:70, 30:80] = second[20:70, 50:100] = make_texture(np.random.default_rng(1), 50, 50)
    flow[20:70, 30:80] = 20, 0
    assert compute_error(recover_flow(first, second * gain, flow, noise=1), flow) < 0.01


@pytest.mark.parametrize("size", [(1, 1), (2, 40), (13, 14), (45, 70)])
def test_batch_equals_single_pairs(size):
    generator = torch.Generator().manual_seed(0)
    source = torch.rand(2, 3, *size, generator=generator)
    inputs = torch.randn(2, 2, *size, generator=generator) * 4, source, source.roll(5, dims=3)
    expected = recover_missed_motion(*(tensor[1:] for tensor in inputs))
    torch.testing.assert_close(recover_missed_motion(*inputs)[1:], expected)
