"""Keeping one version's view in step with the store."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.eligibility import Eligibility
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.events import SECOND
from nextpick.recall.context import MIN_TREND_COUNT, Trend
from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.recommender.state import ServingState
from nextpick.runtime.new_items import NewItemEmbedder
from nextpick.storage.base import FeedEntry, Store, StoreStamp
from nextpick.storage.checkpoint import Checkpoint
from nextpick.storage.votes import VoteCount
from nextpick.users.identity import IdentityChange, IdentityLog, UserRows, parse_identity_changes

MAX_TRENDING_ITEMS = 50_000
"""They are sorted after every poll. One that is left out has its whole count at its next event."""

CLOCK_TOLERANCE = 300 * SECOND
"""A count that is dated further ahead than this comes from a wrong clock."""


class StoreReplacedError(Exception):
    """The store is not the one that was followed so far: it has lost data, or has been restored."""


class StoreSync:
    """Any thread may read `view`, but only one at a time may advance it."""

    def __init__(
        self, state: ServingState, store: Store, checkpoint: Checkpoint, clock: Callable[[], int]
    ) -> None:
        self.state = state
        self.identity_log = IdentityLog()
        self.history_reader = LiveHistoryReader(store, state.settings.live_events)
        self.future_dated_items: set[str] = set()
        """The items whose counts are dated ahead, and are passed over until they are mended."""
        self._first_view = state
        self._store = store
        self.checkpoint = checkpoint
        self._clock = clock
        self._stamp: StoreStamp | None = None
        self._last_change: FeedEntry | None = None
        self._count_position = 0
        self._embedder = NewItemEmbedder(
            state.version, state.catalogue, state.settings.overlay_limit
        )
        later = np.arange(len(state.version.tie_breakers), len(state.catalogue), dtype=np.int32)
        self._restock(state.catalogue, later)

    def fresh_copy(self) -> "StoreSync":
        """Make a follower of the same version that has taken nothing from the store yet."""
        first = self._first_view
        owners = UserRows(first.version.data.users.ids, first.version.watermark.position)
        state = replace(
            first,
            user_rows=owners,
            eligibility=Eligibility(first.catalogue, first.eligibility.rules),
        )
        return StoreSync(state, self._store, self.checkpoint, self._clock)

    def start_at(self, stamp: StoreStamp) -> None:
        """Take in the whole store, which has just been checked against its copies.

        If another process has restored entries since, the next `pull` notices that.
        """
        self._take(self._new_changes(), self._store.votes.counts())
        self._stamp = stamp

    def pull(self) -> list[IdentityChange]:
        """Take in what is new in the store, and give the merges and erasures among it."""
        changes = self._new_changes()
        counts = self._store.votes.counts(self._position_to_count_from())
        if self._store.stamp() != self._stamp:
            raise StoreReplacedError
        self._take(changes, counts)
        return list(parse_identity_changes(changes))

    def restore_from_checkpoint(self) -> bool:
        """Start from the checkpoint, if there is one."""
        changes = self.checkpoint.read()
        self._take_changes(changes or [])
        return changes is not None

    def _new_changes(self) -> list[FeedEntry]:
        """The last entry is read again, since a store that lacks it has gone back in time."""
        last = self._last_change
        if last is None:
            return list(self._store.read_feed())
        changes = list(self._store.read_feed(last.position - 1))
        if all(change.key != last.key for change in changes):
            raise StoreReplacedError
        return [change for change in changes if change.position > last.position]

    def _position_to_count_from(self) -> int:
        """While the clock was ahead the counts faded too far, so they are all read again."""
        return 0 if self._clock_went_back() else self._count_position

    def _clock_went_back(self) -> bool:
        return self.state.trend_time > self._clock() + CLOCK_TOLERANCE

    def _take(self, changes: Sequence[FeedEntry], counts: Sequence[VoteCount]) -> None:
        self._take_changes(changes)
        self.checkpoint.add(changes)
        self._take_counts(counts)

    def _take_changes(self, changes: Sequence[FeedEntry]) -> None:
        if not changes:
            return
        if edits := parse_edits(changes):
            catalogue = self.state.catalogue.with_edits(edits)
            self._restock(catalogue, catalogue.ids.rows(edits))
        self.state.user_rows.apply(changes)
        self.identity_log.add(changes)
        self.history_reader.evict(move.user_hash for move in parse_identity_changes(changes))
        self._last_change = changes[-1]

    def _take_counts(self, counts: Sequence[VoteCount]) -> None:
        if self._clock_went_back():
            self.state = replace(self.state, trend=None, trend_time=0)
        if not counts:
            return
        latest = list({count.item: count for count in counts}.values())
        self._confirm_items(latest)
        now = max(self._clock(), self.state.trend_time)
        self.future_dated_items.update(
            each.item for each in latest if each.time > now + CLOCK_TOLERANCE
        )
        self._update_trend([each for each in latest if each.time <= now + CLOCK_TOLERANCE], now)
        self._count_position = counts[-1].position

    def _confirm_items(self, counts: Sequence[VoteCount]) -> None:
        """Let the items that only live events name join the catalogue, or leave it again."""
        first = self._first_view.catalogue
        catalogue = self.state.catalogue
        rows = catalogue.ids.rows(count.item for count in counts)
        unproven = list(compress(counts, ~first.are_confirmed(rows)))
        # An item on which the version has events keeps its place, whatever the store has.
        voters = {each.item: max(each.voters, first.has_item(each.item)) for each in unproven}
        changed, rows = catalogue.with_voters(voters)
        if len(rows):
            self._restock(changed, NO_ROWS, rows)

    def _update_trend(self, counts: Sequence[VoteCount], now: int) -> None:
        state = self.state
        rows = state.catalogue.ids.rows(count.item for count in counts)
        ages = np.maximum(now - np.array([count.time for count in counts], np.int64), 0)
        totals = np.array([count.total for count in counts]) * 0.5 ** (ages / state.half_life)
        if (before := state.trend) is not None:
            kept = ~np.isin(before.rows, rows)
            rows = np.concatenate((rows, before.rows[kept]))
            totals = np.concatenate((totals, before.counts[kept] * state.trend_decay_at(now)))
        best = np.flatnonzero(totals >= MIN_TREND_COUNT)
        if len(best) > MAX_TRENDING_ITEMS:
            best = best[np.argpartition(-totals[best], MAX_TRENDING_ITEMS)[:MAX_TRENDING_ITEMS]]
        trend = Trend.from_counts(rows[best], totals[best], state.version.tie_breakers)
        # Made-up items must not change what is expected of the real ones.
        total = trend.counts[state.catalogue.are_confirmed(trend.rows)].sum()
        self.state = replace(state, trend=replace(trend, total=float(total)), trend_time=now)

    def _restock(self, catalogue: Catalogue, edited: Rows, met: Rows = NO_ROWS) -> None:
        """Items that were only `met` in events have no attributes to embed."""
        version = self._embedder.extend_version(catalogue, edited)
        eligibility = self.state.eligibility.with_catalogue(
            catalogue, np.concatenate((edited, met))
        )
        self.state = replace(self.state, version=version, eligibility=eligibility)
