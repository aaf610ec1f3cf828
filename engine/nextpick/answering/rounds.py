"""The part of answering that requests share: recall from each path, then ordering."""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from nextpick.answering.batch import Batch
from nextpick.answering.fusion import Fused, paths_in
from nextpick.answering.gate import Gate
from nextpick.answering.history import History
from nextpick.answering.ordering import Found, Ordering
from nextpick.answering.ranker import CANDIDATES
from nextpick.answering.tail import Head
from nextpick.answering.view import View
from nextpick.data.arrays import Rows, stacked
from nextpick.inputs import MAX_K
from nextpick.kernels.selecting import all_allowed
from nextpick.paths.base import Candidates, no_candidates
from nextpick.tally import lap

Ranks = Callable[[int], dict[str, int]]
"""For an item's row: its rank, from 1, in each path that offered it."""

log = logging.getLogger("nextpick")


@dataclass(slots=True)
class Pick:
    row: int
    score: float
    paths: tuple[str, ...]
    ranks: Ranks
    rules: tuple[str, ...] = ()


class Ordered(NamedTuple):
    picks: list[Pick]
    ranks: Ranks
    failed: Sequence[str] = ()


@dataclass(slots=True, unsafe_hash=True)
class Round:
    """Requests that have these in common are answered as one batch."""

    view: View
    ordering: Ordering
    length: int

    def __call__(self, requests: Sequence[tuple[History, Gate]]) -> list[Ordered]:
        """Only a lone request does without a failing path. For several, the failure is raised."""
        view, ordering, length = self.view, self.ordering, self.length
        batch = Batch(*zip(*requests, strict=True))
        failed: list[str] | None = [] if len(batch) == 1 else None
        found = recall(view, ordering.paths, batch, CANDIDATES, failed)
        began = time.perf_counter()
        head = ordering.order(found, batch, view.version.ties, min(length, CANDIDATES))
        lap("ordering", began)
        if length <= CANDIDATES:
            return listed(head, found, failed or ())
        # Every long list is cut from the same deep recall, so that a shorter one is its start.
        depth = max(length, MAX_K)
        deep = recall(view, found, batch, depth, failed)
        began = time.perf_counter()
        whole = Head(view, ordering, batch, found, head).with_tail(deep, depth)
        ordered = whole.best(view.version.ties, length)
        lap("ordering", began)
        return listed(ordered, deep, failed or ())


@dataclass(slots=True, unsafe_hash=True)
class RankRound:
    """A round that orders the items that each request brings, by that request's own recall."""

    view: View
    ordering: Ordering
    magnitude: int
    """Of the number of items. All in a batch cost as much as the one with most."""

    def __call__(self, requests: Sequence[tuple[History, Gate, Rows]]) -> list[Ordered]:
        view = self.view
        histories, gates, items = zip(*requests, strict=True)
        batch = Batch(histories, gates)
        failed: list[str] | None = [] if len(batch) == 1 else None
        found = recall(view, self.ordering.paths, batch, CANDIDATES, failed)
        began = time.perf_counter()
        head = self.ordering.order(found, batch, view.version.ties, CANDIDATES)
        rows = stacked(items)
        placed = Head(view, self.ordering, batch, found, head).placed(rows)
        ordered = placed.best(view.version.ties, rows.shape[1])
        lap("ordering", began)
        return listed(ordered, found, failed or ())


def recall(
    view: View, paths: Iterable[str], batch: Batch, depth: int, failed: list[str] | None = None
) -> dict[str, Candidates]:
    """A path that the version lacks has no candidates. One that fails is named in `failed`."""
    found, trained, clock = {}, view.version.paths, time.perf_counter()
    for name in paths:
        try:
            each = trained[name].recall(batch, depth) if name in trained else no_candidates(batch)
        except Exception:
            if failed is None:
                raise
            log.exception("The %s path failed", name)
            failed.append(name)
        else:
            found[name] = each if all_allowed(each.rows, batch.bitmaps) else _gated(each, batch)
        clock = lap(name, clock)
    return found


def _gated(careless: Candidates, batch: Batch) -> Candidates:
    pairs = zip(batch.gates, careless.rows, strict=True)
    return careless._replace(rows=stacked([gate.first(r, len(r)) for gate, r in pairs]), sure=None)


def listed(fused: Fused, found: Found, failed: Sequence[str] = ()) -> list[Ordered]:
    lists, names = [], fused.names
    tables = fused.rows.tolist(), fused.scores.tolist(), fused.sources.tolist()
    for at, own in enumerate(zip(*tables, strict=True)):
        ranks = partial(_ranks, found, at)
        picks = [
            Pick(row, score, paths_in(sources, names), ranks)
            for row, score, sources in zip(*own, strict=True)
            if row >= 0
        ]
        lists.append(Ordered(picks, ranks, failed))
    return lists


def _ranks(found: Found, request: int, row: int) -> dict[str, int]:
    places = {name: np.flatnonzero(each.rows[request] == row) for name, each in found.items()}
    return {name: int(place[0]) + 1 for name, place in places.items() if len(place)}
