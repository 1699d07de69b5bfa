"""Rendering and labelling under kills, crashes, hangs and full disks."""

import errno
import multiprocessing
import os
import resource
import shutil
import signal
import sys
from itertools import count

import pytest

from longflow.dataset import open_store
from longflow.dataset.backends.locations import list_file_sizes
from longflow.dataset.generate import render
from longflow.dataset.inspection.verify import verify_store
from longflow.dataset.labelling.geometry import Geometry
from longflow.dataset.labelling.pairs import label_store
from longflow.dataset.zarr_io import metadata, sharding
from longflow.errors import LongflowError
from longflow.render import watchdog
from longflow.render.blender import BlenderProcess
from longflow.render.temp_directory import TempDirectory
from support.processes import (
    ManagedProcess,
    assert_same_trees,
    count_files,
    hash_tree,
    kill_and_rerun,
    make_command,
    wait_until,
)
from support.render_project import RENDER_OPTIONS, list_staged_frames, make_render_command


def read_all_arrays(out):
    """Decode every published array of the store at `out`, and return the store."""
    store = open_store(out) if (out / "zarr.json").exists() else {}
    for clip in store.values():
        for view in clip.views:
            clip.rgb(view), clip.depth(view)
        for pair in clip.list_stored_pairs(clip.gaps):
            clip.labels(*pair)
    return store


def render_until_crash_at_frame_3(project, spy, out):
    fault_trigger = spy.inject_fault("crash cloth-3")
    with pytest.raises(LongflowError, match="cloth: Blender exited with status -9"):
        render([project.cloth_scene], out, blender=spy.program, **RENDER_OPTIONS)
    fault_trigger.unlink()
    spy.clear_requests()


def test_render_resumes_after_random_kills(project, spy, tmp_path):
    stored_frames = set()

    def assert_no_frame_repeated():
        assert not stored_frames & set(spy.list_requested_frames())

    def check_partial_store(out, _):
        assert_no_frame_repeated()
        requested_frames, store = spy.list_requested_frames(), read_all_arrays(out)
        assert all(clip.gaps == (1, 2) for clip in store.values())
        stored_frames.update(requested_frames if store else list_staged_frames(out / "cloth"))
        assert len(set(requested_frames) - stored_frames) <= 2  # the frame being stored and the next one
        spy.clear_requests()

    def make_arguments(out):
        stored_frames.clear()
        spy.clear_requests()
        return make_render_command(out, spy, project.cloth_scene)

    def compare_stores(out, reference):
        assert_no_frame_repeated()
        assert_same_trees(out, reference)

    reference = kill_and_rerun(
        make_arguments, tmp_path, after_kill=check_partial_store, compare=compare_stores
    )
    assert_same_trees(reference, project.reference_store)


def test_label_resumes_after_random_kills(project, tmp_path):
    def make_arguments(out):
        return make_command(
            "longflow", "label", shutil.copytree(project.reference_store, out), "--gaps", "3,4,5"
        )

    def check_partial_store(out, _):
        assert read_all_arrays(out)["cloth"].gaps in [(1, 2), (1, 2, 3, 4, 5)]

    kill_and_rerun(make_arguments, tmp_path, after_kill=check_partial_store)


def test_label_resumes_after_kill_before_each_write(project, tmp_path):
    """The writes occur within milliseconds, so a random kill rarely falls between them."""

    def label_until_killed(out, kill_index):
        rename_indices = count()

        def kill_before_rename(event, _):
            if event == "os.rename" and next(rename_indices) == kill_index:
                os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(kill_before_rename)
        label_store(open_store(out), [5])

    label_store(open_store(shutil.copytree(project.reference_store, tmp_path / "expected")), [5])
    for kill_index in count():
        out = shutil.copytree(project.reference_store, tmp_path / str(kill_index))
        child = multiprocessing.get_context("fork").Process(target=label_until_killed, args=(out, kill_index))
        child.start()
        child.join()
        if child.exitcode == 0:
            break
        assert child.exitcode == -signal.SIGKILL
        assert open_store(out).gaps == [1, 2]
        label_store(open_store(out), [5])
        assert_same_trees(out, tmp_path / "expected")
    assert kill_index > 16  # two directions of four arrays, each with a shard and its metadata


@pytest.mark.parametrize(
    ("fault", "limits", "message"),
    [
        ("crash", {}, "exited with status -9"),
        ("sleep", {"stall": 0.5}, "stalled: no CPU activity"),
        ("spin", {"timeout": 0.3}, "did not respond"),
    ],
)
def test_blender_crash_or_hang_loses_one_frame(project, spy, tmp_path, monkeypatch, fault, limits, message):
    frame_indices, render_frame = [], BlenderProcess.render_frame

    def record_and_render_frame(blender, index, is_consecutive):
        frame_indices.append(index)
        return render_frame(blender, index, is_consecutive)

    def create_watchdog(pid, timeout):
        """Apply `limits` only to the faulty frame, so that a slow machine cannot fail another request."""
        is_faulty = frame_indices[-1:] == [3]  # only the cloth scene has this frame
        frame_indices.clear()
        active_limits = limits if is_faulty else {}
        monkeypatch.setattr(watchdog, "STALL_TIMEOUT_SECONDS", active_limits.get("stall", 300))
        return watchdog.Watchdog(pid, active_limits.get("timeout", timeout))

    monkeypatch.setattr(watchdog, "POLL_INTERVAL_SECONDS", 0.1)
    monkeypatch.setattr(BlenderProcess, "render_frame", record_and_render_frame)
    monkeypatch.setattr("longflow.render.blender.Watchdog", create_watchdog)
    spy.inject_fault(f"{fault} cloth-3")
    scenes = project.cloth_scene, project.directory / "props" / "left.blend"
    with pytest.raises(LongflowError, match=f"1 of 2 clips failed.\ncloth: Blender {message}"):
        render(scenes, tmp_path / "out", blender=spy.program, eyes=1, **RENDER_OPTIONS)
    assert list(open_store(tmp_path / "out")) == ["left"]
    assert list_staged_frames(tmp_path / "out" / "cloth") == {"cloth-0", "cloth-1", "cloth-2"}


def test_partial_clip_rejects_changed_settings_and_textures(project, spy, tmp_path):
    render_until_crash_at_frame_3(project, spy, out := tmp_path / "out")
    expected_hashes = hash_tree(out)
    with pytest.raises(LongflowError, match="quality was 'draft', now 'standard'"):
        render([project.cloth_scene], out, **RENDER_OPTIONS | {"quality": "standard"})
    texture_path = project.directory / "textures" / "right.png"
    original_bytes = texture_path.read_bytes()
    try:
        shutil.copy(texture_path.with_name("left.png"), texture_path)
        with pytest.raises(LongflowError, match=r"different settings: files\.\.\./textures/right\.png was"):
            render([project.cloth_scene], out, **RENDER_OPTIONS)
    finally:
        texture_path.write_bytes(original_bytes)
    assert hash_tree(out) == expected_hashes


def test_render_resumes_after_signals_and_locks_out_other_commands(project, spy, tmp_path):
    out, temp_directory = tmp_path / "out", tmp_path / "tmp"
    for frame, signal_number in ((1, signal.SIGINT), (2, signal.SIGTERM), (3, signal.SIGKILL)):
        fault_trigger = spy.inject_fault(f"sleep cloth-{frame}")
        with ManagedProcess(make_render_command(out, spy, project.cloth_scene), temp_directory) as job:
            assert job.wait_for_condition(
                lambda frame=frame: len(list_staged_frames(out / "cloth")) == frame
            ), job.output
            with pytest.raises(LongflowError, match="Another command is writing"):
                render([project.cloth_scene], out, **RENDER_OPTIONS)
            with pytest.raises(LongflowError, match="Another command is writing"):
                label_store(open_store(out), [3])
            os.killpg(job.process.pid, signal_number)  # as a terminal or `timeout` does
            assert job.wait_for_exit() == (-signal_number if signal_number == signal.SIGKILL else 130)
            assert "Traceback" not in job.output
        assert not list(temp_directory.iterdir())
        assert len(open_store(out)) == 0
        fault_trigger.unlink()
    spy.clear_requests()
    render([project.cloth_scene], out, blender=spy.program, **RENDER_OPTIONS)
    assert spy.list_requested_frames() == ["cloth-3", "cloth-4", "cloth-5"]
    assert_same_trees(out, project.reference_store)


def test_repeatedly_full_disk_loses_no_finished_shard(project, tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "MAX_SHARD_PIXELS", 1)  # one shard per view, as at 4K
    options = {**RENDER_OPTIONS, "eyes": 1}
    render([project.cloth_scene], tmp_path / "expected", **options)
    out, labelled_pairs = tmp_path / "out", []
    write_file, compute_labels = sharding.write_file, Geometry.compute_labels_with_unknown_counts

    def write_file_within_quota(path, *parts):
        if count_files(out) >= max_file_count:
            raise OSError(errno.ENOSPC, "No space left on device")
        write_file(path, *parts)

    def record_and_compute_labels(geometry, *pair):
        labelled_pairs.append(pair)
        return compute_labels(geometry, *pair)

    monkeypatch.setattr(sharding, "write_file", write_file_within_quota)
    monkeypatch.setattr(metadata, "write_file", write_file_within_quota)
    monkeypatch.setattr(Geometry, "compute_labels_with_unknown_counts", record_and_compute_labels)
    # The quota is reached while rendering, while assembling, and twice while labelling.
    for max_file_count in (18, 35, 70, 100):  # noqa: B007 (read by write_file_within_quota)
        with pytest.raises(OSError, match="No space"):
            render([project.cloth_scene], out, **options)
        assert len(open_store(out)) == 0
    max_file_count = 1000
    render([project.cloth_scene], out, **options)
    assert len(labelled_pairs) == 18 + 2
    assert_same_trees(out, tmp_path / "expected")


def test_full_temp_disk_is_reported(project, spy, tmp_path):
    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))  # less than one EXR file

    command = make_render_command(tmp_path / "out", spy, project.cloth_scene)
    with ManagedProcess(command, tmp_path / "tmp", preexec_fn=limit_file_size) as job:
        assert job.wait_for_exit() == 1
        assert "If that disk is full" in job.output
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["zarr.json"]


def test_quarantined_clip_is_rendered_again_with_added_gaps(project, tmp_path):
    out = shutil.copytree(project.reference_store, tmp_path / "out")
    label_store(open_store(out), [4])
    expected = shutil.copytree(out, tmp_path / "expected")
    (out / "cloth" / "depth" / "c.0.0.0.0").unlink()
    assert list(verify_store(out).errors) == ["cloth"]
    clip = render([project.cloth_scene], out, **RENDER_OPTIONS)["cloth"]
    assert clip.attributes == open_store(expected)["cloth"].attributes
    assert {path for path, _ in hash_tree(out).items() ^ hash_tree(expected).items()} <= {"cloth/zarr.json"}


def test_render_resumes_on_s3(project, spy, bucket):
    def read_files(location):
        return {name: (location / name).read_bytes() for name in list_file_sizes(location)}

    render_until_crash_at_frame_3(project, spy, bucket)
    store = render([project.cloth_scene], bucket, blender=spy.program, **RENDER_OPTIONS)
    assert spy.list_requested_frames() == ["cloth-3", "cloth-4", "cloth-5"]
    assert read_files(store.path) == read_files(project.reference_store)


def test_temp_directory_of_killed_reaper_is_deleted_by_next_command(tmp_path, monkeypatch):
    code = "from longflow.render.temp_directory import TempDirectory; import time; "
    code += "directory = TempDirectory(); time.sleep(900)"
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with ManagedProcess(make_command("python", "-c", code), tmp_path) as job:
        assert job.wait_for_condition(lambda: list(tmp_path.glob("*/.locked"))), job.output
        TempDirectory().close()
        assert len(list(tmp_path.iterdir())) == 1
        for process in sorted(job.list_live_processes(), key=lambda process: process.pid == job.process.pid):
            process.kill()  # the reaper first
        wait_until(lambda: not job.list_live_processes(), "both processes to exit")
    assert len(list(tmp_path.iterdir())) == 1
    TempDirectory().close()
    assert not list(tmp_path.iterdir())
