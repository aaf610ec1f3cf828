"""A shop whose few German customers buy other things than the rest, trained and then served."""

from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest

from nextpick.data.events import DAY, SECOND, now_micros
from nextpick.recall.paths import segment
from nextpick.runtime.events import add_events
from nextpick.runtime.warmup import warm_up
from nextpick.schemas.records import NewEvent
from nextpick.schemas.requests import Query, RankQuery
from nextpick.util.batching import run_batch, run_one
from tests.support import shop
from tests.support.news import NewsSite
from tests.support.processes import nextpick_json

ITEMS = 60
GERMAN = {f"i{number}" for number in range(50, ITEMS)}


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    home = tmp_path_factory.mktemp("countries")
    rng = np.random.default_rng(0)
    start = (now_micros() - 400 * DAY) // SECOND
    rows = []
    for user in range(400):
        country = "DE" if user % 10 == 0 else "UK"
        choices = np.arange(50, ITEMS) if country == "DE" else np.arange(25)
        for step, item in enumerate([*rng.choice(choices, 6, replace=False), 25 + user % 25]):
            device = "phone" if user % 3 else "desktop"
            rows.append((f"u{user}", f"i{item}", start + 600 * user + step, country, device))
    shop.write_csv(home / "events.csv", ["user", "item", "timestamp", "Country", "device"], rows)
    columns = "--context-col", "Country", "--context-col", "device"
    nextpick_json("train", home / "events.csv", "--home", home, "--steps", 5, *columns)
    return str(home / "models")


@pytest.fixture
def site(tmp_path, registry):
    with ExitStack() as stack:
        yield NewsSite(stack, SimpleNamespace(now=now_micros()), home=tmp_path, registry=registry)


def buy(site, user, item, country):
    site.clock.now += SECOND
    event = NewEvent(user=user, item=item, context={"country": country})
    run_one(add_events(site.runtime, [event]))


def test_a_stranger_gets_what_is_popular_in_their_most_telling_context(site):
    assert set(site.ids(context={"country": "de", "device": "phone"})) == GERMAN
    for context in ({}, {"country": "UK"}, {"country": "Narnia"}, {"device": "phone"}):
        assert not GERMAN & set(site.ids(context=context))


def test_a_list_in_a_context_has_every_item_once_and_agrees_with_a_shorter_one(site):
    query = {"context": {"country": "DE"}, "exclude": ["i55"]}
    everything = site.ids(k=200, **query)
    assert len(everything) == len(set(everything)) == ITEMS - 1
    assert everything[:10] == site.ids(**query)


def test_live_counts_stay_within_their_context_and_need_two_people(site):
    germany = {"context": {"country": "DE"}, "paths": ["segment"]}
    buy(site, "anna", "i3", "DE")
    buy(site, "bill", "i3", "UK")
    assert "i3" not in site.ids(**germany)
    buy(site, "carl", "i3", "DE")
    assert site.ids(**germany)[0] == "i3"
    assert "i3" in site.ids(context={"country": "DE"})
    assert site.recommend(explain=True, **germany).items[0].why.reasons == []
    buy(site, "dora", "i3", "DE")
    reasons = site.recommend(explain=True, **germany).items[0].why.reasons
    assert reasons == ["popular in the visitor's context"]
    british = site.recommend(context={"country": "UK"}, paths=["segment"])
    assert all("segment" not in item.paths for item in british.items)


def test_warm_up_runs_the_kernel_that_only_a_request_with_a_context_needs(site, monkeypatch):
    kernel = Mock(wraps=segment.count_voters_in_segments)
    monkeypatch.setattr(segment, "count_voters_in_segments", kernel)
    warm_up(site.runtime.state)
    assert kernel.called


def test_rank_agrees_with_recommend_in_a_context_and_batching_changes_neither(site):
    buy(site, "anna", "i3", "DE")
    buy(site, "carl", "i3", "DE")
    engine = site.runtime.recommender
    askers = [
        {"user": user, "context": context}
        for user in (None, "u0", "u1", "anna")
        for context in ({}, {"country": "DE"}, {"country": "UK", "device": "phone"})
    ]
    answers = run_batch([engine.recommend(Query(k=40, **asker)) for asker in askers])
    for asker, answer in zip(askers, answers, strict=True):
        ids = [item.id for item in answer.items]
        assert site.ids(k=40, **asker) == ids
        ranked = run_one(engine.rank(RankQuery(items=sorted(ids), **asker)))
        assert [item.id for item in ranked.items] == ids
