"""Messages for people. They go to standard error, so that standard output can be piped."""

from rich.console import Console

stderr = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def note(message: str) -> None:
    stderr.print(message)


def warn(message: str) -> None:
    stderr.print(f"Warning: {message}", style="yellow")
