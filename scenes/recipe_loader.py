"""Loading of recipes: TOML files that list batches of procedural clips."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from longflow.config import apply_overrides, from_dict, parse_size, read_toml
from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.scenes.batch_config import BatchConfig
from longflow.scenes.clip_spec import ClipSpec
from longflow.scenes.description import is_family_script, is_scene_file

BUILTIN_RECIPES = {path.stem: path for path in sorted((Path(__file__).parent / "recipes").glob("*.toml"))}


def load_recipe(recipe: StrPath, overrides: Mapping[str, Any] | None = None) -> list[ClipSpec]:
    """Return the clips of a recipe file or of a built-in recipe name. `overrides` take precedence.

    Top-level keys are those of BatchConfig, and are the defaults of every `[[batch]]` table. A table
    without a seed gets the top-level seed plus its index.
    """
    path = BUILTIN_RECIPES.get(str(recipe), Path(recipe))
    if not path.is_file():
        raise LongflowError(
            f"There is no file {path}. The built-in recipes are {', '.join(BUILTIN_RECIPES)}."
        )
    defaults = read_toml(path)
    if not defaults:
        raise LongflowError(f"{path} sets no key; expected at least one, such as `clips = 10`")
    tables = defaults.pop("batch", [{}])
    if not (isinstance(tables, list) and tables and all(isinstance(table, dict) for table in tables)):
        raise LongflowError(f"{path}: start each batch with [[batch]], in double brackets")
    overrides = dict(overrides or {})
    if "seed" in overrides:  # it replaces only the top-level seed, so that batches still differ
        defaults["seed"] = overrides.pop("seed")
    defaults, *tables = (_normalize_table(table, path) for table in (defaults, *tables))
    specs = []
    for index, table in enumerate(tables):
        origin = f"{path}, batch {index + 1}" if len(tables) > 1 else str(path)
        # Only the merged keys are validated: the top-level gaps may depend on a batch's frames.
        subtables = {key: defaults[key] | table[key] | overrides.get(key, {}) for key in ("assets", "scene")}
        batch = from_dict(BatchConfig, defaults | table | overrides | subtables, origin)
        if "seed" not in table:
            batch = apply_overrides(batch, {"seed": batch.seed + index}, origin)
        specs += batch.create_specs()
    for name, count in Counter(spec.name for spec in specs).items():
        if count > 1:
            raise LongflowError(f"{path}: {count} batches create the clip {name}; use different seeds")
    return specs


def _normalize_table(table: dict[str, Any], recipe_path: Path) -> dict[str, Any]:
    """Accept sizes and lists in command-line syntax, and resolve assets relative to the recipe."""
    table = {
        key: value.lower() if isinstance(value, str) and key != "families" else value
        for key, value in table.items()
    }
    if not isinstance(size := table.get("size", []), list):
        table["size"] = parse_size(str(size))
        if not table["size"]:
            raise LongflowError(
                f'{recipe_path}: size is {size!r}; expected WIDTHxHEIGHT, such as "1920x1080"'
            )
    for key in table.keys() & {"families", "gaps"}:
        items = table[key] if isinstance(table[key], list) else [table[key]]
        table[key] = [word for item in items for word in _split_list_item(str(item), recipe_path)]
    if not isinstance(scene := table.get("scene", {}), dict):
        raise LongflowError(f"{recipe_path}: scene is {scene!r}; expected a table such as {{ fog = 0.5 }}")
    assets = table.get("assets", {})
    if not (isinstance(assets, dict) and all(isinstance(path, str) for path in assets.values())):
        raise LongflowError(
            f'{recipe_path}: assets is {assets!r}; expected a table such as {{ textures = "photos" }}'
        )
    directories = {kind: _resolve_path(path, recipe_path) if path else None for kind, path in assets.items()}
    return table | {"assets": directories, "scene": scene}


def _split_list_item(item: str, recipe_path: Path) -> list[str]:
    """Split at commas and spaces, except in the path of a file."""
    parts = [part.strip() for part in item.split(",")]
    return [
        word
        for part in parts
        for word in (
            [_resolve_path(part, recipe_path)]
            if is_family_script(part) or is_scene_file(part)
            else part.lower().split()
        )
    ]


def _resolve_path(path: str, recipe_path: Path) -> str:
    if min(path) < " ":  # TOML parses the \t of "assets\textures" as a tab
        raise LongflowError(f"{recipe_path}: a backslash in {path!r} was read as an escape; write / instead")
    return str((recipe_path.parent / Path(path.replace("\\", "/")).expanduser()).resolve())
