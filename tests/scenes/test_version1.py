"""Rerunning a command of generator version 1 selects the clips that it stored."""

from longflow.scenes.batch_config import BatchConfig
from longflow.scenes.factors import SceneConfig
from longflow.scenes.version1 import adopt_version1_clips

# `longflow render --clips 12` under longflow 0.1.0, interrupted after 9 clips.
FAMILIES = ["street", "valley", "room", "herd", "reef", "clutter"] * 2
NAMES = [f"{family}-0-{index:04d}" for index, family in enumerate(FAMILIES)]
SCENES = {
    name: {"family": FAMILIES[index], "seed": index * 10**6, "frames": 7, "aspect": 16 / 9, "version": 1}
    for index, name in enumerate(NAMES[:9])
}


def test_default_families_keep_their_rotation_names_and_splits():
    specs = adopt_version1_clips(BatchConfig(clips=12).create_specs(), SCENES.get)
    assert [spec.name for spec in specs] == NAMES
    assert [index for index, spec in enumerate(specs) if spec.split == "test"] == [3, 10]
    assert [spec.source.resolve().to_dict() for spec in specs[:9]] == list(SCENES.values())
    assert specs[9].source.to_dict()["version"] == 2


def test_other_arguments_adopt_nothing():
    for settings in ({"frames": 8}, {"seed": 1}, {"scene": SceneConfig(fog=1)}, {"size": (64, 64)}):
        specs = BatchConfig(clips=12, **settings).create_specs()
        assert adopt_version1_clips(specs, SCENES.get) == specs
