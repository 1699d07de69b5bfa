import pytest

from support.flow import build_tiny_network, save_network
from support.synthetic import make_sliding_store


@pytest.fixture(scope="session")
def flow_weights(tmp_path_factory):
    """The weights file of an untrained tiny network."""
    return save_network(build_tiny_network(), tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@pytest.fixture(scope="session")
def sliding_store(tmp_path_factory):
    """A read-only store with two training clips and one test clip, of 7 frames at 96x64."""
    return make_sliding_store(tmp_path_factory.mktemp("sliding"), clip_count=3)
