"""`evaluate` reports what a user would measure for themselves over HTTP."""

import time

import numpy as np
import pytest

from nextpick.recall.paths import PATHS
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick_training.common.splits import leave_one_out_split, temporal_split
from nextpick_training.evaluation.scorer import VersionScorer
from tests.support import shop
from tests.support.commands import invoke
from tests.support.processes import Service, nextpick, nextpick_json, wait_until

SETTINGS = ("--steps", 100, "--split", "leave-one-out")
SCORED = [
    name
    for name, path in PATHS.items()
    if not (path.needs_vote_window or path.uses.is_only_for_similar)
]
TRAINED = [name for name in SCORED if name != "trending"]
LAST = {user: (user, item, at) for user, item, at in shop.events()}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    return tmp_path_factory.mktemp("page") / "report.html"


@pytest.fixture(scope="module")
def report(tmp_path_factory, shop_files, page):
    home = tmp_path_factory.mktemp("evaluated")
    flags = ("--seed", 2, "--seeds", 2, "--report", page, "--home", home)
    report = nextpick_json("evaluate", *shop_files, *SETTINGS, *flags)
    assert not any(home.iterdir())
    return report


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Trained from a file that never held the test events, with the second of the seeds."""
    home = tmp_path_factory.mktemp("withheld")
    files = shop.write_files(home, [row for row in shop.events() if row != LAST[row[0]]])
    nextpick("train", *files, *SETTINGS, "--seed", 3, "--home", home)
    return home


def scorer_for(home, data, split):
    registry = Registry(str(home / "models"))
    version = Version.open(registry.verified_folder(registry.require_live_version()))
    return VersionScorer(ServingState.from_version(version), data, split, "hide")


def test_every_path_and_fusion_is_reported_and_beats_popular(report):
    results = {name: scores["ndcg@10"] for name, scores in report["results"].items()}
    assert (report["split"], report["users"]) == ("leave-one-out", shop.USERS)
    assert list(results) == ["pipeline", "rrf", "rrf_equal", *sorted(SCORED, key=results.get)[::-1]]
    assert results.pop("repeat") == 0
    popular = results.pop("popular")
    assert 0 < results.pop("trending") < results["sasrec"]
    assert min(results.pop("mf"), results.pop("content")) > popular
    assert min(results.values()) > 5 * popular
    assert not report["differences"]["popular"]["ndcg@10"]["within_noise"]
    assert report.keys() >= {"validation", "training", "seconds"}


def test_two_seeds_give_their_own_figures_and_the_mean(report):
    runs = report["seeds"]["runs"]
    first, second = (run["results"]["sasrec"]["ndcg@10"] for run in runs)
    low, high = report["seeds"]["intervals"]["sasrec"]["ndcg@10"]
    assert [run["seed"] for run in runs] == [2, 3]
    assert low < min(first, second) < max(first, second) < high
    assert report["results"]["sasrec"]["ndcg@10"] == pytest.approx((first + second) / 2, abs=2e-5)


def test_each_path_of_the_pipeline_is_left_out_in_turn(report):
    ablations = report["ablations"]
    assert ablations["users"] == shop.USERS
    assert {"ibcf", "two_tower", "sasrec", "eges"} <= set(ablations["adds"]) <= set(PATHS)
    assert ablations["baseline"]["hr@10"] == pytest.approx(
        report["results"]["pipeline"]["hr@10"], abs=0.05
    )


def test_each_length_of_a_short_history_has_a_row(report, page):
    assert list(report["short_histories"]) == ["1 item", "2 items", "3 items"]
    for task in report["short_histories"].values():
        assert task["results"]["ndcg@10"] > 5 * report["results"]["popular"]["ndcg@10"]
    assert 'id="short_histories"' in page.read_text()


def test_each_task_of_similar_has_a_row(report, page):
    assert list(report["similar"]) == ["default", "together", "alike"]
    for task in report["similar"].values():
        low, high = task["intervals"]["ndcg@10"]
        assert 0.3 < low < task["results"]["ndcg@10"] < high
        assert f"{task['results']['ndcg@10']:.4f}" in page.read_text(encoding="utf-8")


def test_the_page_tells_of_the_same_run(report, page):
    text = page.read_text(encoding="utf-8")
    assert "The model beats <code>popular</code>" in text
    assert f"NDCG@10 is {report['results']['pipeline']['ndcg@10']:.4f} against" in text
    assert all(part in text for part in ("Seed 3", "Product number", "NDCG@50", "aisle0"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--report", "{}/missing/report.html"), "Cannot write the report"),
        (("--report", "{}"), "Cannot write the report"),
        (("--report", "{}/items.csv"), "would overwrite the input"),
        (("--seeds", "0"), "Invalid value"),
        (("--seed", "4294967295", "--seeds", "2"), "Lower --seed"),
    ],
)
def test_a_bad_flag_is_refused_before_training(tmp_path, flags, message):
    flags = [flag.format(tmp_path) for flag in flags]
    done = invoke("evaluate", *shop.write_files(tmp_path), *flags, status=2)
    assert message in done.stderr
    assert "Training on" not in done.stderr


def test_the_figures_are_those_of_a_service_that_never_saw_the_test_events(report, home):
    """Equal figures also show that no test event reached a model, a vocabulary or a weight."""
    results = report["seeds"]["runs"][1]["results"]
    with Service("--home", home) as service:
        for name in ("pipeline", *TRAINED):
            paths = [] if name == "pipeline" else [name]
            lists = [(service.ids(user=user, paths=paths), item) for user, item, _ in LAST.values()]
            gains = [1 / np.log2(ids.index(item) + 2) if item in ids else 0 for ids, item in lists]
            assert results[name]["ndcg@10"] == pytest.approx(np.mean(gains), abs=1e-5), name


def lists_of(scorer, data, cases):
    tables = scorer.recommend_all_variants(cases, {}, np.zeros(len(cases), bool))
    return [
        {name: data.items.ids.ids(rows[at][rows[at] >= 0]) for name, rows in tables.items()}
        for at in range(len(cases))
    ]


def test_evaluation_and_http_give_the_same_lists(home):
    data = shop.dataset()
    split = leave_one_out_split(data.events)
    scorer = scorer_for(home, data, split)
    with Service("--home", home) as service:
        cases = split.sample_cases(data.events, "hide", 0)[:50]
        for case, lists in zip(cases, lists_of(scorer, data, cases), strict=True):
            user = data.users.ids.id(case.user)
            assert lists["pipeline"] == service.ids(user=user, track=False)
            for name in TRAINED:
                assert lists[name] == service.ids(user=user, paths=name, seen="hide")


def test_a_temporal_case_sees_earlier_held_out_events_as_live_ones(home, tmp_path):
    late = int(time.time()) - 10
    later = [
        (f"later{n}", shop.item_id(n % 6, n + step), late + step)
        for n in range(100)
        for step in range(4)
    ]
    data = shop.dataset(shop.events() + later)
    split = temporal_split(data.events)
    scorer = scorer_for(home, data, split)
    case = next(
        c for c in split.sample_cases(data.events, "hide", 0) if data.events.positions[c.start] == 3
    )
    user, (lists,) = data.users.ids.id(case.user), lists_of(scorer, data, [case])
    sent = [{"user": by, "item": item, "time": at} for by, item, at in later if at < late + 3]
    with Service("--registry", home / "models", "--home", tmp_path) as service:
        service.http.post("/events", json=sent)
        assert service.recommend(user=user)["personalized"]
        wait_until(lambda: service.ids(paths="trending"))
        assert lists["trending"] == service.ids(user=user, paths="trending")
        assert lists["pipeline"] == service.ids(user=user, track=False)
