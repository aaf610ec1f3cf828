"""How long a run may take, and how that time is shared out."""

import math
import time
from dataclasses import dataclass

from nextpick.config.settings import Settings
from nextpick.stages.workspace import RunPlan

EVENTS_PER_MINUTE = 70_000
ITEMS_PER_MINUTE = 20_000
EVENTS_PER_REPLAY_MINUTE = 100_000
MAX_REPLAY_MINUTES = 1.5
MIN_MINUTES = 1.5
MAX_MINUTES = 30.0


def make_plan(
    settings: Settings, events: int, started: float, items: int = 0, is_temporal: bool = False
) -> RunPlan:
    """Make the plan of a run that began at `started`, in seconds since the epoch.

    If the settings limit neither minutes nor steps, the run gets time in proportion to its numbers
    of events and items. If it validates by time, it gets more for the replay.
    """
    minutes = settings.minutes
    if minutes is None and settings.steps is None:
        minutes = events / EVENTS_PER_MINUTE + items / ITEMS_PER_MINUTE
        if is_temporal:
            minutes += min(events / EVENTS_PER_REPLAY_MINUTE, MAX_REPLAY_MINUTES)
        minutes = min(max(minutes, MIN_MINUTES), MAX_MINUTES)
    deadline = None if minutes is None else started + 60 * minutes
    return RunPlan(settings=settings, deadline=deadline)


@dataclass(frozen=True)
class Budget:
    """A limit on a piece of work: a number of training steps, a deadline, both or neither."""

    steps: int | None = None
    deadline: float | None = None
    """In seconds since the epoch, so that it means the same in every process."""

    @classmethod
    def from_plan(cls, plan: RunPlan) -> "Budget":
        """Return the budget of the whole run."""
        return cls(steps=plan.settings.steps, deadline=plan.deadline)

    @property
    def seconds_left(self) -> float:
        """The time until the deadline: infinite without one, and negative once it has passed."""
        return math.inf if self.deadline is None else self.deadline - time.time()

    def portion(self, share: float, reserve: float = 0.0) -> "Budget":
        """Return a budget for a share of the time left once `reserve` seconds are set aside."""
        if self.deadline is None:
            return self
        available_seconds = max(self.seconds_left - reserve, 0)
        return Budget(steps=self.steps, deadline=time.time() + share * available_seconds)

    def with_step_limit(self, steps: int) -> "Budget":
        """Return this budget limited to `steps`, unless it already allows fewer."""
        if self.steps:
            steps = min(steps, self.steps)
        return Budget(steps=steps, deadline=self.deadline)
