"""Keeping one version's view in step with the store."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nextpick.answering.trend import LEAST_COUNT, Trend
from nextpick.answering.view import View
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import edits_in
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.ids import UNKNOWN
from nextpick.live.embedding import Embedder
from nextpick.stores.base import PAGE, Change, Heat, Store
from nextpick.stores.checkpoint import Checkpoint
from nextpick.users.ledger import Ledger, moves_in
from nextpick.users.reader import LiveReader

MOST_TRENDING = 50_000
"""They are sorted after every poll. One that is left out has its whole count at its next event."""


class Follower:
    """Any thread may read `view`, but only one at a time may advance it."""

    def __init__(self, view: View, store: Store, checkpoint: Checkpoint | None = None) -> None:
        self.view, self.ledger = view, Ledger()
        self.reader = LiveReader(store, view.settings.live_events)
        self._store, self._checkpoint = store, checkpoint
        self._change_position = self._heat_position = 0
        self._embedder = Embedder(view.version, view.catalogue, view.settings.overlay_limit)
        later = np.arange(len(view.version.ties), len(view.catalogue), dtype=np.int32)
        self._restock(view.catalogue, later)

    def pull(self) -> None:
        changes = list(self._store.feed(self._change_position))
        self._take_changes(changes)
        if self._checkpoint is not None:
            self._checkpoint.add(changes)
        heat = page = self._store.heat(self._heat_position)
        while len(page) == PAGE:
            page = self._store.heat(page[-1].position)
            heat = heat + page
        self._take_heat(heat)

    def restore(self) -> bool:
        """Start from the checkpoint, if there is one."""
        changes = None if self._checkpoint is None else self._checkpoint.read()
        self._take_changes(changes or [])
        return changes is not None

    def _take_changes(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        if edits := edits_in(changes):
            catalogue = self.view.catalogue.edited(edits)
            self._restock(catalogue, catalogue.ids.rows(edits))
        self.view.owners.apply(changes)
        self.ledger.add(changes)
        self.reader.forget(move.user for move in moves_in(changes))
        self._change_position = changes[-1].position

    def _take_heat(self, heat: Sequence[Heat]) -> None:
        if not heat:
            return
        latest = {each.item: each for each in heat}
        catalogue, items = self.view.catalogue, list(latest)
        rows = catalogue.ids.rows(items)
        unmet = list(compress(items, (rows == UNKNOWN) | ~catalogue.are_present(rows)))
        if (grown := catalogue.with_events_on(unmet)) is not catalogue:
            self._restock(grown, NO_ROWS, grown.ids.rows(unmet))
            rows = grown.ids.rows(items)
        view = self.view
        times = np.array([each.time for each in latest.values()])
        now = max(view.trend_time, int(times.max()))
        counts = [each.total for each in latest.values()] * 0.5 ** ((now - times) / view.half_life)
        if (before := view.trend) is not None:
            kept = ~np.isin(before.rows, rows)
            rows = np.concatenate((rows, before.rows[kept]))
            counts = np.concatenate((counts, before.counts[kept] * view.fading_at(now)))
        best = np.flatnonzero(counts >= LEAST_COUNT)
        if len(best) > MOST_TRENDING:
            best = best[np.argpartition(-counts[best], MOST_TRENDING)[:MOST_TRENDING]]
        trend = Trend.of(rows[best], counts[best], view.version.ties)
        self.view, self._heat_position = (
            replace(view, trend=trend, trend_time=now),
            heat[-1].position,
        )

    def _restock(self, catalogue: Catalogue, edited: Rows, met: Rows = NO_ROWS) -> None:
        """Items that were only `met` in events have no attributes to embed."""
        version = self._embedder.cover(catalogue, edited)
        stock = self.view.stock.after(catalogue, np.concatenate((edited, met)))
        self.view = replace(self.view, version=version, stock=stock)
