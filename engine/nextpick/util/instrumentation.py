"""Timings and counts that the engine records while it answers.

They are kept only while a caller has put a `RequestStats` into `current_stats`.
"""

import time
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class RequestStats:
    """The timings and counts that were recorded while requests were answered."""

    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """The time spent, by stage."""
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """The counts, by counter name and label."""


current_stats = ContextVar[RequestStats | None]("current_stats", default=None)


def record_count(name: str, label: str = "", times: int = 1) -> None:
    """Add to the counter with this name and label, if stats are being collected."""
    stats = current_stats.get()
    if stats is not None:
        stats.counts[name, label] += times


def record_time(stage: str, since: float) -> float:
    """Add the time since a `perf_counter` reading to a stage, and return a new reading."""
    now = time.perf_counter()
    stats = current_stats.get()
    if stats is not None:
        stats.seconds[stage] += now - since
    return now
