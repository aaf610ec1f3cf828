"""Messages for people. They go to standard error, so that standard output can be piped."""

import time
from collections.abc import Iterator

from rich.console import Console
from rich.progress import track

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
