"""Users' scene files as families, and their models in every format."""

import importlib.util
import subprocess

import numpy as np
import pytest

from longflow.dataset import View
from longflow.dataset.generate import render
from longflow.errors import LongflowError
from longflow.render.blender import build_script_command, build_script_environment
from longflow.scenes import AssetDirectories
from longflow.scenes.gltf import find_external_files
from longflow.scenes.recipe_loader import load_recipe

OPTIONS = {"size": (64, 48), "frames": 2, "eyes": 1, "quality": "draft", "gaps": (1,)}
SOURCE_VIEW, TARGET_VIEW = View(0, 0), View(0, 1)
# A cube that doubles its height in one second, as models; then inside a room, as a scene.
EXPORT_SCRIPT = """
import bpy, sys
directory, cube = sys.argv[-1], bpy.data.objects["Cube"]
bpy.context.scene.frame_end = 25
for frame, height in ((1, 1), (25, 2)):
    cube.scale.z = height
    cube.keyframe_insert("scale", frame=frame)
bpy.ops.export_scene.gltf(filepath=f"{directory}/animated/cube.glb")
bpy.ops.export_scene.fbx(filepath=f"{directory}/animated/cube.fbx")
bpy.ops.wm.usd_export(filepath=f"{directory}/animated/cube.usdc", export_animation=True)
bpy.ops.wm.obj_export(filepath=f"{directory}/static/cube.obj")
bpy.ops.mesh.primitive_cube_add(size=20, location=(0, 0, 9))
bpy.ops.wm.save_as_mainfile(filepath=f"{directory}/shot.blend")
"""
# Each model beside the next, so that none is culled.
FAMILY_SCRIPT = """
from dataclasses import replace
from longflow.scenes.api import *
def populate_scene(builder):
    builder.set_camera_path((-9, 0, 0), (0, 0, 0))
    builder.is_outdoors = False
    for index, path in enumerate({paths}):
        model = replace(make_boxes((0, 0, -0.5), (1, 1, 1), MATTE), model_path=path)
        builder.add_object(path.rpartition(".")[2], model, make_pose((0, 2 * index - 3, 0)))
"""


@pytest.fixture(scope="module")
def user_directory(tmp_path_factory):
    if not importlib.util.find_spec("bpy"):
        pytest.skip("the bpy wheel is not installed")
    directory = tmp_path_factory.mktemp("user")
    for name in ("animated", "static"):
        (directory / name).mkdir()
    (script := directory / "export.py").write_text(EXPORT_SCRIPT)
    subprocess.run(build_script_command(script, [str(directory)]), env=build_script_environment(), check=True)
    return directory


def test_scene_files_give_clips_with_different_cameras_windows_and_the_set_speed(user_directory, tmp_path):
    files = [user_directory / "shot.blend", user_directory / "animated" / "cube.glb"]
    store = render(files, tmp_path, clips=4, scene={"image_speed": 120, "pitch": -10}, **OPTIONS)
    assert list(store) == ["cube-0-0001", "cube-0-0003", "shot-0-0000", "shot-0-0002"]
    assert len({clip.attributes["first_frame"] for clip in store.values()}) > 2
    assert len({clip.camera_to_world[0, 0].tobytes() for clip in store.values()}) == 4
    for clip in store.values():
        assert np.degrees(np.arcsin(clip.camera_to_world[0, 0, 2, 2])) == pytest.approx(-10, abs=0.01)
        assert np.isfinite(clip.depth(SOURCE_VIEW)).mean() > 0.05
        median_flow = np.nanmedian(np.hypot(*clip.flow(SOURCE_VIEW, TARGET_VIEW).T)) * 3840 / clip.width
        assert 60 < median_flow < 240, clip.name
    assert np.isfinite(store["shot-0-0000"].depth(SOURCE_VIEW)).all()  # the camera stays inside the room


def test_models_of_every_format_appear_and_play_their_animation(user_directory, tmp_path):
    paths = sorted(map(str, user_directory.glob("*/cube.[!m]*")))
    (script := tmp_path / "models.py").write_text(FAMILY_SCRIPT.format(paths=paths))
    scene = {"fps": 2, "object_speed": 1, "roll": 0, "focal_length": 30, "motion_blur": 0}
    (clip,) = render(script, tmp_path / "data", scene=scene, **OPTIONS | {"size": (128, 64)}).values()
    names = clip.geometry.object_names
    for name in ("fbx 0", "glb 0", "obj 0", "usdc 0"):
        index = names.index(name)
        first, second = (
            np.any(clip.geometry.object_ids(view) == index, axis=1).sum()
            for view in (SOURCE_VIEW, TARGET_VIEW)
        )
        assert second / first == pytest.approx(1 if name == "obj 0" else 1.5, abs=0.15), name


def test_models_directory_lists_every_format(user_directory):
    assert (
        len(AssetDirectories(models=str(user_directory / "animated")).sample_assets("0", False).models) == 3
    )


def test_obj_references_its_material_library_and_textures(tmp_path):
    (tmp_path / "model.obj").write_text("mtllib my materials.mtl\r\nv 0 0 0\n")
    (tmp_path / "my materials.mtl").write_text("newmtl a\nmap_Kd -s 1 1 1 old wood.png\nmap_Ks missing.png\n")
    (tmp_path / "old wood.png").touch()
    assert find_external_files(tmp_path / "model.obj") == [
        str(tmp_path / name) for name in ("my materials.mtl", "old wood.png")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('families = "absent.blend"', r"no file .*absent\.blend"),
        ('families = "Shot.blend"\nscene.fog = 1', r"scene\.fog cannot be applied to the file Shot\.blend"),
        ('families = "Shot.blend"\nassets.textures = "."', r"assets\.textures cannot be applied"),
    ],
)
def test_recipe_rejects_what_a_file_cannot_do(tmp_path, text, message):
    for name in ("Shot.blend", "wood.png"):
        (tmp_path / name).touch()
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(LongflowError, match=message):
        load_recipe(tmp_path / "recipe.toml")
