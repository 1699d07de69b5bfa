"""Import and export under SIGKILL, SIGINT, a full disk and concurrent invocation."""

import json
import os
import resource
import shutil
import signal
from contextlib import ExitStack

import pytest

from longflow.app.cli import main as longflow
from longflow.dataset import open_store
from longflow.dataset.backends.locking import lock_location
from longflow.dataset.exchange.exporter import export_store
from longflow.dataset.exchange.importer import import_dataset
from longflow.dataset.inspection.verify import find_clip_errors
from support.cli import invoke_cli
from support.processes import (
    KILL_COUNT,
    ManagedProcess,
    assert_same_trees,
    count_files,
    kill_and_rerun,
    make_command,
)
from support.store import read_tree
from support.synthetic import make_sliding_store

LAYOUTS = "sintel", "spring", "kitti", "exr"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    return make_sliding_store(path, clip_count=8, size=(64, 48), frames=4, gaps=(1,))


@pytest.fixture(scope="module")
def dataset_path(store, tmp_path_factory):
    path = tmp_path_factory.mktemp("dataset")
    export_store(store, "spring", path)
    return path


@pytest.fixture(scope="module")
def reference_path(dataset_path, tmp_path_factory):
    """Return the store that an uninterrupted import of `dataset_path` writes."""
    path = tmp_path_factory.mktemp("reference")
    import_dataset(dataset_path, path)
    return path


class RewriteDetector:
    """Records the finished files after each kill, and asserts that none of them is written again."""

    def __init__(self, iter_finished_files):
        self._iter_finished_files, self._mtimes = iter_finished_files, {}

    def record_files(self, output_directory, process_output):
        self._assert_unmodified()
        self._mtimes = {path: path.stat().st_mtime_ns for path in self._iter_finished_files(output_directory)}

    def compare_trees(self, output_directory, expected_directory):
        self._assert_unmodified()
        self._mtimes = {}
        assert_same_trees(output_directory, expected_directory)

    def _assert_unmodified(self):
        assert {path: path.stat().st_mtime_ns for path in self._mtimes} == self._mtimes


def iter_imported_files(store_path):
    """Yield the shards of the visible clips, and assert that those clips are complete."""
    for clip in open_store(store_path).values() if (store_path / "zarr.json").exists() else ():
        assert find_clip_errors(clip) == []
        yield from clip.path.rglob("c.*")


def iter_exported_files(directory):
    """Yield the files of the sequences that the manifest lists."""
    manifest_path = directory / "export.jsonl"
    lines = manifest_path.read_text().split("\n")[1:-1] if manifest_path.exists() else []
    paths = list(directory.rglob("*.*"))
    for sequence in (sequence for line in lines for sequence in json.loads(line)["sequences"]):
        yield from (path for path in paths if sequence in path.parts or path.name.startswith(f"{sequence}_"))


def make_writer_arguments(sintel, operation):
    """Return the command line, without --out, for "import" or for an export layout."""
    if operation == "import":
        return ["import", sintel]
    return ["export", sintel.parent / "store", "--format", operation]


def test_killed_import_resumes_without_rewriting_clips(dataset_path, tmp_path):
    detector = RewriteDetector(iter_imported_files)
    kill_and_rerun(
        lambda output_path: make_command("longflow", "import", dataset_path, "--out", output_path),
        tmp_path,
        after_kill=detector.record_files,
        compare=detector.compare_trees,
        seed=1,
    )


@pytest.mark.parametrize("layout", LAYOUTS if KILL_COUNT > 2 else ["spring"])
def test_killed_export_resumes_without_rewriting_clips(store, tmp_path, layout):
    detector, arguments = RewriteDetector(iter_exported_files), ["export", store.path, "--format", layout]
    kill_and_rerun(
        lambda output_path: make_command("longflow", *arguments, "--out", output_path),
        tmp_path,
        after_kill=detector.record_files,
        compare=detector.compare_trees,
        kill_count=max(KILL_COUNT // len(LAYOUTS), 1),
    )


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_import_exits_cleanly_and_resumes(dataset_path, reference_path, tmp_path, signal_number):
    dataset_copy, store_path = shutil.copytree(dataset_path, tmp_path / "dataset"), tmp_path / "store"
    # A FIFO that replaces a file of the last clip blocks the command until the signal has been sent.
    fifo_path = max(dataset_copy.glob("train/*/maps/matchmap_flow_FW_left/*.png"))
    fifo_path.unlink()
    os.mkfifo(fifo_path)
    command = make_command("longflow", "import", dataset_copy, "--out", store_path)
    with ManagedProcess(command, tmp_path / "temp") as process:
        with fifo_path.open("wb"):
            process.send_signal(signal_number)
        assert process.wait_for_exit() == 130
        assert "Run the same command again" in process.output and "Traceback" not in process.output
    assert count_files(store_path) > 1 and not (store_path / ".lock").exists()
    import_dataset(dataset_path, store_path)
    assert_same_trees(store_path, reference_path)


@pytest.mark.parametrize("operation", ["import", *LAYOUTS])
@pytest.mark.parametrize("max_file_bytes", [30, 1500])
def test_full_disk_is_reported_and_the_command_resumes(sintel, tmp_path, operation, max_file_bytes):
    arguments = make_writer_arguments(sintel, operation)
    invoke_cli(longflow, *arguments, "--out", tmp_path / "expected")
    # A file size limit makes writes fail partway, as a full disk does.
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, hard_limit))
    try:
        result = invoke_cli(longflow, *arguments, "--out", tmp_path / "actual", exit_code=1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft_limit, hard_limit))
    assert "Finished work is kept" in result.stderr
    invoke_cli(longflow, *arguments, "--out", tmp_path / "actual")
    assert_same_trees(tmp_path / "actual", tmp_path / "expected")


@pytest.mark.parametrize("operation", ["import", "exr"])
def test_second_writer_is_rejected(sintel, tmp_path, operation):
    arguments = make_writer_arguments(sintel, operation)
    with lock_location(tmp_path):
        invoke_cli(longflow, *arguments, "--out", tmp_path, error="Another command is writing")
    assert set(read_tree(tmp_path)) <= {"zarr.json"}


def test_concurrent_imports_create_one_valid_store(dataset_path, reference_path, tmp_path):
    command = make_command("longflow", "import", dataset_path, "--out", tmp_path / "store")
    with ExitStack() as stack:
        processes = [stack.enter_context(ManagedProcess(command, tmp_path / "temp")) for _ in range(2)]
        assert 0 in [process.wait_for_exit() for process in processes]
        for process in processes:
            assert process.wait_for_exit() == 0 or "Another command is writing" in process.output
    assert_same_trees(tmp_path / "store", reference_path)
