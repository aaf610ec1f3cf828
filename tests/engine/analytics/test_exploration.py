from collections import Counter

import numpy as np
import pytest

from nextpick.analytics import trials
from nextpick.data.events import DAY, SECOND, to_iso
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.util.batching import run_batch, run_one
from tests.support.views import ids_in

START = 40_000 * DAY
"""A fixed time, since hashes depend on it. It is ahead, so that the store expires nothing."""
USERS = [f"visitor{number}" for number in range(120)]


@pytest.fixture
def open_with(open_site):
    def open_with(*items, share=1, **settings):
        impressions = {"explore_share": share} | settings.pop("impressions", {})
        site = open_site(impressions=impressions, **settings)
        site.now = START
        if items:
            site.put(*({"id": item} if isinstance(item, str) else item for item in items))
        refresh(site)
        return site

    return open_with


def refresh(site):
    site.now += trials.REFRESH_PERIOD
    site.recorder.flush(delay=0)


def pages(site, users=USERS, kind=Query, **fields):
    return run_batch([site.router.answer(kind(user=user, **fields)) for user in users])


def explored(answers):
    return [item.id for answer in answers for item in answer.items if item.paths == ["explore"]]


def chance(site, item):
    return site.router.trials.chances[site.router.trials.ids.index(item)]


def test_a_good_item_is_found_and_a_poor_one_stops_being_shown(open_with):
    site = open_with("good", "poor")
    rng = np.random.default_rng(0)
    shown = []
    for turn in range(34):
        answers = [site.show(user=f"{turn}-{number}", k=4) for number in range(50)]
        rates = {"good": 0.5, "poor": 0.005}
        site.send(
            *(
                {"user": answer.user, "item": item}
                for answer in answers
                for item in ids_in(answer)
                if rng.random() < rates.get(item, 0.15)
            )
        )
        refresh(site)
        shown.append(Counter(explored(answers)))

    assert 20 < sum(counts["poor"] for counts in shown) < 70
    assert sum(counts["good"] for counts in shown) > sum(counts["poor"] for counts in shown)
    assert not any(counts["poor"] for counts in shown[-3:])
    assert site.router.trials is None
    assert "good" in site.ids(user="stranger")
    assert "poor" not in site.ids(user="stranger")
    # An undated item is tried only once the site has had clicks.
    assert shown[0]["a0-new"] == 0 < sum(counts["a0-new"] for counts in shown)
    assert "explore" in [row.name for row in site.results().by_path]


def test_a_few_pages_have_one_low_slot_and_workers_agree(open_with):
    site = open_with("x", "y", share=0.5)
    answers = pages(site, k=12, explain=True)
    assert 10 < len(explored(answers)) < 40
    assert set(explored(answers)) == {"x", "y"}
    assert list(map(ids_in, pages(open_with(share=0.5), k=12))) == list(map(ids_in, answers))

    answer = next(answer for answer in answers if explored([answer]))
    item = answer.items[9]
    assert (item.why.rules, answer.personalized) == (["explore"], False)
    usual = site.ids(user=answer.user, k=12)
    assert ids_in(answer) == [*usual[:9], item.id, *usual[10:]]
    query = ExplainQuery(user=answer.user, item=item.id, k=12)
    assert run_one(site.router.explain(query)).rank == 10


def test_an_item_goes_mostly_to_those_whose_items_are_like_it(open_with):
    site = open_with({"id": "x", "attributes": {"aisle": "aisle1"}})
    alike, unlike = (len(explored(pages(site, recent=[item], k=3))) for item in ("a1-1", "a2-1"))
    assert alike > 3 * unlike > 0


def test_one_visitor_neither_promotes_an_item_nor_ends_its_trial(open_with):
    site = open_with("x")
    user = next(answer.user for answer in pages(site) if explored([answer]))
    answers = [site.show(user=user) for _ in range(20)]
    assert explored(answers) == ["x"] * 20
    before = chance(site, "x")
    site.send(*({"user": user, "item": "x", "request_id": each.request_id} for each in answers))
    refresh(site)
    assert before - 0.03 < chance(site, "x") < before


def test_rules_and_requests_that_keep_a_trial_out(open_with):
    scenarios = {
        "off": {"explore": False},
        "pinned": {"k": 3, "pins": [{"item": "a0-0", "position": 3}]},
        "capped": {"caps": {"aisle": 1}, "k": 4, "pins": [{"item": "a1-0"}]},
        "lowered": {"boosts": [{"filter": {"aisle": "aisle1"}, "factor": 0.1}]},
    }
    item = {"id": "x", "published": to_iso(START - 2 * DAY), "attributes": {"aisle": "aisle1"}}
    site = open_with(item, scenarios=scenarios)
    users = [answer.user for answer in pages(site) if explored([answer])][:5]
    assert len(users) == 5
    for fields in [
        *({"scenario": name} for name in scenarios),
        {"track": False},
        {"paths": ["popular"]},
        {"exclude": ["x"]},
        {"filter": {"aisle": "aisle2"}},
        {"max_age_days": 1},
        {"k": 2},
        {"cursor": site.recommend().next_cursor},
        {"kind": SimilarQuery, "item": ["a2-1"]},
        {"kind": RankQuery, "items": ["a1-1", "a1-2", "a1-3"]},
    ]:
        assert explored(pages(site, users, **fields)) == [], fields
    site.now += trials.MAX_STALENESS + SECOND
    assert explored(pages(site, users)) == []


@pytest.mark.parametrize("impressions", [{"explore_share": 0}, {"sample": 0}, {"sample": 1e-9}])
def test_nothing_is_explored_if_it_is_off_or_not_logged(open_with, impressions):
    assert explored(pages(open_with("x", impressions=impressions), USERS[:30])) == []


def test_a_large_back_list_takes_turns_and_the_newest_comes_first(open_with):
    old = [{"id": f"old{number}", "published": "2020-01-01"} for number in range(400)]
    site = open_with(*old, "newest")
    first_day = set(site.router.trials.ids)
    site.now += DAY
    refresh(site)
    second_day = set(site.router.trials.ids)
    assert len(first_day) == len(second_day) == trials.MAX_TRIAL_ITEMS
    assert "newest" in first_day & second_day
    assert len(first_day & second_day) < 50


def test_the_chance_rises_with_the_clicks_of_several_people_but_not_with_one():
    none, one, two = (trials.chance_of_usual_rate(50, clicks, 0.02) for clicks in range(3))
    assert none == one < two
    assert none == pytest.approx(4 * np.exp(-3))
