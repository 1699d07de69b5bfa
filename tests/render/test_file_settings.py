"""Labels of user files whose volumes, settings or rebuilt meshes differ from the exported geometry."""

import numpy as np
import pytest
from scipy.ndimage import binary_dilation, binary_erosion

from longflow.dataset import Status, View
from support.ground_truth import X, Y, assert_flow, assert_unknown_mask, get_labels, make_square_mask

LEFT = View(0, 0)


def assert_moving_card_labels(clip):
    """Check the labels of a card at depth 2 that moves right by 4 px, in front of a wall at depth 4."""
    labels, card_mask = get_labels(clip), make_square_mask()
    assert_flow(labels, np.where(card_mask, 4, 0), 0)
    np.testing.assert_array_equal(labels.status == Status.OCCLUDED, make_square_mask(16, 4) & ~card_mask)
    np.testing.assert_allclose(clip.depth(LEFT), np.where(card_mask, 2, 4), rtol=1e-6)
    np.testing.assert_allclose(clip.disparity(LEFT), np.where(card_mask, 3.2, 1.6), atol=0.01)


def get_object_mask(clip, view, name):
    return clip.geometry.object_ids(view) == clip.geometry.object_names.index(name)


def assert_images_show_card(clip):
    """Check that, in every view, the white pixels are those that are labelled as the card."""
    for view in clip.views:
        card_mask, is_white = get_object_mask(clip, view, "Card"), clip.rgb(view).min(axis=-1) > 220
        assert card_mask.any()
        assert is_white[binary_erosion(card_mask)].all()
        assert not is_white[~binary_dilation(card_mask)].any()


@pytest.mark.parametrize("name", ["thin_fog", "overridden_settings", "holdout_shader", "second_view_layer"])
def test_labels_are_exact(clips, name):
    assert_moving_card_labels(clips[name])


@pytest.mark.parametrize("name", ["overridden_settings", "second_view_layer", "non_rigid_camera"])
def test_images_agree_with_labels(clips, name):
    assert_images_show_card(clips[name])


def test_pixels_behind_dense_volumes_are_unknown(clips):
    clip, card_mask = clips["dense_volumes"], make_square_mask(8)
    hidden_mask = ((abs(X) < 4) | (abs(abs(X) - 24) < 4)) & ~card_mask
    clear_mask = ~binary_dilation(hidden_mask, np.ones((3, 3)))
    labels, depth = get_labels(clip), clip.depth(LEFT)
    assert (labels.status[hidden_mask] == Status.UNKNOWN).all()
    assert np.isnan(depth[hidden_mask]).all()
    np.testing.assert_allclose(depth[clear_mask], np.where(card_mask, 2, 4)[clear_mask], rtol=1e-6)
    assert_flow(labels, np.where(card_mask, 4, 0), 0, clear_mask & (abs(Y) != 7.5))
    for view in clip.views:  # the auxiliary renders restore the volumes
        assert clip.rgb(view)[:, 5:8].max() < 20
    assert clip.attributes["not_triangles"] == ["Cloud", "Fire", "Ink"]


def test_dense_volume_around_camera_is_unknown(clips):
    assert np.isnan(clips["submerged"].depth(LEFT)).all()


def test_additive_surface_is_unknown(clips):
    assert_unknown_mask(get_labels(clips["additive_shader"]), make_square_mask() | make_square_mask(16, 4))


def test_motion_blur_is_centered_on_the_labelled_time_in_every_row(clips):
    weights = (clips["rolling_shutter"].rgb(View(0, 1))[..., 0] / 255) ** 2.2 - (188 / 255) ** 2.2
    for rows in (slice(9, 19), slice(29, 39)):
        assert abs(np.average(X[rows], weights=weights[rows])) < 0.5


def test_true_displacement_is_unknown_and_bump_is_exact(clips):
    labels, displaced_mask = get_labels(clips["shader_displacement"]), make_square_mask(8, -16)
    assert (labels.status[displaced_mask] == Status.UNKNOWN).all()
    assert_flow(labels, 0, 0, X > 0)


def test_adaptive_subdivision_has_exact_labels(clips):
    clip = clips["adaptive_subdivision"]
    foreground = np.isfinite(clip.depth(LEFT))
    assert 0 < foreground.sum() < 0.9 * make_square_mask().sum()
    assert_flow(get_labels(clip), np.where(foreground, 4, 0), 0)


def test_non_rigid_camera_has_rigid_pose_and_metric_depth(clips):
    clip = clips["non_rigid_camera"]
    for view in clip.views:
        rotation, origin = clip.camera_to_world[view][:3, :3], clip.camera_to_world[view][:3, 3]
        np.testing.assert_allclose(rotation @ rotation.T, np.eye(3), atol=1e-6)
        assert np.linalg.det(rotation) > 0
        rays = np.dstack([X + 31.5, Y + 23.5, np.ones(X.shape)]) @ np.linalg.inv(clip.intrinsics[view]).T
        points = (rays * clip.depth(view)[..., None]) @ rotation.T + origin
        expected_z = np.where(get_object_mask(clip, view, "Card"), -2, -4)
        np.testing.assert_allclose(points[..., 2], expected_z, rtol=1e-5)
        assert (clip.geometry.object_ids(view) > 0).all()
    assert get_labels(clip, 1, 2).match.mean() > 0.5


def test_working_color_space_is_converted_to_srgb(clips):
    assert clips["working_color_space"].rgb(LEFT)[24, 32].tolist() == [231, 63, 39]


@pytest.mark.parametrize(
    "name",
    ["RenumberedTiles", "MovingCut", "RemeshedInput", "AnimatedBevel", "ScrollingWindow", "GrowingCurve"],
)
def test_mesh_that_changes_its_surface_points_is_unknown(clips, name):
    clip = clips["rebuilt_meshes"]
    masks = [get_object_mask(clip, View(0, frame), name) for frame in (0, 1)]
    assert masks[0].any()
    assert (get_labels(clip).status[masks[0]] == Status.UNKNOWN).all()
    assert (get_labels(clip, 1, 0).status[masks[1]] == Status.UNKNOWN).all()
    assert np.isfinite(clip.disparity(LEFT)[masks[0]]).all()


@pytest.mark.parametrize("name", ["TrackedTiles", "TrackedCut", "TrackedDecimated"])
def test_rebuilt_mesh_that_keeps_its_surface_points_is_exact(clips, name):
    clip = clips["rebuilt_meshes"]
    assert_flow(get_labels(clip), 0, -2, get_object_mask(clip, LEFT, name))
