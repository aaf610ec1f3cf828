"""How long a run may take, and how that time is shared out."""

import math
import time
from dataclasses import dataclass

from nextpick.config.settings import Settings
from nextpick.stages.workspace import RunPlan

EVENTS_PER_MINUTE, ITEMS_PER_MINUTE = 70_000, 20_000
MIN_MINUTES, MAX_MINUTES = 1.5, 30.0


def make_plan(settings: Settings, events: int, started: float, items: int = 0) -> RunPlan:
    """Without a budget of minutes or steps, give the run time in proportion to its data."""
    minutes = settings.minutes
    if minutes is None and settings.steps is None:
        minutes = events / EVENTS_PER_MINUTE + items / ITEMS_PER_MINUTE
        minutes = min(max(minutes, MIN_MINUTES), MAX_MINUTES)
    return RunPlan(settings=settings, deadline=None if minutes is None else started + 60 * minutes)


@dataclass(frozen=True)
class Budget:
    steps: int | None = None
    deadline: float | None = None

    @classmethod
    def from_plan(cls, plan: RunPlan) -> "Budget":
        return cls(plan.settings.steps, plan.deadline)

    @property
    def seconds_left(self) -> float:
        return math.inf if self.deadline is None else self.deadline - time.time()

    def portion(self, share: float, reserve: float = 0.0) -> "Budget":
        """A share of the time that is left once `reserve` seconds are set aside."""
        if self.deadline is None:
            return self
        return Budget(self.steps, time.time() + share * max(self.seconds_left - reserve, 0))

    def with_step_limit(self, steps: int) -> "Budget":
        return Budget(min(steps, self.steps or steps), self.deadline)
