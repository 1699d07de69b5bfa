import numpy as np
import pytest
import torch

from longflow.config import to_dict
from longflow.images import write_image
from longflow.io.weights import save_weights
from longflow.training_record import TrainingRecord
from support.synthetic import make_sliding_store, make_texture
from support.vfi import make_untrained_prior


@pytest.fixture(autouse=True)
def seed_torch():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def sliding_store(tmp_path_factory):
    """A store with two training clips and one test clip."""
    return make_sliding_store(tmp_path_factory.mktemp("vfi") / "data", clip_count=3, size=(96, 80))


@pytest.fixture(scope="session")
def prior_path(tmp_path_factory):
    """The weights file of `make_untrained_prior()`."""
    path, prior = tmp_path_factory.mktemp("vfi") / "flow.safetensors", make_untrained_prior()
    save_weights(path, prior, "flow", to_dict(prior.config), TrainingRecord().to_notes())
    return path


@pytest.fixture
def make_vimeo_dataset(tmp_path):
    """A factory for a Vimeo90K directory of two sequences that move right by one pixel per frame."""

    def make_dataset(prefix, frame_count):
        root = tmp_path / f"vimeo_{prefix}"
        for sequence_index, split in enumerate(["train", "test"]):
            name = f"00001/000{sequence_index}"
            scene = make_texture(np.random.default_rng(sequence_index), 64, 80)
            for index in range(frame_count):
                write_image(root / "sequences" / name / f"im{index + 1}.png", np.roll(scene, index, axis=1))
            (root / f"{prefix}_{split}list.txt").write_bytes(f"\ufeff{name}\r\n\r\n".encode())
        return root

    return make_dataset
