"""Output for people: messages on standard error, and plain-text tables."""

import time
from collections.abc import Iterable, Iterator, Sequence
from io import StringIO

from rich.console import Console
from rich.progress import track
from rich.table import Table

SECONDS_BETWEEN_LINES = 30

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")


def track_progress(count: int, things: str) -> Iterator[int]:
    """Counts from 0, with a bar on a terminal and an occasional line in a log."""
    if stderr.is_terminal:
        yield from track(range(count), f"  {things}", console=stderr, transient=True)
        return
    started = last_line = time.monotonic()
    for place in range(count):
        yield place
        if (now := time.monotonic()) - last_line > SECONDS_BETWEEN_LINES or place == count - 1:
            last_line = now
            note(f"  {place + 1:,} of {count:,} {things} ({now - started:.0f} s)")


def text_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    table = Table(*headings, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    text = StringIO()
    Console(file=text, width=1000, markup=False, emoji=False, color_system=None).print(table)
    return "\n".join(line.rstrip() for line in text.getvalue().splitlines())
