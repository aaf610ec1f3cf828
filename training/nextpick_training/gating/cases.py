"""The held-out events on which the two versions are compared. Nothing is tuned on them."""

from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from nextpick.data.arrays import Bools
from nextpick.data.events import EventLog
from nextpick.rules import Seen
from nextpick_training.evaluation.splits import LEAST_CASES, MOST_VALIDATION_CASES, Case, Split

LEAST_USERS, MOST_USERS = 200, 2000
CASES_PER_USER, MOST_CASES = 3, 3000


@dataclass(frozen=True)
class Reserve:
    cases: list[Case]
    why_none: str = ""

    def taken_from(self, validation: dict[Seen, list[Case]]) -> dict[Seen, list[Case]]:
        starts = {case.start for case in self.cases}
        return {seen: [c for c in own if c.start not in starts] for seen, own in validation.items()}


def reserve(
    log: EventLog, split: Split, fresh: Bools, validation: list[Case], seen: Seen, seed: int
) -> Reserve:
    """About half of the users with `fresh` held-out events each give half of those."""
    (starts, ends), stale_before = split.baskets.T, np.append(0, np.cumsum(~fresh))
    usable = (stale_before[starts] == stale_before[ends]) & (log.positions[starts] > 0)
    by_user = defaultdict[int, list[Case]](list)
    narrowed = replace(split, baskets=split.baskets[usable])
    for case in narrowed.cases(log, seen, seed, MOST_VALIDATION_CASES):
        by_user[case.user].append(case)
    if len(by_user) < LEAST_USERS:
        return Reserve(
            [],
            f"{len(by_user):,} users have a history and held-out events that the live version "
            f"lacks, and a comparison needs {LEAST_USERS}",
        )
    chosen = list(by_user.values())[: min(max(len(by_user) // 2, LEAST_USERS), MOST_USERS)]
    cases = [
        own[nth] for nth in range(CASES_PER_USER) for own in chosen if nth < max(len(own) // 2, 1)
    ]
    taken = Reserve(cases[:MOST_CASES])
    if len(taken.taken_from({seen: validation})[seen]) < LEAST_CASES:
        return Reserve([], "it would have left no held-out events to tune on")
    return taken
