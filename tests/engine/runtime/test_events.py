import pytest

from nextpick.data.events import HOUR, SECOND, to_iso
from nextpick.errors import ParameterError, StoreUnavailableError
from nextpick.runtime.events import add_events
from nextpick.schemas.records import NewEvent
from nextpick.util.batching import run_batch, run_one


def sending(site, *events):
    return add_events(site.runtime, [NewEvent(**{"user": "u", "item": "a0-0"} | e) for e in events])


def test_requests_that_share_a_write_each_get_their_own_receipt(open_site, store_url):
    site = open_site(store=store_url, events={"types": {"view": {}}})
    many = [{"id": str(n)} for n in range(250)]
    first, refused, second = run_batch(
        [
            sending(site, *many, {"id": "7", "item": "a1-1"}),
            sending(site, {"id": "x"}, {"type": "other"}),
            sending(site, {"id": "0"}, {"id": "0", "user": "v"}, {}, {}),
        ]
    )
    assert isinstance(refused, ParameterError)
    assert (first.accepted, first.duplicates) == (250, 1)
    assert (second.accepted, second.duplicates) == (3, 1)
    assert [event.item for event in site.store.read_user("u").events] == ["a0-0"] * 252


def test_when_a_shared_write_fails_each_request_hears_of_it(open_site, redis_server):
    site = open_site(store=redis_server.url)
    redis_server.kill()
    outcomes = run_batch([sending(site, {}), sending(site, {})])
    assert list(map(type, outcomes)) == [StoreUnavailableError] * 2


def test_counts_add_up_before_they_are_written_but_an_unknown_item_does_not_wait(site):
    def stored():
        return {count.item: count.total for count in site.store.votes.counts()}

    earlier = {"user": "v", "time": to_iso(site.now - 6 * HOUR)}
    run_one(sending(site, {}, earlier, {"item": "unheard of"}))
    run_one(sending(site, {"user": "w"}))
    assert stored() == {"unheard of": 1}
    site.now += SECOND
    site.runtime.vote_writer.flush_if_due(site.now)
    assert stored() == pytest.approx({"unheard of": 1, "a0-0": 2.5})
