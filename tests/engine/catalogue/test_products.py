"""How `parent_id` groups a catalogue's items, in training and under live edits."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.mask import ItemMask
from nextpick.config.rules import CatalogueRules, SiteRules
from nextpick.stages.inputs import TrainingInput
from tests.support import shop

SHAPES = {"parent_id": ("category", 0)}


def input_of(parents, kind="category", chosen=(), variants=None, edits=None):
    """From {item: parent}. Each of `chosen` is chosen by one more user."""
    rows = [(f"u{n}", item) for n, item in enumerate(chosen or list(parents)[:1])]
    data = shop.dataset_of(rows, item_file=shop.table(parents.items(), parent_id=kind))
    rules = SiteRules(catalogue=CatalogueRules(variants=variants))
    return TrainingInput(data, rules, edits=edits or {})


def catalogue_of(training_input):
    catalogue = Catalogue.from_snapshot(training_input.data.item_snapshot)
    learned = training_input.learned_products
    return catalogue if learned is None else catalogue.with_products(learned)


def edits_of(parents):
    return {
        item: StoredEdit().patch({"parent_id": parent}, SHAPES, create=True)
        for item, parent in parents.items()
    }


def groups_of(catalogue):
    rows = np.arange(len(catalogue), dtype=np.int32)
    return {frozenset(catalogue.ids.ids(catalogue.with_variants(rows[[row]]))) for row in rows}


def representative_of(catalogue, item):
    return catalogue.ids.ids(catalogue.representatives(catalogue.ids.rows([item])))[0]


def linked_groups(parents):
    """The plain reference: the items that links join, directly or through other IDs."""
    groups = []
    for item, parent in parents.items():
        ids = {item, parent or item}
        joined = [group for group in groups if group & ids]
        groups = [group for group in groups if not group & ids] + [ids.union(*joined)]
    return {frozenset(group & parents.keys()) for group in groups}


ids = st.sampled_from("abcdefghijk")
links = st.dictionaries(ids, st.none() | ids, min_size=1)


@given(first=links, changes=st.lists(links, max_size=3), allowed=st.sets(ids))
def test_chains_cycles_and_edits_give_the_linked_groups(first, changes, allowed):
    catalogue = catalogue_of(input_of(first))
    parents = dict(first)
    assert groups_of(catalogue) == linked_groups(parents)
    for change in changes:
        catalogue = catalogue.with_edits(edits_of(change))
        parents |= change
        assert groups_of(catalogue) == linked_groups(parents)

    mask = ItemMask.from_rows(len(catalogue), catalogue.ids.rows(allowed))
    wanted = set()
    for group in linked_groups(parents):
        (representative,) = {representative_of(catalogue, item) for item in group}
        assert representative in group
        if group & allowed:
            wanted.add(representative)
    assert set(catalogue.ids.ids(catalogue.product_mask(mask).rows_if_few())) == wanted


@pytest.mark.parametrize(
    ("parents", "kind", "groups"),
    [
        ({"17": None, "a": 17.0, "b": 17.0, "c": 18.0}, "number", ["17 a b", "c"]),
        ({"a": "NULL", "b": "NULL", "c": " ", "d": " "}, "category", ["a", "b", "c", "d"]),
        ({"a": 0.0, "b": 0.0, "c": 7.0, "d": 7.0}, "number", ["a", "b", "c d"]),
        ({"a": 0.0, "b": 0.0, "c": 1.0, "d": 1.0}, "number", ["a b", "c d"]),
        ({"a": ["p", "q"], "b": ["p"]}, "list", ["a", "b"]),
    ],
)
def test_numbers_are_ids_and_placeholders_are_not(parents, kind, groups):
    catalogue = catalogue_of(input_of(parents, kind))
    assert groups_of(catalogue) == {frozenset(group.split()) for group in groups}


def test_the_learned_row_keeps_representing_a_product_that_others_join():
    parents = {"p1": "p", "p2": "p", "q1": "q"}
    catalogue = catalogue_of(input_of(parents, chosen=["p1", "p1", "p2", "p2", "p2", "q1"]))
    assert representative_of(catalogue, "p1") == "p2"
    catalogue = catalogue.with_edits(edits_of({"p1": "q", "q": None, "q2": "q"}))
    assert {representative_of(catalogue, item) for item in ("p1", "q", "q2")} == {"q1"}


def test_parents_from_the_api_are_learned_although_the_snapshot_lacks_them():
    edits = edits_of({"a": "p", "b": "p"})
    training_input = input_of({"a": None, "b": None}, chosen=["a", "b", "b"], edits=edits)
    assert training_input.training_data.events.items.tolist() == [1, 1, 1]
    assert groups_of(catalogue_of(training_input)) == {frozenset("ab")}


@pytest.mark.parametrize(
    ("sizes", "is_category"),
    [
        ([200] + [2] * 1500, True),
        ([199] + [2] * 1500, False),
        ([13] + [2] * 50, True),
        ([12, 12], False),
        ([60] * 20, True),
    ],
)
def test_large_groups_are_categories_unless_the_config_says_otherwise(sizes, is_category, capsys):
    parents = {f"i{n}-{m}": f"p{n}" for n, size in enumerate(sizes) for m in range(size)}
    assert (catalogue_of(input_of(parents)).products is None) == is_category
    assert ("looks like a category" in capsys.readouterr().err) == is_category
    assert len(groups_of(catalogue_of(input_of(parents, variants=True)))) == len(sizes)
    assert catalogue_of(input_of(parents, variants=False)).products is None


def test_the_guard_also_holds_for_parents_that_come_after_training():
    items = [f"i{n}" for n in range(40)]
    catalogue = catalogue_of(input_of(dict.fromkeys(items)))
    assert catalogue.with_edits(edits_of(dict.fromkeys(items[:3], "shirt"))).products is not None
    assert catalogue.with_edits(edits_of(dict.fromkeys(items[:20], "shoes"))).products is None


def test_a_site_without_parents_has_its_data_and_masks_untouched():
    training_input = TrainingInput(shop.dataset())
    assert training_input.training_data is training_input.data
    catalogue = catalogue_of(training_input)
    mask = ItemMask.all_except(len(catalogue))
    rows = np.arange(3, dtype=np.int32)
    assert catalogue.product_mask(mask) is mask
    assert catalogue.with_variants(rows) is rows
