"""A new visitor's first clicks, in a shop whose log holds only whole orders."""

import shutil
from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest

from nextpick.recommender.short_history import MAX_SHORT_HISTORY
from nextpick.registry.layout import VersionLayout
from nextpick.schemas.requests import ExplainQuery, Query, RankQuery, SimilarQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from nextpick_training.common.splits import sample_validation_cases, temporal_split
from nextpick_training.evaluation.given_items import score_short_histories
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.variants import served_variant, standard_variants
from nextpick_training.ranking.short_history import add_short_history_pipeline, short_history_share
from nextpick_training.sampling.similar_cases import GIVEN_COUNTS
from tests.support import shop, tea_shop
from tests.support.processes import nextpick_json
from tests.support.tea_shop import KINDS, PATTERNS, pattern_of
from tests.support.views import Site, counted_pipelines, ids_in

pytestmark = pytest.mark.slow

SHORT = "short_history"


def orders():
    """An order is a whole pattern. A customer's next one is always of another pattern."""
    rng = np.random.default_rng(0)
    rows = [("one-pot", "pot-3", shop.START)]
    for user in range(250):
        for pattern in rng.choice(PATTERNS, 3, replace=False):
            time = shop.START + 3600 * int(rng.integers(5000))
            rows += [(f"u{user}", f"{kind}-{pattern}", time) for kind in KINDS]
    return rows


@pytest.fixture(scope="module")
def trained_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("orders")
    events = shop.write_csv(home / "events.csv", ["user", "item", "timestamp"], orders())
    items = shop.write_csv(home / "items.csv", ["item", "kind", "price"], tea_shop.items())
    users = shop.write_csv(home / "users.csv", ["user", "tier"], [("listed", "gold")])
    nextpick_json("train", events, "--items", items, "--users", users, "--home", home, "--steps", 5)
    return home


@pytest.fixture
def site(trained_home, tmp_path):
    shutil.copytree(trained_home / "models", tmp_path / "models")
    with ExitStack() as stack:
        yield Site(stack, home=tmp_path)


def test_one_click_gives_the_rest_of_its_pattern_in_both_seen_modes(site):
    for pattern in range(PATTERNS):
        rest = {f"{kind}-{pattern}" for kind in KINDS[1:]}
        assert set(site.ids(recent=[f"pot-{pattern}"], k=4)) == rest
        assert set(site.ids(recent=[f"pot-{pattern}"], k=5, seen="allow")) > rest


def test_live_clicks_count_as_their_distinct_items(site):
    clicks = ["pot-3", "cup-5", "pot-3", "pot-3", "jug-3"]
    site.send(*({"user": "new", "item": item} for item in clicks))
    basket = SimilarQuery(item=["cup-5", "pot-3", "jug-3"], k=20)
    assert site.pipeline(user="new") == SHORT
    assert site.ids(user="new", k=20) == ids_in(run_one(site.runtime.recommender.similar(basket)))


def test_only_a_short_history_of_a_user_without_trained_events_gets_the_pipeline(site):
    site.put({"id": "pot-new", "attributes": {"kind": "pot"}})
    assert site.pipeline(user="listed", recent=["pot-1"]) == SHORT
    for query in (
        {},
        {"recent": ["pot-new"]},
        {"recent": ["unknown"]},
        {"recent": ["pot-1"], "paths": ["ibcf"]},
        {"user": "one-pot"},
    ):
        assert site.pipeline(**query) == "ordinary", query


def test_it_serves_every_length_that_it_is_tuned_on_and_no_longer_one(site):
    pots = [f"pot-{pattern}" for pattern in range(max(GIVEN_COUNTS) + 1)]
    served = [site.pipeline(recent=pots[:length]) for length in range(1, len(pots) + 1)]
    assert served == [SHORT] * 6 + ["ordinary"]


@pytest.mark.parametrize(("user", "label"), [(None, SHORT), ("u1", "ordinary")])
def test_the_metric_counts_only_a_list_that_the_models_rank(site, user, label):
    recommender = site.runtime.recommender
    visitor = {"user": user, "recent": ["pot-1"]}
    assert counted_pipelines(recommender.recommend(Query(**visitor))) == [label]
    for request in (
        recommender.recommend(Query(**visitor, scenario="recently_viewed")),
        recommender.rank(RankQuery(**visitor, items=["cup-1", "cup-2"])),
        recommender.explain(ExplainQuery(**visitor, item="cup-1")),
    ):
        assert counted_pipelines(request) == []


def test_it_comes_before_a_live_pipeline(site):
    version = site.runtime.state.version
    version.live_pipelines["hide"] = replace(version.pipelines["hide"], min_people=(0.0,))
    assert site.pipeline(user="u1") == "live"
    assert site.pipeline(recent=["pot-1"]) == SHORT


def test_rank_explain_and_batches_agree_with_the_list(site):
    recommender = site.runtime.recommender
    listed = site.ids(recent=["pot-3"], k=20)
    ranked = run_one(recommender.rank(RankQuery(recent=["pot-3"], items=listed[::-1])))
    assert ids_in(ranked) == listed
    assert site.stage(listed[0], recent=["pot-3"], k=1) == "listed"
    assert site.recommend(recent=["pot-3"], explain=True).items[0].why.because == "pot-3"
    queries = [Query(user="u1"), Query(recent=["pot-3"], k=20), Query(recent=["cup-1", "x"], k=20)]
    _, answer, other = run_batch_or_raise([recommender.recommend(query) for query in queries])
    assert ids_in(answer) == listed
    assert pattern_of(other.items[0].id) == "1"


def test_evaluation_scores_the_served_pipeline_on_cut_orders(site):
    state = site.runtime.state
    data = state.version.data
    holdout = Holdout(data, temporal_split(data.events), [], "hide", 0)
    scores = score_short_histories(state, holdout)
    assert list(scores) == ["1 item", "2 items", "3 items"]
    assert min(task.by_user["ndcg@10"].mean() for task in scores.values()) > 0.95

    variants = standard_variants(state, served_variant(state, "hide"))
    used = {
        row: each.apply_to(state).version.short_history_pipeline for row, each in variants.items()
    }
    assert used["pipeline"] is state.version.short_history_pipeline
    assert used["rrf"].fusion == used["pipeline"].fusion
    assert used["rrf_equal"] is None


def share_of(rows):
    log = shop.dataset_of(rows).events
    cases = sample_validation_cases(log, temporal_split(log), "hide", 0)["hide"]
    return short_history_share(log, cases)


def test_a_first_order_of_five_items_does_not_stand_for_first_clicks():
    first_two_orders = [row for number, row in enumerate(orders()[1:]) if number % 15 < 10]
    assert len(KINDS) <= MAX_SHORT_HISTORY
    assert share_of(first_two_orders) < 0.05


@pytest.mark.parametrize(
    ("rows", "missing", "is_added"),
    [
        (orders, None, True),
        (shop.events, None, False),
        (orders, "paths/together", False),
        (orders, "similar-default", False),
    ],
)
def test_it_is_added_only_with_few_short_histories_and_tuned_orders(
    trained_home, tmp_path, rows, missing, is_added
):
    (folder,) = trained_home.glob("models/versions/*/short-history")
    draft = VersionLayout(shutil.copytree(folder.parent, tmp_path / "draft"))
    shutil.rmtree(draft.short_history_pipeline)
    if missing:
        shutil.rmtree(draft.root / missing)
    add_short_history_pipeline(draft, share_of(rows()))
    assert draft.short_history_pipeline.exists() == is_added
