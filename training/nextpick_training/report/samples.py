"""A few test users, drawn at random: what they had done, were offered, and did next."""

from dataclasses import dataclass

import numpy as np

from nextpick.catalogue.titles import title_among
from nextpick.data.arrays import Array, Rows
from nextpick.data.attributes import Table
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scoring import NO_ITEM

USERS, MOST_SHOWN = 4, 10


@dataclass(frozen=True)
class Sample:
    user: str
    events: int
    history: list[str]
    """The latest, newest first."""
    recommended: list[tuple[str, bool]]
    """Each title, and whether the user did choose it."""
    chosen: list[tuple[str, bool]]
    """Each title, and whether it was recommended. Those that were come first."""
    targets: int


def titles(items: Table, rows: Array) -> list[str]:
    values = items.values(title_among(items.kinds) or "", rows)
    return [str(value or id_) for value, id_ in zip(values, items.ids.ids(rows), strict=True)]


def sample_users(holdout: Holdout, lists: Rows) -> list[Sample]:
    """Every user is as likely as any other, however good their list or many their cases."""
    _, firsts = np.unique(holdout.users, return_index=True)
    places = np.random.default_rng(holdout.seed).permutation(firsts)[:USERS]
    return [_sample(holdout, place, lists[place]) for place in places.tolist()]


def _sample(holdout: Holdout, place: int, listed: Rows) -> Sample:
    data, case, listed = holdout.data, holdout.cases[place], listed[listed != NO_ITEM]
    history = case.history(data.events).items
    chosen = case.targets[np.argsort(~np.isin(case.targets, listed), kind="stable")][:MOST_SHOWN]

    def marked(rows: Rows, among: Rows) -> list[tuple[str, bool]]:
        return list(zip(titles(data.items, rows), np.isin(rows, among).tolist(), strict=True))

    return Sample(
        user=data.users.ids.id(case.user),
        events=len(history),
        history=titles(data.items, history[::-1][:MOST_SHOWN]),
        recommended=marked(listed, case.targets),
        chosen=marked(chosen, listed),
        targets=len(case.targets),
    )
