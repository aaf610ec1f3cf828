import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextpick.catalogue import eligibility as eligibility_module
from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.eligibility import Eligibility
from nextpick.config.rules import CatalogueRules
from tests.support import shop

START = Catalogue.from_snapshot(shop.dataset().item_snapshot)
FILTERS = [{"aisle": "aisle0"}, {"aisle": {"$ne": "aisle1"}}, {"title": {"$exists": False}}]
VALUES = {
    "aisle": st.sampled_from([None, "aisle0", "aisle1"]),
    "hidden": st.booleans(),
    "available_from": st.integers(0, 9),
    "available_until": st.integers(0, 9),
}
CHANGES = st.tuples(
    st.sampled_from(["a0-0", "a0-1", "a1-0", "a1-new", *"0123456789"]),
    st.sampled_from(["delete", "event"]) | st.fixed_dictionaries({}, optional=VALUES),
    st.none() | st.integers(0, 9),
)


def allowed(mask, catalogue):
    rows = mask.first_allowed(np.arange(len(catalogue), dtype=np.int32), len(catalogue)).tolist()
    assert mask.allowed_share == len(rows) / len(catalogue)
    assert mask.rows_if_few() is None or sorted(mask.rows_if_few()) == rows
    return rows


def allowed_by_each_mask(eligibility, now):
    masks = [eligibility.eligible(now), *map(eligibility.filter_mask, FILTERS)]
    return [allowed(mask, eligibility.catalogue) for mask in masks]


@given(st.lists(CHANGES, max_size=12), st.booleans())
def test_bitmaps_patched_after_edits_equal_those_made_anew(changes, only_listed):
    rules = CatalogueRules(ignore=("a0-1", "3"), only_listed=only_listed)
    eligibility = Eligibility(START, rules)
    edits = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(eligibility_module, "ITEMS_PER_PATCH", 1)
        for item, change, now in [("a0-0", "event", 5), *changes]:
            if change == "event":
                user_count = 3 if now is None else now % 4
                catalogue, rows = eligibility.catalogue.with_user_counts({item: user_count})
            else:
                old = edits.get(item, StoredEdit())
                if change == "delete":
                    edits[item] = old.delete()
                else:
                    is_new = not eligibility.catalogue.has_item(item)
                    edits[item] = old.patch(change, START.shapes, create=is_new)
                catalogue = eligibility.catalogue.with_edits({item: edits[item]})
                rows = catalogue.ids.rows([item])
            eligibility = eligibility.with_catalogue(catalogue, rows)
            if now is not None:
                rebuilt = Eligibility(catalogue, rules)
                assert allowed_by_each_mask(eligibility, now) == allowed_by_each_mask(rebuilt, now)
