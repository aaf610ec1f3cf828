"""The replay's cases, its simple rivals, and what its summary and report say."""

import math
from collections import Counter

import numpy as np
import pytest

from nextpick.config.rules import SiteRules
from nextpick.data.events import SECOND
from nextpick_training.common.splits import replay_split, split_for_testing, validation_split
from nextpick_training.evaluation import rivals
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.evaluation.user_metrics import catalogue_coverage
from nextpick_training.report.html import render_page
from nextpick_training.report.summary import summarise
from nextpick_training.report.text import describe_verdict
from tests.support import shop
from tests.support.holdouts import lists_of, right_for, seed_run_of


def random_events():
    """Events in order of time, with repeats and equal times."""
    rng = np.random.default_rng(0)
    times = shop.START + np.cumsum(rng.choice([0, 300, 900], 900))
    users = rng.integers(12, size=900) + np.arange(900) // 30
    items = rng.zipf(1.2, 900) % 60
    return [(f"u{u}", f"i{i}", int(t)) for u, i, t in zip(users, items, times, strict=True)]


def replay_of(rows, cut):
    data = shop.dataset_of(rows)
    split = replay_split(data.events.times <= cut * SECOND).with_timeline(data, SiteRules())
    cases = split.sample_cases(data.events, "hide", 0)
    cases.sort(key=lambda case: data.events.times[case.start])
    return Holdout(data, split, cases, "hide", 0)


def scores_by_definition(rows, user, now):
    """Each rival's scores, computed afresh from the manual's words."""
    histories, latest = {}, {}
    for who, item, time in rows:
        if time < now:
            histories.setdefault(who, []).append(item)
            latest[who, item] = time
    scores = {name: Counter() for name in rivals.RIVAL_ROWS}
    for (_, item), time in latest.items():
        for hours in (1, 6, 24, 168):
            scores[f"most_read_{hours}h"][item] += 0.5 ** ((now - time) / 3600 / hours)

    own = histories.get(user, [])
    for history in histories.values():
        for place, item in enumerate(history):
            if [item] == own[-1:]:
                for steps, later in enumerate(history[place + 1 : place + 11], 1):
                    scores["sequential_rules"][later] += 1 / steps

    last_five = own[::-1][:5]
    for other, history in histories.items():
        likeness = sum(0.5 ** last_five.index(item) for item in set(last_five) & set(history))
        items = set(history[-20:])
        for item in items if other != user else ():
            idf = math.log(len(histories) / sum(item in each for each in histories.values()))
            scores["session_knn"][item] += likeness**2 / math.sqrt(len(items)) * idf
    return scores


def test_each_rival_lists_the_best_unseen_items_by_its_definition():
    rows = random_events()
    holdout = replay_of(rows, cut=rows[780][2])
    data = holdout.data
    tables = rivals.recommend_with_rivals(holdout)
    assert len(holdout.cases) > 50
    for index, case in enumerate(holdout.cases):
        user = data.users.ids.id(case.user)
        now = int(data.events.times[case.start]) // SECOND
        seen = {item for who, item, time in rows if who == user and time < now}
        expected = scores_by_definition(rows, user, now)
        for name, scores in expected.items():
            listed = data.items.ids.ids(tables[name][index])
            best = sorted((scores[item] for item in scores.keys() - seen), reverse=True)
            best = [score for score in best[:10] if score > 0]
            assert [scores[item] for item in listed[: len(best)]] == pytest.approx(best), name
            most_read = [item for item, _ in expected["most_read_24h"].most_common()]
            filler = [item for item in most_read if item not in {*seen, *listed[: len(best)]}]
            assert listed[len(best) :] == filler[: 10 - len(best)]


@pytest.mark.parametrize("limit", ["KNN_USERS_PER_ITEM", "KNN_NEIGHBOURS"])
def test_session_knn_keeps_the_latest_users(monkeypatch, limit):
    monkeypatch.setattr(rivals, limit, 2)
    rows = [(f"u{n}", item, 10 * n + 1) for n in range(5) for item in ("a", f"own{n}")]
    data = shop.dataset_of(rows)
    scorer = rivals.Rivals(data.events, len(data.items))
    scorer.advance_to(100 * SECOND)
    scores = scorer.score(-1, data.items.ids.rows(["a"]))["session_knn"]
    assert data.items.ids.ids(np.flatnonzero(scores)) == ["own3", "own4"]


def test_every_event_on_a_new_item_is_a_case_and_training_validates_by_time():
    rows = [(f"u{n % 50}", f"i{n // 50}", n) for n in range(1000)]
    rows += [("busy", f"i{n}", 1000 + n // 2) for n in range(30)] + [("busy", "i0", 1020)]
    log = shop.dataset_of(rows).events
    split = split_for_testing(log, "replay")
    cases = split.sample_cases(log, "hide", 0)
    assert len(cases) == (~split.is_training).sum() - 1
    assert max(Counter(case.user for case in cases).values()) == 30
    assert validation_split(log, "replay").name == "temporal"


def test_the_summary_is_a_mean_over_cases_and_names_the_best_rival():
    rows = [(f"old{n}", item, 1 + step) for n in range(9) for step, item in enumerate("abc")]
    rows += [("busy", f"x{n}", 100 + n) for n in range(60)]
    rows += [(f"u{n}", "c", 7200 + n) for n in range(40)]
    holdout = replay_of(rows, cut=50)
    seed_run = seed_run_of(holdout, {"pipeline": right_for(holdout, 60)})
    summary = summarise(holdout, [seed_run])

    assert summary["results"]["pipeline"]["ndcg@10"] == 0.6
    assert summary["seeds"]["runs"][0]["results"]["pipeline"]["ndcg@10"] == 0.6
    assert summary["intervals"]["pipeline"]["ndcg@10"][0] == 0  # One user has all the hits.
    best = summary["replay"]["best_rival"]
    scores = {row: summary["results"][row]["ndcg@10"] for row in rivals.RIVAL_ROWS}
    assert scores[best] == max(scores.values()) > 0
    assert f"is within noise of the best simple rival, `{best}`" in describe_verdict(summary)

    first, *_, last = summary["replay"]["periods"]
    assert (round(first["hours"]), first["results"]["pipeline"]["ndcg@10"]) == (0, 1)
    assert (round(last["hours"]), last["results"]["pipeline"]["ndcg@10"]) == (2, 0)
    page = render_page(summary, holdout, seed_run, "events.csv")
    assert f"the best simple rival, <code>{best}</code></h1>" in page
    assert "Hours since training" in page


def test_items_that_come_after_training_are_outside_the_coverage():
    holdout = replay_of([("u", "a", 1), ("u", "b", 2), ("u", "x", 10), ("u", "y", 11)], cut=5)
    assert catalogue_coverage(holdout, lists_of(holdout, "a x y")) == 0.5
