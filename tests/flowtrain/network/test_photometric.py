import cv2
import numpy as np
import pytest
import torch

from longflow.flowtrain.network.photometric import fuse_flows, refine_lucas_kanade, resize_flow
from support.synthetic import make_texture


def make_gray_pair(seed, shift, size=(96, 128)):
    """Return two gray images. The second is the first, darkened and translated by `shift`."""
    height, width = size
    texture = make_texture(np.random.default_rng(seed), height + 80, width + 80)
    source = texture.mean(axis=2, dtype=np.float32) / 255
    target = cv2.warpAffine(source, np.float32([[1, 0, shift[0]], [0, 1, shift[1]]]), source.shape[::-1])
    return [torch.tensor(image[40:-40, 40:-40])[None, None] for image in (source, 0.7 * target + 0.05)]


def make_constant_flow(shift, size=(96, 128)):
    return torch.tensor(shift, dtype=torch.float32).view(1, 2, 1, 1).repeat(1, 1, *size)


@pytest.mark.parametrize("seed", range(4))
def test_lucas_kanade_reduces_subpixel_error(seed):
    rng = np.random.default_rng(seed)
    shift, angle = rng.uniform(-9, 9, 2), rng.uniform(0, 2 * np.pi)
    initial_flow = make_constant_flow(shift + 0.6 * np.array([np.cos(angle), np.sin(angle)]))
    flow = refine_lucas_kanade(initial_flow, *make_gray_pair(seed, shift), steps=2)
    assert (flow - make_constant_flow(shift)).norm(dim=1)[:, 12:-12, 12:-12].mean() < 0.1


def test_lucas_kanade_preserves_textureless_and_out_of_frame_flow():
    textureless, flow = torch.full((1, 1, 96, 128), 0.5), make_constant_flow((2.3, -1))
    torch.testing.assert_close(
        refine_lucas_kanade(flow, textureless, textureless, 2), flow, atol=1e-3, rtol=0
    )
    out_of_frame_flow = make_constant_flow((200, 0))
    assert torch.equal(
        refine_lucas_kanade(out_of_frame_flow, *make_gray_pair(0, (0, 0)), 2), out_of_frame_flow
    )


@pytest.mark.parametrize(
    ("fine_shift", "coarse_shift", "expected_shift"),
    [
        pytest.param((8, 0), (-20, 12), (8, 0), id="coarse-incorrect"),
        pytest.param((-20, 12), (8, 0), (8, 0), id="fine-incorrect"),
        pytest.param((8, 0), (9, 0), (8, 0), id="both-agree"),
        pytest.param((300, 0), (0, 300), (0, 300), id="both-out-of-frame"),
    ],
)
def test_fusion_selects_flow_with_lower_photometric_error(fine_shift, coarse_shift, expected_shift):
    size = 192, 256
    coarse_flow = resize_flow(make_constant_flow(coarse_shift, size), (96, 128))
    flow = fuse_flows(make_constant_flow(fine_shift, size), coarse_flow, *make_gray_pair(1, (8, 0), size))
    error = (flow - make_constant_flow(expected_shift, size)).norm(dim=1).median()
    assert error < 0.02 * np.linalg.norm(np.subtract(fine_shift, coarse_shift))


@pytest.mark.parametrize("size", [(1, 1), (2, 7), (13, 5)])
def test_fusion_and_refinement_support_tiny_images(size):
    images, flow = make_gray_pair(2, (0, 0), size), make_constant_flow((0, 0), size)
    refined_flow = refine_lucas_kanade(fuse_flows(flow, flow, *images), *images, steps=1)
    torch.testing.assert_close(refined_flow, flow, atol=0.3, rtol=0)
