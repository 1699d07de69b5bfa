import cv2
import numpy as np
import pytest

from longflow.dataset import Status, View, open_store
from longflow.dataset.inspection.verify import find_clip_errors
from longflow.dataset.labelling.consistency import find_inconsistent_objects
from longflow.dataset.labelling.inconsistent_objects import select_inconsistent_ids
from longflow.dataset.labelling.pairs import label_store
from longflow.dataset.store.clip import Clip
from support.processes import assert_same_trees

CARD = np.zeros((48, 64), bool)
CARD[8:40, 16:48] = True


def test_sliding_texture_is_unknown_only_while_it_slides(clips):
    clip = clips["sliding_texture"]
    (entry,) = clip.attributes["inconsistent"]
    assert (entry["name"], entry["steps"], entry["stereo"]) == ("Belt", [1], [])
    for source, target in ((1, 2), (2, 1), (0, 2)):
        labels = clip.labels(View(0, source), View(0, target))
        assert np.array_equal(labels.status == Status.UNKNOWN, CARD)
        assert np.array_equal(np.isnan(labels.flow[..., 0]), CARD)
    assert clip.labels(View(0, 0), View(0, 1)).status.all()
    assert clip.labels(View(0, 2), View(1, 2)).status.all()


def test_computed_labels_tracks_scene_flow_and_verification_agree(clips):
    clip = clips["sliding_texture"]
    assert np.array_equal(clip.labels(View(0, 0), View(1, 2)).status == Status.UNKNOWN, CARD)
    assert np.array_equal(np.isnan(clip.geometry.scene_flow(View(0, 0), 2)[..., 0]), CARD)
    assert np.isfinite(clip.geometry.scene_flow(View(0, 0), 1)).all()
    tracks = clip.geometry.tracks(View(0, 0), [(32, 24), (4, 4)])
    assert tracks.visible.tolist() == [[True, True], [True, True], [False, True]]
    assert not find_clip_errors(clip)


def test_warning_names_the_object_and_later_gaps_give_the_same_store(blend_scenes, clips, tmp_path, caplog):
    clip = blend_scenes.render("sliding_texture", tmp_path / "out", eyes=2, baseline=0.1, gaps=(1,))
    assert "The images of 'Belt' move differently" in caplog.text
    assert "Nothing moves" not in caplog.text
    label_store(open_store(tmp_path / "out"), [2])
    assert_same_trees(clip.path / "forward_2", clips["sliding_texture"].path / "forward_2")


@pytest.mark.parametrize("name", ["moving_reflection", "moving_shadows", "blurred_occluders"])
def test_moving_light_and_blur_keep_their_labels(clips, name):
    clip = clips[name]
    assert np.abs(clip.rgb(View(0, 0)).astype(int) - clip.rgb(View(0, 1))).mean() > 5
    assert "inconsistent" not in clip.attributes
    assert clip.labels(View(0, 0), View(0, 1)).status.all()


@pytest.mark.parametrize(
    ("shifts", "stereo_shift", "expected"),
    [
        ((0, 0, 0), 0, []),
        ((0, 0.9, 1.8), 0, [("Belt", [0, 1], [])]),  # measurable only over both steps
        ((0, 0, 0), 4, [("Belt", [], [0, 1, 2])]),
    ],
)
def test_patterns_are_compared_with_the_geometry(clips, shifts, stereo_shift, expected):
    stored = clips["sliding_texture"]
    clip = Clip(stored.path, {**stored.attributes, "inconsistent": []})
    pattern = cv2.GaussianBlur(np.random.default_rng(0).uniform(0, 255, CARD.shape), (0, 0), 1.5)

    def read_color(view):
        shift = shifts[view.frame] + view.eye * (stereo_shift - 3.2)  # the card's disparity is 3.2 px
        shifted = cv2.warpAffine(pattern, np.float32([[1, 0, shift], [0, 1, 0]]), (64, 48))
        is_card = clip.geometry.object_ids(view) == clip.geometry.object_names.index("Belt")
        return np.where(is_card, shifted, 0).astype(np.uint8)

    entries = find_inconsistent_objects(clip, read_color)
    assert [(entry["name"], entry["steps"], entry["stereo"]) for entry in entries] == expected


def test_pair_depends_on_every_link_between_its_views():
    entries = [{"object": 7, "name": "Belt", "steps": [2], "stereo": [5]}]
    for source, target in (((0, 0), (0, 3)), ((1, 3), (1, 2)), ((0, 5), (1, 5)), ((1, 4), (1, 5))):
        assert select_inconsistent_ids(entries, View(*source), View(*target)) == [7]
    for source, target in (((0, 0), (1, 2)), ((0, 3), (0, 6)), ((1, 5), (1, 5))):
        assert select_inconsistent_ids(entries, View(*source), View(*target)) == []
