"""A few test users, drawn at random: what they had done, were offered, and did next."""

from dataclasses import dataclass

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.values import find_title_attribute
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import NO_ITEM

SAMPLE_USER_COUNT, MAX_SHOWN_ITEMS = 4, 10


@dataclass(frozen=True)
class SampleUser:
    user: str
    events: int
    history: list[str]
    """The latest, newest first."""
    recommended: list[tuple[str, bool]]
    """Each title, and whether the user did choose it."""
    chosen: list[tuple[str, bool]]
    """Each title, and whether it was recommended. Those that were come first."""
    targets: int


def item_titles(items: AttributeTable, rows: Array) -> list[str]:
    values = items.values(find_title_attribute(items.kinds) or "", rows)
    return [str(value or id_) for value, id_ in zip(values, items.ids.ids(rows), strict=True)]


def sample_users(holdout: Holdout, lists: Rows) -> list[SampleUser]:
    """Every user is as likely as any other, however good their list or many their cases."""
    _, firsts = np.unique(holdout.case_users, return_index=True)
    places = np.random.default_rng(holdout.seed).permutation(firsts)[:SAMPLE_USER_COUNT]
    return [_sample(holdout, place, lists[place]) for place in places.tolist()]


def _sample(holdout: Holdout, place: int, listed: Rows) -> SampleUser:
    data, case, listed = holdout.data, holdout.cases[place], listed[listed != NO_ITEM]
    history = case.context(data.events).items
    chosen = case.targets[np.argsort(~np.isin(case.targets, listed), kind="stable")][
        :MAX_SHOWN_ITEMS
    ]

    def marked(rows: Rows, among: Rows) -> list[tuple[str, bool]]:
        return list(zip(item_titles(data.items, rows), np.isin(rows, among).tolist(), strict=True))

    return SampleUser(
        user=data.users.ids.id(case.user),
        events=len(history),
        history=item_titles(data.items, history[::-1][:MAX_SHOWN_ITEMS]),
        recommended=marked(listed, case.targets),
        chosen=marked(chosen, listed),
        targets=len(case.targets),
    )
