"""Under a split by time, each case is scored as a worker would have served it at that moment."""

from dataclasses import replace

import numpy as np
import pytest

from nextpick.data.events import SECOND
from nextpick.ranking.fusion import Fusion
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.recall.paths.popular import Popular
from nextpick.runtime.runtime import Runtime
from nextpick_training.common.splits import leave_one_out_split, replay_split
from nextpick_training.evaluation.later_items import state_with_later_items
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.evaluation.variants import Variant
from tests.support import shop

CUT = max(time for _, _, time in shop.events())
LIVE_PATHS = ("rising", "follows", "sessions", "peers")
LIVE_PIPELINE = RankingPipeline(
    Fusion(weights={"follows": 1, "rising": 0.7, "sessions": 0.4, "popular": 0.01}),
    min_people=(0, 0, 6, 0, 0, 0),
)


def later_events():
    """Twenty visitors come in turn, and each has a few items. One of those is brand new."""
    rng = np.random.default_rng(0)
    items = ["fresh", *(shop.item_id(aisle, 5 * aisle) for aisle in range(5))]
    pairs = [(f"v{user}", str(item)) for user in range(20) for item in rng.permutation(items)[:3]]
    return [(user, item, CUT + 86_400 + 20 * n) for n, (user, item) in enumerate(pairs)]


@pytest.fixture
def live_site(site):
    """A worker that started as training ended, on a version with a live pipeline."""
    site.now = CUT * SECOND
    site.runtime = Runtime(site.settings, site.store, clock=lambda: site.now)
    site.runtime.state.version.live_pipelines["hide"] = LIVE_PIPELINE
    return site


def scorer_and_cases(site, data, split):
    state = state_with_later_items(site.runtime.state.version, site.settings, data.item_snapshot)
    cases = sorted(
        split.sample_cases(data.events, "hide", 0), key=lambda case: data.events.times[case.start]
    )
    return VersionScorer(state, data, split, "hide"), cases


def ids_of(data, lists):
    return [data.items.ids.ids(rows[rows >= 0]) for rows in lists]


def test_the_lists_are_those_of_a_worker_that_is_sent_the_events(live_site):
    data = shop.dataset(shop.events() + later_events())
    split = replay_split(data.events.times <= CUT * SECOND)
    scorer, cases = scorer_and_cases(live_site, data, split)
    tables = scorer.recommend_all_variants(cases, {}, np.zeros(len(cases), bool))

    served = {name: [] for name in ("pipeline", *LIVE_PATHS)}
    first_fresh = [item for _, item, _ in later_events()].index("fresh")
    for index, (user, item, seconds) in enumerate(later_events()):
        live_site.now = seconds * SECOND
        for name, lists in served.items():
            lists.append(live_site.ids(user=user, paths=[] if name == "pipeline" else [name]))
        if index == first_fresh:
            live_site.put({"id": item})
        live_site.send({"user": user, "item": item, "time": seconds})

    for name, lists in served.items():
        assert ids_of(data, tables[name]) == lists, name
    assert ids_of(data, scorer.recommend(cases, 10)) == served["pipeline"]
    assert any("fresh" in ids for ids in served["pipeline"])
    earliest = scorer.recommend(cases[: first_fresh + 1], 500)
    assert not any("fresh" in ids for ids in ids_of(data, earliest))


def test_the_fusion_and_an_ablation_follow_the_pipeline_that_serves_each_case(live_site):
    data = shop.dataset(shop.events() + later_events())
    split = replay_split(data.events.times <= CUT * SECOND)
    scorer, cases = scorer_and_cases(live_site, data, split)
    only_follows = replace(LIVE_PIPELINE, fusion=Fusion(weights={"follows": 1}))
    ablations = {"most": Variant(RankingPipeline.from_paths("popular"), only_follows)}
    tables = scorer.recommend_all_variants(cases, ablations, np.ones(len(cases), bool))

    # The first cases come before there are enough people for the live pipeline.
    np.testing.assert_array_equal(tables["without:most"][:6], tables["popular"][:6])
    has_history = np.arange(31, 60, 3)
    assert (tables["without:most"][has_history, 0] == tables["follows"][has_history, 0]).all()
    np.testing.assert_array_equal(tables["rrf"][30:], tables["pipeline"][30:])


def test_a_left_out_event_comes_with_neither_its_time_nor_the_votes(live_site, monkeypatch):
    data = shop.dataset()
    split = leave_one_out_split(data.events)
    cases = split.sample_cases(data.events, "hide", 0)[:20]
    contexts = []
    recall = Popular.recall

    def record(path, batch, count):
        contexts.extend(batch.contexts)
        return recall(path, batch, count)

    monkeypatch.setattr(Popular, "recall", record)
    scorer = VersionScorer(live_site.runtime.state, data, split, "hide")
    tables = scorer.recommend_all_variants(cases, {}, np.zeros(len(cases), bool))
    assert not tables.keys() & set(LIVE_PATHS)
    assert len(contexts) >= len(cases)
    assert all(each.now == each.times[-1] and each.vote_window is None for each in contexts)
