"""A multi-file Blender project, and a Blender executable that records requests and injects faults."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from support.processes import make_command

# Runs the worker script on the bpy wheel. A file "FAULT SCENE-INDEX" triggers a fault before that frame.
SPY_SCRIPT = """#!{python}
import json, os, runpy, signal, sys, time
from pathlib import Path

directory = Path(__file__).parent

def intercept_requests(lines):
    for line in lines:
        request = json.loads(line)
        if request["type"] == "open_scene":
            scene = Path(request["settings"]["source"]).stem
        else:
            import bpy

            frame = f"{{scene}}-{{request['index']}}"
            with open(directory / "requests.jsonl", "a") as log:
                print(json.dumps([frame, os.getpid(), bpy.context.scene.render.threads]), file=log)
            if (directory / f"crash {{frame}}").exists():
                os.kill(os.getpid(), signal.SIGKILL)
            while (directory / f"sleep {{frame}}").exists():
                time.sleep(0.2)
            while (directory / f"spin {{frame}}").exists():
                pass
        yield line

sys.stdin = intercept_requests(sys.stdin)
runpy.run_path(sys.argv[sys.argv.index("--python") + 1], run_name="__main__")
"""
RENDER_OPTIONS = {"quality": "draft", "size": (64, 48), "gaps": (1, 2)}


class FrameRequest(NamedTuple):
    frame: str  # "SCENE-INDEX"
    pid: int
    thread_count: int


class BlenderSpy:
    """A Blender executable, at `program`, that records its frame requests."""

    def __init__(self, directory):
        directory.mkdir()
        self.program, self._log_path = directory / "blender", directory / "requests.jsonl"
        self.program.write_text(SPY_SCRIPT.format(python=sys.executable))
        self.program.chmod(0o755)
        self.clear_requests()

    def clear_requests(self):
        """Delete the recorded requests."""
        self._log_path.write_text("")

    def read_requests(self):
        """Return the frame requests so far, ignoring a partly written line."""
        return [FrameRequest(*json.loads(line)) for line in self._log_path.read_text().split("\n")[:-1]]

    def list_requested_frames(self):
        """Return "SCENE-INDEX" for each frame request."""
        return [request.frame for request in self.read_requests()]

    def inject_fault(self, fault):
        """Enable a fault, such as "crash cloth-3", until the returned file is deleted."""
        trigger_path = self.program.with_name(fault)
        trigger_path.touch()
        return trigger_path


@dataclass
class Project:
    """The files that blender_scripts/save_project.py saves."""

    directory: Path
    reference_store: Path  # `cloth_scene`, rendered by an uninterrupted run

    @property
    def cloth_scene(self):
        return self.directory / "shots" / "cloth.blend"

    @property
    def gltf_model(self):
        return self.directory / "models" / "a box.gltf"


def make_render_arguments(out, spy, *arguments):
    """Return the arguments of `longflow` that render with RENDER_OPTIONS and `spy`."""
    options = ["--quality", "draft", "--size", "64x48", "--gaps", "1,2", "--blender", spy.program]
    return ["render", *options, "--out", out, *arguments]


def make_render_command(out, spy, *arguments):
    """Return `make_render_arguments` as a subprocess command."""
    return make_command("longflow", *make_render_arguments(out, spy, *arguments))


def list_staged_frames(clip_directory):
    """Return "CLIP-INDEX" for each stored frame of an unfinished clip."""
    paths = clip_directory.glob(".draft/frame-*")
    return {f"{clip_directory.name}-{path.name.removeprefix('frame-')}" for path in paths}
