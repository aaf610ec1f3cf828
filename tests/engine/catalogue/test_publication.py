import numpy as np
import pytest
from pydantic import ValidationError

from nextpick.catalogue import eligibility
from nextpick.catalogue.losses import find_file_losses
from nextpick.catalogue.merge import merge_items
from nextpick.data.dataset import ADDED, ItemSnapshot
from nextpick.data.events import DAY, HOUR, SECOND, now_micros, to_iso
from nextpick.schemas.requests import Query, RankQuery
from nextpick.util.batching import run_one
from tests.support import shop
from tests.support.views import ids_in, serving_state_of


def published(state, item):
    return int(state.publication_times(state.catalogue.ids.rows([item]))[0])


def first_event(item):
    return min(time for _, name, time in shop.events() if name == item) * SECOND


def test_a_given_time_comes_before_the_first_event_and_that_before_the_arrival(site):
    arrival = site.now
    site.put({"id": "fresh"})
    site.now += HOUR
    site.put({"id": "fresh", "attributes": {"aisle": "aisle1"}}, {"id": "a0-new"})
    site.send({"user": "one", "item": "fresh"})
    assert published(site.runtime.state, "fresh") == arrival
    assert published(site.runtime.state, "a0-new") == 0
    site.send({"user": "two", "item": "fresh"})
    assert published(site.runtime.state, "fresh") == pytest.approx(site.now, abs=SECOND)

    assert published(site.runtime.state, "a0-1") == first_event("a0-1")
    site.patch({"id": "a0-1", "published": to_iso(5 * DAY), "attributes": {"published": True}})
    assert published(site.runtime.state, "a0-1") == 5 * DAY
    assert site.item("a0-1").published == to_iso(5 * DAY)
    assert site.item("a0-1").attributes["published"] is True
    site.patch({"id": "a0-1", "published": None})
    assert published(site.runtime.state, "a0-1") == first_event("a0-1")


def test_a_version_without_the_rising_path_dates_items_by_its_log():
    state = serving_state_of(shop.dataset())
    rows = state.catalogue.ids.rows(["a0-1", "a0-new", "unknown"])[None]
    assert state.publication_times(rows).tolist() == [[first_event("a0-1"), 0, 0]]


@pytest.mark.parametrize("items_per_patch", [1, 1000])
def test_max_age_days_follows_edits_and_the_clock(open_site, monkeypatch, items_per_patch):
    monkeypatch.setattr(eligibility, "ITEMS_PER_PATCH", items_per_patch)
    site = open_site(scenarios={"news": {"max_age_days": 3}})
    assert site.ids(max_age_days=1) == []
    site.put({"id": "today"}, {"id": "earlier", "published": to_iso(site.now - 2 * DAY)})
    assert site.ids(max_age_days=1) == site.ids(max_age_days=1, scenario="news") == ["today"]
    assert sorted(site.ids(max_age_days=9999, scenario="news")) == ["earlier", "today"]
    assert site.stage("earlier", max_age_days=1) == "too_old"
    query = RankQuery(items=["earlier", "today", "unknown"], max_age_days=1)
    assert ids_in(run_one(site.runtime.recommender.rank(query))) == ["today"]
    site.now += DAY + SECOND
    assert site.ids(scenario="news") == ["today"]


@pytest.mark.parametrize("days", [0, -1, True, float("nan"), float("inf")])
def test_a_senseless_age_is_refused(days):
    with pytest.raises(ValidationError):
        Query(max_age_days=days)


def test_a_later_file_dates_the_items_that_it_brings_once():
    def file_of(*ids):
        return shop.table([(item, "x") for item in ids], aisle="category")

    first = merge_items(ItemSnapshot.empty(), [], file_of("a"), {})
    started = now_micros()
    second = merge_items(first, [], file_of("a", "b", "c"), {})
    third = merge_items(second, [], file_of("c", "a", "b"), {})
    old, new, _ = second.items.values(ADDED)
    assert (old, new >= started) == (None, True)
    assert third.items.values(ADDED, np.arange(3)) == [new, None, new]
    assert find_file_losses(third, file_of("a", "b", "c")) == []
