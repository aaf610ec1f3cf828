"""A write that is not wholly done is refused, and no other write is refused with it."""

import pytest

from nextpick import StoreUnavailableError
from nextpick.data.ids import stable_hash
from nextpick.registry.archive import EventArchive
from nextpick.runtime.events import StoreEventsCall, add_events
from nextpick.runtime.users import erase_user
from nextpick.schemas.records import NewEvent
from nextpick.storage.base import Event, PartialWriteError
from nextpick.util.batching import run_one


def failing_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_only_the_requests_with_a_refused_user_fail(open_site, monkeypatch):
    runtime = open_site().runtime
    batches = [[Event(user, "1", "a1-1", 1) for user in users] for users in ("a", "bc", "d")]
    refusal = StoreUnavailableError("moving")
    error = PartialWriteError([batches[0][0], batches[1][0]], {"c": refusal})
    monkeypatch.setattr(runtime.store, "add_events", failing_with(error))
    assert StoreEventsCall(runtime)(batches) == [1, refusal, 0]


def test_an_erasure_that_leaves_the_archive_is_refused(open_site, monkeypatch):
    runtime = open_site().runtime
    monkeypatch.setattr(EventArchive, "erase_users", failing_with(OSError("full")))
    with pytest.raises(StoreUnavailableError, match="archive: full"):
        erase_user(runtime, "u1")


def test_an_erasure_that_cannot_be_read_back_for_the_archive_is_refused(open_site, monkeypatch):
    runtime = open_site().runtime
    monkeypatch.setattr(runtime.store, "stamp", failing_with(StoreUnavailableError("down")))
    with pytest.raises(StoreUnavailableError, match="down"):
        erase_user(runtime, "u1")


def test_a_late_vote_is_erased_after_a_failed_attempt(open_site, store_url, monkeypatch):
    runtime = open_site(store=store_url).runtime
    other = open_site(store=store_url).runtime
    run_one(add_events(other, [NewEvent(user="gone", item="a5-5")]))
    erase_user(runtime, "gone")
    with monkeypatch.context() as patch:
        patch.setattr(other.store.votes, "transfer", failing_with(StoreUnavailableError()))
        other.sync()
    assert runtime.store.votes.get_by_user(stable_hash("gone"))
    other.sync()
    assert runtime.store.votes.get_by_user(stable_hash("gone")) == []
