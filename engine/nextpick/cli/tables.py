"""Plain-text tables for command output."""

from collections.abc import Iterable, Sequence
from io import StringIO

from rich.console import Console
from rich.table import Table


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    text = StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
