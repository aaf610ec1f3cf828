"""What the engine notes while it answers, for whoever is listening. Usually nobody is."""

import time
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class RequestStats:
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By stage."""
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """By what is counted, and which of its kind."""


current_stats = ContextVar[RequestStats | None]("listener", default=None)


def record_count(what: str, which: str = "", times: int = 1) -> None:
    if (stats := current_stats.get()) is not None:
        stats.counts[what, which] += times


def record_time(stage: str, since: float) -> float:
    """Note the time since a reading of `perf_counter`, and give the next."""
    now = time.perf_counter()
    if (stats := current_stats.get()) is not None:
        stats.seconds[stage] += now - since
    return now
