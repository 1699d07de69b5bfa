"""Fixtures for tests of S3 stores and of dataset import."""

import secrets
import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

import pytest

from support.s3_server import BUCKET_NAME, connect_to_s3_server, start_s3_server


@pytest.fixture(scope="session", autouse=True)
def start_s3_server_once(request, tmp_path_factory):
    """Start the server before the first test, if a test declares it: it accepts writes only after 15 s."""
    with ExitStack() as stack:
        start_server = cache(lambda: start_s3_server(tmp_path_factory.mktemp("weed"), stack))
        if shutil.which("weed") and any("s3_server" in item.fixturenames for item in request.session.items):
            start_server()
        yield start_server


@pytest.fixture(scope="session")
def s3_server(start_s3_server_once):
    """Use one server per session, because a process caches its client, and yield its endpoint."""
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS's `weed` is not on PATH")
    with connect_to_s3_server(start_s3_server_once()) as endpoint:
        yield endpoint


@pytest.fixture
def bucket(s3_server):
    """Return the URL of an unused prefix in the test bucket."""
    return f"s3://{BUCKET_NAME}/{secrets.token_hex(4)}"


@pytest.fixture(scope="session")
def sintel(tmp_path_factory):
    """Return a dataset that imports as the clips `sintel-{clean,final}-sliding-{0,1}_left_gap1_from0`.

    The store that it was exported from is its sibling directory `store`.
    """
    # Every test session loads this module, and most do not need OpenCV or OpenEXR.
    from longflow.dataset.exchange.exporter import export_store
    from support.synthetic import make_sliding_store

    directory = tmp_path_factory.mktemp("sintel")
    store = make_sliding_store(
        directory / "store", test_clip_count=0, size=(64, 48), frames=3, gaps=(1,), speed=6
    )
    export_store(store, "sintel", directory / "sintel")
    return directory / "sintel"


@pytest.fixture
def imported_path(sintel, tmp_path):
    """Return the path of a store with the four clips of `sintel`, which the test may modify."""
    from longflow.dataset.exchange.importer import import_dataset

    if not (shared_path := sintel.with_name("imported-once")).exists():
        import_dataset(sintel, shared_path)
    return shutil.copytree(shared_path, tmp_path / "data")


@pytest.fixture(scope="session")
def released_store_path(tmp_path_factory):
    """Return a rendered store of the first release, which tests must not modify.

    Its clips have 3 frames of 80x64 at gaps 1 and 2: `clutter-0-0000` (train, stereo) and `clutter-1-0000`.
    """
    directory = tmp_path_factory.mktemp("released")
    shutil.unpack_archive(Path(__file__).parents[1] / "release/version1.tar.xz", directory, filter="data")
    return directory / "store"
