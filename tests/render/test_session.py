"""Scene reuse, prefetching and cancellation, with a fake Blender executable."""

import sys
from contextlib import closing

import pytest

from longflow.errors import LongflowError
from longflow.render.protocol import RESPONSE_MARKER, RenderSettings
from longflow.render.session import BlenderSession
from support.processes import wait_until

FAILING_INDEX, HANGING_INDEX = 10, 20
FAKE_BLENDER = f"""#!{sys.executable}
import json, os, signal, sys
from pathlib import Path

for line in sys.stdin:
    request = json.loads(line)
    response = {{"result": {{"pid": os.getpid()}}}}
    if request["type"] == "render_frame":
        directory = Path(os.environ["TMPDIR"], f"frame-{{request['index']}}")
        directory.mkdir()
        image = directory / "image.exr"
        image.touch()
        files = {{"images": [str(image)], "depths": [str(image)], "exported": {{"folder": str(directory)}}}}
        response["result"] = files | request
        if request["index"] == {FAILING_INDEX}:
            response = {{"error": "render failed"}}
        if request["index"] == {HANGING_INDEX}:
            signal.pause()
    Path(request["response_path"]).write_text(json.dumps(response))
    print("{RESPONSE_MARKER}", flush=True)
"""


@pytest.fixture
def session(tmp_path):
    program = tmp_path / "blender"
    program.write_text(FAKE_BLENDER)
    program.chmod(0o755)
    with closing(BlenderSession(program, timeout=120)) as session:
        yield session


def open_scene(session, key="scene", first_index=0):
    settings = RenderSettings("scene.blend", "draft", seed=0, eyes=1)
    return session.open_scene(key, first_index, lambda blender, path: blender.open_scene(settings, path))


def list_frame_directories(session):
    return sorted(path.name for path in session.blender.scratch_directory.glob("frame-*"))


def test_frames_after_a_gap_are_not_consecutive_and_files_are_deleted(session):
    open_scene(session)
    flags = {index: frame["is_consecutive"] for index, frame in session.render_frames([1, 2, 4, 5])}
    assert flags == {1: False, 2: True, 4: False, 5: True}
    assert list_frame_directories(session) == []


def test_scene_is_reloaded_only_for_an_earlier_frame_or_another_key(session):
    scene_info = open_scene(session)
    list(session.render_frames([0, 1]))
    assert open_scene(session, first_index=2) is scene_info
    reloaded_info = open_scene(session, first_index=1)
    assert reloaded_info is not scene_info
    assert open_scene(session, key="other", first_index=1) is not reloaded_info


def test_failed_frame_stops_rendering_and_keeps_the_process(session):
    scene_info = open_scene(session)
    with pytest.raises(LongflowError, match="render failed"):
        list(session.render_frames([FAILING_INDEX, FAILING_INDEX + 1]))
    reloaded_info = open_scene(session)
    assert reloaded_info is not scene_info
    assert reloaded_info["pid"] == scene_info["pid"]
    assert list_frame_directories(session) == [f"frame-{FAILING_INDEX}"]


def test_closing_the_generator_kills_the_prefetched_render(session):
    scene_info = open_scene(session)
    with closing(session.render_frames([0, HANGING_INDEX])) as frames:
        next(frames)
        wait_until(lambda: len(list_frame_directories(session)) == 2, "the prefetched render to start")
    assert open_scene(session)["pid"] != scene_info["pid"]
