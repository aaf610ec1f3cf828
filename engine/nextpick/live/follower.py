"""Keeping one version's view in step with the store."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nextpick.answering.trend import LEAST_COUNT, Trend
from nextpick.answering.view import View
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import edits_in
from nextpick.catalogue.stock import Stock
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.live.embedding import Embedder
from nextpick.stores.base import PAGE, Change, Heat, Store
from nextpick.stores.checkpoint import Checkpoint
from nextpick.users.ledger import Ledger, moves_in
from nextpick.users.reader import LiveReader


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
        self.reader.forget(user for _, user, _ in moves_in(changes))
        self._change_position = changes[-1].position

    def _take_heat(self, heat: Sequence[Heat]) -> None:
        if not heat:
            return
        latest = {each.item: each for each in heat}
        if (
            catalogue := self.view.catalogue.with_events_on(list(latest))
        ) is not self.view.catalogue:
            self._restock(catalogue, NO_ROWS)
        view, rows = self.view, catalogue.ids.rows(latest)
        times = np.array([each.time for each in latest.values()])
        now = max(view.trend_time, int(times.max()))
        counts = [each.total for each in latest.values()] * 0.5 ** ((now - times) / view.half_life)
        if (before := view.trend) is not None:
            kept = ~np.isin(before.rows, rows)
            rows = np.concatenate((rows, before.rows[kept]))
            counts = np.concatenate((counts, before.counts[kept] * view.fading_at(now)))
        kept = counts >= LEAST_COUNT
        trend = Trend.of(rows[kept], counts[kept], view.version.ties)
        self.view, self._heat_position = (
            replace(view, trend=trend, trend_time=now),
            heat[-1].position,
        )

    def _restock(self, catalogue: Catalogue, changed: Rows) -> None:
        version, stock = (
            self._embedder.cover(catalogue, changed),
            Stock(catalogue, self.view.stock.rules),
        )
        self.view = replace(self.view, version=version, stock=stock)
