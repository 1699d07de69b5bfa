"""Compare the labels of real renders with closed-form values. Images are 64x48, and f is 64 px."""

import numpy as np
import pytest
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation

from longflow.dataset import Status, View
from longflow.dataset.generate import render
from longflow.images import read_pixels
from support.blender_fixtures import SIMULATED_SCENES
from support.ground_truth import (
    ALL_PIXELS,
    X,
    Y,
    assert_flow,
    assert_unknown_mask,
    get_labels,
    make_square_mask,
)


@pytest.mark.parametrize(
    ("source", "target", "u", "v"), [(0, 1, 4, -1.6), (1, 0, -4, 1.6), (1, 2, 8, 4.8), (2, 0, -12, -3.2)]
)
def test_flow_matches_nonuniform_translation(clips, source, target, u, v):
    labels = get_labels(clips["steps"], source, target)
    assert_flow(labels, u, v)
    inside = (abs(X + u) < 32) & (abs(Y + v) < 24)
    np.testing.assert_array_equal(labels.status, np.where(inside, Status.MATCHED, Status.OUT_OF_FRAME))


@pytest.mark.parametrize("name", ["sliding", "motion_blur", "defocus"])
def test_blur_affects_rgb_but_not_labels(clips, name):
    assert_flow(get_labels(clips[name], 1, 2), np.where(make_square_mask(), 9.6, 0), 0)
    np.testing.assert_allclose(clips[name].depth(View(0, 1)), np.where(make_square_mask(), 2, 4), rtol=1e-6)
    border_pixels = clips[name].rgb(View(0, 1))[make_square_mask(19) & ~make_square_mask(17)]
    assert (border_pixels.max() > 200) == (name != "sliding")


def test_background_flow_matches_camera_rotation(clips):
    azimuth = np.arctan2(X, 64)
    rotated_azimuth = azimuth + 0.1
    assert_flow(
        get_labels(clips["camera_rotation"]),
        64 * np.tan(rotated_azimuth) - X,
        Y * np.cos(azimuth) / np.cos(rotated_azimuth) - Y,
    )


def test_flow_matches_focal_length_change(clips):
    assert_flow(get_labels(clips["zoom"]), X / 4, Y / 4)


def test_flow_matches_animated_lens_shift(clips):
    assert_flow(get_labels(clips["shift"]), -6.4, 3.2)


@pytest.mark.parametrize(
    ("name", "fx", "fy", "cx", "cy"),
    [
        ("portrait", 64, 64, 23.5 - 6.4, 31.5 - 12.8),
        ("vertical_fit", 72, 72, 31.5 - 12, 23.5),
        ("pixel_aspect", 64, 128, 31.5, 23.5),
    ],
)
def test_intrinsics_include_sensor_fit_shift_and_pixel_aspect(clips, name, fx, fy, cx, cy):
    clip = clips[name]
    np.testing.assert_allclose(clip.intrinsics[0, 0], [[fx, 0, cx], [0, fy, cy], [0, 0, 1]], atol=1e-3)
    x, y = np.meshgrid(np.arange(clip.width), np.arange(clip.height))
    normal = Rotation.from_euler("xyz", (0.3, 0.2, 0)).apply((0, 0, 1))
    depth = -4 * normal[2] / (np.dstack([(x - cx) / fx, (cy - y) / fy, -np.ones(x.shape)]) @ normal)
    np.testing.assert_allclose(clip.depth(View(0, 0)), depth, rtol=1e-5)
    assert_flow(get_labels(clip), -0.2 * fx / depth, 0.1 * fy / depth, x >= 0)
    assert_flow(clip.labels(View(0, 0), View(1, 0)), -0.1 * fx / depth, 0, x >= 0)


def test_orthographic_camera_has_exact_labels(clips):
    clip = clips["orthographic"]
    assert clip.attributes["camera_model"] == "orthographic"
    assert_flow(get_labels(clip), np.where(make_square_mask(8), 4, 0), 0)
    np.testing.assert_array_equal(
        get_labels(clip).status == Status.OCCLUDED, make_square_mask(8, 4) & ~make_square_mask(8)
    )
    np.testing.assert_allclose(clip.depth(View(0, 1)), np.where(make_square_mask(8, 4), 1, 4), rtol=1e-6)


def test_scene_units_are_converted_to_metres(clips):
    np.testing.assert_allclose(clips["centimetres"].depth(View(0, 0)), 0.04, rtol=1e-6)
    np.testing.assert_allclose(clips["centimetres"].disparity(View(0, 0)), 64 * 0.1 / 0.04, atol=0.01)


def test_points_behind_camera_have_nan_flow(clips):
    labels = get_labels(clips["behind_camera"])
    np.testing.assert_array_equal(
        labels.status, np.where(make_square_mask(), Status.BEHIND_CAMERA, Status.MATCHED)
    )
    assert np.isnan(labels.flow[make_square_mask()]).all()


def test_temporarily_occluded_pixels_match_again(clips):
    labels = get_labels(clips["temporary_occlusion"])
    np.testing.assert_array_equal(
        labels.status, np.where(make_square_mask(), Status.OCCLUDED, Status.MATCHED)
    )
    assert_flow(labels, 0, 0)
    assert labels.distance[24, 32] == 16
    assert get_labels(clips["temporary_occlusion"], 0, 2).match.all()


def test_backfacing_surface_is_occluded(clips):
    labels = get_labels(clips["backface"])
    assert_flow(labels, np.where(make_square_mask(), -2 * X, 0), 0)
    np.testing.assert_array_equal(labels.status == Status.OCCLUDED, make_square_mask())


def test_occlusion_is_detected_at_one_millimetre_separation(clips):
    np.testing.assert_array_equal(
        get_labels(clips["near_coplanar"]).status == Status.OCCLUDED, make_square_mask()
    )


def test_alpha_cutout_pixels_use_background_surface(clips):
    labels, opaque = get_labels(clips["alpha_cutout"]), make_square_mask() & (X > 0)
    known = labels.status != Status.UNKNOWN
    assert_flow(labels, np.where(opaque, 0, 4.48), 0, known)
    target_x = X + 4.48
    np.testing.assert_array_equal(~known, ~opaque & (abs(target_x) < 0.5) & (abs(Y) < 16))
    occluded = ~opaque & (target_x > 0.5) & (target_x < 16) & (abs(Y) < 15)
    assert (labels.status[occluded] == Status.OCCLUDED).all()
    assert labels.match[make_square_mask() & (target_x < -0.5)].all()


def test_semi_transparent_surface_determines_labels(clips):
    labels = get_labels(clips["semi_transparent"])
    assert_flow(labels, np.where(make_square_mask(), 4, 0), 0)
    np.testing.assert_array_equal(labels.match, make_square_mask() | ~make_square_mask(16, 4))
    np.testing.assert_allclose(
        clips["semi_transparent"].depth(View(0, 0)), np.where(make_square_mask(), 2, 4), rtol=1e-6
    )


def test_volume_bounding_mesh_is_ignored(clips):
    labels = get_labels(clips["volume_bounds"])
    assert_flow(labels, 4, -1.6, make_square_mask(12))
    assert labels.match[make_square_mask(12)].all()


def test_topology_change_is_unknown_and_reports_object(clips):
    clip = clips["remeshed"]
    labels, unknown_counts = clip.geometry.compute_labels_with_unknown_counts(View(0, 0), View(0, 1))
    assert_unknown_mask(labels, make_square_mask())
    assert unknown_counts == {"Remeshed": 32 * 32}
    assert np.isfinite(clip.disparity(View(0, 0))).all()


@pytest.fixture(scope="module")
def simulation_stores(blend_scenes, tmp_path_factory):
    """Return two stores of the simulated scenes: frames 7 and 8 only, and all frames."""
    paths = [blend_scenes.directory / f"{name}.blend" for name in SIMULATED_SCENES]
    options = {"blender": blend_scenes.program, "quality": "draft", "eyes": 1, "gaps": (1,)}
    partial_store = render(paths, tmp_path_factory.mktemp("partial"), first_frame=7, frames=2, **options)
    return partial_store, render(paths, tmp_path_factory.mktemp("full"), **options)


@pytest.mark.parametrize("name", SIMULATED_SCENES)
def test_partial_frame_range_simulates_from_first_frame(blend_scenes, simulation_stores, name):
    partial_store, full_store = simulation_stores
    partial_clip, full_clip = partial_store[f"{name}-7"], full_store[name]
    if name == "simulation_nodes" and partial_clip.attributes["versions"]["blender"] < "3.6":
        pytest.skip("this Blender has no simulation nodes")
    depth = partial_clip.depth(View(0, 0))
    foreground = np.isfinite(depth)
    if name == "cloth":
        last_step = np.diff(np.loadtxt(blend_scenes.directory / "cloth.txt"))[-1]  # rigid translation along x
        assert_flow(get_labels(partial_clip), 32 * last_step, 0, foreground)
    else:
        assert_flow(get_labels(partial_clip), 8 / depth if "particles" in name else 2, 0, foreground)
    np.testing.assert_array_equal(depth, full_clip.depth(View(0, 6)))
    assert (depth != full_clip.depth(View(0, 1))).any()


def test_instances_with_stable_ids_are_tracked(clips):
    clip = clips["instances"]
    assert_flow(get_labels(clip), 0, np.where(np.isfinite(clip.depth(View(0, 0))), -2, 0))
    assert len(np.unique(clip.geometry.object_ids(View(0, 0)))) == 5


@pytest.mark.parametrize("name", ["instance_deleted", "instances_reordered"])
def test_instances_with_reassigned_ids_are_unknown(clips, name):
    assert_unknown_mask(get_labels(clips[name]), np.isfinite(clips[name].depth(View(0, 0))))


def test_hashed_ids_persist_when_other_instances_are_deleted(clips):
    clip = clips["hashed_ids"]
    assert_flow(get_labels(clip, 1, 0), -4, 0, np.isfinite(clip.depth(View(0, 1))))
    assert (get_labels(clip).status == Status.UNKNOWN).any()


def test_geometry_uses_render_settings_not_viewport_settings(clips):
    assert_flow(get_labels(clips["render_only"]), 8, 0)
    foreground = np.isfinite(clips["subdivided"].depth(View(0, 0)))
    assert 0 < foreground.sum() < 0.9 * make_square_mask().sum()
    assert_flow(get_labels(clips["subdivided"]), np.where(foreground, -4, 0), 0)


def test_stereo_cameras_are_parallel_and_depth_is_planar(clips):
    clip = clips["stereo"]
    np.testing.assert_allclose(clip.depth(View(0, 0)), np.where(make_square_mask(), 2, np.inf), rtol=1e-6)
    assert_flow(clip.labels(View(0, 0), View(1, 0)), np.where(make_square_mask(), -3.2, 0), 0)
    np.testing.assert_allclose(
        clip.disparity(View(1, 0)), np.where(make_square_mask(16, -3.2), 3.2, 0), atol=0.01
    )


def test_moving_shadow_is_color_mismatch(clips):
    labels, shadow_mask = get_labels(clips["shadow"]), make_square_mask(8, -16) | make_square_mask(8, 16)
    assert_flow(labels, 0, 0)
    assert (labels.status[binary_erosion(shadow_mask, iterations=2)] == Status.COLOUR_MISMATCH).all()
    assert labels.match[binary_erosion(~shadow_mask, iterations=2)].all()


def test_postprocessing_is_disabled_and_no_pair_spans_cut(clips):
    clip = clips["camera_cut"]
    frame_pairs = [(source.frame, target.frame) for source, target in clip.pairs(1) if source.eye == 0]
    assert frame_pairs == [(0, 1), (2, 3), (1, 0), (3, 2)]
    assert_flow(get_labels(clip), np.where(make_square_mask(), 0, 4), 0)
    assert_flow(get_labels(clip, 2, 3), np.where(make_square_mask(32 / 6), 0, 2), 0)
    assert_unknown_mask(get_labels(clip, 1, 2), ALL_PIXELS)
    assert (clip.rgb(View(0, 0))[make_square_mask(15)] == 255).all()
    assert (clip.rgb(View(0, 0))[~make_square_mask(17)] == 188).all()


def test_armatures_shape_keys_text_and_curves_have_exact_flow(clips):
    clip = clips["deformed"]
    object_ids = clip.geometry.object_ids(View(0, 0))
    assert len(np.unique(object_ids)) == 5
    assert_flow(get_labels(clip), 0, np.where(object_ids > 0, -2, 0))
    scene_flow = clip.geometry.scene_flow(View(0, 0), 1)
    np.testing.assert_allclose(scene_flow[object_ids > 0] - (0, 0.125, 0), 0, atol=1e-6)
    assert np.isnan(scene_flow[object_ids == 0]).all()


def test_hair_pixels_are_unknown(clips):
    clip = clips["hair"]
    depth, labels = clip.depth(View(0, 0)), get_labels(clip)
    hair_mask = depth < 2.99
    assert hair_mask.any()
    assert (labels.status[hair_mask] == Status.UNKNOWN).all()
    assert_flow(labels, 0, 0, ~make_square_mask(14))


def test_point_tracks_have_exact_positions_and_visibility(clips):
    tracks = clips["steps"].geometry.tracks(View(0, 1), [[10, 20], [60, 20]])
    np.testing.assert_allclose(tracks.positions[:, 0], [[6, 21.6], [10, 20], [18, 24.8]], atol=0.01)
    assert tracks.visible.tolist() == [[True, True], [True, True], [True, False]]
    tracks = clips["temporary_occlusion"].geometry.tracks(View(0, 0), [[30, 20]])
    assert tracks.visible.ravel().tolist() == [True, False, True]


def test_view_transform_matches_blender_output(blend_scenes, clips):
    expected_color = read_pixels(blend_scenes.directory / "filmic.png").mean(axis=(0, 1))
    np.testing.assert_allclose(clips["filmic"].rgb(View(0, 0)).mean(axis=(0, 1)), expected_color, atol=1)
