"""Reading a user from the store once, for work that needs their history several times."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from nextpick.data.arrays import NO_ROWS, Rows
from nextpick.recommender.history import FixedUserHistory, UserHistory, build_user_history
from nextpick.recommender.live_history import EMPTY_LIVE_HISTORY, LiveHistory, LiveHistoryReader
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.util.batching import Batchable


@dataclass(slots=True)
class LoadedUser:
    """One user's live events, as they were read for one state at one moment."""

    state: ServingState
    user: str | None
    now: int
    live_history: LiveHistory
    degraded: Sequence[str] = ()
    """What was missing from the read. Every answer that is made from it says so."""
    _histories: dict[tuple[str, ...], UserHistory] = field(default_factory=dict)

    def history(self, recent: Sequence[str] = ()) -> UserHistory:
        """Return the user's whole history, which ends with the `recent` items."""
        key = tuple(recent)
        if key not in self._histories:
            self._histories[key] = build_user_history(
                self.state, self.user, self.live_history, recent, self.now
            )
        return self._histories[key]

    def bind(
        self, recommender: Recommender, recent: Sequence[str] = (), in_earlier_rows: Rows = NO_ROWS
    ) -> Recommender:
        """Return a copy of a recommender that answers from that history, and not from the store."""
        history = self.history(recent)._replace(
            in_earlier_rows=in_earlier_rows, recent=recent, degraded=self.degraded
        )
        return recommender.fixed_to(self.state, self.now, FixedUserHistory(history))


@dataclass(frozen=True, slots=True, eq=False)
class UserLoader:
    """Loads users for one state, which stays the same while the runtime moves on."""

    state: ServingState
    live_reader: LiveHistoryReader
    clock: Callable[[], int]

    def load(self, user: str | None) -> Batchable[LoadedUser]:
        """Read a user's live events. This pauses for a batched read of the store."""
        now = self.clock()
        live_history: LiveHistory | None = yield self.live_reader, (self.state, user)
        if live_history is None:
            return LoadedUser(self.state, user, now, EMPTY_LIVE_HISTORY, ["store_unavailable"])
        return LoadedUser(self.state, user, now, live_history)
