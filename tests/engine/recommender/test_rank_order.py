"""`/rank` and `/recommend` give one order for a user and a moment."""

import tarfile
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nextpick.config.types import MAX_LIST_LENGTH
from nextpick.recommender.recommender import Recommender
from nextpick.schemas.requests import Query, RankQuery, SimilarQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from tests.lasting.specimen import SPECIMENS
from tests.support import shop
from tests.support.views import Site, ids_in

pytestmark = pytest.mark.slow

ADDED = [f"a{aisle}-added" for aisle in range(shop.AISLES)]
BARE = [f"bare{n}" for n in range(4)]
CATALOGUE = [item for item, *_ in shop.items()] + ADDED + BARE
SETTINGS = {
    "hide": {"events": {"types": {"boo": {"means": "dislike"}}}},
    "allow": {"seen": "allow"},
    "seen_days": {"events": {"seen_days": 30}},
}
WHO = st.fixed_dictionaries(
    {
        "user": st.sampled_from([None, "u0", "u7", "u15", "new1", "visitor", "stranger"]),
        # The longest leaves fewer items than the ranker reorders.
        "recent": st.sampled_from([[], [], ["a2-3"], ["a4-added"], ["bare0"], CATALOGUE[:130]]),
    }
)
FEW_EXAMPLES = settings(max_examples=20)
SOME = st.lists(st.sampled_from(CATALOGUE), max_size=40, unique=True)


@pytest.fixture(scope="module")
def registries(trained, tmp_path_factory):
    home = tmp_path_factory.mktemp("released")
    with tarfile.open(SPECIMENS / "1.tar.xz") as archive:
        archive.extractall(home, filter="data")
    return {"fusion": trained[0], "ranker": home / "models"}


@pytest.fixture(
    scope="module",
    params=["ranker hide", "fusion hide", "fusion allow", "ranker seen_days"],
)
def site(request, registries, tmp_path_factory):
    """With items that are newer than the version, some without attributes, and with trends."""
    version, mode = request.param.split()
    home = tmp_path_factory.mktemp("home")
    with ExitStack() as stack:
        site = Site(stack, home=home, registry=str(registries[version]), **SETTINGS[mode])
        site.put(*({"id": item, "attributes": {"aisle": f"aisle{item[1]}"}} for item in ADDED))
        site.put(*({"id": item} for item in BARE))
        site.send(*({"user": f"fan{n}", "item": f"a5-{n % 3}"} for n in range(12)))
        site.send({"user": "visitor", "item": "a1-4"}, {"user": "u7", "item": "a1-9"})
        site.send({"user": "visitor", "item": "a1-5", "type": "boo"})
        yield site


def ranked(site, items, **query):
    return ids_in(run_one(site.runtime.recommender.rank(RankQuery(items=items, **query))))


@FEW_EXAMPLES
@given(who=WHO, k=st.sampled_from([10, 100, 101, 500]))
def test_ranking_a_user_s_own_list_keeps_its_order(site, who, k):
    recommended = site.ids(k=k, **who)
    assert ranked(site, sorted(recommended), **who) == recommended


@FEW_EXAMPLES
@given(who=WHO, items=SOME, exclude=SOME, aisle=st.sampled_from([None, "aisle1"]))
def test_the_order_of_two_items_does_not_depend_on_what_else_is_sent(
    site, who, items, exclude, aisle
):
    full_order = ranked(site, CATALOGUE, **who)
    assert sorted(full_order) == sorted(CATALOGUE)
    kept = {item for item in items if item not in exclude and (not aisle or item.startswith("a1"))}
    aisle_filter = {"aisle": aisle} if aisle else None
    order = ranked(site, items, exclude=exclude, filter=aisle_filter, **who)
    assert order == [item for item in full_order if item in kept]


@FEW_EXAMPLES
@given(who=WHO, k=st.integers(1, 200), paths=st.sampled_from([[], [], ["ibcf", "eges"]]))
def test_a_shorter_list_is_the_start_of_a_longer_one(site, who, k, paths):
    assert site.ids(k=k, paths=paths, **who) == site.ids(k=500, paths=paths, **who)[:k]


def test_a_shorter_list_of_similar_items_is_the_start_of_a_longer_one(site):
    short, longer, longest = (
        ids_in(run_one(site.runtime.recommender.similar(SimilarQuery(item=["a0-3"], k=k))))
        for k in (60, 120, 500)
    )
    assert (short, longer) == (longest[:60], longest[:120])


@FEW_EXAMPLES
@given(asked=st.lists(st.tuples(WHO, SOME), min_size=2, max_size=6))
def test_a_ranking_does_not_depend_on_the_requests_beside_it(site, asked):
    recommender = site.runtime.recommender
    answers = run_batch_or_raise([recommender.rank(RankQuery(items=i, **who)) for who, i in asked])
    for (who, items), answer in zip(asked, answers, strict=True):
        scores = [item.score for item in answer.items]
        assert ids_in(answer) == ranked(site, items, **who)
        assert scores == sorted(scores, reverse=True)


def test_seen_items_and_newer_ones_are_ordered_by_the_user_s_taste(site):
    for aisle in range(shop.AISLES):
        recent = [shop.item_id(aisle, position) for position in range(10, 16)]
        stray = shop.item_id((aisle + 1) % shop.AISLES, 20)
        who = {"recent": [stray, *recent, *recent]}
        assert ranked(site, ADDED, **who)[0] == ADDED[aisle]
        assert ranked(site, [stray, recent[-1]], **who) == [recent[-1], stray]


def test_items_beyond_the_recall_are_ordered_by_the_user_s_taste(site, monkeypatch):
    """With a recall of three items, all but those have only the paths' scores to go by."""
    for module in ("recommender.candidates", "ranking.pipeline"):
        monkeypatch.setattr(f"nextpick.{module}.RECALL_DEPTH", 3)
    shares = []
    for user in range(2 * shop.AISLES):
        beyond = sorted(set(CATALOGUE[: shop.ITEMS]) - set(site.ids(user=f"u{user}", k=3)))
        best = ranked(site, beyond, user=f"u{user}")[:20]
        shares += [shop.aisle_of(item) == user % shop.AISLES for item in best]
    assert np.mean(shares) > 0.8


def test_an_unknown_user_gets_what_is_trending_or_popular_first(site):
    answer = run_one(site.runtime.recommender.rank(RankQuery(items=[BARE[0], "a5-1"])))
    assert (ids_in(answer), answer.personalized) == (["a5-1", BARE[0]], False)


def test_a_disliked_item_comes_last_of_the_known_ones(open_site):
    site = open_site(**SETTINGS["hide"])
    site.send({"user": "me", "item": "a1-4"}, {"user": "me", "item": "a1-5", "type": "boo"})
    assert ranked(site, ["?", "a1-5", "a3-3", "a1-6"], user="me") == ["a1-6", "a3-3", "a1-5", "?"]


def test_as_many_items_as_a_request_may_hold_are_ranked(open_site):
    site = open_site()
    many = [f"a{n % shop.AISLES}-more{n}" for n in range(MAX_LIST_LENGTH)]
    site.put(*({"id": item, "attributes": {"aisle": f"aisle{item[1]}"}} for item in many))
    order = ranked(site, many, user="u3")
    assert sorted(order) == sorted(many)
    assert {shop.aisle_of(item) for item in order[:1000]} == {3}


def test_a_failing_path_leaves_a_labelled_order(site):
    class Failing:
        def recall(self, batch, count):
            raise RuntimeError("out of order")

    version = site.runtime.state.version
    broken = replace(version, paths=version.paths | {"sasrec": Failing()})
    recommender = Recommender(replace(site.runtime.state, version=broken))
    recommended = run_one(recommender.recommend(Query(user="u0", k=150)))
    answer = run_one(recommender.rank(RankQuery(user="u0", items=sorted(ids_in(recommended)))))
    assert ids_in(answer) == ids_in(recommended)
    assert answer.degraded == recommended.degraded == ["sasrec_failed"]
