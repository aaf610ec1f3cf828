"""Where a Recommender gets the past of a request's user."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from nextpick.answering.past import Past
from nextpick.answering.view import View


class PastSource(Protocol):
    """Gives a user's past in place of the version's snapshot and the store."""

    def __call__(self, view: View, user: str | None, recent: Sequence[str], now: int) -> Past: ...


@dataclass(frozen=True, slots=True)
class FixedPast:
    """A source that gives one past, built beforehand, to every request."""

    past: Past

    def __call__(self, view: View, user: str | None, recent: Sequence[str], now: int) -> Past:
        return self.past
