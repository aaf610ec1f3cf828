import pytest

from nextpick.config.settings import Settings
from nextpick.stages.workspace import Workspace
from nextpick_training.common import budget
from nextpick_training.common.budget import Budget, make_plan
from nextpick_training.pipeline.schedule import STAGE_ORDER, StageSchedule
from tests.support import shop


@pytest.mark.parametrize(("events", "minutes"), [(10, 1.5), (700_000, 10), (10**8, 30)])
def test_the_default_budget_suits_the_data(events, minutes):
    assert make_plan(Settings(), events, started=100).deadline == 100 + 60 * minutes


def test_a_budget_of_steps_has_no_deadline():
    plan = make_plan(Settings(steps=7), events=1000, started=0)
    assert Budget.from_plan(plan).portion(0.5) == Budget(steps=7, deadline=None)


def test_a_portion_is_a_share_of_what_is_left_after_the_reserve(monkeypatch):
    monkeypatch.setattr(budget.time, "time", lambda: 100)
    assert Budget(deadline=200).portion(0.5, reserve=20).deadline == 140
    assert Budget(deadline=110).portion(0.5, reserve=20).deadline == 100


@pytest.mark.parametrize("import_seconds", [0.5, 2])
def test_each_stage_leaves_time_for_those_after_it(tmp_path, monkeypatch, import_seconds):
    clock = [0.0]
    workspace = Workspace(tmp_path)
    monkeypatch.setattr(budget.time, "time", lambda: clock[0])
    plan = make_plan(Settings(minutes=10), 0, started=0)
    workspace.initialise(plan.model_copy(update={"import_seconds": import_seconds}))
    cases = {"hide": [None] * 5000}
    schedule = StageSchedule.from_plan(workspace.plan, shop.dataset(), 300, cases, 6000)
    spent = {}
    for stage in STAGE_ORDER:
        spent[stage] = schedule.stage_budget(stage, workspace).seconds_left
        clock[0] += spent[stage] + 1.5
    assert 580 < clock[0] < 600
    assert spent["fit"] > 400
    assert min(spent.pop("tune_similar"), spent.pop("rank_similar")) > 1
    assert min(spent.values()) > 5


def test_a_large_catalogue_lengthens_the_default_budget():
    assert make_plan(Settings(), 70_000, started=0, items=40_000).deadline == 3 * 60
