from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.config.settings import Settings
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.ranking.ranker import TreeRanker, feature_names
from nextpick.recall.base import Candidates, RecallPath
from nextpick.recall.paths import PATHS
from nextpick.recommender.recommender import Recommender
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.schemas.requests import Query
from nextpick.util.batching import run_batch_or_raise, run_one
from tests.support import shop

CATALOGUE = [item for item, *_ in shop.items()]
EVENTS = shop.events()
PERSONAL = ["ibcf", "two_tower", "sasrec", "eges", "transitions", "content"]
some_items = st.lists(st.sampled_from([*CATALOGUE, "unheard of"]), max_size=60)


@pytest.fixture(scope="module")
def version(trained):
    registry = Registry(str(trained[0]))
    return Version.open(registry.verified_folder(registry.require_live_version()))


def recommend(version, **query):
    recommender = Recommender(ServingState.from_version(version))
    return run_one(recommender.recommend(Query(**query)))


def ids(version, **query):
    return [item.id for item in recommend(version, **query).items]


def with_path(version, name, recall):
    """Return the version with one path replaced by a function."""
    path_class = type("Path", (RecallPath,), {"recall": staticmethod(recall)})
    path = path_class(Path("none"), version.tie_breakers)
    return replace(version, paths=version.paths | {name: path})


@given(
    user=st.sampled_from([None, "u0", "u7", "new1", "stranger"]),
    k=st.integers(1, 500),
    recent=some_items,
    exclude=some_items,
    seen=st.sampled_from(["hide", "allow"]),
    paths=st.lists(st.sampled_from(list(PATHS)), max_size=2),
)
def test_a_list_is_full_ordered_and_holds_only_eligible_items(version, **query):
    answer = recommend(version, **query)
    listed = [item.id for item in answer.items]
    scores = [item.score for item in answer.items]
    eligible = set(CATALOGUE) - set(query["exclude"])
    if query["seen"] == "hide":
        eligible -= {*query["recent"], *(item for user, item, _ in EVENTS if user == query["user"])}
    assert len(set(listed)) == len(listed) <= query["k"]
    assert set(listed) <= eligible
    assert scores == sorted(scores, reverse=True)
    assert answer.degraded == []
    if query["paths"]:
        assert {path for item in answer.items for path in item.paths} <= set(query["paths"])
    else:
        assert len(listed) == min(query["k"], len(eligible))


@pytest.mark.parametrize("path", PERSONAL)
def test_each_path_learns_the_aisles(version, path):
    for aisle in range(shop.AISLES):
        recent = [shop.item_id(aisle, position) for position in range(4)]
        found = ids(version, recent=recent, paths=[path], k=2)
        assert [shop.aisle_of(item) for item in found] == [aisle] * 2


@pytest.mark.parametrize("paths", [["sasrec"], ["two_tower"], ["transitions"], []])
def test_sequence_paths_learn_which_item_is_next(version, paths):
    hits = []
    for aisle in range(shop.AISLES):
        for position in range(shop.AISLE_LENGTH):
            recent = [shop.item_id(aisle, position - back) for back in (3, 2, 1)]
            predicted = ids(version, recent=recent, paths=paths, k=1)
            hits.append(predicted == [shop.item_id(aisle, position)])
    assert np.mean(hits) > 0.8


def test_mf_learns_a_known_user_s_aisle_and_says_nothing_of_others(version):
    firsts = [ids(version, user=f"u{user}", paths=["mf"])[0] for user in range(shop.USERS)]
    hits = [shop.aisle_of(item) == user % shop.AISLES for user, item in enumerate(firsts)]
    assert np.mean(hits) > 0.8
    assert ids(version, user="new1", recent=["a0-0"], paths=["mf"]) == []


def test_repeat_offers_the_user_s_own_items_only_where_they_are_allowed(version):
    query = {"recent": ["a0-1", "a3-3", "a0-1"], "paths": ["repeat"]}
    assert ids(version, seen="allow", **query) == ["a0-1", "a3-3"]
    assert ids(version, seen="hide", **query) == []


def ranked_by(version, feature, sign):
    names = feature_names(list(PATHS))
    weights = sign * (np.array(names) == feature).astype(np.float32)
    ranker = TreeRanker(
        weights,
        np.zeros((0, 1), np.int32),
        np.zeros((0, 1)),
        np.zeros((0, 2), np.float32),
        names=tuple(names),
    )
    pipeline = RankingPipeline(version.pipelines["hide"].fusion, ranker, tuple(PATHS))
    return replace(version, pipelines=version.pipelines | {"hide": pipeline})


@pytest.mark.parametrize("k", [5, 150])
def test_a_ranker_reorders_the_best_fused_items_and_lets_no_other_among_them(version, k):
    fused = replace(version, pipelines={"hide": RankingPipeline(version.pipelines["hide"].fusion)})
    backwards = ranked_by(version, "sasrec.score", -1)
    before = ids(fused, user="u3", k=max(k, 100))
    by_sasrec = [
        item for item in ids(version, user="u3", paths=["sasrec"], k=500) if item in before[:100]
    ]
    answer = recommend(backwards, user="u3", k=k).items
    learned = [item.id for item in answer[:100] if item.id in by_sasrec]
    assert learned == by_sasrec[::-1][: len(learned)] != []
    assert [item.id in before[:100] for item in answer] == [position < 100 for position in range(k)]
    assert [item.score for item in answer] == sorted((item.score for item in answer), reverse=True)


def test_the_ranker_is_skipped_for_named_paths_a_failed_path_and_the_other_mode(version):
    backwards = ranked_by(version, "sasrec.score", -1)
    assert ids(backwards, user="u3") != ids(version, user="u3")
    for query in ({"paths": ["sasrec", "ibcf"]}, {"seen": "allow"}):
        assert ids(backwards, user="u3", **query) == ids(version, user="u3", **query)
    assert shop.aisle_of(ids(with_path(backwards, "mf", lambda *_: 1 / 0), user="u3")[0]) == 3


def test_a_user_with_attributes_and_no_events_gets_their_aisle(version):
    for aisle in range(shop.AISLES):
        answer = recommend(version, user=f"new{aisle}", k=5, paths=["two_tower"])
        assert answer.personalized
        assert [shop.aisle_of(item.id) for item in answer.items] == [aisle] * 5


@pytest.mark.parametrize("path", ["two_tower", "eges", "content"])
def test_an_item_with_attributes_and_no_events_is_found_in_its_aisle(version, path):
    found = ids(version, recent=["a2-0", "a2-1"], paths=[path], k=shop.AISLE_LENGTH + 5)
    assert [item for item in found if item.endswith("new")][:1] == ["a2-new"]


@pytest.mark.parametrize("query", [{}, {"user": "stranger"}, {"recent": ["unheard of"]}])
def test_with_nothing_to_go_on_the_list_is_popular_and_says_so(version, query):
    answer = recommend(version, **query)
    assert not answer.personalized
    assert [item.paths for item in answer.items] == [["popular"]] * 10


def test_what_was_seen_long_before_the_window_stays_hidden(version):
    recent = ["a0-5", *["a0-2", "a0-3", "a0-4"] * 400]
    assert "a0-5" in ids(version, recent=recent[1:])
    assert "a0-5" not in ids(version, recent=recent, k=500)


def test_the_configured_default_for_seen_yields_to_the_request(version):
    recommender = Recommender(ServingState.from_version(version, Settings(seen="allow")))
    lengths = [
        len(run_one(recommender.recommend(Query(recent=["a0-0"], k=500, seen=seen))).items)
        for seen in (None, "hide")
    ]
    assert lengths == [len(CATALOGUE), len(CATALOGUE) - 1]


def test_a_path_that_ignores_the_mask_gets_nothing_past_it(version):
    rows = version.data.items.ids.rows(["a0-0", "a0-1"])
    careless = with_path(version, "eges", lambda *_: Candidates(rows[None], np.ones((1, 2))))
    assert ids(careless, exclude=["a0-0"], paths=["eges"]) == ["a0-1"]


def test_a_failing_path_is_labelled_and_logged(version, caplog):
    answer = recommend(with_path(version, "sasrec", lambda *_: 1 / 0), user="u0")
    assert (answer.degraded, len(answer.items)) == (["sasrec_failed"], 10)
    assert "ZeroDivisionError" in caplog.text


QUERIES = st.fixed_dictionaries(
    {
        "user": st.sampled_from([None, "u0", "u7", "new1", "stranger"]),
        "recent": some_items,
        "exclude": some_items,
        "filter": st.sampled_from([None, {"aisle": "aisle2"}]),
        "explain": st.booleans(),
    }
)


@given(st.lists(QUERIES, min_size=2, max_size=9), st.sampled_from([[], *([n] for n in PATHS)]))
def test_an_answer_does_not_depend_on_the_requests_beside_it(version, queries, paths):
    names = feature_names(list(PATHS))
    ranked = ranked_by(version, names[0], 1)
    ranked.pipelines["hide"].ranker.weights[:] = np.random.default_rng(0).normal(size=len(names))
    recommender = Recommender(ServingState.from_version(ranked))
    queries = [Query(**parameters, paths=paths) for parameters in queries]
    beside = run_batch_or_raise(list(map(recommender.recommend, queries)))
    for query, answer in zip(queries, beside, strict=True):
        alone = run_one(recommender.recommend(query))
        assert [replace(item, score=0) for item in answer.items] == [
            replace(item, score=0) for item in alone.items
        ]
        assert [item.score for item in answer.items] == pytest.approx(
            [item.score for item in alone.items], rel=1e-4
        )


def test_a_path_that_fails_on_one_history_degrades_no_other_request(version):
    def choosy(batch, count):
        assert 3 not in batch.lengths
        return version.paths["eges"].recall(batch, count)

    recommender = Recommender(ServingState.from_version(with_path(version, "eges", choosy)))
    answers = run_batch_or_raise(
        [recommender.recommend(Query(recent=CATALOGUE[:n])) for n in (2, 3, 4)]
    )
    assert [answer.degraded for answer in answers] == [[], ["eges_failed"], []]
