"""A held-out case is asked with its own event's context, and reported by it."""

from dataclasses import replace

import numpy as np
import pytest

from nextpick.config.rules import SiteRules
from nextpick.data.segments import Segments
from nextpick_training.common.splits import split_for_testing
from nextpick_training.evaluation.breakdowns import build_breakdowns
from nextpick_training.evaluation.holdout import Holdout
from nextpick_training.report.html import render_page
from nextpick_training.report.summary import summarise
from tests.support import shop
from tests.support.holdouts import seed_run_of
from tests.support.views import serving_state_of

PHONE, TV, WATCH = (("device", name) for name in ("phone", "tv", "watch"))


def holdout_under(split_name):
    """Each user's last event is held out. It is on a TV for 12, and on a watch for 2."""
    rows = [(f"u{n}", f"i{step}", shop.START + step) for n in range(20) for step in range(5)]
    codes = np.zeros((20, 5), np.int32)
    codes[:12, -1] = 1
    codes[12:14, -1] = 2
    # Training has seen the last item, as the sampled split requires.
    rows += [("early", "i4", shop.START), ("early", "i4", shop.START)]
    extras = {"contexts": np.append(codes, [0, 0]).astype(np.int32)}
    data = shop.dataset_of(rows, extras=extras, contexts=((PHONE,), (TV,), (WATCH,)))
    split = split_for_testing(data.events, split_name)
    split = split.with_timeline(data, SiteRules(), Segments((PHONE, TV)))
    cases = sorted(split.sample_cases(data.events, "hide", 0), key=lambda case: case.user)
    return Holdout(data, split, cases, "hide", 0)


@pytest.mark.parametrize("split_name", ["temporal", "replay", "leave-one-out", "sampled"])
def test_each_version_is_given_its_own_bits_for_the_context_of_the_target(split_name):
    holdout = holdout_under(split_name)
    data = holdout.data
    own_bits = [case.context(data.events).segments for case in holdout.cases]
    assert own_bits == [2] * 12 + [0] * 2 + [1] * 6

    state = serving_state_of(data)
    state = replace(state, version=replace(state.version, segments=Segments((TV, WATCH))))
    rows = np.arange(len(data.items), dtype=np.int32)
    histories = [
        case.timeline.user_history_for_state(state, case.user, rows, case.start)
        for case in holdout.cases
    ]
    assert [history.context.segments for history in histories] == [1] * 12 + [2] * 2 + [0] * 6


def test_results_are_broken_down_by_the_values_with_enough_users():
    holdout = holdout_under("leave-one-out")
    groups = build_breakdowns(holdout)["context.device"]
    assert {label: np.flatnonzero(mask).tolist() for label, mask in groups.items()} == {
        "phone": list(range(14, 20)),
        "tv": list(range(12)),
        "(other or none)": [12, 13],
    }
    seed_run = seed_run_of(holdout, {})
    assert "By device" in render_page(summarise(holdout, [seed_run]), holdout, seed_run, "events")
