import json
from collections import Counter

import numpy as np
import pytest
from scipy.stats import ks_2samp

from longflow.config import to_dict
from longflow.errors import LongflowError
from longflow.scenes import FAMILIES, sample_description, write_bundle
from longflow.scenes.batch_config import BatchConfig, restore_clip_spec


def get_image_speeds(specs):
    return np.array([spec.source.description.factors.image_speed for spec in specs])


def test_both_splits_contain_every_family():
    specs = BatchConfig(clips=64).create_specs()
    assert len({(spec.source.family, spec.split) for spec in specs}) == 2 * len(FAMILIES)


def test_raising_clip_count_only_appends():
    assert BatchConfig(clips=30).create_specs()[:11] == BatchConfig(clips=11).create_specs()


@pytest.mark.parametrize("seed", [0, 1, 77])
def test_small_batch_has_fast_slow_and_static_cameras(seed):
    pixels_per_frame = get_image_speeds(BatchConfig(clips=20, seed=seed).create_specs())
    assert np.mean(5 * pixels_per_frame > 400) >= 0.25
    assert np.any((pixels_per_frame > 0) & (pixels_per_frame < 6))
    assert np.any(pixels_per_frame == 0)


@pytest.mark.parametrize("seed", [0, 1, 77])
def test_splits_have_same_speed_distribution(seed):
    specs = BatchConfig(clips=800, seed=seed).create_specs()
    train_speeds, test_speeds = (
        get_image_speeds(spec for spec in specs if spec.split == split) for split in ("train", "test")
    )
    assert ks_2samp(train_speeds, test_speeds).statistic < 0.09  # the mean for random splits


def test_blur_defocus_fog_and_zoom_each_occur_in_minority_of_clips():
    counts = Counter()
    for spec in BatchConfig(clips=200).create_specs():
        effects = to_dict(spec.source.description.factors)
        counts.update(key for key in ("motion_blur", "defocus", "fog", "zoom") if effects[key])
    assert len(counts) == 4
    assert all(5 < count < 70 for count in counts.values())


@pytest.mark.parametrize("family", FAMILIES)
def test_restored_description_reproduces_bundle_and_other_seed_differs(tmp_path, family):
    def build_bundle(name, description):
        write_bundle(description, tmp_path / name, 128)
        return {path.name: path.read_bytes() for path in (tmp_path / name).iterdir()}

    description = sample_description(family, 2)
    scene_attribute = json.loads(json.dumps(to_dict(description)))
    expected = build_bundle("original", description)
    assert (
        build_bundle("restored", restore_clip_spec("clip", scene_attribute, {}).source.description)
        == expected
    )
    assert build_bundle("other", sample_description(family, 3))["buffers.bin"] != expected["buffers.bin"]


@pytest.mark.parametrize(
    ("scene_changes", "settings", "message"),
    [
        ({"version": 0}, {}, "version 0 of the generator"),
        ({"family": "os.py"}, {}, "family is .* one of street"),
        ({}, {"size": (500, 500)}, "as in 500x281"),
        ({}, {"frames": 9}, "fixes frames"),
    ],
)
def test_restore_rejects_settings_that_change_scene(scene_changes, settings, message):
    with pytest.raises(LongflowError, match=message):
        restore_clip_spec("clip", to_dict(sample_description("room", 0)) | scene_changes, settings)
