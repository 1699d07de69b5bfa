"""Session fixtures: the test scenes and their rendered clips, for the bpy wheel and the system's Blender."""

import importlib.util
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from longflow.dataset.generate import render
from longflow.render.blender import build_script_command, build_script_environment

SCRIPT_DIRECTORY = Path(__file__).parent / "blender_scripts"
SIMULATED_SCENES = ("cloth", "particles", "blurred_particles", "simulation_nodes")
# These need other options or are expected to fail, so tests render them separately.
EXCLUDED_FROM_CLIPS = {"panoramic", "invalid_camera", "bare", "noisy", *SIMULATED_SCENES}


@dataclass
class BlendScenes:
    """The test scenes in `directory`, as saved by the Blender executable `program` (None for the wheel)."""

    program: str | None
    directory: Path

    def render(self, name, out, **options):
        """Render scene `name` into the store `out` and return its clip (default: one eye, draft)."""
        options = {"quality": "draft", "eyes": 1, **options}
        (clip,) = render([self.directory / f"{name}.blend"], out, blender=self.program, **options).values()
        return clip


@pytest.fixture(scope="session", params=["wheel", "program"])
def blend_scenes(request, tmp_path_factory):
    program = shutil.which("blender", path=os.defpath) if request.param == "program" else None
    if not (program if request.param == "program" else importlib.util.find_spec("bpy")):
        pytest.skip(f"Blender's {request.param} is not installed")
    directory = tmp_path_factory.mktemp("scènes à tester")  # spaces and non-ASCII characters
    command = build_script_command(SCRIPT_DIRECTORY / "save_test_scenes.py", [str(directory)], program)
    subprocess.run(command, env=build_script_environment(), check=True)
    return BlendScenes(program, directory)


@pytest.fixture(scope="session")
def clips(blend_scenes, tmp_path_factory):
    paths = [path for path in blend_scenes.directory.glob("*.blend") if path.stem not in EXCLUDED_FROM_CLIPS]
    out = tmp_path_factory.mktemp("clips")
    return render(paths, out, blender=blend_scenes.program, quality="draft", baseline=0.1, gaps=(1, 2))
