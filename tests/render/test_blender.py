"""Selection of the Blender executable and of its GPUs."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from longflow.errors import LongflowError
from longflow.render.blender import WORKER_SCRIPT, build_script_command
from longflow.render.protocol import ALL_RESOURCES


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """Return two executables named blender: one in the working directory, and one on PATH."""
    paths = tmp_path / "blender", tmp_path / "bin" / "blender"
    paths[1].parent.mkdir()
    for path in paths:
        path.touch(0o755)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(paths[1].parent))
    return paths


@pytest.mark.parametrize(("program", "index"), [("./blender", 0), (Path("./blender"), 0), ("blender", 1)])
def test_only_a_bare_name_is_searched_on_path(programs, program, index):
    assert build_script_command(WORKER_SCRIPT, [], program)[0] == str(programs[index])


@pytest.mark.parametrize("program", ["./blender", Path("./blender")])
def test_missing_relative_program_is_an_error(programs, program):
    programs[0].unlink()
    with pytest.raises(LongflowError, match="blender is not an executable"):
        build_script_command(WORKER_SCRIPT, [], program)


@pytest.mark.parametrize(
    ("usable_flags", "expected"),
    [((True, True), "OPTIX (GPU 0)"), ((False, True), "CUDA (GPU 1)"), ((False, False), "CPU")],
)
def test_gpu_with_an_old_driver_is_not_selected(monkeypatch, usable_flags, expected):
    devices = {
        backend: [SimpleNamespace(name=f"GPU {index}", type=backend, meets_driver_requirement=is_usable)]
        for index, (backend, is_usable) in enumerate(zip(("OPTIX", "CUDA"), usable_flags, strict=True))
    }
    bpy, scene = MagicMock(), MagicMock()
    preferences = bpy.context.preferences.addons["cycles"].preferences
    preferences.get_device_types.return_value = [(backend,) for backend in devices]
    preferences.get_devices_for_type = devices.get
    monkeypatch.setitem(sys.modules, "bpy", bpy)
    select_device = runpy.run_path(str(WORKER_SCRIPT.with_name("cycles_settings.py")))["select_device"]
    assert select_device(scene, ALL_RESOURCES) == expected
    assert scene.cycles.device == ("CPU" if expected == "CPU" else "GPU")
