import numpy as np
import pytest

from nextpick.data.events import DAY, HOUR
from nextpick.registry.metadata import GateFindings, Validation
from nextpick_training.promotion.streak import RefusalStreak, RunEvidence, beats_popular
from nextpick_training.promotion.verdict import build_verdict


def first_accepted(scores, step=DAY, is_thinned=False, learns=True, new_share=0.05):
    """Return the number of the first run that goes live, against a live score of 1."""
    streak = None
    for number, score in enumerate(scores, 1):
        run = RunEvidence(
            end=None if step is None else number * step,
            is_thinned=is_thinned,
            beats_popular=learns,
            score=score,
            live_score=1,
        )
        if streak is None:
            streak = RefusalStreak.from_first_run(run)
        else:
            streak = streak.with_run(run, new_share)
        if streak.is_lasting_change(run):
            return number
    return None


@pytest.mark.parametrize(
    ("score", "conditions", "accepted"),
    [
        (1.0, {}, 3),
        (1.0, {"is_thinned": True}, 3),
        (1.0, {"step": HOUR}, 25),
        (1.0, {"step": None}, 3),
        (0.8, {}, 15),
        (0.8, {"step": 7 * DAY}, 7),
        (0.8, {"step": None}, 14),
        (0.8, {"is_thinned": True}, None),
        (0.4, {}, None),
        (1.0, {"learns": False}, None),
        (1.0, {"step": 0}, None),
        (1.0, {"step": None, "new_share": 0}, None),
    ],
)
def test_a_change_is_accepted_only_on_data_that_moves_on_and_good_models(
    score, conditions, accepted
):
    assert first_accepted([score] * 100, **conditions) == accepted


@pytest.mark.parametrize(("live_score", "accepted"), [(None, True), (0.1, False)])
def test_thinned_data_without_a_score_is_accepted_only_if_the_site_never_had_one(
    live_score, accepted
):
    runs = [
        RunEvidence(
            end=day * DAY, is_thinned=True, beats_popular=True, score=None, live_score=live_score
        )
        for day in range(3)
    ]
    streak = RefusalStreak.from_first_run(runs[0]).with_run(runs[1], 1).with_run(runs[2], 1)
    assert streak.is_lasting_change(runs[2]) == accepted


def test_lucky_nights_do_not_let_a_thinned_export_in():
    scores = np.random.default_rng(0).normal(0.7, 0.15, 365)
    assert scores.max() > 1
    assert first_accepted(scores.tolist(), is_thinned=True) is None


def test_beating_popular_is_measured_by_the_live_version_s_lead():
    def validation(fused):
        return Validation(modes={"hide": {"ndcg@10": {"rrf": fused, "popular": 0.05}}})

    assert beats_popular(validation(0.10), validation(0.15))
    assert not beats_popular(validation(0.06), validation(0.15))
    assert not beats_popular(Validation(), validation(0.15))
    assert beats_popular(validation(0.05), validation(0.05))


@pytest.mark.parametrize(("overlap", "verdict"), [(0.9, "passed"), (0.1, "refused")])
def test_a_streak_excuses_a_worse_score_but_not_a_model_that_broke(overlap, verdict):
    streak = RefusalStreak(runs=15, first_end=None, is_thinned=False, recent=())
    findings = GateFindings(
        missing_pairs=0,
        comparison={"interval": [-0.3, -0.1]},
        overlap=overlap,
        streak=streak.model_dump(),
    )
    assert build_verdict(findings, force=False, is_lasting=True).verdict == verdict
