import numpy as np
import pytest
import torch

from longflow.errors import LongflowError
from longflow.flowtrain.network import GMA, RAFT, RAFT_SMALL, load_network
from support.official import PARITY_DIRECTORY, build_seeded_checkpoint, read_parity_images
from support.synthetic import require_real_data


@pytest.fixture(scope="module")
def raft_checkpoint():
    return build_seeded_checkpoint("raft")


@pytest.mark.parametrize(("name", "config"), [("raft", RAFT), ("gma", GMA), ("raft-small", RAFT_SMALL)])
def test_official_checkpoint_is_detected_and_reproduces_reference_flow(tmp_path, name, config):
    if name == "raft-small":
        path = require_real_data("weights/raft-small.pth")
    else:
        torch.save(build_seeded_checkpoint(name), path := tmp_path / "official.pth")
    network = load_network(path)
    with torch.no_grad():
        flow = network(*read_parity_images(), iterations=4)
    assert network.config == config
    expected = np.load(PARITY_DIRECTORY / f"{name}.npy")
    np.testing.assert_allclose(flow[0].permute(1, 2, 0), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"module.fnet.conv2.bias": None}, r"missing tensor fnet\.conv2\.bias"),
        ({"module.uncertainty.weight": torch.ones(1)}, r"unexpected tensor uncertainty\.weight"),
        ({"module.fnet.conv2.bias": torch.ones(7)}, r"feature_encoder\.head\.bias .*\(7,\)"),
        ({"module.update_block.encoder.convc1.weight": torch.ones(7)}, "tensor shapes differ"),
    ],
)
def test_unknown_architecture_is_rejected(raft_checkpoint, tmp_path, overrides, message):
    tensors = {name: tensor for name, tensor in (raft_checkpoint | overrides).items() if tensor is not None}
    torch.save(tensors, tmp_path / "unknown.pth")
    with pytest.raises(LongflowError, match=message):
        load_network(tmp_path / "unknown.pth")
