"""Files that cannot be rendered or labelled get an error that names the cause."""

import json

import pytest

from longflow.errors import LongflowError
from longflow.render.blender import BlenderProcess
from longflow.render.protocol import RenderSettings

pytestmark = pytest.mark.parametrize("blend_scenes", ["wheel"], indirect=True)


@pytest.fixture(scope="module")
def blender(blend_scenes):
    with BlenderProcess(blend_scenes.program) as process:
        yield process


def open_scene(blender, path, scratch_directory):
    return blender.open_scene(RenderSettings(str(path), "draft", seed=0, eyes=1), scratch_directory)


def test_camera_without_a_rigid_equivalent_is_rejected(blend_scenes, blender, tmp_path):
    open_scene(blender, blend_scenes.directory / "invalid_camera.blend", tmp_path)
    for index, message in enumerate(["'Camera' is sheared along its view direction", "are degenerate"]):
        with pytest.raises(LongflowError, match=message):
            blender.render_frame(index, is_consecutive=False)


def test_ktx2_textures_without_a_fallback_are_named(blender, tmp_path):
    document = {
        "asset": {"version": "2.0"},
        "extensionsUsed": ["KHR_texture_basisu"],
        "images": [{"uri": "bark.ktx2"}, {"uri": "leaf.ktx2"}, {"uri": "leaf.png"}],
        "textures": [
            {"extensions": {"KHR_texture_basisu": {"source": 0}}},
            {"extensions": {"KHR_texture_basisu": {"source": 1}}, "source": 2},
        ],
    }
    path = tmp_path / "tree.gltf"
    for required, names in (([], "bark.ktx2"), (["KHR_texture_basisu"], "bark.ktx2, leaf.ktx2")):
        path.write_text(json.dumps(document | {"extensionsRequired": required}))
        with pytest.raises(LongflowError, match=rf"KTX2 textures \({names}\)"):
            open_scene(blender, path, tmp_path)
