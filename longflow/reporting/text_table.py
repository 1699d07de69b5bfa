"""Plain-text tables for command output."""

import io
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Column, Table

MAX_LINE_WIDTH = 10_000  # so that no cell is wrapped or truncated


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a table without borders. The first column is left-aligned, and the others right-aligned."""
    columns = (Column(title, justify="right" if index else "left") for index, title in enumerate(header))
    table = Table(*columns, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    output = io.StringIO()
    console = Console(
        file=output, width=MAX_LINE_WIDTH, color_system=None, markup=False, emoji=False, force_jupyter=False
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in output.getvalue().splitlines())
