"""Loading and validation of user-supplied HDRIs."""

import cv2
import numpy as np
import pytest

from longflow.errors import LongflowError
from longflow.scenes.shading.image_assets import load_hdri
from support.hdri import write_exr


def test_load_hdri_normalizes_radiance_across_units_and_formats(tmp_path):
    image = np.random.default_rng(0).uniform(0.5, 1, (16, 32, 3)).astype(np.float32) * (1, 0.7, 0.5)
    write_exr(tmp_path / "sky.exr", 5000 * image)
    cv2.imwrite(str(tmp_path / "sky.hdr"), image[..., ::-1].astype(np.float32))
    assert np.allclose(*(load_hdri(str(tmp_path / name), 64) for name in ("sky.exr", "sky.hdr")), atol=0.03)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.ones((16, 16, 3)), "is 16x16; expected an equirectangular"),
        (np.zeros((16, 32, 3)), "has a black sky"),
    ],
)
def test_unusable_hdri_error_names_path_and_cause(tmp_path, image, message):
    write_exr(tmp_path / "sky.exr", image)
    with pytest.raises(LongflowError, match=rf"sky\.exr {message}"):
        load_hdri(str(tmp_path / "sky.exr"), 64)


@pytest.mark.parametrize("file_name", ["sky.exr", "sky.hdr"])
def test_corrupt_hdri_error_names_path(tmp_path, file_name):
    (tmp_path / file_name).write_bytes(b"not an image")
    with pytest.raises(LongflowError, match=f"{file_name} cannot be decoded"):
        load_hdri(str(tmp_path / file_name), 64)
