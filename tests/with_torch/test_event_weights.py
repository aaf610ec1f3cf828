"""Half of the users go on to view one item and half to buy another. Weights break the tie."""

from dataclasses import replace
from importlib import import_module

import numpy as np
import pytest
import torch

from nextpick.recall.paths import PATHS
from nextpick.recall.vectors import VectorPath
from tests.support import shop
from tests.support.jobs import counted_scores, fit_context_for, history_of, query_of, recalled

ROWS = [
    *((f"u{n}", item) for n in range(120) for item in ("start", "xy"[n % 2])),
    *((f"v{n}", f"other{(n + step) % 30}") for n in range(60) for step in range(2)),
    ("requester", "start"),
]


def weighted(heavy):
    weights = np.array([8 if item == heavy else 1 for _, item in ROWS], np.float32)
    return shop.dataset_of(ROWS, extras={"weights": weights})


@pytest.mark.parametrize(("heavy", "light"), ["xy", "yx"])
@pytest.mark.parametrize("name", ["popular", "transitions", "two_tower", "sasrec", "mf"])
def test_the_heavier_event_s_item_comes_first(tmp_path, name, heavy, light):
    data = weighted(heavy)
    if issubclass(PATHS[name], VectorPath):
        torch.manual_seed(0)
        context = fit_context_for(name, data, tmp_path, steps=150)
        import_module(f"nextpick_training.models.{name}").fit(context)
        path = PATHS[name](context.folder, context.tie_breakers)
        path.arrays |= path.catalogue_arrays(context.item_features)
        item_scores = path.arrays["vectors"][:-1] @ query_of(path, history_of(data, "requester"))
        scores = dict(zip(data.items.ids, item_scores, strict=True))
    else:
        scores = counted_scores(name, data, tmp_path, user="requester")
    assert scores[heavy] > scores[light] + 0.5


def test_ibcf_is_the_cosine_of_the_weighted_columns(tmp_path):
    rows = [("u", "a"), ("u", "a"), ("u", "b"), ("v", "a")]
    data = shop.dataset_of(rows, extras={"weights": np.array([3, 1, 1, 4], np.float32)})
    assert counted_scores("ibcf", data, tmp_path, recent=["b"]) == {"a": pytest.approx(0.6)}


def test_a_heavier_event_in_a_history_counts_for_more(tmp_path):
    data = shop.dataset_of([("u", "a"), ("u", "x"), ("v", "b"), ("v", "y")])
    context = fit_context_for("ibcf", data, tmp_path)
    import_module("nextpick_training.models.ibcf").fit(context)
    history = replace(history_of(data, None, ["a", "b"]), weights=np.array([5, 1], np.float32))
    found = recalled(PATHS["ibcf"](context.folder, context.tie_breakers), history, 2)
    assert (data.items.ids.ids(found.rows), found.scores.tolist()) == (["x", "y"], [5, 1])
