"""Evaluation, tuning and the gate see the lists that a worker would have served."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from nextpick.config.settings import Settings
from nextpick.data.arrays import load_array
from nextpick.data.events import DAY, NO_TYPE, SECOND
from nextpick.recall.paths import PATHS
from nextpick.recommender.state import ServingState
from nextpick.registry.registry import Registry
from nextpick.registry.version import Version
from nextpick.runtime.runtime import Runtime
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.workspace import RunPlan, Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import Split, leave_one_out_split, sample_validation_cases
from nextpick_training.evaluation.scorer import VersionScorer
from nextpick_training.promotion.comparison import VersionComparer
from nextpick_training.ranking.fusion import tune_draft_fusion
from tests.support import shop

LATER = shop.START + 100 * 86_400
TYPES = {
    "view": {"seen_days": 0},
    "buy": {"means": "purchase", "weight": 4, "seen_days": 2},
    "boo": {"means": "dislike"},
    "back": {"means": "return"},
}
RULES = {
    "none": {},
    "seen_days": {"events": {"seen_days": 1}},
    "types": {"events": {"types": TYPES}, "catalogue": {"ignore": ["a0-1", "a1-2"]}},
}


def later_events(count=120):
    """Make (user, item, epoch seconds, type) rows on few items, so that users come back to them."""
    rng = np.random.default_rng(0)
    users = rng.permutation(["u0", "u1", "u6", "new1", "visitor", "other"] * (count // 6))
    items = [shop.item_id(rng.integers(2), rng.integers(8)) for _ in range(count)]
    times = LATER + np.cumsum(rng.choice([600, 30_000], count))
    types = rng.choice(list(TYPES), count, p=[0.4, 0.35, 0.1, 0.15])
    return list(zip(users.tolist(), items, times.tolist(), types.tolist(), strict=True))


def shop_with(later):
    rows = shop.events() + later
    types = np.full(len(rows), NO_TYPE, np.int32)
    types[-len(later) :] = [list(TYPES).index(row[3]) for row in later]
    extras = {"extras": {"types": types}, "type_names": tuple(TYPES)}
    items = shop.table(shop.items(), aisle="category", title="text")
    return shop.dataset_of([row[:3] for row in rows], None, items, **extras)


def split_at(log, seconds, name):
    is_training = log.times < seconds * SECOND
    starts = np.flatnonzero(~is_training)
    return Split(name, is_training, np.column_stack((starts, starts + 1)))


def ids_of(data, rows):
    return data.items.ids.ids(rows[rows >= 0])


@pytest.fixture
def workspace_for(tmp_path, trained):
    """Makes the workspace of a run whose draft and whose live version are both the shop's."""

    def make(settings):
        registry = Registry(str(trained[0]))
        live = registry.verified_folder(registry.require_live_version())
        workspace = Workspace(tmp_path / "run")
        shutil.copytree(live, workspace.draft.root)
        workspace.initialise(RunPlan(settings=settings))
        workspace.baseline.mkdir()
        (workspace.baseline / "version").symlink_to(live)
        return workspace

    return make


@pytest.mark.parametrize("seen", ["hide", "allow"])
@pytest.mark.parametrize("rules", RULES)
@pytest.mark.slow
def test_every_row_of_an_evaluation_is_the_served_list(open_site, rules, seen):
    # Counts that fade at once leave the paths to the users' own events.
    site = open_site(**RULES[rules], trending={"half_life_hours": 0.01})
    # The worker starts as training ends, and so with the same recent votes as a replay.
    site.now = max(time for _, _, time in shop.events()) * SECOND
    site.runtime = Runtime(site.settings, site.store, clock=lambda: site.now)
    later = later_events()
    everything = shop_with(later)
    data = TrainingInput(everything, site.settings.rules()).training_data
    split = split_at(data.events, LATER, "temporal").with_timeline(
        everything, site.settings.rules()
    )
    cases = split.sample_cases(data.events, seen, 0)
    tables = VersionScorer(site.runtime.state, data, split, seen).recommend_all_variants(
        cases, {}, np.zeros(len(cases), bool)
    )
    case_by_time = {int(data.events.times[case.start]): index for index, case in enumerate(cases)}
    assert len(case_by_time) > 20
    assert PATHS.keys() - tables.keys() == {"segment", "together", "compared", "alike"}
    for user, item, seconds, kind in later:
        site.now = seconds * SECOND
        if site.now in case_by_time:
            index = case_by_time[site.now]
            assert ids_of(data, tables["pipeline"][index]) == site.ids(user=user, seen=seen)
            for name in PATHS.keys() & tables.keys():
                assert ids_of(data, tables[name][index]) == site.ids(
                    user=user, seen=seen, paths=[name]
                )
        if site.now in data.events.times:
            is_offered = item in site.ids(user=user, seen=seen, k=500)
            assert (site.now in case_by_time) == is_offered
        site.send({"user": user, "item": item, "time": seconds, "type": kind})


def returning_users():
    """The shop's events, and then each user's first item again."""
    firsts = {user: item for user, item, _ in reversed(shop.events())}
    return shop.dataset(shop.events() + [(user, item, LATER) for user, item in firsts.items()])


def test_evaluation_and_the_gate_follow_seen_days(open_site, workspace_for):
    site = open_site(events={"seen_days": 30})
    site.now = LATER * SECOND
    data = returning_users()
    split = leave_one_out_split(data.events)
    cases = split.sample_cases(data.events, "allow", 0)[:100]
    served = [site.ids(user=data.users.ids.id(case.user)) for case in cases]

    scorer = VersionScorer(site.runtime.state, data, split, "hide")
    evaluated = scorer.recommend_all_variants(cases, {}, np.zeros(len(cases), bool))["pipeline"]
    assert [ids_of(data, rows) for rows in evaluated] == served

    workspace = workspace_for(site.settings)
    VersionComparer(workspace, data, split).save_lists(cases)
    for rows, items in zip(load_array(workspace.baseline, "lists"), served, strict=True):
        # The gate saves only items that have events, which moves the others' ranks.
        assert ids_of(data, rows)[0] in items[:3]
    seen_again = [ids_of(data, case.context(data.events).items) for case in cases]
    saved_lists = [ids_of(data, rows) for rows in load_array(workspace.baseline, "lists")]
    assert any(
        set(seen) & set(listed) for seen, listed in zip(seen_again, saved_lists, strict=True)
    )


def test_the_gate_gives_the_live_version_no_lead_from_items_hidden_since(workspace_for):
    workspace = workspace_for(Settings())
    data = Version.open(workspace.draft.root).data
    hidden = [(*row, shop.aisle_of(row[0]) < 3) for row in shop.items()]
    items = shop.table(hidden, aisle="category", title="text", hidden="boolean")
    data = replace(data, items=items.reindex(data.items.ids))
    data.save(workspace.draft.data)
    split = leave_one_out_split(data.events)
    comparison = VersionComparer(workspace, data, split).compare(
        split.sample_cases(data.events, "hide", 0)
    )
    assert 0.1 < comparison.candidate == comparison.live < 0.5


def test_with_seen_days_the_pipeline_that_is_served_is_tuned_on_what_comes_back(workspace_for):
    settings = Settings(events={"seen_days": 30}, ranker=False)
    workspace = workspace_for(settings)
    data = returning_users()
    split = leave_one_out_split(data.events).with_timeline(data, settings.rules())
    cases = sample_validation_cases(data.events, split, "hide", 0)
    metadata = tune_draft_fusion(workspace, data.events, split, {"hide": cases["hide"]}, Budget())
    assert metadata["hide"].users == shop.USERS
    assert metadata["hide"].fusion.weights["repeat"] > 0.1

    version = Version.open(workspace.draft.root)
    hide_alone = replace(version, pipelines={"hide": version.pipelines["hide"]})
    scorer = VersionScorer(ServingState.from_version(hide_alone, settings), data, split, "hide")
    pages = scorer.recommend(cases["hide"], 20)
    assert all(case.targets[0] in page for case, page in zip(cases["hide"], pages, strict=True))


def test_no_model_is_told_when_a_left_out_event_happened(site):
    data = returning_users()
    split = leave_one_out_split(data.events)
    cases = split.sample_cases(data.events, "allow", 0)[:64]
    soon_after = np.where(split.is_training, data.events.times, np.roll(data.events.times, 1) + 1)
    assert (data.events.times - soon_after).max() > 30 * DAY
    sooner = replace(data, events=replace(data.events, times=soon_after))
    one = VersionScorer(site.runtime.state, data, split, "allow")
    other = VersionScorer(site.runtime.state, sooner, split, "allow")
    np.testing.assert_array_equal(one.recommend(cases, 50), other.recommend(cases, 50))
