"""Users' families, written with `longflow.scenes.api`."""

import json
from pathlib import Path

import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.scenes import sample_description, write_bundle
from longflow.scenes.batch_config import BatchConfig, restore_clip_spec
from longflow.scenes.composition import compose_scene
from longflow.scenes.recipe_loader import load_recipe

EXAMPLE_PATH = Path(__file__).parents[2] / "docs" / "examples" / "bounce.py"
HEADER = """import numpy as np
from longflow.scenes.api import *
BOX = make_boxes((0, 0, 0), (1, 1, 1), MATTE)
def populate_scene(builder):
"""
CAMERA = "builder.aim_camera((0, 0, 0.5), 4); "


def write_script(directory, body, name="mine.py"):
    (path := directory / name).write_text(f"{HEADER}    {body}\n")
    return str(path)


def test_example_has_at_most_30_lines_and_is_the_manuals():
    source = EXAMPLE_PATH.read_text()
    assert len(source.splitlines()) <= 30
    assert source in (EXAMPLE_PATH.parents[1] / "scene-api.md").read_text()


def test_keyframes_reach_the_camera_objects_and_lights(tmp_path):
    body = """track = builder.interpolate_keyframes({0: (-5, 0, 1), 100: (-5, 9, 1)})
    builder.set_camera_path(track, (0, 0, 1))
    builder.add_light(track, 10)
    tetrahedron = make_mesh(np.eye(4, 3), [(0, 1, 2), (0, 1, 3), (0, 2, 3), (1, 2, 3)], GLOSSY)
    builder.add_object("prop", tetrahedron, make_pose(scale=1 + track[:, 1]))"""
    write_bundle(sample_description(write_script(tmp_path, body), 0, 3), tmp_path, 64)
    scene = json.loads((tmp_path / "scene.json").read_text())
    y = scene["camera"]["location"][1]
    assert 0 == y[0] < y[1] < y[2]
    assert scene["light"]["lamps"][0]["location"][1] == y
    assert np.allclose(scene["objects"][0]["scale"], np.add(y, 1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", r"mine\.py, line 5: ZeroDivisionError"),
        ("(", r"mine\.py: SyntaxError: .* line 5"),
        ("pass\ndel populate_scene", "expected it to define `def populate_scene"),
        ("pass", "the camera is not set"),
        (CAMERA, "the camera sees no object"),
        ("builder.sample_material('fur', 1)", 'line 5: pattern is "fur"'),
        ("builder.add_object('box', BOX, np.tile(np.eye(4), (5, 1, 1)))", r"'box' has the shape \(5, 4, 4\)"),
        ("builder.add_object('box', BOX, np.diag([-1, 1, 1, 1]))", "reflection"),
        ("builder.add_object('box', BOX, np.eye(4) + np.eye(4, k=1))", "shear"),
        ("builder.add_object('box', 'cube', np.eye(4))", "mesh of 'box' is a str"),
        ("builder.set_camera_path([(0, 0, 1)] * 2, (1, 0, 0))", r"positions has the shape \(2, 3\)"),
        ("make_mesh(np.eye(3), [(0, 1, 3)], MATTE)", "indices below 3"),
    ],
)
def test_script_error_names_the_cause(tmp_path, body, message):
    with pytest.raises(LongflowError, match=message):
        (spec,) = BatchConfig(families=(write_script(tmp_path, body),)).create_specs()
        compose_scene(spec.source.description, 64)


def test_recipe_names_a_script_relative_to_itself(tmp_path):
    path = write_script(tmp_path, CAMERA, "My Family.py")
    (tmp_path / "recipe.toml").write_text('families = ["My Family.py", "Room"]\nclips = 2')
    script_spec, room_spec = load_recipe(tmp_path / "recipe.toml")
    assert (script_spec.name, room_spec.name) == ("My Family-0-0000", "room-0-0001")
    assert list(script_spec.source.description.assets.digests) == [path]  # which a cluster uploads


def test_stored_description_cannot_execute_a_script():
    (spec,) = BatchConfig(families=(str(EXAMPLE_PATH),)).create_specs()
    with pytest.raises(LongflowError, match=r"bounce\.py, which is run only if you name it"):
        restore_clip_spec(spec.name, spec.source.to_dict(), {})
