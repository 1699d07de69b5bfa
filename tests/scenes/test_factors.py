"""The `[scene]` table: validation, sampling, and the independence of its factors."""

from dataclasses import asdict, fields

import numpy as np
import pytest

from longflow.config import from_dict
from longflow.errors import LongflowError
from longflow.scenes import FAMILIES, sample_description
from longflow.scenes.composition import compose_scene
from longflow.scenes.description import CLIP_SEED_STRIDE, Factors
from longflow.scenes.factors import SceneConfig
from longflow.scenes.options import CAMERA_PATHS, FACTOR_LIMITS

VALUE_PAIRS = {**FACTOR_LIMITS, "camera_path": ("orbit", "vertical"), "weather": ("rain", "clear")}


def sample_factors(seed=0, family="street", **settings):
    return sample_description(family, seed, scene=SceneConfig(**settings)).factors


def compose(family, frames=3, seed=4, **settings):
    return compose_scene(sample_description(family, seed, frames, scene=SceneConfig(**settings)), 96)


def get_initial_layout(builder):
    """Return the frame 0 pose and the materials by object, without those that follow the camera."""
    return {
        (item.name, item.index): (item.poses[0].round(6).tolist(), item.mesh.materials[0].texture)
        for item in builder.objects
        if item.name not in ("rain", "snow", "debris", "balloon", "prop", "bird", "pigeon", "fish", "ray")
    }


def test_table_and_description_have_the_same_factors():
    assert {field.name for field in fields(SceneConfig)} == {field.name for field in fields(Factors)}
    assert {field.name for field in fields(Factors)} == VALUE_PAIRS.keys()


@pytest.mark.parametrize("name", VALUE_PAIRS)
def test_setting_one_factor_changes_no_other(name):
    for seed in range(3):
        first, second = (asdict(sample_factors(seed, **{name: value})) for value in VALUE_PAIRS[name])
        assert (first.pop(name), second.pop(name)) == VALUE_PAIRS[name]
        assert first == second


def test_ranges_and_choices_bound_the_samples():
    settings = {
        "image_speed": [20, 80],
        "time_of_day": "Night",
        "weather": ["rain", "snow"],
        "object_count": [1, 3],
    }
    samples = [sample_factors(index * CLIP_SEED_STRIDE, **settings) for index in range(40)]
    speeds = [sample.image_speed for sample in samples]
    assert 20 <= min(speeds) < 24 and 70 < max(speeds) <= 80
    assert all(sample.time_of_day >= 20 or sample.time_of_day <= 4 for sample in samples)
    assert {sample.weather for sample in samples} == {"rain", "snow"}
    assert {sample.object_count for sample in samples} == {1, 2, 3}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pich": 1}, "pich: unknown key; the nearest is pitch"),
        ({"pitch": -91}, "pitch is -91; it must be a number from -90 to 90"),
        ({"fog": [0.5, 0.1]}, "fog is .* low at most high"),
        ({"fog": [0, 0.5, 1]}, "fog is"),
        ({"fog": True}, "fog is true"),
        ({"image_speed": float("nan")}, "image_speed is NaN"),
        ({"object_count": 2.5}, "object_count is 2.5; it must be an integer"),
        ({"time_of_day": "teatime"}, "time_of_day is .* dusk, night"),
        ({"weather": []}, "weather is"),
        ({"camera_path": "fly"}, 'camera_path is "fly"; it must be one of track'),
        ({"camera_path": "static", "image_speed": 5}, "image_speed is .*static"),
    ],
)
def test_invalid_setting_error_names_the_factor(settings, message):
    with pytest.raises(LongflowError, match=message):
        from_dict(SceneConfig, settings, "recipe")


@pytest.mark.parametrize("family", FAMILIES)
def test_factors_leave_the_layout_unchanged(family):
    first = compose(family, pitch=-8, image_speed=10, focal_length=18, time_of_day=12, weather="clear")
    changes = {"pitch": -20, "image_speed": 150, "focal_length": 26, "time_of_day": 23, "weather": "rain"}
    second = compose(
        family, **changes, camera_path="backward", object_count=9, object_speed=3, actor_density=1
    )
    expected, layout = get_initial_layout(first), get_initial_layout(second)
    shared_keys = expected.keys() & layout.keys()  # the others are outside one of the views
    assert len(shared_keys) > 0.5 * len(expected)
    assert all(layout[key] == expected[key] for key in shared_keys)


@pytest.mark.parametrize("family", ["street", "clutter", "closeup"])
def test_longer_clip_extends_a_shorter_one(family):
    short, long = (compose(family, frames, image_speed=120, weather="snow") for frames in (3, 12))
    assert np.array_equal(short.camera.poses, long.camera.poses[:3])
    long_tracks = {item.poses[:3].tobytes() for item in long.objects}
    assert all(item.poses.tobytes() in long_tracks for item in short.objects)


def test_raising_object_count_only_adds_objects():
    none, few, many = (
        {item.poses.tobytes() for item in compose("clutter", object_count=count).objects}
        for count in (0, 12, 30)
    )
    assert none < few < many


@pytest.mark.parametrize("path", CAMERA_PATHS)
def test_camera_path_moves_along_its_axis_and_keeps_the_set_angles(path):
    speed = 0 if path == "static" else 60
    poses = compose(
        "clutter", camera_path=path, image_speed=speed, pitch=0, roll=0, object_count=0
    ).camera.poses
    translation = (np.linalg.inv(poses[0]) @ poses[1])[:3, 3]
    axes = {"forward": (0, 0, -1), "backward": (0, 0, 1), "vertical": (0, 1, 0), "sideways": (1, 0, 0)}
    if path in axes:
        cosine = translation @ axes[path] / np.linalg.norm(translation)
        assert (cosine if path.endswith("ward") else abs(cosine)) > 0.99
    assert np.allclose(translation, 0) == (path in ("pan", "static"))
    assert np.allclose(poses[:, :3, 1], (0, 0, 1)) == (path != "handheld")
