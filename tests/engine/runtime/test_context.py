"""The context of events and requests, from the caller to the store, the window and recall."""

from contextlib import closing

import pytest
from pydantic import ValidationError

from nextpick.config.settings import Settings
from nextpick.data.ids import stable_hash
from nextpick.data.segments import Segments
from nextpick.recommender import recommender
from nextpick.recommender.candidates import CandidateGenerator
from nextpick.runtime.events import add_events
from nextpick.runtime.users import erase_user, merge_users, read_user
from nextpick.schemas.records import NewEvent
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.storage.base import Event
from nextpick.storage.factory import open_store
from nextpick.storage.migrate import migrate_store
from nextpick.util.batching import run_one

GERMANY, PHONE = 1, 2


@pytest.fixture
def learned_segments(monkeypatch):
    segments = Segments((("country", "de"), ("device", "phone")))
    monkeypatch.setattr(Segments, "load", lambda file: segments)


def test_values_are_read_as_plain_text():
    context = {" Country": "DE ", "floor": 7, "member": True, "device": None, "app": " "}
    expected = (("country", "de"), ("floor", "7"), ("member", "true"))
    assert NewEvent(user="u", item="a", context=context).context == expected
    assert Query(context=["member:TRUE", "floor:7", "country: de", "app:"]).context == expected
    assert Query(context=["time:10:30"]).context == (("time", "10:30"),)


@pytest.mark.parametrize(
    ("context", "message"),
    [
        ("country:DE", "should be an object"),
        (["DE"], "NAME:VALUE"),
        (["country:DE", "Country:FR"], "given twice"),
        ({"price": 1.5}, "an integer"),
        ({"tags": ["a"]}, "an integer"),
        ({" ": "x"}, "not blank"),
        ({"a:b": "x"}, "no colon"),
        ({"a": "x" * 101}, "100 characters"),
        ({"a" * 101: "x"}, "100 characters"),
        ({"a": "\ud800"}, "surrogates"),
        (dict.fromkeys("abcdefghi", "x"), "8 names"),
    ],
)
def test_a_bad_context_is_refused(context, message):
    with pytest.raises(ValidationError, match=message):
        Query(context=context)


def test_every_store_keeps_and_copies_the_context(any_store_url, tmp_path):
    plain = Event("u", "1", "a", 5)
    events = [plain, Event("u", "2", "a", 6, context=(("country", 'd"é'), ("device", "phone")))]
    assert plain._replace(context=events[1].context).fingerprint == plain.fingerprint
    with (
        closing(open_store(Settings(store=any_store_url))) as store,
        closing(open_store(Settings(store=f"sqlite:///{tmp_path}/copy.sqlite"))) as copy,
    ):
        assert store.add_events(events) == events
        assert store.add_events([events[1]._replace(context=())]) == []
        migrate_store(store, copy)
        assert store.read_user("u").events == copy.read_user("u").events == events


def test_a_user_s_events_show_their_context_until_the_user_is_erased(open_site, store_url):
    site = open_site(store=store_url)
    site.send({"user": "cookie", "item": "a0-0", "context": {"country": "DE"}})
    site.send({"user": "cookie", "item": "a0-1"})
    merge_users(site.runtime, "cookie", "account")
    events = read_user(site.runtime, "account").events
    assert [event.context for event in events] == [{"country": "de"}, None]
    erase_user(site.runtime, "account")
    assert read_user(site.runtime, "account") is None
    assert site.store.votes.read_page(0).votes == []


@pytest.mark.usefixtures("learned_segments")
def test_votes_have_their_segments_in_every_worker(open_site, store_url):
    def segments_in(worker):
        votes = worker.runtime.state.vote_window.tables.votes
        return [votes["segments"][votes["user"] == stable_hash(user)].item() for user in contexts]

    contexts = {"ann": {"country": "DE", "device": "phone"}, "bob": {"country": "FR"}, "cat": {}}
    site, other = open_site(store=store_url), open_site(store=store_url)
    events = [NewEvent(user=user, item="a0-0", context=contexts[user]) for user in contexts]
    run_one(add_events(site.runtime, events))
    assert segments_in(site) == [GERMANY | PHONE, 0, 0]
    site.runtime.sync()
    other.runtime.sync()
    assert segments_in(other) == segments_in(open_site(store=store_url)) == segments_in(site)


@pytest.mark.usefixtures("learned_segments")
def test_every_kind_of_request_gives_its_segments_to_recall(open_site, monkeypatch):
    generators = []

    def recording_generator(*arguments):
        generators.append(CandidateGenerator(*arguments))
        return generators[-1]

    engine = open_site().runtime.recommender
    monkeypatch.setattr(recommender, "CandidateGenerator", recording_generator)
    context = {"device": "Phone", "country": "Atlantis"}
    run_one(engine.recommend(Query(context=context)))
    run_one(engine.similar(SimilarQuery(item=["a0-0"], context=context)))
    run_one(engine.rank(RankQuery(items=["a0-0"], context=context)))
    run_one(engine.explain(ExplainQuery(item="a0-0", user="u1", context=context)))
    run_one(engine.recommend(Query(user="u1")))
    assert [generator.context.segments for generator in generators] == [PHONE] * 4 + [0]
