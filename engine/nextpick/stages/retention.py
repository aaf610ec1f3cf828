"""The retention period: deleting the live events that are older than it."""

from nextpick.config.settings import Settings
from nextpick.data.events import DAY, NO_TIME, now_micros
from nextpick.storage.base import Store


def find_expiry_time(settings: Settings, store: Store) -> int:
    """Return the time before which live events must be deleted, or NO_TIME if none must.

    It is the start of a day in UTC, so that the kept versions are rewritten once a day at most.
    The earlier of two clocks counts, so that one wrong clock deletes nothing early.
    """
    if settings.event_retention_days is None:
        return NO_TIME
    now = min(now_micros(), store.votes.now())
    return (now // DAY - settings.event_retention_days) * DAY


def expire_stored_events(store: Store, before: int) -> int:
    """Delete the store's events and votes that are dated before a time, and count the events."""
    count = 0
    for events in store.all_events():
        expired = [event for event in events if event.time < before]
        store.remove_events(expired)
        count += len(expired)
    for votes in store.votes.iter_batches():
        store.votes.remove([vote for vote in votes if vote.time < before])
    return count
