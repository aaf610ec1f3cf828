"""What the engine notes while it answers, for whoever is listening. Usually nobody is."""

import time
from collections import defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field


@dataclass
class Tally:
    seconds: defaultdict[str, float] = field(default_factory=lambda: defaultdict(float))
    """By stage."""
    counts: defaultdict[tuple[str, str], int] = field(default_factory=lambda: defaultdict(int))
    """By what is counted, and which of its kind."""


listener = ContextVar[Tally | None]("listener", default=None)


def count(what: str, which: str = "", times: int = 1) -> None:
    if (tally := listener.get()) is not None:
        tally.counts[what, which] += times


def lap(stage: str, since: float) -> float:
    """Note the time since a reading of `perf_counter`, and give the next."""
    now = time.perf_counter()
    if (tally := listener.get()) is not None:
        tally.seconds[stage] += now - since
    return now
