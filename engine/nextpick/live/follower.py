"""Keeping one version's view in step with the store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nextpick.answering.trend import LEAST_COUNT, Trend
from nextpick.answering.view import View
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import edits_in
from nextpick.catalogue.stock import Stock
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.events import SECOND
from nextpick.live.embedding import Embedder
from nextpick.stores.base import Change, Stamp, Store
from nextpick.stores.checkpoint import Checkpoint
from nextpick.stores.votes import VoteCount
from nextpick.users.ledger import Ledger, Move, Owners, moves_in
from nextpick.users.reader import LiveReader

MOST_TRENDING = 50_000
"""They are sorted after every poll. One that is left out has its whole count at its next event."""

CLOCK_TOLERANCE = 300 * SECOND
"""A count that is dated further ahead than this comes from a wrong clock."""


class StoreReplacedError(Exception):
    """The store is not the one that was followed so far: it has lost data, or has been restored."""


class Follower:
    """Any thread may read `view`, but only one at a time may advance it."""

    def __init__(
        self, view: View, store: Store, checkpoint: Checkpoint, clock: Callable[[], int]
    ) -> None:
        self.view = view
        self.ledger = Ledger()
        self.reader = LiveReader(store, view.settings.live_events)
        self.misdated: set[str] = set()
        """The items whose counts are dated ahead, and are passed over until they are mended."""
        self._first_view = view
        self._store = store
        self.checkpoint = checkpoint
        self._clock = clock
        self._stamp: Stamp | None = None
        self._last_change: Change | None = None
        self._count_position = 0
        self._embedder = Embedder(view.version, view.catalogue, view.settings.overlay_limit)
        later = np.arange(len(view.version.ties), len(view.catalogue), dtype=np.int32)
        self._restock(view.catalogue, later)

    def afresh(self) -> "Follower":
        """Make a follower of the same version that has taken nothing from the store yet."""
        first = self._first_view
        owners = Owners(first.version.data.users.ids, first.version.origin.position)
        view = replace(first, owners=owners, stock=Stock(first.catalogue, first.stock.rules))
        return Follower(view, self._store, self.checkpoint, self._clock)

    def start_at(self, stamp: Stamp) -> None:
        """Take in the whole store, which has just been checked against its copies.

        If another process has restored entries since, the next `pull` notices that.
        """
        self._take(self._new_changes(), self._store.votes.counts())
        self._stamp = stamp

    def pull(self) -> list[Move]:
        """Take in what is new in the store, and give the merges and erasures among it."""
        changes = self._new_changes()
        counts = self._store.votes.counts(self._position_to_count_from())
        if self._store.stamp() != self._stamp:
            raise StoreReplacedError
        self._take(changes, counts)
        return list(moves_in(changes))

    def restore(self) -> bool:
        """Start from the checkpoint, if there is one."""
        changes = self.checkpoint.read()
        self._take_changes(changes or [])
        return changes is not None

    def _new_changes(self) -> list[Change]:
        """The last entry is read again, since a store that lacks it has gone back in time."""
        last = self._last_change
        if last is None:
            return list(self._store.feed())
        changes = list(self._store.feed(last.position - 1))
        if all(change.key != last.key for change in changes):
            raise StoreReplacedError
        return [change for change in changes if change.position > last.position]

    def _position_to_count_from(self) -> int:
        """While the clock was ahead the counts faded too far, so they are all read again."""
        return 0 if self._clock_went_back() else self._count_position

    def _clock_went_back(self) -> bool:
        return self.view.trend_time > self._clock() + CLOCK_TOLERANCE

    def _take(self, changes: Sequence[Change], counts: Sequence[VoteCount]) -> None:
        self._take_changes(changes)
        self.checkpoint.add(changes)
        self._take_counts(counts)

    def _take_changes(self, changes: Sequence[Change]) -> None:
        if not changes:
            return
        if edits := edits_in(changes):
            catalogue = self.view.catalogue.edited(edits)
            self._restock(catalogue, catalogue.ids.rows(edits))
        self.view.owners.apply(changes)
        self.ledger.add(changes)
        self.reader.forget(move.user for move in moves_in(changes))
        self._last_change = changes[-1]

    def _take_counts(self, counts: Sequence[VoteCount]) -> None:
        if self._clock_went_back():
            self.view = replace(self.view, trend=None, trend_time=0)
        if not counts:
            return
        latest = list({count.item: count for count in counts}.values())
        self._confirm_items(latest)
        now = max(self._clock(), self.view.trend_time)
        self.misdated.update(each.item for each in latest if each.time > now + CLOCK_TOLERANCE)
        self._update_trend([each for each in latest if each.time <= now + CLOCK_TOLERANCE], now)
        self._count_position = counts[-1].position

    def _confirm_items(self, counts: Sequence[VoteCount]) -> None:
        """Let the items that only live events name join the catalogue, or leave it again."""
        first = self._first_view.catalogue
        catalogue = self.view.catalogue
        rows = catalogue.ids.rows(count.item for count in counts)
        unproven = list(compress(counts, ~first.are_confirmed(rows)))
        # An item on which the version has events keeps its place, whatever the store has.
        voters = {each.item: max(each.voters, first.has(each.item)) for each in unproven}
        changed, rows = catalogue.with_voters(voters)
        if len(rows):
            self._restock(changed, NO_ROWS, rows)

    def _update_trend(self, counts: Sequence[VoteCount], now: int) -> None:
        view = self.view
        rows = view.catalogue.ids.rows(count.item for count in counts)
        ages = np.maximum(now - np.array([count.time for count in counts], np.int64), 0)
        totals = np.array([count.total for count in counts]) * 0.5 ** (ages / view.half_life)
        if (before := view.trend) is not None:
            kept = ~np.isin(before.rows, rows)
            rows = np.concatenate((rows, before.rows[kept]))
            totals = np.concatenate((totals, before.counts[kept] * view.fading_at(now)))
        best = np.flatnonzero(totals >= LEAST_COUNT)
        if len(best) > MOST_TRENDING:
            best = best[np.argpartition(-totals[best], MOST_TRENDING)[:MOST_TRENDING]]
        trend = Trend.of(rows[best], totals[best], view.version.ties)
        # Made-up items must not change what is expected of the real ones.
        total = trend.counts[view.catalogue.are_confirmed(trend.rows)].sum()
        self.view = replace(view, trend=replace(trend, total=float(total)), trend_time=now)

    def _restock(self, catalogue: Catalogue, edited: Rows, met: Rows = NO_ROWS) -> None:
        """Items that were only `met` in events have no attributes to embed."""
        version = self._embedder.cover(catalogue, edited)
        stock = self.view.stock.after(catalogue, np.concatenate((edited, met)))
        self.view = replace(self.view, version=version, stock=stock)
