"""Both storage backends must behave the same."""

import numpy as np
import pytest

from longflow.dataset.backends.locations import (
    get_backend,
    list_directory,
    list_file_sizes,
    map_requests,
    parse_location,
    read_file,
    remove_path,
    write_file,
)
from longflow.dataset.store.reader import is_store_location
from longflow.dataset.store.writer import create_store
from support.store import read_tree


@pytest.fixture(params=["tmp_path", "bucket"])
def directory(request):
    return parse_location(request.getfixturevalue(request.param))


def test_range_reads_equal_slices(directory):
    rng, backend, path = np.random.default_rng(0), get_backend(directory), directory / "parent/file"
    data = rng.bytes(100)
    write_file(path, data[:30], data[30:])
    assert read_file(path, max_bytes=100) == data
    assert [backend.read_tail(path, length) for length in (7, 500)] == [data[-7:], data]
    for ranges in ([(5, 10), (15, 1), (16, 40)], rng.integers(1, 50, (5, 2)).tolist()):
        expected = [data[offset : offset + length] for offset, length in ranges]
        assert list(backend.read_ranges(path, ranges)) == expected
    with pytest.raises(ValueError, match="100 bytes; expected at most 99"):
        read_file(path, max_bytes=99)
    with pytest.raises(FileNotFoundError):
        backend.read_tail(directory / "missing", 1)


def test_rename_and_remove_affect_only_their_paths(directory):
    for name in ("a [1]*/nested/file", "a 1/file", "old", "new"):
        write_file(directory / name, name.encode())
    get_backend(directory).rename_file(directory / "old", directory / "new")
    remove_path(directory / "a [1]*")
    remove_path(directory / "missing")
    assert read_tree(directory) == {"a 1/file": b"a 1/file", "new": b"old"}
    assert list_file_sizes(directory) == {"a 1/file": 8, "new": 3}
    assert list_directory(directory / "missing") == []
    assert map_requests(lambda path: path.is_file(), [directory / "old", directory / "new"]) == [False, True]


def test_only_local_paths_report_free_space(tmp_path, bucket):
    local_path, s3_path = tmp_path / "not/created", parse_location(bucket)
    assert get_backend(local_path).get_free_bytes(local_path) > 0
    assert get_backend(s3_path).get_free_bytes(s3_path) is None


def test_store_detection_accepts_urls_and_zarr_directories(tmp_path, bucket):
    assert is_store_location(bucket)
    assert not is_store_location(tmp_path)
    create_store(tmp_path)
    assert is_store_location(str(tmp_path))
    assert not is_store_location(tmp_path / "zarr.json")
