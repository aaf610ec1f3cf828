"""An edit of a stock or status attribute has the effect that its value has in the items file."""

import pytest

from nextpick.runtime.items import edit_items, read_item
from nextpick.schemas.records import ItemEdit
from nextpick.schemas.requests import ExplainQuery
from nextpick.util.batching import run_one

ITEMS = """\
item,price,stock,status,hidden
a,1,5,active,
b,2,0,active,
c,3,7,active,true
d,4,9,active,
"""
SHOPIFY = """\
Handle,Title,Variant SKU,Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy
a,A,a,shopify,5,deny
b,B,b,shopify,5,continue
c,C,c,,5,deny
"""


@pytest.fixture
def start(tmp_path, quick_train, open_site):
    """Train on an items file, and return a new worker."""

    def start(text, **settings):
        (tmp_path / "items.csv").write_text(text)
        quick_train(home=tmp_path, items=tmp_path / "items.csv", **settings)
        return open_site(registry=None)

    return start


def shown(site):
    return "".join(sorted(site.ids()))


def patch(site, items, **attributes):
    site.patch(*({"id": item, "attributes": attributes} for item in items))
    return shown(site)


def put(site, item, **fields):
    edit_items(site.runtime, [ItemEdit(id=item, **fields)], replace=True)
    return shown(site)


def test_selling_out_hides_an_item_and_a_restock_shows_it(start):
    site = start(ITEMS)
    assert patch(site, "ac", stock=0) == "d"
    assert read_item(site.runtime, "a").hidden
    explanation = run_one(site.runtime.recommender.explain(ExplainQuery(item="a")))
    assert "because 'stock'" in explanation.reason
    assert patch(site, "a", price=8) == "d"
    assert patch(site, "abc", stock=2) == "abd"
    assert patch(site, "ab", stock=-1, status="draft") == "d"
    assert patch(site, "a", stock=2) == "d"
    assert patch(site, "a", status="active") == "ad"


def test_a_put_and_a_new_item_follow_their_stock(start):
    site = start(ITEMS)
    assert put(site, "a", attributes={"stock": 0}) == "d"
    assert put(site, "b", attributes={"stock": 0}, hidden=False) == "d"
    assert put(site, "e", attributes={"stock": 0}) == "d"
    assert patch(site, "abe", stock=1) == "abde"
    assert patch(site, "abe", stock=0) == "d"
    assert put(site, "b", attributes={"price": 1}) == "bd"


def test_hiding_outlasts_a_restock_and_unhiding_lasts_until_the_next_sell_out(start, open_site):
    site = start(ITEMS)
    patch(site, "a", stock=0)
    site.patch(*({"id": item, "hidden": item == "d"} for item in "abcd"))
    assert patch(site, "d", stock=3) == "abc"
    assert shown(open_site(registry=None)) == "abc"
    assert patch(site, "abc", stock=0) == ""
    assert patch(site, "abcd", stock=1) == "abc"


def test_the_edit_lasts_until_a_file_changes_the_stock(start):
    site = start(ITEMS)
    patch(site, "a", stock=0)
    assert put(site, "b", attributes={"stock": 4}) == "bd"
    assert shown(start(ITEMS)) == "bd"
    assert shown(start(ITEMS.replace("a,1,5", "a,1,6").replace("b,2,0", "b,2,-1"))) == "ad"


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("item,stock\na,5\nb,0\n", {"catalogue": {"infer_hidden": False}}),
        ("item,stock\na,0\nb,0\n", {}),
        ("item,stock,backorders\na,5,yes\nb,0,yes\n", {}),
    ],
)
def test_a_count_that_hides_nothing_in_the_file_hides_nothing_in_an_edit(start, text, settings):
    assert patch(start(text, **settings), "ac", stock=0) == "abc"


@pytest.mark.parametrize(
    ("text", "name", "sold_out", "in_stock"),
    [
        (SHOPIFY, "Variant Inventory Qty", 0, 3),
        ("ID,Name,In stock?\na,A,1\nb,B,backorder\nc,C,1\n", "In stock?", "0", "1"),
        ("g:id\tg:link\tg:availability\na\tx\tin_stock\nb\ty\tpreorder\nc\tz\tin_stock\n",
         "g:availability", "out_of_stock", "in_stock"),
    ],
    ids=["Shopify", "WooCommerce", "Google Merchant"],
)  # fmt: skip
def test_the_stock_of_a_known_export_is_followed(start, text, name, sold_out, in_stock):
    site = start(text)
    assert patch(site, "a", **{name: sold_out}) == "bc"
    assert patch(site, "a", **{name: in_stock}) == "abc"


def test_a_shopify_variant_that_sells_without_stock_stays(start):
    assert patch(start(SHOPIFY), "abc", **{"Variant Inventory Qty": 0}) == "bc"
