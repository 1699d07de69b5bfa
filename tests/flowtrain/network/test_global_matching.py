import torch

from longflow.flowtrain.network.global_matching import estimate_initial_flow, project_previous_flow


def test_previous_flow_is_splatted_to_its_endpoints():
    previous_flow = torch.zeros(1, 2, 16, 64)
    previous_flow[:, 0, :, :16] = 32
    assert project_previous_flow(previous_flow, torch.zeros(1, 1, 1, 4))[0, 0, 0].tolist() == [2, 0, 1, 0]


def test_initial_flow_finds_distant_match():
    probabilities = torch.eye(6 * 40).view(1, -1, 6, 40).roll((1, 25), dims=(2, 3)) + 1e-6
    flow = estimate_initial_flow(probabilities)[0, :, :3, :11].flatten(1)
    torch.testing.assert_close(flow, torch.tensor([[25.0], [1]]).expand_as(flow), atol=0.01, rtol=0)
