"""When the live pipeline serves, what it recommends, and how it explains itself."""

import subprocess
import sys

import pytest

from nextpick.data.events import DAY, HOUR
from nextpick.recommender.live_reasons import CHOSEN_NEXT, POPULAR_NOW, RISING, SIMILAR_VISITS
from nextpick.registry.metadata import Validation
from nextpick.schemas.requests import Query, RankQuery
from nextpick.util.batching import run_batch_or_raise, run_one
from nextpick_training.commands.train import _format_scores
from tests.support.processes import nextpick
from tests.support.views import ids_in

REQUESTS = [{}, {"user": "stranger"}, {"user": "r7"}, {"recent": ["n214"]}, {"recent": ["n216"]}]


@pytest.fixture
def busy(open_news):
    site = open_news()
    site.play(hours=1)
    assert site.pipeline() == "live"
    return site


def lists(site):
    return [site.ids(**request) for request in REQUESTS]


def reasons(site, item, paths=("rising", "follows", "sessions"), **query):
    # The paths are named because tuning may leave `sessions` out of the live pipeline.
    answer = site.recommend(explain=True, k=100, paths=paths, **query)
    return next(found.why.reasons for found in answer.items if found.id == item)


def test_articles_that_training_never_saw_are_recommended_while_events_flow(open_news):
    site = open_news()
    fresh = site.play(hours=4)
    for request in ({}, {"user": "r7"}, {"recent": [fresh[-2]]}):
        assert site.pipeline(**request) == "live"
        assert len(set(site.ids(**request)) & set(fresh)) >= 7


@pytest.mark.parametrize("silence", [6 * HOUR, 400 * DAY])
def test_without_events_the_ordinary_pipeline_serves(open_news, silence):
    running = open_news()
    running.clock.now += silence
    for site in (running, open_news()):
        site.take("lone visitor", "n1", "n2")
        assert site.pipeline(user="r7") == "ordinary"
        assert all(len(found) == 10 for found in lists(site))


def test_the_live_pipeline_returns_with_the_traffic(open_news):
    site = open_news()
    site.clock.now += 6 * HOUR
    assert site.pipeline() == "ordinary"
    site.play(hours=2)
    assert site.pipeline() == "live"
    assert site.pipeline(seen="allow") == "ordinary"


def test_one_visitor_cannot_bring_a_new_or_faded_article_into_other_lists(busy):
    busy.put({"id": "advert"})
    before = lists(busy)
    pushed = ["advert", "n3", "n100", "n150"]
    for _ in range(20):
        busy.send(*({"user": "pusher", "item": item} for item in pushed))
    assert lists(busy) == before
    for _ in range(20):
        busy.send(*({"user": "pusher", "item": item} for item in ["n214", *pushed, "n216"]))
        busy.take("pusher", "n214", *pushed)
    assert not {item for found in lists(busy) for item in found} & set(pushed)


def test_one_visitor_counts_as_one_reader_however_many_events_they_send(busy):
    events = [{"user": "pusher", "item": item} for item in ("n214", "n209", "n216")]
    busy.send(*events)
    before = (lists(busy), busy.statistics())
    for _ in range(10):
        busy.send(*events * 20)
    assert (lists(busy), busy.statistics()) == before


def test_rank_and_long_lists_agree_with_recommend(busy):
    recommender = busy.runtime.recommender
    for request in REQUESTS:
        longest = busy.ids(k=500, **request)
        assert len(longest) > 200
        for k in (10, 100, 101):
            assert busy.ids(k=k, **request) == longest[:k]
        for items in (longest, longest[::7]):
            ranked = run_one(recommender.rank(RankQuery(items=sorted(items), **request)))
            assert ids_in(ranked) == items


def test_a_list_does_not_depend_on_the_requests_beside_it(busy):
    recommender = busy.runtime.recommender
    answers = run_batch_or_raise([recommender.recommend(Query(**each)) for each in REQUESTS])
    assert list(map(ids_in, answers)) == lists(busy)


def test_a_reason_is_given_only_when_enough_people_show_it(busy):
    busy.put({"id": "morning"}, {"id": "noon"})
    for reader in ("ann", "bob"):
        busy.take(reader, "morning", "noon")
    assert reasons(busy, "noon", recent=["morning"]) == []
    for reader in range(20):
        busy.take(f"fan {reader}", "morning", "noon")
    assert reasons(busy, "noon", recent=["morning"]) == [CHOSEN_NEXT, SIMILAR_VISITS, RISING]
    assert reasons(busy, "morning", recent=["noon"]) == [SIMILAR_VISITS, RISING]
    (item,) = busy.recommend(recent=["morning"], paths=["follows"], explain=True).items
    assert (item.why.because, item.why.reasons) == ("morning", [CHOSEN_NEXT])
    busy.clock.now += DAY
    assert not any(item.why.reasons for item in busy.recommend(explain=True).items)


def test_an_article_that_keeps_its_share_is_popular_but_not_rising(open_news):
    site = open_news()
    site.clock.now += 30 * DAY
    for reader in range(5):
        site.take(f"fan {reader}", "n3")
    assert reasons(site, "n3", paths=["rising"]) == [POPULAR_NOW]


def test_the_commands_show_the_score_of_the_replay(trained_news, trained, tmp_path):
    validation = Validation.model_validate(trained_news.printed["validation"])
    assert validation.live_ndcg > validation.served_ndcg
    assert "While live events are coming in" in _format_scores(validation, "hide")
    without = Validation.model_validate(trained[1]["validation"])
    assert "live events" not in _format_scores(without, "hide")
    listed = nextpick("models", "list", "--home", tmp_path, "--registry", trained_news.registry)
    assert f"{validation.live_ndcg:.4f} (replay)" in listed.stdout


WARM_UP_SCRIPT = """
import gc, sys
from contextlib import ExitStack
from types import SimpleNamespace
from numba.core.dispatcher import Dispatcher
from nextpick.ranking.pipeline import RankingPipeline
from nextpick.runtime.users import erase_user, merge_users
from nextpick.runtime.warmup import warm_up
from tests.support import news

def compiled():
    kernels = [each for each in gc.get_objects() if type(each).__mro__.count(Dispatcher)]
    return {(each.__name__, str(types)) for each in kernels for types in each.signatures}

home, registry, start = sys.argv[1:]
clock = SimpleNamespace(start=int(start), now=int(start) + news.LOG_SECONDS * news.SECOND)
with ExitStack() as stack:
    site = news.NewsSite(stack, clock, home=home, registry=registry)
    pipelines = site.runtime.state.version.pipelines
    for seen in pipelines:  # Otherwise the ordinary ranker would compile the kernels.
        pipelines[seen] = RankingPipeline(pipelines[seen].fusion)
    warm_up(site.runtime.state)
    before = compiled()
    site.play(hours=0.2)
    merge_users(site.runtime, "r1", "r2")
    erase_user(site.runtime, "r3")
    assert site.pipeline() == "live"
    for request in ({}, {"user": "r2"}, {"recent": ["n216"]}):
        site.recommend(explain=True, **request)
    assert before and compiled() == before, compiled() - before
"""


def test_warm_up_compiles_what_the_live_pipeline_needs(trained_news, tmp_path):
    """It runs by the real clock, at which the log is too old for the live pipeline to serve."""
    arguments = map(str, (tmp_path, trained_news.registry, trained_news.start))
    command = [sys.executable, "-c", WARM_UP_SCRIPT, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
