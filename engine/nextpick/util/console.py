"""Output for people: messages on standard error, and plain-text tables."""

import time
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO

from rich.console import Console
from rich.progress import track
from rich.table import Table

SECONDS_BETWEEN_LINES = 30
MAX_TABLE_WIDTH = 1000

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    """Print a message on standard error."""
    stderr.print(message)


def warn(message: str) -> None:
    """Print a warning on standard error."""
    stderr.print(f"Warning: {message}", style="yellow")


def track_progress(count: int, label: str) -> Iterator[int]:
    """Yield `range(count)`, and show a bar on a terminal or an occasional line in a log."""
    if stderr.is_terminal:
        yield from track(range(count), f"  {label}", console=stderr, transient=True)
        return
    started = time.monotonic()
    last_line_time = started
    for index in range(count):
        yield index
        now = time.monotonic()
        is_last = index == count - 1
        if is_last or now - last_line_time > SECONDS_BETWEEN_LINES:
            last_line_time = now
            note(f"  {index + 1:,} of {count:,} {label} ({now - started:.0f} s)")


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format rows as aligned columns of plain text, without borders."""
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    text = StringIO()
    console = Console(
        file=text, width=MAX_TABLE_WIDTH, markup=False, emoji=False, color_system=None
    )
    console.print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
