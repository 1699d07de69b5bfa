from pathlib import Path

import pytest

from longflow.render.protocol import (
    OpenSceneRequest,
    RenderFrameRequest,
    RenderSettings,
    ResourceAllocation,
    decode_request,
    encode_request,
)

REQUESTS = [
    OpenSceneRequest(RenderSettings("scène\n1.blend", "draft", seed=0, eyes=1), "scratch"),
    OpenSceneRequest(
        RenderSettings("bundle", "standard", 7, 2, size=(64, 48), first_frame=-3, frames=5, baseline=0.1),
        "scratch",
        ResourceAllocation(threads=4, rank=1, peers=2),
        root="copies",
    ),
    RenderFrameRequest(3, is_consecutive=True),
]


@pytest.mark.parametrize("original_request", REQUESTS)
def test_request_round_trips_through_one_ascii_line(original_request):
    (line,) = encode_request(original_request, Path("response.json")).decode("ascii").splitlines()
    assert decode_request(line) == (original_request, Path("response.json"))


def test_unknown_request_type_is_rejected():
    with pytest.raises(ValueError, match="'bake'; expected 'open_scene' or 'render_frame'"):
        decode_request('{"type": "bake", "response_path": "response.json"}')
