"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import math
import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from nextpick.util.console import SECONDS_BETWEEN_LINES, note, stderr
from nextpick_training.common.budget import Budget


class StepProgress:
    """A context manager that shows how much of its budget a network's training has used."""

    def __init__(self, name: str, budget: Budget) -> None:
        self._name = name
        self._total_steps = budget.steps
        self._total_seconds = budget.seconds_left
        self._started = time.monotonic()
        self._last_line_time = self._started
        self._status = ""
        self._bar = Progress(
            TextColumn(f"  {name}"),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=stderr,
            transient=True,
        )
        self._task = self._bar.add_task(description="", total=1)

    def __enter__(self) -> Self:
        if stderr.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if stderr.is_terminal:
            self._bar.stop()
        self._print_line()

    def update(self, step: int, score: float = -math.inf) -> None:
        """Show the step that was reached and, once there is one, the best validation score."""
        now = time.monotonic()
        self._status = f"step {step:,}"
        if score >= 0:
            self._status += f", best validation {score:.4f}"

        # Training ends at whichever limit comes first, so the bar follows the nearer one.
        time_share = (now - self._started) / max(self._total_seconds, 1e-3)
        step_share = step / self._total_steps if self._total_steps else 0
        completed = max(time_share, step_share)
        self._bar.update(self._task, completed=completed, description=self._status)
        if not stderr.is_terminal and now - self._last_line_time > SECONDS_BETWEEN_LINES:
            self._print_line()

    def _print_line(self) -> None:
        self._last_line_time = time.monotonic()
        elapsed = self._last_line_time - self._started
        note(f"  {self._name}: {self._status} ({elapsed:.0f} s)")
