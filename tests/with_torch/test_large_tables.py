"""What a large catalogue switches on, tried on a small one."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch

from nextpick.recall.paths import PATHS
from nextpick_training.common.splits import leave_one_out_split
from nextpick_training.nn import embeddings
from nextpick_training.trainer import validation
from tests.support import shop
from tests.support.jobs import fit_context_for, history_of, query_of

DATA = shop.dataset()


@pytest.mark.parametrize("name", ["mf", "eges", "two_tower", "sasrec"])
def test_with_sparse_updates_and_sampled_negatives_each_network_learns(tmp_path, monkeypatch, name):
    monkeypatch.setattr(embeddings, "MAX_DENSE_ROWS", 10)
    monkeypatch.setattr(validation, "MAX_NEGATIVES", 40)
    torch.manual_seed(0)
    split = leave_one_out_split(DATA.events)
    cases = {"hide": split.sample_cases(DATA.events, "hide", seed=0)[:40]}
    context = fit_context_for(name, DATA, tmp_path, steps=80)
    context = replace(context, events=DATA.events.filter(split.is_training), validation=cases)
    metadata = import_module(f"nextpick_training.models.{name}").fit(context)
    assert metadata["curve"][-1][2] > 0.3

    path = PATHS[name](context.folder, context.tie_breakers)
    path.arrays |= path.catalogue_arrays(context.item_features)
    assert not path.arrays["item_ids"][-2].any()
    vectors = path.arrays["vectors"][: DATA.active_item_count]
    best = [(vectors @ query_of(path, history_of(DATA, f"u{n}"))).argmax() for n in range(60)]
    aisles = list(map(shop.aisle_of, DATA.items.ids.ids(np.array(best))))
    assert np.mean(aisles == np.arange(60) % shop.AISLES) > 0.8
