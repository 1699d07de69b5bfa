import json
import shutil

import numpy as np
import pytest

from longflow.dataset import View
from longflow.dataset.generate import render
from longflow.dataset.generation.asset_paths import locate_assets, strip_asset_paths
from longflow.errors import LongflowError
from longflow.images import write_image
from longflow.scenes.assets import AssetDirectories, compute_file_digest

OPTIONS = {"size": (32, 24), "frames": 2, "eyes": 1, "gaps": (1,), "quality": "draft"}


@pytest.fixture
def texture_path(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    (path := tmp_path / "private" / "wood [1].png").parent.mkdir()
    write_image(path, np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8))
    return path


def test_store_has_no_local_path_and_its_clip_is_rebuilt(texture_path, tmp_path):
    out, directory = tmp_path / "out", texture_path.parent
    (clip,) = render("clutter", out, assets=AssetDirectories(str(directory)), **OPTIONS).values()
    assert not [path for path in out.rglob("*") if path.is_file() and b"private" in path.read_bytes()]
    (rebuilt,) = render(clip.path, tmp_path / "rebuilt").values()
    assert rebuilt.attributes["scene"] == clip.attributes["scene"]
    assert np.array_equal(rebuilt.rgb(View(0, 1)), clip.rgb(View(0, 1)))

    moved = AssetDirectories(str(shutil.move(directory, tmp_path / "moved")))
    with pytest.raises(LongflowError, match=r"wood \[1\].png is missing .* --textures"):
        render(clip.path, tmp_path / "rebuilt")
    assert list(render(clip.path, tmp_path / "rebuilt", assets=moved)) == [clip.name]
    assert list(render("clutter", out, assets=moved, **OPTIONS)) == [clip.name]


def test_absolute_paths_of_the_first_release_are_located_and_stripped(texture_path):
    path, digest = str(texture_path), compute_file_digest(str(texture_path))
    scene = {"assets": {"textures": [path], "hdri": None, "models": [], "digests": {path: digest}}}
    expected = {"assets": scene["assets"] | {"script": None}}
    assert json.dumps(locate_assets(scene, AssetDirectories())) == json.dumps(expected)
    stripped = strip_asset_paths(scene)
    assert stripped["assets"]["digests"] == {f"{digest}/wood [1].png": digest}
    assert strip_asset_paths(stripped) == stripped
