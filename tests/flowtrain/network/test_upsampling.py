import torch
from torch.nn import functional

from longflow.flowtrain.network import upsampling
from support.flow import build_tiny_network


def test_chunked_convex_upsampling_matches_formula(monkeypatch):
    monkeypatch.setattr(upsampling, "LOGITS_PER_CHUNK", 5 * 9 * 256)
    upsampler, hidden, flow = (
        build_tiny_network().upsampler,
        torch.randn(2, 32, 3, 4),
        torch.randn(2, 2, 3, 4),
    )
    mask = (upsampler.logits(upsampler.head(hidden).relu()) / 4).view(2, 1, 9, 256, 3, 4).softmax(dim=2)
    neighbors = functional.unfold(16 * flow, 3, padding=1).view(2, 2, 9, 1, 3, 4)
    expected = functional.pixel_shuffle((mask * neighbors).sum(dim=2).flatten(1, 2), 16)
    torch.testing.assert_close(upsampler(hidden, flow), expected)
