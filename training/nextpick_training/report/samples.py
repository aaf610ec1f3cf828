"""Draws a few test users for the report: their history, their list, and what they chose next."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.attributes import AttributeTable
from nextpick.data.values import find_title_attribute
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.scorer import NO_ITEM

SAMPLE_USER_COUNT = 4
MAX_SHOWN_ITEMS = 10


class ShownItem(NamedTuple):
    """An item in a sample user's lists."""

    title: str
    is_hit: bool
    """Whether it was both recommended and chosen."""


@dataclass(frozen=True)
class SampleUser:
    """One test case as the report shows it."""

    user: str
    history_length: int
    history: list[str]
    """The titles of the user's latest items, newest first."""
    recommended: list[ShownItem]
    chosen: list[ShownItem]
    """The first few of the case's targets, with the hits first."""
    target_count: int


def sample_users(holdout: Holdout, lists: Rows) -> list[SampleUser]:
    """Draw a few users at random, and describe one case of each. `lists` is [cases, K].

    Every user is as likely as any other, however good their list or many their cases.
    """
    _, first_cases = np.unique(holdout.case_users, return_index=True)
    rng = np.random.default_rng(holdout.seed)
    sampled_cases = rng.permutation(first_cases)[:SAMPLE_USER_COUNT]
    return [_describe_case(holdout, index, lists[index]) for index in sampled_cases.tolist()]


def item_titles(items: AttributeTable, rows: Array) -> list[str]:
    """Return each item's title, or its ID if it has none."""
    title_attribute = find_title_attribute(items.kinds) or ""
    titles = items.values(title_attribute, rows)
    item_ids = items.ids.ids(rows)
    return [str(title or item_id) for title, item_id in zip(titles, item_ids, strict=True)]


def _describe_case(holdout: Holdout, case_index: int, padded_list: Rows) -> SampleUser:
    data = holdout.data
    case = holdout.cases[case_index]
    history = case.context(data.events).items
    recommended = padded_list[padded_list != NO_ITEM]
    is_missed = ~np.isin(case.targets, recommended)
    hits_first = case.targets[np.argsort(is_missed, kind="stable")]
    return SampleUser(
        user=data.users.ids.id(case.user),
        history_length=len(history),
        history=item_titles(data.items, history[::-1][:MAX_SHOWN_ITEMS]),
        recommended=_mark_hits(data.items, recommended, hit_rows=case.targets),
        chosen=_mark_hits(data.items, hits_first[:MAX_SHOWN_ITEMS], hit_rows=recommended),
        target_count=len(case.targets),
    )


def _mark_hits(items: AttributeTable, rows: Rows, hit_rows: Rows) -> list[ShownItem]:
    titles = item_titles(items, rows)
    hits = np.isin(rows, hit_rows).tolist()
    return [ShownItem(title, is_hit) for title, is_hit in zip(titles, hits, strict=True)]
