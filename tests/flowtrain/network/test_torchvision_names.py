import numpy as np
import pytest
import torch

from longflow.flowtrain.network import RAFT, RAFT_SMALL, load_network
from support.official import PARITY_DIRECTORY, build_seeded_checkpoint, read_parity_images


@pytest.mark.parametrize(("name", "config"), [("torchvision-large", RAFT), ("torchvision-small", RAFT_SMALL)])
def test_checkpoint_reproduces_the_flow_of_torchvision(tmp_path, name, config):
    torch.save(build_seeded_checkpoint(name), path := tmp_path / "torchvision.pth")
    network = load_network(path)
    with torch.no_grad():
        flow = network(*read_parity_images(), iterations=4)
    assert network.config == config
    expected = np.load(PARITY_DIRECTORY / f"{name}.npy")  # every fourth row and column
    np.testing.assert_allclose(flow[0, :, ::4, ::4].permute(1, 2, 0), expected, atol=1e-3, rtol=0)
