"""An edit that shows a hidden item overrides only the reasons that the items file had by then."""

import pytest

from nextpick.catalogue.catalogue import Catalogue
from nextpick.catalogue.edits import StoredEdit
from nextpick.catalogue.merge import merge_items
from nextpick.data.attributes import AttributeTable, make_column
from nextpick.data.dataset import HIDDEN, HIDDEN_BY, SALE_ATTRIBUTES, ItemSnapshot
from nextpick.data.ids import IdMap

UNHIDING = StoredEdit().patch({HIDDEN: False}, {}, create=False)
RESTOCKING_PUT = StoredEdit().put({"stock": 4}, {"stock": ("number", 0)})


def file_that_hides(causes, stock=0.0, status="active"):
    """Return an items file as it is read. Without causes, its own `hidden` hides the item."""
    columns = {
        "stock": make_column("number", [stock]),
        "status": make_column("category", [status]),
        HIDDEN: make_column("boolean", [True]),
        HIDDEN_BY: make_column("list", [causes]),
        SALE_ATTRIBUTES: make_column("list", [["status", "stock"]]),
    }
    return AttributeTable(IdMap.from_ids(["a"]), columns)


SOLD_OUT = file_that_hides(["stock"])
SOLD_OUT_DRAFT = file_that_hides(["status", "stock"], status="draft")
DRAFT = file_that_hides(["status"], stock=4.0, status="draft")
WITHDRAWN = file_that_hides([], stock=4.0)


def is_hidden(first_file, edit, later_file):
    edits = {"a": edit}
    snapshot = merge_items(ItemSnapshot.empty(), [], first_file, {})
    snapshot = merge_items(snapshot, [], later_file, edits)
    return Catalogue.from_snapshot(snapshot).with_edits(edits).item_document("a")[HIDDEN]


@pytest.mark.parametrize("edit", [UNHIDING, RESTOCKING_PUT], ids=["unhiding", "PUT"])
class TestAnEditThatShowsAnItem:
    @pytest.mark.parametrize("later_file", [WITHDRAWN, DRAFT, SOLD_OUT_DRAFT])
    def test_ends_when_a_file_has_a_new_reason(self, edit, later_file):
        assert is_hidden(SOLD_OUT, edit, later_file)

    @pytest.mark.parametrize(
        ("first_file", "later_file"),
        [(SOLD_OUT, SOLD_OUT), (WITHDRAWN, WITHDRAWN), (SOLD_OUT_DRAFT, SOLD_OUT)],
    )
    def test_lasts_while_files_have_no_new_reason(self, edit, first_file, later_file):
        assert not is_hidden(first_file, edit, later_file)


def test_an_unhidden_item_is_hidden_when_it_sells_out():
    assert is_hidden(WITHDRAWN, UNHIDING, SOLD_OUT)
