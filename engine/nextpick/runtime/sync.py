"""Keeping one version's serving state in step with the store.

Three things are followed. The feed has item edits, merges and erasures. The vote counts drive
`trending`, and confirm the items that only live events name. The votes fill the vote window.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import parse_edits
from nextpick.catalogue.eligibility import Eligibility
from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.data.text_vectors import TextVectors
from nextpick.recall.context import MIN_TREND_COUNT, Trend
from nextpick.recommender.live_history import LiveHistoryReader
from nextpick.recommender.state import ServingState
from nextpick.recommender.variants import sum_by_product
from nextpick.registry.feed_snapshot import FeedSnapshot
from nextpick.runtime.new_items import NewItemEmbedder
from nextpick.runtime.new_texts import NewItemTexts
from nextpick.runtime.window_sync import CLOCK_TOLERANCE, WindowSync
from nextpick.storage.base import FeedEntry, Store, StoreStamp
from nextpick.storage.checkpoint import Checkpoint
from nextpick.storage.votes import Vote, VoteCount
from nextpick.users.identity import EarlierUserRows, IdentityLog, UserRows, parse_identity_changes
from nextpick.users.identity_table import IdentityChange

MAX_TRENDING_ITEMS = 50_000
"""They are sorted after every poll. An item that is left out regains its count at its next vote."""


class StoreReplacedError(Exception):
    """The store is not the one that was followed so far: it has lost data, or has been restored."""


class StoreSync:
    """Applies the store's changes to one version's `ServingState`.

    Any thread may read `state`, but only one at a time may call the methods that update it.
    """

    def __init__(
        self, state: ServingState, store: Store, checkpoint: Checkpoint, clock: Callable[[], int]
    ) -> None:
        self.state = state
        self.identity_log = IdentityLog()
        self.history_reader = LiveHistoryReader(store, state.settings.live_events)
        self.future_dated_items: set[str] = set()
        """The items whose counts are dated ahead, and are ignored until their votes are redated."""
        self._initial_state = state
        self._store = store
        self.checkpoint = checkpoint
        self._clock = clock
        self._stamp: StoreStamp | None = None
        self._last_change: FeedEntry | None = None
        self._count_position = 0
        self._item_trend = state.trend
        """The trend as the store counts it, before the variants of each product are summed."""
        self._embedder = NewItemEmbedder(
            state.version, state.catalogue, state.settings.overlay_limit
        )
        indexed_count = len(state.version.tie_breakers)
        unindexed_rows = np.arange(indexed_count, len(state.catalogue), dtype=np.int32)
        self._use_catalogue(state.catalogue, edited_rows=unindexed_rows)
        self._start_window()

    def fresh_copy(self) -> "StoreSync":
        """Return a `StoreSync` of the same version that has read nothing from the store yet."""
        initial = self._initial_state
        version = initial.version
        state = replace(
            initial,
            user_rows=UserRows(version.data.users.ids, version.watermark.position),
            earlier_rows=EarlierUserRows(version.earlier.users, version.watermark.position),
            eligibility=Eligibility(initial.catalogue, initial.eligibility.rules),
        )
        return StoreSync(state, self._store, self.checkpoint, self._clock)

    @property
    def store_identity(self) -> str | None:
        """The store's random identity, or None if the store has not yet been reached."""
        return None if self._stamp is None else self._stamp.identity

    def start_at(self, stamp: StoreStamp) -> None:
        """Read and apply what the version lacks of the store, which has just been recovered.

        If another process has restored entries since, the next `pull` notices that.
        """
        feed = self.state.version.feed
        if not feed.is_start_of(self._store, stamp):
            feed = FeedSnapshot()
        later_changes = list(self._store.read_feed(feed.position))
        votes, vote_position = self._window_sync.read_new_votes(self._store.votes)
        counts = self._store.votes.counts()
        self.checkpoint.add(self._start_feed(feed, later_changes))
        self._apply_counts(counts)
        self._window_sync.apply(votes, vote_position, self.state.catalogue, self._clock())
        self._stamp = stamp

    def pull(self) -> list[IdentityChange]:
        """Apply what is new in the store, and return the merges and erasures among it.

        It raises StoreReplacedError if the store has lost data or is a different one.
        """
        if self._window_sync.is_ahead_of(self._clock()):
            self._start_window()
        changes = self._read_new_changes()
        # The counts bring new items into the catalogue, so they are read after the votes for those.
        votes, vote_position = self._window_sync.read_new_votes(self._store.votes)
        counts = self._store.votes.counts(self._position_to_count_from())
        if self._store.stamp() != self._stamp:
            raise StoreReplacedError
        self._apply_changes(changes)
        self.checkpoint.add(changes)
        self._apply_counts(counts)
        self._window_sync.apply(votes, vote_position, self.state.catalogue, self._clock())
        return list(parse_identity_changes(changes))

    def add_own_votes(self, votes: Sequence[Vote]) -> None:
        """Count the votes of events that this worker has just stored. Any thread may call this."""
        self._window_sync.add(votes, self.state.catalogue, self._clock())

    @property
    def new_texts(self) -> NewItemTexts | None:
        """The texts of the items that are newer than the version, if that has a text model."""
        return self._embedder.texts

    def add_text_vectors(self, vectors: TextVectors) -> None:
        """Let the recall paths read the texts of the new items that waited for these vectors."""
        version = self._embedder.add_text_vectors(self.state.catalogue, vectors)
        self.state = replace(self.state, version=version)

    def restore_from_checkpoint(self) -> bool:
        """Apply the local checkpoint instead of the store, and say whether there was one."""
        feed = self.state.version.feed
        changes = self.checkpoint.read(after=feed.position)
        self._start_feed(feed, changes or [])
        return changes is not None

    def _start_window(self) -> None:
        self._window_sync = WindowSync(self.state, self.identity_log, self._clock())
        self.state = replace(self.state, vote_window=self._window_sync.window)

    def _read_new_changes(self) -> list[FeedEntry]:
        """Read the feed entries that have not been applied yet.

        The last applied entry is read again, because a store that lacks it has gone back in time.
        """
        last = self._last_change
        if last is None:
            return list(self._store.read_feed())
        changes = list(self._store.read_feed(last.position - 1))
        if all(change.key != last.key for change in changes):
            raise StoreReplacedError
        return [change for change in changes if change.position > last.position]

    def _position_to_count_from(self) -> int:
        if self._clock_went_back():
            return 0  # While the clock was ahead the counts faded too far, so all are read again.
        return self._count_position

    def _clock_went_back(self) -> bool:
        return self.state.trend_time > self._clock() + CLOCK_TOLERANCE

    def _start_feed(self, feed: FeedSnapshot, later: Sequence[FeedEntry]) -> list[FeedEntry]:
        """Apply a snapshot of the feed and the entries after it. Return all but its table."""
        latest_by_key = {entry.key: entry for entry in sorted([*feed.edits(), *later])}
        changes = sorted(latest_by_key.values())
        self.identity_log.start_from(feed.identity_table)
        self._apply_changes(changes)
        self._last_change = max(later, default=None) or feed.last_entry
        return changes

    def _apply_changes(self, changes: Sequence[FeedEntry]) -> None:
        if not changes:
            return
        edits = parse_edits(changes)
        if edits:
            catalogue = self.state.catalogue.with_edits(edits)
            self._use_catalogue(catalogue, edited_rows=catalogue.ids.rows(edits))
        self.state.user_rows.apply(changes)
        self.state.earlier_rows.apply(changes)
        self.identity_log.add(changes)
        self._window_sync.apply_identity_changes(parse_identity_changes(changes))
        self.history_reader.evict(change.user_hash for change in parse_identity_changes(changes))
        self._last_change = changes[-1]

    def _apply_counts(self, counts: Sequence[VoteCount]) -> None:
        if self._clock_went_back():
            self.state = replace(self.state, trend=None, trend_time=0)
            self._item_trend = None
        if not counts:
            return
        latest_by_item = {count.item: count for count in counts}
        latest = list(latest_by_item.values())
        self._confirm_items(latest)
        now = max(self._clock(), self.state.trend_time)
        time_limit = now + CLOCK_TOLERANCE
        self.future_dated_items.update(count.item for count in latest if count.time > time_limit)
        self._update_trend([count for count in latest if count.time <= time_limit], now)
        self._count_position = counts[-1].position

    def _confirm_items(self, counts: Sequence[VoteCount]) -> None:
        """Let the items that only live events name join the catalogue, or leave it again."""
        initial = self._initial_state.catalogue
        catalogue = self.state.catalogue
        rows = catalogue.ids.rows(count.item for count in counts)
        voters = {}
        for count in compress(counts, ~initial.are_confirmed(rows)):
            # An item on which the version has events stays, whatever the store has.
            min_voters = 1 if initial.has_item(count.item) else 0
            voters[count.item] = max(count.voters, min_voters)
        updated_catalogue, changed_rows = catalogue.with_user_counts(voters)
        if len(changed_rows):
            self._use_catalogue(updated_catalogue, edited_rows=NO_ROWS, voted_rows=changed_rows)

    def _update_trend(self, counts: Sequence[VoteCount], now: int) -> None:
        """Merge changed counts into the trend, with every count decayed to `now`."""
        state = self.state
        rows = state.catalogue.ids.rows(count.item for count in counts)
        times = np.array([count.time for count in counts], np.int64)
        ages = np.maximum(now - times, 0)
        decay = 0.5 ** (ages / state.trend_half_life)
        totals = np.array([count.total for count in counts]) * decay
        previous = self._item_trend
        if previous is not None:
            unchanged = ~np.isin(previous.rows, rows)
            unchanged_totals = previous.counts[unchanged] * state.trend_decay_at(now)
            rows = np.concatenate((rows, previous.rows[unchanged]))
            totals = np.concatenate((totals, unchanged_totals))
        kept = np.flatnonzero(totals >= MIN_TREND_COUNT)
        if len(kept) > MAX_TRENDING_ITEMS:
            largest = np.argpartition(-totals[kept], MAX_TRENDING_ITEMS)[:MAX_TRENDING_ITEMS]
            kept = kept[largest]
        trend = Trend.from_counts(rows[kept], totals[kept], state.version.tie_breakers)
        # Unconfirmed items may be made up, and must not change what is expected of the real ones.
        is_confirmed = state.catalogue.are_confirmed(trend.rows)
        trend = replace(trend, total=float(trend.counts[is_confirmed].sum()))
        self._item_trend = trend
        if state.catalogue.products is not None:
            trend = sum_by_product(trend, state.catalogue.products, state.version.tie_breakers)
        self.state = replace(state, trend=trend, trend_time=now)

    def _use_catalogue(
        self, catalogue: Catalogue, edited_rows: Rows, voted_rows: Rows = NO_ROWS
    ) -> None:
        """Switch the state to a changed catalogue, updating embeddings and eligibility.

        The items in `voted_rows` changed only by votes, so they have no attributes to embed.
        """
        version = self._embedder.extend_version(catalogue, edited_rows)
        changed_rows = np.concatenate((edited_rows, voted_rows))
        eligibility = self.state.eligibility.with_catalogue(catalogue, changed_rows)
        self.state = replace(self.state, version=version, eligibility=eligibility)
