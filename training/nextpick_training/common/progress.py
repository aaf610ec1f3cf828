"""Progress on standard error: a bar on a terminal, and an occasional line in a log."""

import math
import time
from typing import Self

from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from nextpick.util.console import SECONDS_BETWEEN_LINES, note, stderr
from nextpick_training.common.budget import Budget


class StepProgress:
    def __init__(self, name: str, budget: Budget) -> None:
        self._name, self._steps, self._seconds = name, budget.steps, budget.seconds_left
        self._started = self._last_line = time.monotonic()
        self._status = ""
        self._bar = Progress(
            TextColumn(f"  {name}"),
            BarColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.description}"),
            console=stderr,
            transient=True,
        )
        self._task = self._bar.add_task("", total=1)

    def __enter__(self) -> Self:
        if stderr.is_terminal:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if stderr.is_terminal:
            self._bar.stop()
        self._line()

    def update(self, step: int, score: float = -math.inf) -> None:
        now = time.monotonic()
        self._status = f"step {step:,}" + (f", best validation {score:.4f}" if score >= 0 else "")
        by_time = (now - self._started) / max(self._seconds, 1e-3)
        done = max(by_time, step / self._steps if self._steps else 0)
        self._bar.update(self._task, completed=done, description=self._status)
        if not stderr.is_terminal and now - self._last_line > SECONDS_BETWEEN_LINES:
            self._line()

    def _line(self) -> None:
        self._last_line = time.monotonic()
        note(f"  {self._name}: {self._status} ({self._last_line - self._started:.0f} s)")
