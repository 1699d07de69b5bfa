import numpy as np
import pytest
import torch

from longflow.flowtrain.network.confidence import estimate_confidence
from support.synthetic import make_texture


@pytest.mark.parametrize("fault", ["inconsistent", "missed object"])
def test_confidence_is_low_only_where_flow_is_incorrect(fault):
    source = torch.from_numpy(make_texture(np.random.default_rng(0), 96, 256)).permute(2, 0, 1)[None] / 255
    flow = torch.zeros(1, 2, 96, 256)
    backward_flow, target = flow.clone(), source.clone()
    if fault == "inconsistent":
        flow[:, 0, 20:70, 20:70] = 9
    else:  # both directions agree, so that only the images reveal the error
        source[:, :, 20:70, 20:70] = 0
    confidence = estimate_confidence(flow, backward_flow, source, target)[0, 0]
    assert confidence[25:65, 25:65].max() < confidence[:, 150:].min()
    assert confidence[:, 150:].min() > 0.9
