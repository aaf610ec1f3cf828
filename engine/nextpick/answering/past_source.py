"""Where a Recommender gets the past of a request's user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nextpick.answering.past import UserHistory
from nextpick.answering.view import ServingState


class UserHistorySource(Protocol):
    """Gives a user's past in place of the version's snapshot and the store."""

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory: ...


@dataclass(frozen=True, slots=True)
class FixedUserHistory:
    """A source that gives one past, built beforehand, to every request."""

    user_history: UserHistory

    def __call__(
        self, state: ServingState, user: str | None, recent: Sequence[str], now: int
    ) -> UserHistory:
        return self.user_history
