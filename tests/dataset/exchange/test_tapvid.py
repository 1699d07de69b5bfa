import pickle
from fractions import Fraction

import numpy as np
import pytest

from longflow.app.cli import main
from longflow.dataset import Status, View, open_store
from longflow.dataset.exchange.tapvid import read_tapvid
from longflow.errors import LongflowError
from longflow.images import encode_image
from support.cli import invoke_cli


def test_subpixel_tracks_tend_to_the_labels_and_are_reversible(released_store_path):
    clip = open_store(released_store_path)["clutter-0-0000"]
    pixels = np.random.default_rng(0).integers(1, (79, 63), (200, 2))
    centers, near, far = (clip.geometry.tracks(View(0, 0), pixels + offset) for offset in (0, 1e-5, 0.37))
    is_known = (near.status != Status.UNKNOWN).all(axis=0)
    assert is_known.mean() > 0.9 and (near.visible == centers.visible)[:, is_known].all()
    np.testing.assert_allclose(near.positions[:, is_known], centers.positions[:, is_known], atol=0.01)
    is_visible = far.visible[2]
    reverse = clip.geometry.tracks(View(0, 2), far.positions[2, is_visible])
    assert np.nanpercentile(np.abs(reverse.positions[0] - pixels[is_visible] - 0.37), 95) < 0.02


def test_export_has_tapvid_conventions_and_resumes(released_store_path, tmp_path):
    command = f"export {released_store_path} --format tapvid --out {tmp_path}"
    invoke_cli(main, command)
    content = (tmp_path / "train.pkl").read_bytes()
    entry, clip = (
        pickle.loads(content)["clutter-0-0000/right"],
        open_store(released_store_path)["clutter-0-0000"],
    )
    np.testing.assert_array_equal(entry["video"][2], clip.rgb(View(1, 2)))
    points = entry["points"][~entry["occluded"][:, 0]]
    assert points.dtype == np.float32 and len(points) > 100
    tracks = clip.geometry.tracks(View(1, 0), points[:, 0] * (80, 64) - 0.5)
    assert np.nanmedian(np.abs(tracks.positions[2] + 0.5 - points[:, 2] * (80, 64))) < 0.01

    (tmp_path / "train.pkl").unlink()
    invoke_cli(main, command)
    assert (tmp_path / "train.pkl").read_bytes() == content
    (tmp_path / ".tapvid.json").unlink()
    invoke_cli(main, command, error="holds other files")


def test_list_with_jpeg_frames_is_read(tmp_path):
    frame = encode_image(np.full((4, 6, 3), 128, np.uint8), ".jpg")
    entry = {"video": [frame] * 2, "points": np.zeros((5, 2, 2)), "occluded": np.zeros((5, 2), bool)}
    (tmp_path / "kinetics.pkl").write_bytes(pickle.dumps([entry]))
    (video,) = read_tapvid(tmp_path / "kinetics.pkl")
    assert video.size == (6, 4) and np.all(np.array(list(video.iterate_frames())) == 128)


@pytest.mark.parametrize(("content", "message"), [(Fraction(1), "fractions.Fraction"), ([{}], "'video'")])
def test_other_pickles_are_rejected(tmp_path, content, message):
    (tmp_path / "other.pkl").write_bytes(pickle.dumps(content))
    with pytest.raises(LongflowError, match=message):
        read_tapvid(tmp_path / "other.pkl")
