import struct

import cv2
import h5py
import numpy as np
import pytest

from longflow.dataset.exchange.flow_files import FLOW_SUFFIXES, read_flow, write_flow
from longflow.errors import LongflowError
from longflow.images import write_image


def make_random_flow(seed):
    rng = np.random.default_rng(seed)
    flow = (rng.integers(-(2**15), 2**15, (*rng.integers(3, 30, 2), 2)) / 64).astype(np.float32)
    flow[rng.random(flow.shape[:2]) < 0.2] = np.nan
    return flow


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
@pytest.mark.parametrize("seed", range(3))
def test_flow_with_unknown_vectors_round_trips(tmp_path, suffix, seed):
    flow, path = make_random_flow(seed), tmp_path / f"é{suffix.upper()}"
    assert write_flow(path, flow) == 0
    np.testing.assert_array_equal(read_flow(path), make_random_flow(seed), strict=True)
    np.testing.assert_array_equal(flow, make_random_flow(seed))


def test_kitti_invalidates_and_counts_out_of_range_vectors(tmp_path):
    flow = np.array([[[511.98, -512], [512, 0], [1, -512.1], [np.nan, 0], [1, 2]]])
    assert write_flow(tmp_path / "a.png", flow) == 2
    valid, v, u = cv2.imread(str(tmp_path / "a.png"), cv2.IMREAD_UNCHANGED)[0].T.tolist()
    assert valid == [1, 0, 0, 0, 1]
    assert (u[0], v[0], u[4], v[4]) == (65535, 0, 32768 + 64, 32768 + 128)


def test_flo_and_pfm_are_compatible_with_opencv(tmp_path):
    flow = make_random_flow(0)
    write_flow(tmp_path / "a.flo", flow)
    np.testing.assert_array_equal(
        cv2.readOpticalFlow(str(tmp_path / "a.flo")), np.where(np.isnan(flow), np.float32([1e10, 1e6]), flow)
    )
    cv2.imwrite(str(tmp_path / "a.pfm"), np.dstack([flow, np.zeros_like(flow[..., 0])])[..., ::-1])
    np.testing.assert_array_equal(read_flow(tmp_path / "a.pfm"), flow)


def test_big_endian_pfm_is_read(tmp_path):
    (tmp_path / "a.pfm").write_bytes(b"PF\n1 2\n1.0\n" + struct.pack(">6f", 1, 2, 0, 3, -4, 0))
    assert read_flow(tmp_path / "a.pfm").tolist() == [[[3, -4]], [[1, 2]]]


@pytest.mark.parametrize("suffix", FLOW_SUFFIXES)
def test_truncated_invalid_and_missing_files_raise_errors_with_their_path(tmp_path, suffix):
    path = tmp_path / f"bad{suffix}"
    write_flow(path, make_random_flow(0))
    data = path.read_bytes()
    write_image(tmp_path / "image.png", np.zeros((4, 4, 3)))
    for content in (b"", data[:7], data[:-40], b"<html>404</html>", (tmp_path / "image.png").read_bytes()):
        path.write_bytes(content)
        with pytest.raises(LongflowError, match=path.name):
            read_flow(path)
    path.unlink()
    with pytest.raises(LongflowError, match=path.name):
        read_flow(path)


def test_declared_size_is_validated_before_allocation(tmp_path):
    (tmp_path / "a.flo").write_bytes(struct.pack("<4sii", b"PIEH", 10**6, 10**6))
    (tmp_path / "a.pfm").write_bytes(b"PF\n1000000 1000000\n-1\n")
    with h5py.File(tmp_path / "a.flo5", "w") as file:
        file.create_dataset("flow", (10**6, 10**6, 2), "f4", chunks=(8, 8, 2))
    for path in tmp_path.iterdir():
        with pytest.raises(LongflowError, match="1000000x1000000"):
            read_flow(path)


def test_channels_first_flow_is_rejected(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((2, 5, 7), np.float32))
    with pytest.raises(LongflowError, match=r"\(2, 5, 7\)"):
        read_flow(tmp_path / "a.npy")
    with pytest.raises(LongflowError, match=r"\(2, 5, 7\)"):
        write_flow(tmp_path / "a.flo", np.zeros((2, 5, 7)))
