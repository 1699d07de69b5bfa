import os
import sqlite3
import time
from contextlib import closing

import pytest

from longflow.io import file_cache
from longflow.io.file_cache import FileCache


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A file that is old enough to be cached."""
    monkeypatch.setattr(file_cache, "user_cache_path", lambda _: tmp_path / "cache")
    monkeypatch.setattr(file_cache, "MIN_FILE_AGE_NS", 0)
    (path := tmp_path / "source").write_text("abc")
    return path


def load_value(source, computed_value, parameters=""):
    with closing(FileCache("test")) as cache:
        return cache.load_or_compute([source], parameters, lambda: computed_value)


def test_value_is_reused_for_equal_parameters(source):
    assert [load_value(source, "first"), load_value(source, "second")] == ["first", "first"]
    assert load_value(source, "third", "other parameters") == "third"


def test_rewrite_with_equal_size_and_modification_time_is_detected(source):
    load_value(source, "first")
    stat = source.stat()
    time.sleep(0.02)  # exceeds the kernel's timestamp resolution
    source.write_text("xyz")
    os.utime(source, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert load_value(source, "second") == "second"


def test_recently_written_file_is_not_cached(source, monkeypatch):
    monkeypatch.setattr(file_cache, "MIN_FILE_AGE_NS", 10**12)
    assert [load_value(source, "first"), load_value(source, "second")] == ["first", "second"]


def test_corrupt_row_and_corrupt_database_are_replaced(source, tmp_path):
    load_value(source, "first")
    with closing(sqlite3.connect(path := tmp_path / "cache/test.sqlite")) as connection, connection:
        connection.execute("UPDATE entries SET value = 'corrupt'")
    assert load_value(source, "second") == "second"
    path.write_bytes(b"not a database" * 100)
    assert [load_value(source, value) for value in "abc"] == ["a", "b", "b"]


def test_unusable_cache_directory_disables_cache(source, tmp_path):
    (tmp_path / "cache").touch()
    assert [load_value(source, "first"), load_value(source, "second")] == ["first", "second"]
