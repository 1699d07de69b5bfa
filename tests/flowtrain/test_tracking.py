from pathlib import Path

import numpy as np
import pytest

from longflow.flowtrain.tracking import track_points
from longflow.images import write_image
from longflow.video import read_video
from support.exact_flow import BACKGROUND_VELOCITY, WIDTH, ExactPredictor, get_bar_mask, make_bar_frames
from support.flow import invoke_flowtrain, make_frames


def test_points_are_tracked_in_both_directions_through_an_occlusion():
    queries, predictor = np.array([[0, 38, 20.5], [8, 54, 30], [4, 90, 10]]), ExactPredictor()
    positions, visible = track_points(predictor, iter(make_bar_frames()), queries)
    assert predictor.adjacent_count == 8
    x = queries[:, 1] + BACKGROUND_VELOCITY * (np.arange(9)[:, None] - queries[:, 0])
    np.testing.assert_allclose(positions, np.dstack(np.broadcast_arrays(x, queries[:, 2])), atol=1)
    expected = [
        [column < WIDTH and not get_bar_mask(frame)[int(column)] for column in x[frame]] for frame in range(9)
    ]
    assert visible.tolist() == expected and not visible.all(axis=0).any()


def test_alignment_bounds_the_drift_of_the_chain():
    positions, _ = track_points(ExactPredictor(drift=0.2), make_bar_frames()[:7], [[0, 6, 20], [0, 8, 30]])
    # Chaining alone drifts by 1.2 px.
    np.testing.assert_allclose(positions[-1], [[18, 20], [20, 30]], atol=0.7)


@pytest.fixture
def invoke_track(flow_weights, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for index, frame in enumerate(make_frames(3)):
        write_image(f"frames/{index}.png", frame)
    Path("queries.csv").write_text("X, Y, Frame\n10.5, 20, 2\n3, 4, 0\n")
    Path("bad.csv").write_text("x,y\n1,2\n3\n")
    return lambda arguments, **options: invoke_flowtrain(
        f"track frames --weights {flow_weights} {arguments}", **options
    )


def test_command_writes_tracks_and_a_preview(invoke_track):
    assert invoke_track("--point 2,10.5,20 --point 3,4").stdout.split() == [
        "tracks.npz",
        "tracks_preview.mp4",
    ]
    with np.load("tracks.npz") as archive:
        positions, visible = archive["positions"], archive["visible"]
    assert positions[[2, 0], [0, 1]].tolist() == [[10.5, 20], [3, 4]] and visible[[2, 0], [0, 1]].all()
    with read_video("tracks_preview.mp4") as video:
        red, green, blue = list(video.frames)[2].pixels[20, 10]
    assert red > 180 and max(green, blue) < 80

    invoke_track("--queries queries.csv -o tracks.csv --no-preview")
    table = np.loadtxt("tracks.csv", delimiter=",", skiprows=1).reshape(2, 3, 5).swapaxes(0, 1)
    np.testing.assert_allclose(table[..., 2:], np.dstack([positions, visible]), atol=1e-3)
    invoke_track("--grid 4", error="tracks.npz exists")
    invoke_track("--grid 4 --overwrite --no-preview")
    with np.load("tracks.npz") as archive:
        assert archive["positions"].shape == (3, 12, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--point 64,0", "within 64x48"),
        ("--point 3,0,0", "frame from 0 to 2"),
        ("--point nan,0", "x nan"),
        ("--point 1", "FRAME,X,Y"),
        ("--point 1,1 --grid 3", "mutually exclusive"),
        ("--queries bad.csv", "line 3"),
        ("--queries queries.csv -o queries.csv --overwrite", "one of the inputs"),
        ("-o tracks.mp4", "ends in .npz, .csv"),
        ("--preview tracks.png", "The preview is"),
    ],
)
def test_invalid_arguments_are_rejected(invoke_track, tmp_path, arguments, message):
    invoke_track(arguments, error=message)
    assert not list(tmp_path.glob("tracks*"))
