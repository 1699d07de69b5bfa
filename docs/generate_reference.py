"""Write docs/config-reference.md and docs/api-reference.md from the code's signatures and docstrings.

python docs/generate_reference.py
"""

import inspect
import json
import pkgutil
import re
import textwrap
import typing
from functools import cached_property, reduce
from pathlib import Path

from pydantic import TypeAdapter

from longflow.config import iter_config_fields, to_dict
from longflow.flowtrain.config import PRESETS
from longflow.scenes import api as scene_api
from longflow.scenes.batch_config import BatchConfig
from longflow.vfi import presets

DOCS_DIRECTORY = Path(__file__).parent
NOTICE = "`python docs/generate_reference.py` writes this page from the code."
CONFIGS = {
    "Render recipes": (
        "The keys of a [recipe](scenes.md#recipes), at its top or in a `[[batch]]`.",
        {"Default": BatchConfig()},
    ),
    "Flow training": (
        "The keys of `flowtrain stage --config FILE`, with their values in the two default presets.",
        {f"`{name}`": PRESETS[name] for name in ("paper", "cpu")},
    ),
    "Interpolation training": (
        "The keys of `vfi finetune --config FILE`, with their values in the two default presets.",
        {f"`{name}`": presets.resolve_config(name) for name in ("paper", "cpu")},
    ),
}
PUBLIC_NAMES = {
    "longflow.scenes.api": " ".join(name for name in scene_api.__all__ if not name.isupper()),
    "longflow.dataset": "open_store Store Clip View Window Labels",
    "longflow.dataset.generate": "render",
    "longflow.dataset.labelling.pairs": "label_store",
    "longflow.dataset.labelling.geometry": "Geometry Tracks",
    "longflow.dataset.torch_dataset": "FlowPairs FlowSequences Sample",
    "longflow.dataset.exchange.flow_files": "read_flow write_flow",
    "longflow.dataset.exchange.tapvid": "export_tapvid read_tapvid",
    "longflow.images": "read_image write_image list_images",
    "longflow.pictures": "flow_picture flow_scale",
    "longflow.video": "read_video Video VideoFrame",
    "longflow.training": "joined",
    "longflow.flowtrain.stages": "train_stages StageResult",
    "longflow.flowtrain.predictor": "FlowPredictor Prediction",
    "longflow.flowtrain.network": "FlowModule",
    "longflow.flowtrain.chained_predictor": "ChainedPredictor",
    "longflow.flowtrain.tracking": "track_points PointTracks make_query_grid",
    "longflow.flowtrain.track_writer": "track_video",
    "longflow.flowtrain.track_evaluation": "evaluate_tracker",
    "longflow.flowtrain.evaluation": "evaluate evaluate_models",
    "longflow.flowtrain.dataset_prediction": "predict_dataset write_submission",
    "longflow.flowtrain.comparison_report": "write_comparison_report",
    "longflow.vfi.interpolator": "Interpolator",
    "longflow.vfi.video": "interpolate_video interpolate_videos interpolate_frames Timing Output",
    "longflow.vfi.finetuning": "finetune Finetuned",
    "longflow.vfi.presets": "resolve_config",
}
BOUND_SYMBOLS = {"gt": ">", "ge": "≥", "lt": "<", "le": "≤"}


def format_row(*cells):
    return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"


def read_field_docstrings(cls):
    """Return the attribute docstrings of `cls` by field name."""
    pattern = r'^    ([a-z]\w*): .*\n(?:        .*\n|    [)\]].*\n)*    """([\s\S]*?)"""'
    return dict(re.findall(pattern, inspect.getsource(cls), re.MULTILINE))


def find_key_docstring(config_class, key):
    """Return the docstring of the dotted `key`."""
    table_name, _, remainder = key.partition(".")
    if not remainder:
        return read_field_docstrings(config_class)[key]
    return find_key_docstring(typing.get_type_hints(config_class)[table_name], remainder)


def format_constraints(field):
    """Return the field's choices or numeric bounds."""
    schema = TypeAdapter(field.annotation).json_schema()
    choices = [value for option in (schema, *schema.get("anyOf", ())) for value in option.get("enum", ())]
    bounds = [
        f"{symbol} {value}"
        for constraint in field.metadata
        for name, symbol in BOUND_SYMBOLS.items()
        if (value := getattr(constraint, name, None)) is not None
    ]
    return ", ".join([*(f"`{json.dumps(choice)}`" for choice in choices), *bounds])


def render_config_reference():
    lines = ["# Config reference", "", f"{NOTICE} A dotted key belongs to the TOML table before the dot."]
    for title, (introduction, configs) in CONFIGS.items():
        lines += ["", f"## {title}", "", introduction, ""]
        lines += [format_row("Key", *configs, "Range", "Meaning"), "|---" * (len(configs) + 3) + "|"]
        tables = [to_dict(config) for config in configs.values()]
        config_class = type(next(iter(configs.values())))
        for key, field in iter_config_fields(config_class):
            values = [reduce(dict.get, key.split("."), table) for table in tables]
            if not isinstance(values[0], dict):
                cells = ["none" if value is None else f"`{json.dumps(value)}`" for value in values]
                meaning = find_key_docstring(config_class, key)
                lines.append(format_row(f"`{key}`", *cells, format_constraints(field), meaning))
    return "\n".join(lines) + "\n"


def format_signature(name, function):
    """Return the call's form with defaults, but without annotations."""
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name != "self"
    ]
    return name + re.sub(r"(\w+)=<[^>]*>", r"\1=...", str(inspect.Signature(parameters)))


def format_entry(heading, docstring):
    assert docstring, f"{heading} has no docstring"
    return f"- `{heading}`\n\n" + textwrap.indent(inspect.cleandoc(docstring), "  ")


def iter_member_entries(name, cls):
    """Yield an entry for each documented field, and for each public method and property."""
    for field_name, docstring in read_field_docstrings(cls).items():
        yield format_entry(f"{name}.{field_name}", docstring)
    for member_name, member in vars(cls).items():
        if member_name.startswith("_") and member_name != "__call__":
            continue
        if isinstance(member, property | cached_property):
            yield format_entry(f"{name}.{member_name}", member.__doc__)
        elif inspect.isfunction(member) or isinstance(member, classmethod):
            method = getattr(cls, member_name)
            yield format_entry(format_signature(f"{name}.{member_name}", method), method.__doc__)


def render_api_reference():
    paragraphs = [
        "# Python API reference",
        f"{NOTICE} Config classes have [their own page](config-reference.md).",
    ]
    for module_name, names in PUBLIC_NAMES.items():
        paragraphs.append(f"## {module_name}")
        for name in names.split():
            member = pkgutil.resolve_name(f"{module_name}:{name}")
            is_typed_dict = inspect.isclass(member) and issubclass(member, dict)
            paragraphs.append(
                format_entry(name if is_typed_dict else format_signature(name, member), member.__doc__)
            )
            if inspect.isclass(member):
                paragraphs += iter_member_entries(name, member)
    return "\n\n".join(paragraphs) + "\n"


PAGES = {"config-reference.md": render_config_reference, "api-reference.md": render_api_reference}

if __name__ == "__main__":
    for filename, render_page in PAGES.items():
        (DOCS_DIRECTORY / filename).write_text(render_page(), encoding="utf-8")
