"""Fixtures for `support.render_project`."""

import importlib.util
import subprocess

import numpy as np
import pytest

from longflow.dataset.generate import render
from longflow.images import write_image
from longflow.render.blender import build_script_command, build_script_environment
from support.render_project import RENDER_OPTIONS, BlenderSpy, Project
from support.synthetic import ROOT, make_texture


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    if not importlib.util.find_spec("bpy"):
        pytest.skip("Blender's wheel is not installed")
    directory = tmp_path_factory.mktemp("projet à rendre")  # spaces and non-ASCII characters
    (directory / "textures").mkdir()
    for seed, name in enumerate(["left", "right", "cloth", *(f"wall{frame}" for frame in range(1, 7))]):
        write_image(directory / "textures" / f"{name}.png", make_texture(np.random.default_rng(seed), 32, 32))
    command = build_script_command(ROOT / "tests/support/blender_scripts/save_project.py", [str(directory)])
    subprocess.run(command, env=build_script_environment(), check=True)
    project = Project(directory, tmp_path_factory.mktemp("reference"))
    render([project.cloth_scene], project.reference_store, **RENDER_OPTIONS)
    return project


@pytest.fixture
def spy(tmp_path):
    return BlenderSpy(tmp_path / "spy")
