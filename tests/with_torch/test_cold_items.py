from dataclasses import replace

import numpy as np
import pytest
import torch

from nextpick.data.arrays import load_array
from nextpick.errors import InputError
from nextpick.recall.paths import PATHS
from nextpick_training.models import eges, two_tower
from nextpick_training.nn.embeddings import EntityEmbedding
from tests.support import shop, vector_shop
from tests.support.jobs import features_of, fit_context_for, history_of, query_of

DATA = vector_shop.dataset()


@pytest.fixture(autouse=True)
def seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.mark.parametrize(("name", "module"), [("two_tower", two_tower), ("eges", eges)])
def test_a_cold_item_is_found_by_its_vector_alone(tmp_path, name, module):
    context = fit_context_for(name, DATA, tmp_path, steps=120)
    module.fit(context)
    path = PATHS[name](context.folder, context.tie_breakers)
    path.arrays |= path.catalogue_arrays(context.item_features)
    vectors = path.arrays["vectors"]
    assert path.arrays["searchable"][:-1].all()
    for aisle in range(shop.AISLES):
        scores = vectors[:-1] @ query_of(path, history_of(DATA, f"u{aisle}"))
        best = DATA.items.ids.ids(np.argsort(-scores)[: shop.AISLE_LENGTH + 5])
        assert [item for item in best if item.endswith("new")][:1] == [f"a{aisle}-new"]


def test_a_vector_is_projected_linearly_and_dropped_whole():
    features = features_of(DATA.items)
    rows = torch.arange(shop.ITEMS)
    table = EntityEmbedding(shop.ITEMS, features, 8)
    projected = torch.as_tensor(features.weights[: shop.ITEMS]) @ table.tokens
    pooled = table.pool_attributes(rows, dropout=0.5)
    kept = (pooled != table.tokens[0]).any(dim=1)
    assert 0.35 < kept.float().mean() < 0.65
    torch.testing.assert_close(pooled[kept], projected[kept])
    torch.testing.assert_close(table.eval().pool_attributes(rows, dropout=0.5), projected)


@pytest.mark.parametrize(
    ("start_from", "min_share", "max_share"), [(None, 0, 0.3), ("look", 0.99, 1)]
)
def test_pretrained_vectors_place_the_ids_before_any_training(
    tmp_path, start_from, min_share, max_share
):
    context = fit_context_for(
        "eges",
        DATA,
        tmp_path,
        steps=1,
        path_sections={"eges": {"variant": "bge", "start_from": start_from}},
    )
    eges.fit(context)
    ids = load_array(context.folder, "item_ids")[: shop.ITEMS]
    nearest = (ids @ ids.T - 1e3 * np.eye(shop.ITEMS)).argmax(axis=1)
    aisles = np.array([shop.aisle_of(item) for item in DATA.items.ids][: shop.ITEMS])
    assert min_share <= (aisles[nearest] == aisles).mean() <= max_share


def test_starting_from_no_vector_attribute_is_an_error(tmp_path):
    context = fit_context_for(
        "eges", shop.dataset(), tmp_path, path_sections={"eges": {"start_from": "aisle"}}
    )
    with pytest.raises(InputError, match=r"'aisle' is read as category.*column of vectors"):
        eges.fit(context)


def test_alike_items_train_one_id_vector_and_keep_it_when_catching_up(tmp_path):
    labels = shop.table([row[:2] for row in shop.items()], aisle="category")
    data = shop.dataset_of(shop.events(), item_file=labels)
    context = fit_context_for("eges", data, tmp_path, path_sections={"eges": {"share_ids": True}})
    is_new = data.events.items == 0
    eges.fit(replace(context, events=data.events.filter(~is_new)))
    before = np.array(load_array(context.folder, "item_ids"))
    eges.fit(replace(context, is_new_event=is_new, budget=context.budget.with_step_limit(1)))
    ids = load_array(context.folder, "item_ids")
    np.testing.assert_allclose(ids, before, atol=0.01)
    assert len(torch.load(context.checkpoint)["weights"]["items.ids.weight"]) == shop.AISLES + 2
    assert len(np.unique(ids[: shop.ITEMS], axis=0)) == shop.AISLES
    np.testing.assert_array_equal(*ids[data.items.ids.rows(["a2-0", "a2-17"])])
