"""The check that every key of a training config file takes effect."""

from collections.abc import Mapping
from typing import Any

from longflow.config import read_toml
from longflow.errors import LongflowError
from longflow.io.paths import StrPath


def reject_ineffective_keys(overrides: StrPath | None, reasons: Mapping[str, str]) -> None:
    """Raise if the TOML file `overrides` sets a dotted key of `reasons`, which says why it has no effect."""
    if overrides is None:
        return
    for key, value in _flatten_tables(read_toml(overrides)).items():
        if key in reasons:
            text = str(value).lower() if isinstance(value, bool) else value
            raise LongflowError(
                f"{overrides}: {key} is {text}, which cannot take effect: {reasons[key]}. Remove the key."
            )


def _flatten_tables(table: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat_table: dict[str, Any] = {}
    for key, value in table.items():
        is_table = isinstance(value, Mapping)
        flat_table |= _flatten_tables(value, f"{prefix}{key}.") if is_table else {prefix + key: value}
    return flat_table
