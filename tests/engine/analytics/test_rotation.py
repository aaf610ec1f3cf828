import pytest

from nextpick.config.rules import BUILT_IN_SOURCES
from nextpick.data.events import DAY, HOUR
from nextpick.errors import StoreUnavailableError
from nextpick.schemas.requests import ExplainQuery
from nextpick.util.batching import run_one
from tests.engine.analytics.test_exploration import START
from tests.support.views import ids_in

ROTATING = {"source": "best_sellers", "k": 3, "rotate_after": 2}


@pytest.fixture
def site(open_site):
    pinned = ROTATING | {"pins": [{"item": "a5-new"}]}
    own = {"source": "buy_again", "k": 2, "rotate_after": 1}
    return open_site(scenarios={"home": ROTATING, "pinned": pinned, "own": own})


def visit(site, scenario="home", user="me", reloads=1, **query):
    """Show a list an hour after the last, and log it."""
    site.now += HOUR
    for _ in range(reloads):
        answer = site.show(user=user, scenario=scenario, **query)
        site.recorder.flush(delay=0)
    return answer


def test_what_was_ignored_in_enough_visits_makes_way_until_its_lists_expire(site):
    best = site.ids(scenario="best_sellers")
    assert ids_in(visit(site, reloads=5)) == ids_in(visit(site, reloads=5)) == best[:3]
    site.send({"user": "me", "item": best[1], "type": "view"})
    assert ids_in(visit(site)) == [best[1], *best[3:5]]
    query = ExplainQuery(user="me", scenario="home", item=best[0])
    assert run_one(site.router.explain(query)).stage == "rotated"
    assert ids_in(visit(site, user="other")) == best[:3]

    assert ids_in(visit(site, "pinned")) == ids_in(visit(site, "pinned")) == ["a5-new", *best[:2]]
    assert ids_in(visit(site, "pinned")) == ["a5-new", *best[2:4]]
    site.now += 2 * DAY
    assert ids_in(visit(site)) == best[:3]


def test_a_short_list_keeps_its_ignored_items_at_its_end(site):
    site.send(*({"user": "me", "item": item} for item in ("a0-0", "a0-1", "a0-2")))
    first = ids_in(visit(site, "own"))
    second = visit(site, "own", explain=True)
    assert ids_in(second)[0] not in first
    assert (second.items[1].id, second.items[1].why.rules) == (first[0], ["rotated"])


def test_erasing_a_user_forgets_what_they_ignored(site):
    first = ids_in(visit(site))
    visit(site)
    assert ids_in(visit(site)) != first
    site.recorder.erase_user("me")
    assert ids_in(visit(site)) == first


def test_without_the_log_the_list_is_not_rotated_and_says_so(site, monkeypatch):
    first = ids_in(visit(site))
    visit(site)
    calls = []

    def fail(_, queries):
        calls.append(queries)
        raise StoreUnavailableError("It is away.")

    monkeypatch.setattr(type(site.impression_store), "find_by_scenario", fail)
    monkeypatch.setattr("nextpick.recommender.impression_reader.READ_PAUSE_SECONDS", 1000)
    for _ in range(2):
        answer = visit(site)
        assert (ids_in(answer), answer.degraded) == (first, ["impressions_unavailable"])
    assert len(calls) == 1
    assert visit(site, user=None).degraded == visit(site, "best_sellers").degraded == []


@pytest.mark.parametrize("store_url", ["redis"], indirect=True)
def test_a_list_is_served_after_redis_has_died(site, redis_server):
    first = ids_in(visit(site))
    visit(site)
    redis_server.kill()
    site.now += HOUR
    answer = site.show(user="me", scenario="home")
    assert (ids_in(answer), answer.degraded) == (first, ["store_unavailable"])


def test_built_in_rows_are_logged_under_their_names_and_never_explore(open_site):
    site = open_site(impressions={"explore_share": 1})
    site.now = START
    site.put(*({"id": f"fresh{n}", "published": "2001-01-01T00:00:00Z"} for n in range(5)))
    site.recorder.flush(delay=0)
    users = [f"u{n}" for n in range(12)]

    def explores(scenario):
        answers = [site.show(user=user, scenario=scenario) for user in users]
        return any(item.paths == ["explore"] for answer in answers for item in answer.items)

    assert explores(None)
    assert not any(map(explores, BUILT_IN_SOURCES))
    assert {row.name for row in site.results().by_path} >= set(BUILT_IN_SOURCES)
