"""A malformed file is read correctly or raises LongflowError, and its declared size is never allocated."""

import json
import pickle
import struct
import tracemalloc
import zipfile
from contextlib import contextmanager, suppress
from pathlib import Path

import h5py
import numpy as np
import OpenEXR
import pytest
import torch

from longflow.dataset import View, open_store
from longflow.dataset.exchange.flow_files import FLOW_SUFFIXES, read_flow, write_flow
from longflow.dataset.generation.label_job import LabelJob
from longflow.dataset.zarr_io import codecs
from longflow.dataset.zarr_io.arrays import read_array, write_array
from longflow.errors import LongflowError
from longflow.images import read_pixels, write_image
from longflow.io import weights
from longflow.io.weights import read_weights, save_weights
from longflow.scenes.assets import Assets
from longflow.scenes.shading.image_assets import load_hdri
from longflow.vfi import KIND
from longflow.vfi.model import load_model
from support.store import read_tree
from support.synthetic import make_sliding_store, make_texture

FLOW = np.random.default_rng(0).integers(-999, 999, (9, 13, 2)).astype(np.float32) / 64


def iter_mutations(data, count):
    """Yield (mutated bytes, whether they are only truncated). Half of the mutations are in the header."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        offset = int(rng.integers(min(len(data), rng.choice([128, len(data)]))))
        noise = rng.bytes(int(rng.integers(1, 5)))
        yield data[:offset], True
        yield data[:offset] + noise + data[offset + len(noise) :], False
        yield data[:offset] + noise + data[offset:], False


@contextmanager
def assert_rejected_without_allocation(match):
    tracemalloc.start()
    try:
        with pytest.raises(LongflowError, match=match):
            yield
        assert tracemalloc.get_traced_memory()[1] < 4 * 2**20
    finally:
        tracemalloc.stop()


def edit_json(path, modify):
    metadata = json.loads(path.read_text())
    modify(metadata)
    path.write_text(json.dumps(metadata))


@pytest.fixture
def clip_path(tmp_path):
    return make_sliding_store(tmp_path / "store", clip_count=1, size=(24, 16), frames=2, gaps=(1,))[
        "sliding-0"
    ].path


def read_all_arrays(store):
    (clip,) = open_store(store).values()
    labels = clip.labels(View(0, 0), View(0, 1))
    return [*map(clip.rgb, clip.views), clip.depth(View(0, 1)), labels.flow, labels.status, labels.distance]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_mutated_flow_file_is_read_or_rejected(tmp_path, suffix):
    """Most formats have no checksum, so a modified value is undetectable."""
    write_flow(path := tmp_path / f"flow{suffix}", FLOW)
    for data, is_truncated in iter_mutations(path.read_bytes(), 60):
        path.write_bytes(data)
        with suppress(LongflowError):
            flow = read_flow(path)
            assert flow.dtype == np.float32 and flow.shape[2:] == (2,)
            if is_truncated or suffix == ".png":
                np.testing.assert_array_equal(flow, FLOW)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("suffix", [".png", ".jpg", ".webp", ".tif", ".bmp", ".ppm"])
def test_mutated_image_is_read_or_rejected(tmp_path, suffix):
    write_image(path := tmp_path / f"image{suffix}", make_texture(np.random.default_rng(0), 9, 13))
    expected = read_pixels(path)
    for data, is_truncated in iter_mutations(path.read_bytes(), 40):
        path.write_bytes(data)
        with suppress(LongflowError):
            image = read_pixels(path)
            assert image.shape[2:] == (3,)
            if is_truncated or suffix == ".png":
                np.testing.assert_array_equal(image, expected)


@pytest.mark.parametrize("file_format", ["safetensors", "zip", "legacy"])
def test_mutated_weights_are_read_or_rejected(tmp_path, file_format):
    network, path = torch.nn.Linear(3, 2), tmp_path / "weights"
    if file_format == "safetensors":
        save_weights(path, network, "flow", {"width": 3}, {})
    else:
        torch.save(network.state_dict(), path, _use_new_zipfile_serialization=file_format == "zip")
    for data, is_truncated in iter_mutations(path.read_bytes(), 40):
        path.write_bytes(data)
        with suppress(LongflowError):
            tensors = read_weights(path, "flow").tensors
            if is_truncated:
                torch.testing.assert_close(tensors, network.state_dict())


def test_mutated_store_is_read_correctly_or_rejected(clip_path):
    expected = read_all_arrays(clip_path.parent)
    for name, original in read_tree(clip_path.parent).items():
        for data, _ in iter_mutations(original, 6):
            (clip_path.parent / name).write_bytes(data)
            with suppress(LongflowError):
                np.testing.assert_equal(read_all_arrays(clip_path.parent), expected)
        (clip_path.parent / name).write_bytes(original)


@pytest.mark.filterwarnings("ignore:NumPy will stop")
@pytest.mark.parametrize("name", ["../zarr.json", "zarr.json", "rgb/zarr.json"])
def test_any_replaced_metadata_value_is_harmless_or_rejected(clip_path, name):
    def iter_variants(value):
        yield from (None, -1, 0, 10**12, 1.5, "../x", [], {}, [[]])
        for key in value if isinstance(value, dict) else range(len(value) if isinstance(value, list) else 0):
            for replacement in iter_variants(value[key]):
                variant = value.copy()
                variant[key] = replacement
                yield variant

    expected = read_all_arrays(clip_path.parent)
    for metadata in iter_variants(json.loads((clip_path / name).read_text())):
        (clip_path / name).write_text(json.dumps(metadata))
        with suppress(LongflowError):
            np.testing.assert_equal(read_all_arrays(clip_path.parent), expected)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"frames": 10**9}, "frames is 1000000000; expected an integer from 1 to 100,000"),
        ({"width": 10**5, "height": 10**5}, "67,108,864 pixels"),
        ({"labelled": {"../../other/forward_1": [[0]]}}, "expected stereo, forward_N or backward_N"),
        ({"labelled": {"/tmp/forward_1": [[0]]}}, "expected stereo, forward_N or backward_N"),
        ({"labelled": {"forward_1": [[1]]}}, "has frames 1 to 1; expected 0 to 0"),
    ],
)
def test_out_of_range_attributes_are_rejected(clip_path, attributes, message):
    edit_json(clip_path / "zarr.json", lambda metadata: metadata["attributes"].update(attributes))
    with assert_rejected_without_allocation(message):
        open_store(clip_path.parent)[clip_path.name]


def test_oversized_metadata_is_rejected(clip_path):
    with (clip_path / "zarr.json").open("ab") as file:
        file.truncate(2**26)
    with assert_rejected_without_allocation("expected at most 33,554,432"):
        open_store(clip_path.parent)[clip_path.name]


def test_labels_are_not_written_through_a_symlink(clip_path, tmp_path):
    (clip_path / "forward_2").symlink_to(tmp_path)
    with pytest.raises(LongflowError, match="out of the store"):
        LabelJob.from_clip(open_store(clip_path.parent)[clip_path.name], [2])


@pytest.mark.parametrize("offset", [4, 12])
def test_wrong_blosc_header_size_with_valid_checksum_is_rejected(tmp_path, offset):
    write_array(tmp_path, np.zeros(1000), ("x",), 8)
    data = bytearray((tmp_path / "c.0").read_bytes()[:-4])
    struct.pack_into("<I", data, offset, 2**30)
    (tmp_path / "c.0").write_bytes(codecs.append_checksum(bytes(data)))
    with assert_rejected_without_allocation("header"):
        read_array(tmp_path)


def test_pickles_are_never_loaded(tmp_path):
    class FileCreatingPayload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "touched",)

    np.save(tmp_path / "flow.npy", np.full((1, 1, 2), FileCreatingPayload()), allow_pickle=True)
    with pytest.raises(LongflowError, match=r"flow\.npy"):
        read_flow(tmp_path / "flow.npy")

    (tmp_path / "weights.pkl").write_bytes(pickle.dumps(FileCreatingPayload()))
    with pytest.raises(LongflowError, match="not a weights file"):
        read_weights(tmp_path / "weights.pkl", "flow")

    write_array(array := tmp_path / "array", np.zeros(1), ("x",), 8)
    (array / "c.0").write_bytes(codecs.append_checksum(pickle.dumps(FileCreatingPayload())))
    edit_json(
        array / "zarr.json", lambda metadata: metadata.update(data_type="object", codecs=[{"name": "pickle"}])
    )
    with pytest.raises(LongflowError, match="expected a numeric type"):
        read_array(array)
    assert not (tmp_path / "touched").exists()


@pytest.mark.parametrize("variant", ["link", "external", "size", "chunks"])
def test_flo5_with_external_data_or_oversized_shape_is_rejected(tmp_path, variant):
    write_flow(external_path := tmp_path / "other.flo5", FLOW)
    with h5py.File(tmp_path / "flow.flo5", "w") as file:
        if variant == "link":
            file["flow"] = h5py.ExternalLink(str(external_path), "flow")
        elif variant == "external":
            file.create_dataset("flow", (4, 4, 2), "f4", external=[(str(external_path), 0, 128)])
        else:
            shape = (10**5, 10**5, 2) if variant == "size" else (4, 4, 2)
            file.create_dataset("flow", shape, "f4", chunks=(10**4, 10**4, 2), maxshape=(None, None, 2))
    with assert_rejected_without_allocation("stored in another file|67,108,864"):
        read_flow(tmp_path / "flow.flo5")


def test_oversized_weights_are_rejected(tmp_path, monkeypatch):
    torch.save({"a": torch.zeros(1).expand(10**6, 10**6)}, tmp_path / "strided")
    with assert_rejected_without_allocation("4,000,000,000,000 bytes"):
        read_weights(tmp_path / "strided", "flow")
    (tmp_path / "header").write_bytes(struct.pack("<Q", 2**60) + b"{}")
    with assert_rejected_without_allocation("corrupt"):
        read_weights(tmp_path / "header", "flow")
    monkeypatch.setattr(weights, "MAX_BYTES", 10**5)
    with zipfile.ZipFile(tmp_path / "packed", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("archive/data/0", bytes(10**6))
    with assert_rejected_without_allocation("1,000,000 bytes"):
        read_weights(tmp_path / "packed", "flow")


def test_oversized_hdris_are_rejected(tmp_path):
    (tmp_path / "sky.hdr").write_bytes(b"#?RADIANCE\nFORMAT=32-bit_rle_rgbe\n\n-Y 16000 +X 32000\n")
    OpenEXR.File({}, {"RGB": np.ones((2, 4, 3), np.float32)}).write(str(tmp_path / "sky.exr"))
    small, huge = (struct.pack("<4i", 0, 0, *corner) for corner in ((3, 1), (31999, 15999)))
    (tmp_path / "sky.exr").write_bytes(
        (tmp_path / "sky.exr").read_bytes().replace(small, huge) + bytes(2**18)
    )
    for name in ("sky.hdr", "sky.exr"):
        with assert_rejected_without_allocation("16384x8192"):
            load_hdri(str(tmp_path / name), 64)


def test_scene_asset_without_a_digest_is_rejected(tmp_path):
    write_image(image_path := tmp_path / "private.png", np.zeros((2, 2), np.uint8))
    with assert_rejected_without_allocation("missing or has changed"):
        Assets(textures=(str(image_path),)).verify_digests()


def test_weights_with_an_oversized_network_config_are_rejected(tmp_path):
    save_weights(tmp_path / "w", torch.nn.Linear(1, 1), KIND, {"network": {"width": 2**20}}, {})
    with pytest.raises(LongflowError, match="less than or equal to 64"):
        load_model(tmp_path / "w")
