"""Procedural scenes and user assets in small Blender renders."""

import base64
import importlib.util
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

from longflow.dataset import Status, View
from longflow.dataset.generate import render
from longflow.errors import LongflowError
from longflow.images import write_image
from longflow.scenes import FAMILIES, AssetDirectories, sample_description, write_bundle
from longflow.scenes.composition import compose_scene
from longflow.scenes.factors import SceneConfig
from support.hdri import write_exr

RENDER_OPTIONS = {"size": (96, 54), "frames": 2, "eyes": 1, "quality": "draft"}
SCENE = {"image_speed": 80, "time_of_day": "day", "pitch": -8, "exposure": 0, "contrast": 1, "fog": 0}
EXAMPLE_PATH = Path(__file__).parents[2] / "docs" / "examples" / "bounce.py"
SOURCE_VIEW, TARGET_VIEW = View(0, 0), View(0, 1)

requires_bpy = pytest.mark.skipif(
    not importlib.util.find_spec("bpy"), reason="the bpy wheel is not installed"
)


@pytest.fixture(scope="module", params=[pytest.param("wheel", marks=requires_bpy), "executable"])
def blender_executable(request):
    """Return the path of the system's Blender, or None for the bpy wheel."""
    if request.param == "wheel":
        return None
    return shutil.which("blender", path=os.defpath) or pytest.skip("Blender is not installed")


@pytest.fixture(scope="module")
def family_store(blender_executable, tmp_path_factory):
    """Render one clip of each family, and of the manual's example."""
    directory, families = tmp_path_factory.mktemp("families"), [*FAMILIES, EXAMPLE_PATH]
    return render(families, directory, blender=blender_executable, scene=SCENE, **RENDER_OPTIONS)


def test_every_family_renders_well_exposed_images_with_valid_labels(family_store):
    assert len(family_store) == len(FAMILIES) + 1
    for clip in family_store.values():
        image, labels = clip.rgb(SOURCE_VIEW), clip.labels(SOURCE_VIEW, TARGET_VIEW)
        assert 50 < image.mean() < 205 and image.mean(axis=2).std() > 12, clip.name
        assert np.mean(labels.status == Status.UNKNOWN) < 0.01, clip.name
        assert labels.match.mean() > 0.5, clip.name


def test_median_flow_is_within_a_factor_of_two_of_image_speed(family_store):
    for clip in family_store.values():
        median_flow = np.nanmedian(np.hypot(*clip.flow(SOURCE_VIEW, TARGET_VIEW).T)) * 3840 / clip.width
        assert 0.5 < median_flow / SCENE["image_speed"] < 2, clip.name


def test_stored_camera_matches_composed_camera(family_store):
    clip = family_store["street-0-0000"]
    camera = compose_scene(sample_description("street", 0, 2, scene=SceneConfig(**SCENE)), 96).camera
    assert np.allclose(clip.camera_to_world[0] * (1, -1, -1, 1), camera.poses, atol=1e-5)
    assert np.allclose(clip.intrinsics[0, :, 0, 0], camera.focal_lengths / 36 * 96)


def test_stored_description_reproduces_clip(family_store, blender_executable, tmp_path):
    clip = family_store["herd-0-0003"]
    rebuilt_clip = render([clip.path], tmp_path, blender=blender_executable)[clip.name]
    assert rebuilt_clip.attributes["scene"] == clip.attributes["scene"]
    assert np.array_equal(rebuilt_clip.rgb(TARGET_VIEW), clip.rgb(TARGET_VIEW))
    assert np.array_equal(
        rebuilt_clip.flow(SOURCE_VIEW, TARGET_VIEW), clip.flow(SOURCE_VIEW, TARGET_VIEW), equal_nan=True
    )


def write_gltf_model(path):
    """Write a green emissive tetrahedron, in millimetres and far from its origin."""
    corners = np.float32([(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]) * 500 + 9000
    vertices = corners[[0, 1, 2, 0, 3, 1, 0, 2, 3, 1, 3, 2]]
    bounds = {"min": vertices.min(axis=0).tolist(), "max": vertices.max(axis=0).tolist()}
    uri = "data:application/octet-stream;base64," + base64.b64encode(vertices).decode()
    document = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "material": 0}]}],
        "materials": [
            {"pbrMetallicRoughness": {"baseColorFactor": [0, 0, 0, 1]}, "emissiveFactor": [0, 1, 0]}
        ],
        "accessors": [{"bufferView": 0, "componentType": 5126, "count": 12, "type": "VEC3", **bounds}],
        "bufferViews": [{"buffer": 0, "byteLength": vertices.nbytes}],
        "buffers": [{"byteLength": vertices.nbytes, "uri": uri}],
    }
    path.write_text(json.dumps(document))


@pytest.fixture
def asset_directory(tmp_path):
    """Create a non-ASCII directory with a blue texture, a red HDRI and a green model."""
    directory = tmp_path / "mes données"
    (directory / "photos").mkdir(parents=True)
    write_image(directory / "photos" / "BLUE.PNG", np.full((30, 50, 3), (0, 0, 255), np.uint8))
    (directory / "photos" / "._BLUE.PNG").write_bytes(b"AppleDouble metadata")
    write_exr(directory / "sky.exr", np.full((16, 32, 3), (900, 300, 300)))
    write_gltf_model(directory / "model.gltf")
    return directory


@requires_bpy
def test_user_textures_hdris_and_models_appear_in_render(asset_directory, tmp_path):
    directories = AssetDirectories(*[str(asset_directory)] * 3)
    seed = next(
        seed for seed in range(20) if sample_description("street", seed, assets=directories).assets.hdri
    )
    options = {
        "seed": seed,
        "assets": directories,
        "scene": SCENE | {"pitch": 10, "texture": 1, "focal_length": 14},
    }
    (clip,) = render(["street"], tmp_path / "data", **options, **RENDER_OPTIONS).values()
    red, green, blue = clip.rgb(SOURCE_VIEW).astype(int).transpose(2, 0, 1)
    model_ids = [index for index, name in enumerate(clip.geometry.object_names) if name.startswith("model")]
    model_mask = np.isin(clip.geometry.object_ids(SOURCE_VIEW), model_ids)
    assert 0.02 < model_mask.mean() < 0.5
    assert np.median((green - red)[model_mask]) > 100
    assert np.median((red - blue)[np.isinf(clip.depth(SOURCE_VIEW))]) > 30
    assert np.mean(blue > np.maximum(red, green) + 40) > 0.02


@requires_bpy
def test_malformed_model_error_names_path(asset_directory, tmp_path):
    (asset_directory / "model.gltf").write_text("{")
    directories = AssetDirectories(models=str(asset_directory))
    with pytest.raises(LongflowError, match=r"model\.gltf cannot be imported"):
        render(["clutter"], tmp_path / "data", assets=directories, **RENDER_OPTIONS)


def test_write_bundle_rejects_modified_asset(asset_directory, tmp_path):
    description = sample_description("room", 0, assets=AssetDirectories(textures=str(asset_directory)))
    write_image(asset_directory / "photos" / "BLUE.PNG", np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(LongflowError, match=r"BLUE\.PNG is missing or has changed"):
        write_bundle(description, tmp_path / "bundle", 96)
