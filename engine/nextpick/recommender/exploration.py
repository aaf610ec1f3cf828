"""Exploration: giving one low slot of a few first pages to an item that is still on trial.

`analytics/trials.py` chooses the items in the background. Every choice here is made by a hash of
the user and the time, so all workers make the same one, and none reads the store.
"""

from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.config.experiments import hash_to_unit_interval
from nextpick.data.arrays import Array, Ints, Rows
from nextpick.data.events import SECOND
from nextpick.recall.paths import EXPLORATION_SOURCE
from nextpick.recall.paths.content import HISTORY_WINDOW, Content
from nextpick.recommender.candidates import CandidateGenerator, ScoredItem, rows_of
from nextpick.recommender.explain import is_capped
from nextpick.recommender.options import RequestOptions
from nextpick.recommender.state import ServingState
from nextpick.schemas.requests import Query

DRAW_PERIOD = 600 * SECOND
"""A user's hash changes this often, so a reloaded page stays the same."""

MIN_PAGE_LENGTH = 3
LAST_POSITION = 10
"""Few people read further down than this, so a longer page has its trial here."""

MAX_ITEMS_COMPARED = 8
SUITABLE_SIMILARITY = 0.5
"""An item that is this like one of a user's latest items always suits them."""
MIN_SUITABILITY = 0.1
"""An item that is like nothing else must get its trial too."""

HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


class TrialItems(NamedTuple):
    """The items that are on trial. They are given by ID, so they suit any version."""

    ids: Sequence[str]
    hashes: Ints
    chances: Array
    """The probability that each item is clicked at least at the usual rate."""
    valid_until: int
    """Exploration stops at this time, so that it does not go on while its clicks go uncounted."""


def explore(
    trials: TrialItems,
    query: Query,
    generator: CandidateGenerator,
    mask: ItemMask,
    options: RequestOptions,
    page: list[ScoredItem],
    now: int,
) -> None:
    """Replace one low item of the page with an item on trial, if it is this user's turn.

    An item can be on the share `explore_share * chance` of the pages, at most.
    """
    if now >= trials.valid_until or not _may_explore(query, options):
        return
    state = generator.state
    settings = state.settings.impressions
    user_hash = generator.context.user_hash
    period = now // DRAW_PERIOD
    point = hash_to_unit_interval(user_hash, f"explore {period}")
    if point >= settings.explore_share or not settings.is_sampled(user_hash):
        return
    slot = _choose_slot(page)
    if slot is None:
        return

    others = page[:slot] + page[slot + 1 :]
    mask = mask.without(state.catalogue.with_variants(rows_of(page)))
    min_chance = point / settings.explore_share
    items = _shuffle(trials, min_chance, user_hash ^ period)
    rows = state.catalogue.rows_to_show(items, mask).tolist()
    for row in islice(filter(mask.allows, rows), MAX_ITEMS_COMPARED):
        if _is_demoted(state, options, row) or is_capped(state, options, others, row):
            continue
        purpose = f"suits {period} {state.catalogue.ids.id(row)}"
        if hash_to_unit_interval(user_hash, purpose) < _suitability(generator, row):
            source = (EXPLORATION_SOURCE,)
            page[slot] = ScoredItem(row, page[slot].score, source, lambda _: {}, rules=source)
            return


def shuffling_keys(hashes: Ints, seed: int) -> Array:
    """Return a key for each hash. Sorting by them gives an order that only the seed decides."""
    keys = (hashes ^ seed).view(np.uint64) * HASH_MULTIPLIER
    return np.asarray((keys ^ (keys >> np.uint64(32))) * HASH_MULTIPLIER)


def _may_explore(query: Query, options: RequestOptions) -> bool:
    """Say whether this is a first page whose clicks are counted, and that may have any item."""
    is_counted = query.track and query.user is not None and query.variant is None
    is_first_page = not len(options.shown_hashes)
    takes_any_item = options.source == "models" and not options.paths
    return is_counted and is_first_page and options.scenario.explore and takes_any_item


def _choose_slot(page: list[ScoredItem]) -> int | None:
    """Return the lowest slot that no pin or reserved share has, but none in the upper half."""
    if len(page) < MIN_PAGE_LENGTH:
        return None
    length = min(len(page), LAST_POSITION)
    for slot in reversed(range((length + 1) // 2, length)):
        if all(rule.startswith(("boost:", "fallback:", "diversity")) for rule in page[slot].rules):
            return slot
    return None


def _shuffle(trials: TrialItems, min_chance: float, seed: int) -> list[str]:
    order = np.argsort(shuffling_keys(trials.hashes, seed))
    return [trials.ids[index] for index in order[trials.chances[order] > min_chance].tolist()]


def _is_demoted(state: ServingState, options: RequestOptions, row: int) -> bool:
    return any(
        boost.factor < 1 and state.eligibility.filter_mask(boost.filter).allows(row)
        for boost in options.scenario.boosts
    )


def _suitability(generator: CandidateGenerator, row: int) -> float:
    """Return the probability of showing an item to this user, by their latest items' attributes.

    It is 1 if the item has no attributes that the model knows, or the user has no history.
    """
    content = generator.state.version.paths.get(Content.name)
    history = generator.context.items
    latest = history[history >= 0][-HISTORY_WINDOW:]
    if content is None or not len(latest):
        return 1.0
    compared: Rows = generator.state.catalogue.representatives(np.append(latest, np.int32(row)))
    *to_history, to_itself = content.link_strengths(compared, int(compared[-1])).tolist()
    if not to_itself:
        return 1.0
    return float(max(max(to_history) / SUITABLE_SIMILARITY, MIN_SUITABILITY))
