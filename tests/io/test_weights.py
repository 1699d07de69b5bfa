import json
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file

from longflow.errors import LongflowError
from longflow.io.weights import (
    convert_weights_to_float16,
    load_tensors,
    read_weights,
    read_weights_notes,
    save_weights,
)


def test_channels_last_weights_round_trip_with_config_and_notes(tmp_path):
    saved, loaded = torch.nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last), torch.nn.Conv2d(3, 4, 3)
    save_weights(path := tmp_path / "weights", saved, "flow", {"width": 4}, {"epe": 1.5})
    weights = read_weights(path, "flow")
    load_tensors(loaded, weights.tensors, path)
    assert torch.equal(loaded.weight, saved.weight)
    assert (weights.config, weights.notes) == ({"width": 4}, {"epe": 1.5})
    assert read_weights_notes(path, "flow") == weights.notes
    with pytest.raises(LongflowError, match="holds flow weights"):
        read_weights(path, "interpolation")
    with pytest.raises(LongflowError, match=r"weight is \(4, 3, 3, 3\), not \(4, 3, 1, 1\)"):
        load_tensors(torch.nn.Conv2d(3, 4, 1), weights.tensors, path)


@pytest.mark.parametrize("is_zipped", [True, False])
def test_third_party_checkpoint_is_unwrapped(tmp_path, is_zipped):
    checkpoint = {"state_dict": {"module.a": torch.ones(2)}, "epoch": 3}
    torch.save(checkpoint, tmp_path / "weights.pth", _use_new_zipfile_serialization=is_zipped)
    weights = read_weights(tmp_path / "weights.pth", "flow")
    assert (list(weights.tensors), weights.config) == (["a"], None)


def test_reading_checkpoint_executes_no_pickled_code(tmp_path):
    class CreatesMarker:
        def __reduce__(self):
            return Path.touch, (tmp_path / "executed",)

    torch.save({"a": CreatesMarker()}, tmp_path / "weights.pth")
    with pytest.raises(LongflowError, match="not a weights file"):
        read_weights(tmp_path / "weights.pth", "flow")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("read", [read_weights, read_weights_notes])
def test_newer_and_truncated_files_are_rejected(tmp_path, read):
    path = tmp_path / "weights.safetensors"
    save_file({"a": torch.ones(9)}, path, {"longflow": json.dumps({"version": 2})})
    with pytest.raises(LongflowError, match="upgrade"):
        read(path, "flow")
    path.write_bytes(path.read_bytes()[:-4])
    with pytest.raises(LongflowError, match="is corrupt"):
        read(path, "flow")


def test_non_finite_weights_are_not_written(tmp_path):
    network = torch.nn.Linear(1, 1)
    network.bias.data[0] = torch.nan
    with pytest.raises(LongflowError, match="bias holds NaN"):
        save_weights(tmp_path / "weights", network, "flow", {}, {})
    assert list(tmp_path.iterdir()) == []


def test_float16_weights_keep_config_and_load_as_float32(tmp_path):
    saved, loaded = torch.nn.Linear(30, 20), torch.nn.Linear(30, 20)
    float32_path, float16_path = tmp_path / "float32", tmp_path / "float16"
    save_weights(float32_path, saved, "line", {"inputs": 30}, {"score": 1})
    convert_weights_to_float16(float32_path, float16_path)
    weights = read_weights(float16_path, "line")
    load_tensors(loaded, weights.tensors, float16_path)
    assert (weights.config, weights.notes) == ({"inputs": 30}, {"score": 1})
    assert float16_path.stat().st_size < 0.6 * float32_path.stat().st_size
    torch.testing.assert_close(loaded.weight, saved.weight, atol=1e-4, rtol=0)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("file_format", ["float32", "float16", "torch"])
def test_zeroed_bytes_are_detected(tmp_path, file_format, seed):
    torch.manual_seed(seed)
    network, path = torch.nn.Linear(200, 200, bias=False), tmp_path / "weights"
    if file_format == "torch":
        torch.save(network.state_dict(), path)
    else:
        save_weights(path, network, "flow", {}, {"scores": {1: (0.5, float("nan"))}})
    if file_format == "float16":
        convert_weights_to_float16(path, path)
    read_weights(path, "flow")
    content, start = bytearray(path.read_bytes()), torch.randint(2000, 70_000, ()).item()
    content[start : start + 4] = bytes(4)
    path.write_bytes(content)
    with pytest.raises(LongflowError, match=r"is corrupt .* mismatch"):
        read_weights(path, "flow")


def test_changed_config_is_detected(tmp_path):
    save_weights(path := tmp_path / "weights", torch.nn.Linear(1, 1), "flow", {"iterations": 12}, {})
    path.write_bytes(path.read_bytes().replace(b": 12}", b": 13}"))
    with pytest.raises(LongflowError, match="SHA-256 mismatch"):
        read_weights(path, "flow")
