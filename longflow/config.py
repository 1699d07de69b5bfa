"""Validated configs: frozen pydantic dataclasses, converted to and from TOML and JSON data."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import field, is_dataclass
from difflib import get_close_matches
from functools import cache, wraps
from inspect import signature
from typing import Annotated, Any, TypeVar, cast, dataclass_transform, get_args, get_type_hints

import pydantic.dataclasses
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from longflow.errors import LongflowError
from longflow.io.paths import StrPath
from longflow.io.text import read_text

ConfigT = TypeVar("ConfigT")

MAX_TOML_BYTES = 2**20

Probability = Annotated[float, Field(ge=0, le=1)]

_PYDANTIC_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False, use_attribute_docstrings=True)
_TOML_EXAMPLES = "size = [256, 192], rate = 0.5, name = \"text\", path = 'C:\\data' or flag = true"
# pydantic's own messages for these errors name Python types, which a TOML file does not have.
_TOML_HINTS = {
    "tuple_type": "write a list in brackets, such as [1, 2]",
    "dataclass_type": "it is a table, whose keys go under its name in brackets",
}

_get_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def config_dataclass(cls: type[ConfigT]) -> type[ConfigT]:
    """Make `cls` a frozen pydantic dataclass whose constructor raises `LongflowError` for invalid values.

    Put constraints in `Annotated[..., Field(...)]`, and describe each field in an attribute docstring.
    """
    config_class: Any = pydantic.dataclasses.dataclass(cls, frozen=True, config=_PYDANTIC_CONFIG)
    initialize = config_class.__init__

    @wraps(initialize)
    def initialize_or_raise(self: object, *args: object, **kwargs: object) -> None:
        # As keywords, so that errors name the field and not its position.
        arguments = signature(config_class).bind(*args, **kwargs).arguments if args else kwargs
        with _translate_errors(config_class):
            initialize(self, **arguments)

    config_class.__init__ = initialize_or_raise
    return cast(type[ConfigT], config_class)


def check_value(name: str, value: object, *, is_valid: object, expected: str) -> None:
    """Raise "`name` is `value`; it must be `expected`" unless `is_valid`. For rules that `Field` lacks."""
    if not is_valid:
        raise LongflowError(f"{name} is {_format_value(value)}; it must be {expected}")


def iter_config_fields(config_class: Any, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yield the dotted key and the pydantic metadata of each field, including those of nested tables."""
    for table in filter(is_dataclass, (config_class, *get_args(config_class))):
        pydantic_fields = getattr(table, "__pydantic_fields__", {})
        for name, annotation in get_type_hints(table).items():
            yield prefix + name, pydantic_fields.get(name) or FieldInfo.from_annotation(annotation)
            yield from iter_config_fields(annotation, f"{prefix}{name}.")


def read_toml(path: StrPath) -> dict[str, Any]:
    """Parse a TOML file. A syntax error quotes the offending line."""
    text = read_text(path, MAX_TOML_BYTES)
    try:
        return tomllib.loads(text + "\n")  # without it, an error in the last line has no line number
    except tomllib.TOMLDecodeError as error:
        match = re.search(r"at line (\d+)", str(error))
        line = text.split("\n")[int(match[1]) - 1] if match else text.strip().rpartition("\n")[2]
        raise LongflowError(
            f"{path} is not valid TOML: {error}, in `{line.strip():.80}`. Set each key once, on a separate "
            f"line, as in {_TOML_EXAMPLES}."
        ) from error


def parse_size(text: str) -> tuple[int, int] | None:
    """Parse "1920x1080" into (width, height), or return None."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*[xX\u00d7]\s*(\d{1,9})\s*", text)
    return (int(match[1]), int(match[2])) if match else None


def to_dict(config: object) -> dict[str, Any]:
    """Convert a dataclass instance to JSON-compatible data."""
    data: dict[str, Any] = _get_adapter(type(config)).dump_python(config, mode="json")
    return data


def from_dict(config_class: type[ConfigT], data: Mapping[str, Any], origin: str) -> ConfigT:
    """Validate `data` as `config_class`, rejecting unknown keys. Errors start with `origin`, a file name."""
    try:
        with _translate_errors(config_class):
            config: ConfigT = _get_adapter(config_class).validate_python(data, extra="forbid")
    except LongflowError as error:
        raise LongflowError(f"{origin}: {error}") from error
    for key in _find_booleans_coerced_to_numbers(data, to_dict(config)):
        raise LongflowError(f"{origin}: {key} must be a number, not true or false")
    return config


def apply_overrides(config: ConfigT, overrides: Mapping[str, Any], origin: str) -> ConfigT:
    """Return a copy of `config` with `overrides` merged in, table by table. Errors start with `origin`."""
    return from_dict(type(config), _merge_tables(to_dict(config), overrides), origin)


def _merge_tables(base: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    merged = {**base, **overrides}
    for key, value in overrides.items():
        if isinstance(value, Mapping) and isinstance(base.get(key), Mapping):
            merged[key] = _merge_tables(base[key], value)
        elif isinstance(value, str) and isinstance(base.get(key), list):
            merged[key] = parse_size(value) or value
    return merged


def _find_booleans_coerced_to_numbers(
    raw: object, parsed: Any, path: tuple[object, ...] = ()
) -> Iterator[str]:
    """pydantic reads `true` as 1, except in strict mode, which also rejects a list for a tuple."""
    if isinstance(raw, bool) and not isinstance(parsed, bool):
        yield ".".join(map(str, path))
    elif isinstance(raw, Mapping | list | tuple) and isinstance(parsed, dict | list):
        for key in raw if isinstance(raw, Mapping) else range(min(len(raw), len(parsed))):
            yield from _find_booleans_coerced_to_numbers(raw[key], parsed[key], (*path, key))


@contextmanager
def _translate_errors(config_class: type) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        messages = (_format_error(config_class, details) for details in error.errors())
        raise LongflowError("; ".join(messages)) from error


def _format_error(config_class: type, details: Mapping[str, Any]) -> str:
    key = ".".join(map(str, details["loc"]))
    if details["type"] == "unexpected_keyword_argument":
        return f"{key}: unknown key; {_suggest_key(key, config_class)}"
    if details["type"] == "missing":
        return f"{key} is missing"
    hint = _TOML_HINTS.get(details["type"]) or re.sub(r"^\w+ should", "it must", details["msg"])
    return f"{key} is {_format_value(details['input'])}; {hint}"


def _suggest_key(unknown_key: str, config_class: type) -> str:
    """Suggest a fix for a key that is misspelled or in the wrong table."""
    table, _, name = unknown_key.rpartition(".")
    known_keys = [key.rpartition(".")[::2] for key, _ in iter_config_fields(config_class)]
    if locations := [
        f"under [{known_table}]" if known_table else "above every table"
        for known_table, known_name in known_keys
        if known_name == name
    ]:
        return f"it belongs {' or '.join(locations)}"
    sibling_names = [known_name for known_table, known_name in known_keys if known_table == table]
    if matches := get_close_matches(name, sibling_names, n=1):
        return f"the nearest is {matches[0]}"
    return f"the keys there are {', '.join(sibling_names)}" if sibling_names else "remove it"


def _format_value(value: object) -> str:
    return f"{json.dumps(value, ensure_ascii=False, default=str):.80}"
