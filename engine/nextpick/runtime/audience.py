"""Finding the users who are most likely to want an item.

A first stage estimates every user's affinity to the item, which is cheap. The second computes the
real recommendations of the users with the highest affinities, and sees where the item stands.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.data.arrays import Array, Rows
from nextpick.data.events import EventLog
from nextpick.data.ids import UNKNOWN
from nextpick.errors import ParameterError
from nextpick.ranking.ranker import RECALL_DEPTH
from nextpick.recall.context import split_into_batches
from nextpick.recommender.affinity import links_to_item, user_affinities
from nextpick.recommender.explain import describe_stage
from nextpick.recommender.history import drop_uninformative_items
from nextpick.recommender.loaded_user import UserLoader
from nextpick.recommender.masking import build_mask
from nextpick.recommender.options import build_options
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.runtime.recipients import list_recipients
from nextpick.runtime.retries import answer_with_retries
from nextpick.runtime.runtime import Runtime
from nextpick.schemas.audience import Audience, AudienceMember, AudienceQuery
from nextpick.schemas.requests import Query
from nextpick.storage.base import Store
from nextpick.util.batching import Batchable

MIN_SHORTLIST_SIZE = 20_000
SHORTLIST_FACTOR = 5
"""The second stage scores this many users for each one that is asked for."""

Candidate = tuple[str, float]
"""A user, and their affinity to the item."""


class _Outcome(NamedTuple):
    """What the second stage found for one user."""

    member: AudienceMember | None
    """It is None if the item may not be shown to the user, or if nothing is known of them."""
    degraded: Sequence[str]


def find_audience(
    runtime: Runtime,
    query: AudienceQuery,
    track_progress: Callable[[int], Iterable[int]] = range,
) -> Audience:
    """Find the query's audience, all from one state. `track_progress` counts the batches."""
    runtime.sync()
    loader = runtime.user_loader()
    state = loader.state
    row = _require_eligible(state, query.item, runtime.clock())
    variant_rows = state.catalogue.with_variants(np.array([row], np.int32))
    links = _require_links(state, query.item, variant_rows)

    users = list_recipients(runtime, among=query.users)
    affinities = np.maximum(
        _snapshot_affinities(state, users, links),
        _live_affinities(state, runtime.store, users, links),
    )
    order = np.argsort(-affinities, kind="stable").tolist()
    candidates = [(users[index], affinities.item(index)) for index in order]

    list_query = Query(k=RECALL_DEPTH, seen=query.seen)
    score_user = partial(_score_user, loader, list_query, row, set(variant_rows.tolist()))
    shortlist_size = max(SHORTLIST_FACTOR * query.k, MIN_SHORTLIST_SIZE)
    batches = list(split_into_batches(candidates))
    members: list[AudienceMember] = []
    for index in track_progress(len(batches)):
        outcomes = answer_with_retries(runtime.store, score_user, batches[index])
        members += [member for member, _ in outcomes if member is not None]
        # Only those who may be shown the item count, or a best seller's buyers would fill it.
        if len(members) >= shortlist_size:
            break

    members.sort(key=lambda member: -member.score)
    return Audience(query.item, state.version.name, members[: query.k])


def _require_eligible(state: ServingState, item: str, now: int) -> int:
    """Return an item's row, or raise ParameterError if no list could have the item.

    A parent that is not in the catalogue gives the best variant of its product that can be shown.
    """
    catalogue = state.catalogue
    row = catalogue.ids.row(item)
    if row == UNKNOWN or not catalogue.listed[row]:
        (variant_row,) = catalogue.rows_to_show([item], state.eligibility.eligible(now)).tolist()
        if variant_row != UNKNOWN:
            row = variant_row
    reasons = ["unknown"] if row == UNKNOWN else state.eligibility.ineligibility_reasons(row, now)
    if reasons:
        reason = describe_stage(reasons[0], catalogue, row)
        message = f"The item {item!r} cannot be recommended. {reason}"
        raise ParameterError("item", message)
    return row


def _require_links(state: ServingState, item: str, variant_rows: Rows) -> Array:
    """Return the catalogue's links to a product, or raise ParameterError if no other has one."""
    links = links_to_item(state, int(variant_rows[0]))
    if not np.delete(links, variant_rows).any():
        raise ParameterError(
            "item",
            f"The model knows nothing that links the item {item!r} to others. Give it attributes "
            "like those of the other items, or train again when it has events.",
        )
    return links


def _snapshot_affinities(state: ServingState, users: Sequence[str], links: Array) -> Array:
    """Return each user's affinity by their events in the version, with those merged into them."""
    data = state.version.data
    log = data.events
    meanings = state.meanings
    is_positive = meanings.are_positive(meanings.log_rule_indices(log), log.extra_column("values"))
    by_row = user_affinities(log, is_positive, links).tolist()
    # A user who is only in the users file has a row too, after those of the users with events.
    by_row += [0.0] * (len(data.users) - len(by_row))
    user_rows = map(state.user_rows.rows, users)
    return np.array([max((by_row[row] for row in rows), default=0.0) for rows in user_rows])


def _live_affinities(
    state: ServingState, store: Store, users: Sequence[str], links: Array
) -> Array:
    """Return each user's affinity by their events in the store."""
    index_by_user = {user: index for index, user in enumerate(users)}
    meanings = state.meanings
    parts = []
    for batch in store.all_events():
        events = [event for event in batch if event.user in index_by_user]
        values = np.array([event.value for event in events], np.float64)
        rule_indices = meanings.rule_indices(event.type for event in events)
        user_indices = np.array([index_by_user[event.user] for event in events], np.int64)
        rows = state.catalogue.ids.rows(event.item for event in events)
        times = np.array([event.time for event in events], np.int64)
        is_positive = meanings.are_positive(rule_indices, values) & (rows != UNKNOWN)
        parts.append((user_indices, rows, times, is_positive))

    affinities = np.zeros(len(users))
    if parts:
        user_indices, rows, times, is_positive = map(np.concatenate, zip(*parts, strict=True))
        log = EventLog.from_rows(user_indices, rows, times, {"is_positive": is_positive})
        affinities[: log.user_count] = user_affinities(log, log.extras["is_positive"], links)
    return affinities


def _score_user(
    loader: UserLoader, query: Query, row: int, variant_rows: set[int], candidate: Candidate
) -> Batchable[_Outcome]:
    """Find where the item, or another variant of its product, is in one user's own list."""
    user, affinity = candidate
    state = loader.state
    loaded = yield from loader.load(user)
    history = loaded.history()
    mask = build_mask(state, build_options(state, query), history, loaded.now)
    context = drop_uninformative_items(state, history.context)
    if not mask.allows(row) or not state.version.can_personalise(context):
        return _Outcome(None, loaded.degraded)

    recommender = loaded.bind(Recommender(state))
    page = yield from recommender.select_page(query.model_copy(update={"user": user}))
    degraded = page.generator.degraded
    for position, item in enumerate(page.scored_items, start=1):
        if item.row in variant_rows:
            share = item.score / sum(other.score for other in page.scored_items)
            return _Outcome(AudienceMember(user, _score(position, share), position), degraded)
    return _Outcome(AudienceMember(user, _score(RECALL_DEPTH + 1, affinity), None), degraded)


def _score(position: int, strength: float) -> float:
    """Score a user by the item's position. `strength`, from 0 to 1, orders equal positions."""
    return 1 / (position + 1 - strength)
