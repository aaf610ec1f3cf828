"""Results, trials and rotation in a shop whose products come in several sizes."""

import pytest

from nextpick.analytics import trials
from nextpick.data.events import DAY, HOUR, to_iso
from nextpick.schemas.requests import RankQuery
from tests.support.views import ids_in

START = 40_000 * DAY
"""A fixed time, since hashes depend on it. It is ahead, so that the store expires nothing."""
PINNED = {"k": 2, "pins": [{"item": "shirt-m", "position": 2}]}
ROTATING = {"source": "new_arrivals", "k": 1, "rotate_after": 1}


@pytest.fixture
def site(open_site):
    scenarios = {"home": PINNED, "side": PINNED, "new": ROTATING}
    site = open_site(scenarios=scenarios, impressions={"explore_share": 1})
    site.now = START
    shirt = {"parent_id": "shirt", "published": to_iso(START - HOUR)}
    site.put(*(shirt | {"id": f"shirt-{size}"} for size in "sml"))
    return site


def purchase(item, **more):
    return {"user": "me", "item": item, "type": "purchase", "value": 20} | more


def conversions(rows):
    return {row.name: row.conversions for row in rows if row.conversions}


def refresh_trials(site):
    site.now += trials.REFRESH_PERIOD
    site.recorder.flush(delay=0)


def explored(answer):
    return [item.id for item in answer.items if item.paths == ["explore"]]


@pytest.mark.parametrize("item", ["shirt-l", "shirt"])
def test_another_size_is_credited_to_the_named_list_or_else_the_last(site, item):
    home = site.show(user="me", scenario="home")
    site.show(user="me", scenario="side")
    site.show(user="me", scenario="best_sellers")
    site.send(purchase(item), purchase("unknown", request_id=home.request_id))
    assert conversions(site.results().by_scenario) == {"side": 1}

    site.send(purchase(item, user="guest", request_id=home.request_id), purchase("shirt-s"))
    results = site.results()
    assert conversions(results.by_scenario) == {"home": 1, "side": 1}
    assert conversions(results.by_position) == {"2": 2}
    assert results.total.value == 60


def test_in_a_list_with_several_sizes_the_event_s_own_comes_first(site):
    ranked = ids_in(site.show(RankQuery, user="me", items=["shirt-s", "shirt-m"]))
    site.send(purchase(ranked[1]))
    assert conversions(site.results().by_position) == {"2": 1}
    site.send(purchase("shirt-l"))
    assert conversions(site.results().by_position) == {"1": 1, "2": 1}


def test_a_view_of_another_size_keeps_a_product_from_being_rotated_out(site):
    for user in ("me", "other"):
        assert ids_in(site.show(user=user, scenario="new")) == ["shirt-s"]
    site.send({"user": "me", "item": "shirt-l", "type": "view"})
    site.recorder.flush(delay=0)
    site.now += HOUR
    assert ids_in(site.show(user="me", scenario="new"))[0].startswith("shirt")
    assert not ids_in(site.show(user="other", scenario="new"))[0].startswith("shirt")


def test_the_sizes_of_a_new_product_share_one_trial(site):
    refresh_trials(site)
    (first_chance,) = site.router.trials.chances
    site.patch({"id": "shirt-l", "attributes": {"size": "L"}})
    site.patch({"id": "shirt-s", "attributes": {"size": "S"}})
    query = {"k": 4, "filter": {"size": {"$ne": "S"}}}
    answers = [site.show(user=f"visitor{number}", **query) for number in range(40)]
    tried = [answer for answer in answers if explored(answer)]
    assert len(tried) >= 2
    assert {item for answer in tried for item in explored(answer)} == {"shirt-m"}
    refresh_trials(site)
    (ignored_chance,) = site.router.trials.chances
    assert ignored_chance < first_chance

    site.send(*({"user": answer.user, "item": "shirt-l"} for answer in tried[:2]))
    refresh_trials(site)
    (clicked_chance,) = site.router.trials.chances
    assert clicked_chance > first_chance
