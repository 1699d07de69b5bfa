import numpy as np
import torch

from longflow.flowtrain.network.boundaries import sharpen_boundaries
from longflow.flowtrain.network.photometric import compute_length, resize_flow, resize_images
from support.synthetic import make_texture


def make_image(seed):
    return torch.from_numpy(make_texture(np.random.default_rng(seed), 192, 320)).permute(2, 0, 1)[None] / 255


def test_upsampled_boundary_becomes_sharp():
    source, patch = make_image(0) / 2, 0.5 + make_image(1)[..., :38, :42] / 2
    target, true_flow = source.clone(), torch.zeros(1, 2, 192, 320)
    source[..., 41:79, 61:103] = target[..., 41:79, 73:115] = patch
    true_flow[:, 0, 41:79, 61:103] = 12
    blurred_flow = resize_flow(resize_images(true_flow, (48, 80)) / 4, (192, 320))
    flows = blurred_flow, sharpen_boundaries(blurred_flow, source, target, step=3)
    count_before, count_after = ((compute_length(flow - true_flow) > 1).sum() for flow in flows)
    assert count_after < 0.2 * count_before


def test_smooth_flow_is_unchanged():
    flow = torch.linspace(0, 20, 320).expand(1, 2, 192, 320)
    assert torch.equal(sharpen_boundaries(flow, make_image(0), make_image(1), step=3), flow)
