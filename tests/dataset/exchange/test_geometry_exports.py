import json
import shutil

import cv2
import h5py
import numpy as np
import OpenEXR
import pytest

from longflow.dataset import View, open_store
from longflow.dataset.exchange.disparity_files import encode_kitti_disparity
from longflow.dataset.exchange.exporter import export_store
from longflow.dataset.store.writer import create_store


@pytest.fixture
def export_clips(clips, tmp_path):
    def export(layout, *names):
        store_path = create_store(tmp_path / "store").path
        for name in names:
            shutil.copytree(clips[name].path, store_path / name)
        export_store(open_store(store_path), layout, tmp_path / "out")
        return tmp_path / "out"

    return export


def read_png(path):
    return cv2.imread(str(path), cv2.IMREAD_UNCHANGED)


def test_kitti_stereo_root_is_complete_and_has_the_disparity_of_both_frames(export_clips, clips):
    root = export_clips("kitti", "sliding", "zoom") / "stereo/training"
    labels = [f"{index:06}_10.png" for index in range(4)]
    images = sorted([*labels, *(name.replace("_10", "_11") for name in labels)])
    assert {path.name: sorted(file.name for file in path.iterdir()) for path in root.iterdir()} == {
        **dict.fromkeys(("image_2", "image_3"), images),
        **dict.fromkeys(
            ("flow_occ", "flow_noc", "disp_occ_0", "disp_noc_0", "disp_occ_1", "disp_noc_1"), labels
        ),
    }
    right_image = read_png(root / "image_3/000003_11.png")[..., ::-1]
    np.testing.assert_array_equal(right_image, clips["zoom"].rgb(View(1, 1)))
    # The focal length grows from 64 to 80 px, with a baseline of 0.1 m and a wall at 4 m.
    for index, expected in enumerate((1.6, 2.0)):
        np.testing.assert_allclose(
            read_png(root / f"disp_occ_{index}/000003_10.png") / 256, expected, atol=0.01
        )
    assert (read_png(root / "disp_noc_0/000003_10.png")[24] > 0).tolist() == [False] * 2 + [True] * 62
    assert np.flatnonzero(read_png(root / "disp_noc_1/000003_10.png")[24]).tolist() == list(range(8, 58))
    # The moving card keeps its disparity, at the pixels that it has in the first frame.
    first, second = (read_png(root / f"disp_occ_{index}/000000_10.png") / 256 for index in (0, 1))
    assert np.unique(first.round(1)).tolist() == [1.6, 3.2]
    np.testing.assert_allclose(second, first, atol=0.01)


def test_kitti_disparity_keeps_zero_valid_and_invalidates_overflow():
    contents, invalidated_count = encode_kitti_disparity(np.array([[0, 1.5, np.nan, 256]], np.float32))
    pixels = cv2.imdecode(np.frombuffer(contents, np.uint8), cv2.IMREAD_UNCHANGED)
    assert (pixels.dtype, pixels.tolist(), invalidated_count) == (np.uint16, [[1, 384, 0, 0]], 1)


@pytest.mark.parametrize("eye", ["left", "right"])
def test_spring_has_positive_disparity_on_the_doubled_grid(export_clips, eye):
    root = export_clips("spring", "zoom") / "train/0001"
    for prefix, index, expected in (
        ("disp1", 1, 1.6),
        ("disp1", 2, 2),
        ("disp2_FW", 1, 2),
        ("disp2_BW", 2, 1.6),
    ):
        stem = f"{prefix}_{eye}_{index:04}"
        with h5py.File(root / f"{prefix}_{eye}/{stem}.dsp5") as file:
            np.testing.assert_allclose(file["disparity"][()], np.full((96, 128), expected), atol=0.01)
        assert read_png(root / f"maps/matchmap_{prefix}_{eye}/matchmap_{stem}.png").shape == (48, 64, 3)


def test_exr_has_object_ids_classes_normals_and_scene_flow(export_clips):
    root = export_clips("exr", "sliding") / "sliding"
    names = json.loads((root / "names.json").read_text())
    geometry, scene_flow = (
        {name: channel.pixels for name, channel in OpenEXR.File(str(root / path)).channels().items()}
        for path in ("left/geometry/0000.exr", "left/scene_flow_2/0000.exr")
    )
    is_card = geometry["object"] == names["objects"].index("Card")
    assert is_card.sum() == 32 * 32
    np.testing.assert_array_equal(geometry["class"] == names["classes"].index("building"), ~is_card)
    np.testing.assert_allclose(geometry["RGB"] - (0, 0, 1), 0, atol=1e-6)
    np.testing.assert_allclose(scene_flow["RGB"], is_card[..., None] * (0.6, 0, 0), atol=1e-6)
