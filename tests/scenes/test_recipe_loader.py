import pytest

from longflow.errors import LongflowError
from longflow.scenes import FAMILIES
from longflow.scenes.recipe_loader import load_recipe

RECIPE = """# Two families
families = ["street", "reef"]
size = "640x360"
gaps = [1, 5]
quality = "draft"

[[batch]]
clips = 3
split = "train"

[[batch]]
clips = 2
split = "test"
"""


def load_recipe_text(directory, text, overrides=None):
    (directory / "recipe.toml").write_bytes(text.encode())
    return load_recipe(directory / "recipe.toml", overrides)


def test_batches_inherit_top_level_keys_and_have_distinct_seeds(tmp_path):
    specs = load_recipe_text(tmp_path, RECIPE)
    assert [(spec.name, spec.split) for spec in specs] == [
        *((name, "train") for name in ("street-0-0000", "reef-0-0001", "street-0-0002")),
        *((name, "test") for name in ("street-1-0000", "reef-1-0001")),
    ]
    assert {(spec.size, spec.gaps, spec.quality) for spec in specs} == {((640, 360), (1, 5), "draft")}
    assert len({spec.seed for spec in specs}) == 5


@pytest.mark.parametrize(
    ("original", "replacement"),
    [
        ("# Two", "\ufeff# Two"),
        ("\n", "\r\n"),
        ('"', "'"),
        ('"640x360"', '"640 \u00d7 360"'),
        ('"640x360"', "[640, 360]"),
        ("[1, 5]", '"5, 1"'),
        ('["street", "reef"]', '"Street, Reef"'),
        ("draft", "Draft"),
        ("[1, 5]", '[1, 5]\nassets.textures = ""'),
        ("clips = 3", 'clips = "3"  # a comment'),
    ],
)
def test_syntax_variants_are_equivalent(tmp_path, original, replacement):
    assert load_recipe_text(tmp_path, RECIPE.replace(original, replacement)) == load_recipe_text(
        tmp_path, RECIPE
    )


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        (RECIPE, "", "sets no key"),
        ("clips = 2", "clip = 2", "batch 2: clip: unknown key"),
        ("reef", "reeef", "family is 'reeef'"),
        ("640x360", "4k", "expected WIDTHxHEIGHT"),
        ("640x360", "640x0", "pixels on each side"),
        ("640x360", "16000x9000", "it must be at most"),
        ("[1, 5]", "[1.5]", "gaps.0"),
        ("[1, 5]", "[9]", "below the 7 frames"),
        ("clips = 2", "clips = 2000000000", "clips is 2000000000; .* 100000"),
        ("clips = 2", "seed = 0", "2 batches create the clip"),
        (RECIPE, "[batch]\nclips = 2", "double brackets"),
        ('"draft"', "\u201cdraft\u201d", "line 5"),
        ("[1, 5]", '[1]\nassets.textures = "nowhere"', "nowhere is not a directory"),
        ("[1, 5]", '[1]\nassets.textures = "assets\\textures"', "write / instead"),
        ("[1, 5]", "[1]\nscene = 3", "expected a table such as { fog"),
        ("clips = 2", "scene.fog = 2", "batch 2: scene.fog is 2"),
        ("[1, 5]", '[1]\nassets = "photos"', "expected a table such as { textures"),
    ],
)
def test_invalid_recipe_error_names_cause(tmp_path, original, replacement, message):
    with pytest.raises(LongflowError, match=message):
        load_recipe_text(tmp_path, RECIPE.replace(original, replacement))


@pytest.mark.parametrize("relative_path", ["mes photos/bois", "mes photos\\bois"])
def test_asset_paths_are_relative_to_recipe_with_either_separator(tmp_path, relative_path):
    (directory := tmp_path / "mes photos" / "bois").mkdir(parents=True)
    (directory / "oak.png").touch()
    (spec,) = load_recipe_text(tmp_path, f"assets.textures = '{relative_path}'")
    assert spec.source.description.assets.textures == (str(directory / "oak.png"),)


def test_batch_scene_table_merges_with_the_top_level_one(tmp_path):
    text = "[scene]\nfog = 0.5\npitch = -30\n[[batch]]\n[[batch]]\n[batch.scene]\nfog = 1"
    factors = [spec.source.description.factors for spec in load_recipe_text(tmp_path, text)]
    assert [(item.fog, item.pitch) for item in factors] == [(0.5, -30), (1, -30)]


def test_top_level_gaps_are_validated_against_merged_frames(tmp_path):
    (spec,) = load_recipe_text(tmp_path, "gaps = [8]\n[[batch]]\nframes = 9")
    assert spec.gaps == (8,)
    assert load_recipe_text(tmp_path, "gaps = [8]", {"frames": 9}) == [spec]


def test_seed_override_keeps_batch_seeds_distinct():
    assert {spec.name.split("-")[1] for spec in load_recipe("relayflow", {"seed": 7})} == {"7", "8"}


def test_missing_file_does_not_fall_back_to_builtin_recipe(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(LongflowError, match=r"no file cpu\.toml"):
        load_recipe("cpu.toml")


def test_relayflow_recipe_matches_dataset_scale():
    specs = load_recipe("relayflow")
    assert len({spec.seed for spec in specs}) == 35
    assert {spec.source.family for spec in specs} == set(FAMILIES)
    assert sum(spec.frames * spec.eyes for spec in specs) == 8400
    assert {spec.size for spec in specs} == {(3840, 2160)}


@pytest.mark.parametrize("name", ["packaged", "cpu"])
def test_builtin_recipe_has_every_family_in_both_splits(name):
    assert len({(spec.source.family, spec.split) for spec in load_recipe(name)}) == 2 * len(FAMILIES)
