"""What the sources share: events as columns, figures that are kept per version, and orders."""

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from itertools import pairwise
from typing import Concatenate, NamedTuple, ParamSpec, TypeVar, cast

import numpy as np

from nextpick.catalogue.mask import ItemMask
from nextpick.data.arrays import NO_ROWS, Array, Ints, Rows
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.recommender.state import ServingState

CHUNK_EVENTS = 250_000
"""A version's log is read in chunks of about this many events, which bounds the memory needed."""

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Events(NamedTuple):
    """Events of every kind as equally long columns. A user's events are together, oldest first."""

    pairs: Ints
    """A number, never negative, that is the same for the events of one user on one item."""
    items: Rows
    """A product variant is given as its representative."""
    variant_pairs: Ints
    variants: Rows
    """These two are `pairs` and `items` for the very variants that the events name."""
    times: Ints
    rules: Ints
    """The rule indices, which `EventMeanings` interprets."""
    values: Array


def once_per_version(
    compute: Callable[Concatenate[ServingState, Arguments], Result],
) -> Callable[Concatenate[ServingState, Arguments], Result]:
    """Keep a function's result for as long as the state's version is loaded.

    `warm_up` makes the first call, so that no request to the service waits for it.
    """

    @wraps(compute)
    def cached(state: ServingState, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        key = (compute, *args, *kwargs.items())
        if key not in state.version_cache:
            state.version_cache[key] = compute(state, *args, **kwargs)
        return cast(Result, state.version_cache[key])

    return cached


def user_events(generator: CandidateGenerator) -> Events:
    """Return the events of the request's user, in the version and live, on known items."""
    columns = generator.user_events or (NO_ROWS, np.empty(0, np.int64))
    is_known = columns[0] >= 0
    known_columns = [column[is_known] for column in columns]
    return _to_events(generator.state, np.zeros(len(known_columns[0]), np.int64), known_columns)


def iter_version_events(state: ServingState) -> Iterator[tuple[slice, Events]]:
    """Yield the version's events in chunks of whole users, each with its slice of the log."""
    log = state.version.data.events
    meanings = state.meanings
    first_users = log.offsets.searchsorted(np.arange(0, len(log), CHUNK_EVENTS))
    boundaries = np.unique(np.append(first_users, log.user_count)).tolist()
    for first_user, end_user in pairwise(boundaries):
        offsets = log.offsets[first_user : end_user + 1]
        chunk = slice(int(offsets[0]), int(offsets[-1]))
        users = np.arange(first_user, end_user).repeat(np.diff(offsets))
        columns: list[Array] = [log.items[chunk], log.times[chunk]]
        if not meanings.is_log_unweighted(log):
            columns += [meanings.log_rule_indices(log, chunk), log.extra_column("values", chunk)]
        yield chunk, _to_events(state, users, columns)


def voted_row_count(state: ServingState) -> int:
    """Return how many rows the version's events can name. An edit can regroup an item to any."""
    has_products = state.catalogue.products is not None
    return len(state.catalogue) if has_products else state.version.data.active_item_count


def first_allowed_of(orders: Iterable[Rows], mask: ItemMask, count: int) -> Rows:
    """Return up to `count` distinct allowed items, taking all that each order has in turn."""
    rows = NO_ROWS
    for order in orders:
        remaining_mask = mask.without(rows) if len(rows) else mask
        rows = np.concatenate((rows, remaining_mask.first_allowed(order, count - len(rows))))
        if len(rows) == count:
            break
    return rows


def _to_events(state: ServingState, users: Ints, columns: list[Array]) -> Events:
    """Take columns as `recommender.history` has them. Events without rules count as untyped."""
    variants, times, *rules_and_values = columns
    if not rules_and_values:
        untyped_rules = np.full(len(variants), state.meanings.rule_index(None))
        rules_and_values = [untyped_rules, np.full(len(variants), np.nan)]
    rules, values = rules_and_values
    items = state.catalogue.representatives(variants)
    user_bits = users << 32
    return Events(user_bits | items, items, user_bits | variants, variants, times, rules, values)
