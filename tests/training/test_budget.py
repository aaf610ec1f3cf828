import pytest

from nextpick.config import Settings
from nextpick_training import budget
from nextpick_training.budget import Budget, make_plan


@pytest.mark.parametrize(("events", "minutes"), [(10, 1.5), (700_000, 10), (10**8, 30)])
def test_the_default_budget_suits_the_data(events, minutes):
    assert make_plan(Settings(), events, started=100).deadline == 100 + 60 * minutes


def test_a_budget_of_steps_has_no_deadline():
    assert Budget.of(make_plan(Settings(steps=7), 1000, started=0)).part(0.5) == Budget(7, None)


def test_a_part_is_a_share_of_what_is_left_after_the_reserve(monkeypatch):
    monkeypatch.setattr(budget.time, "time", lambda: 100)
    assert Budget(deadline=200).part(0.5, reserve=20).deadline == 140
    assert Budget(deadline=110).part(0.5, reserve=20).deadline == 100
