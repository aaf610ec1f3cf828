import pytest

from nextpick_training.report.summary import summarise
from nextpick_training.report.text import describe_verdict, format_summary
from tests.support.holdouts import holdout_of, right_for, seed_run_of

HOLDOUT = holdout_of({f"u{n}": "a | b" if n < 60 else "| a" for n in range(100)} | {"x": "b"})


def summary_of(*seeds, holdout=HOLDOUT):
    """Summarise seeds, each given as {row: how many of the first users its lists are right for}."""
    seed_runs = []
    for seed, hit_counts in enumerate(seeds):
        lists = {row: right_for(holdout, count) for row, count in hit_counts.items()}
        seed_runs.append(seed_run_of(holdout, lists, seed))
    return summarise(holdout, seed_runs)


def test_the_fusions_come_first_and_then_the_paths_best_first():
    summary = summary_of({"popular": 10, "sasrec": 30, "ibcf": 20})
    assert list(summary["results"]) == ["pipeline", "rrf", "rrf_equal", "sasrec", "ibcf", "popular"]
    assert list(summary["differences"]) == list(summary["results"])[1:]
    assert summary["seeds"]["intervals"] is None


def test_seeds_are_averaged_and_their_spread_has_its_own_interval():
    summary = summary_of({"pipeline": 40}, {"pipeline": 42})
    assert summary["results"]["pipeline"]["hr@10"] == 0.41
    assert [run["results"]["pipeline"]["hr@10"] for run in summary["seeds"]["runs"]] == [0.4, 0.42]
    assert summary["seeds"]["intervals"]["pipeline"]["hr@10"] == [0.28294, 0.53706]
    assert summary["intervals"]["pipeline"]["hr@10"] == pytest.approx([0.315, 0.505], abs=0.011)
    assert "95% over seeds" in format_summary(summary)


def test_each_group_has_its_own_users_and_figures():
    groups = summary_of({"pipeline": 70})["breakdowns"]["user_warmth"]
    assert {
        label: (group["users"], group["results"]["pipeline"]["hr@10"])
        for label, group in groups.items()
    } == {"warm": (60, 1), "cold": (40, 0.25)}


def test_a_path_adds_what_the_common_baseline_loses_without_it():
    first = {"pipeline": 90, "without:nothing": 50, "without:sasrec": 30, "without:mf": 52}
    second = {"pipeline": 90, "without:nothing": 50, "without:sasrec": 20}
    adds = summary_of(first, second)["ablations"]["adds"]
    assert [
        (path, gaps["hr@10"]["difference"], gaps["hr@10"]["within_noise"])
        for path, gaps in adds.items()
    ] == [("sasrec", 0.25, False), ("mf", -0.01, True)]


@pytest.mark.parametrize(
    ("pipeline", "popular", "words"),
    [
        (60, 20, "beats `popular`: NDCG@10 is 0.6000 against 0.2000, 3.0 times as high ("),
        (60, 40, "beats `popular`: NDCG@10 is 0.6000 against 0.4000, 50% higher ("),
        (60, 0, "beats `popular`: NDCG@10 is 0.6000 against 0.0000 (difference +0.6000, 95%"),
        (21, 20, "is within noise of `popular`: NDCG@10 is 0.2100 against 0.2000 ("),
        (30, 40, "does worse than `popular`: NDCG@10 is 0.3000 against 0.4000, 25% lower ("),
    ],
)
def test_the_verdict_says_how_the_pipeline_compares_with_popular(pipeline, popular, words):
    assert words in describe_verdict(summary_of({"pipeline": pipeline, "popular": popular}))


def test_the_verdict_warns_of_too_few_users():
    summary = summary_of({"pipeline": 1}, holdout=holdout_of({"ann": "a | b"}))
    assert describe_verdict(summary).endswith("but a test on 1 user is too small to rely on.")
