"""The held-out events on which the two versions are compared. Nothing is tuned on them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.arrays import Bools
from nextpick.data.events import EventLog
from nextpick.rules import SeenMode
from nextpick_training.evaluation.splits import (
    MAX_VALIDATION_CASES,
    MIN_VALIDATION_CASES,
    HeldOutCase,
    Split,
)

MIN_GATE_USERS, MAX_GATE_USERS = 200, 2000
CASES_PER_USER, MAX_GATE_CASES = 3, 3000


@dataclass(frozen=True)
class GateCases:
    cases: list[HeldOutCase]
    skip_reason: str = ""

    def remove_from(
        self, validation: dict[SeenMode, list[HeldOutCase]]
    ) -> dict[SeenMode, list[HeldOutCase]]:
        starts = {case.start for case in self.cases}
        return {seen: [c for c in own if c.start not in starts] for seen, own in validation.items()}


def reserve_gate_cases(
    log: EventLog,
    split: Split,
    fresh: Bools,
    validation: list[HeldOutCase],
    seen: SeenMode,
    seed: int,
) -> GateCases:
    """About half of the users with `fresh` held-out events each give half of those."""
    (starts, ends), stale_before = split.baskets.T, np.append(0, np.cumsum(~fresh))
    usable = (stale_before[starts] == stale_before[ends]) & (log.positions[starts] > 0)
    by_user = defaultdict[int, list[HeldOutCase]](list)
    narrowed = replace(split, baskets=split.baskets[usable])
    for case in narrowed.sample_cases(log, seen, seed, MAX_VALIDATION_CASES):
        by_user[case.user].append(case)
    if len(by_user) < MIN_GATE_USERS:
        return GateCases(
            [],
            f"{len(by_user):,} users have a history and held-out events that the live version "
            f"lacks, and a comparison needs {MIN_GATE_USERS}",
        )
    chosen = list(by_user.values())[: min(max(len(by_user) // 2, MIN_GATE_USERS), MAX_GATE_USERS)]
    cases = [
        own[nth] for nth in range(CASES_PER_USER) for own in chosen if nth < max(len(own) // 2, 1)
    ]
    taken = GateCases(cases[:MAX_GATE_CASES])
    if len(taken.remove_from({seen: validation})[seen]) < MIN_VALIDATION_CASES:
        return GateCases([], "it would have left no held-out events to tune on")
    return taken
