import sys
from dataclasses import replace

import numpy as np
import pytest
import torch

from nextpick.config.rules import SiteRules
from nextpick.config.settings import Settings
from nextpick.data.arrays import load_array
from nextpick.data.dataset import Dataset
from nextpick.recall.paths.sasrec import SasrecSettings
from nextpick.registry.manifest import compute_checksums
from nextpick.registry.metadata import RunMetadata
from nextpick.stages.inputs import TrainingInput
from nextpick.stages.workspace import RunPlan, Workspace
from nextpick_training.common.budget import Budget
from nextpick_training.common.splits import validation_split
from nextpick_training.models.sasrec import SasrecNet
from nextpick_training.pipeline import stages
from nextpick_training.sampling.sequences import SequenceSampler
from nextpick_training.trainer.loop import TrainingSchedule, optimise
from tests.support import shop
from tests.support.jobs import features_of

DATA = shop.dataset()


def fit(folder, data, **settings):
    torch.set_num_threads(1)
    folder.mkdir()
    workspace = Workspace(folder)
    plan = RunPlan(settings=Settings(steps=12, **settings))
    workspace.initialise(plan, RunMetadata(seconds={"index": 0}))
    TrainingInput(data, SiteRules()).save(workspace)
    stages.count(workspace)
    stages.fit(workspace)
    return workspace


@pytest.mark.parametrize("split", ["temporal", "leave-one-out"])
def test_held_out_events_reach_no_model_until_it_catches_up(tmp_path, split, monkeypatch):
    # Choosing among a path's options is what the held-out events are for.
    monkeypatch.setattr("nextpick_training.trainer.search.MAX_SEARCH_CASES", 0)
    monkeypatch.setattr("nextpick_training.models.eges.MAX_DECAY_SEARCH_CASES", 0)
    held_out = ~validation_split(DATA.events, split).is_training
    items = DATA.events.items.copy()
    items[held_out] = np.random.default_rng(0).permutation(items[held_out])
    scrambled = replace(DATA, events=replace(DATA.events, items=items))
    first = fit(tmp_path / "a", DATA, split=split)
    second = fit(tmp_path / "b", scrambled, split=split)
    assert compute_checksums(first.draft.paths) == compute_checksums(second.draft.paths)

    stages.catch_up(first)
    stages.catch_up(second)
    for name in ("ibcf", "transitions", "mf", "eges", "two_tower", "sasrec"):
        first_checksums = compute_checksums(first.draft.paths / name)
        assert first_checksums != compute_checksums(second.draft.paths / name)
    assert "faiss" not in sys.modules


def test_catching_up_learns_new_items_and_continues_from_the_fitted_weights(tmp_path):
    late = shop.START + 10**7
    rows = shop.events() + [(f"u{n}", item, late) for n in range(20) for item in ("a0-0", "latest")]
    workspace = fit(tmp_path / "a", shop.dataset(rows))
    row = Dataset.load(workspace.draft.data).items.ids.row("latest")
    folders = [workspace.draft.paths / name for name in ("eges", "two_tower", "sasrec")]
    before = [load_array(folder, "item_ids")[: shop.ITEMS].copy() for folder in folders]
    assert not any(load_array(folder, "trained")[row] for folder in folders)

    workspace.plan.settings.__dict__["seed"] = 1  # Starting afresh would now give other weights.
    stages.catch_up(workspace)
    for folder, fitted in zip(folders, before, strict=True):
        assert load_array(folder, "trained")[row]
        caught_up = load_array(folder, "item_ids")[: shop.ITEMS]
        assert 0.5 < np.corrcoef(fitted.ravel(), caught_up.ravel())[0, 1] < 1


def test_training_stops_early_and_keeps_the_best_weights():
    net = SasrecNet(DATA.active_item_count, features_of(DATA.items), SasrecSettings(dimensions=8))
    sampler = SequenceSampler(DATA.events, net.window, None, predict_first=False)
    net.mark_trained(sampler.items, sampler.users)
    scores = iter([0.1, 0.3, 0.2, 0.2, 0.2, 0.2, 0.9])
    checked = []

    def validate(average):
        checked.append(average.items.ids.weight.detach().clone())
        return next(scores)

    batches = sampler.batches(np.random.default_rng(0))
    schedule = TrainingSchedule(0.01, Budget(steps=999), check_every=4)
    result = optimise(net, batches, schedule, validate, lambda _: None)
    assert (result.stopped_early, result.best_step, result.steps) == (True, 8, 24)
    assert torch.equal(net.items.ids.weight, checked[1])
    assert not torch.equal(net.items.ids.weight, checked[-1])
