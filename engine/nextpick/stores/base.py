"""What every store does."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from nextpick.errors import InputError

FORMAT = 1
READ_TIMEOUT = 0.2
WRITE_TIMEOUT = 1.5


class Event(NamedTuple):
    user: str
    id: str
    """The permanent key, unique for its user."""
    item: str
    time: int
    type: str | None = None
    value: float | None = None
    dwell: float | None = None
    request_id: str | None = None


class EventSource(Protocol):
    def events_of(self, user: str) -> Sequence[Event]:
        """A user's live events, oldest first."""


class Store(ABC):
    """Safe to use from several threads and processes. Trouble raises StoreUnavailableError."""

    @abstractmethod
    def add_events(self, events: Sequence[Event]) -> int:
        """Keep those whose ID is new for their user, and return how many they were."""

    @abstractmethod
    def newest_events(self, user: str, limit: int) -> list[Event]:
        """In one round trip; oldest first, and equal times in the order of arrival."""

    @abstractmethod
    def close(self) -> None: ...


def check_format(found: int, place: str) -> None:
    if found > FORMAT:
        raise InputError(
            f"The store at {place} has format {found}, and this nextpick reads formats up to "
            f"{FORMAT}. Upgrade nextpick."
        )
