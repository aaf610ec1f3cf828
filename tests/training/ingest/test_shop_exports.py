"""Shopify's, WooCommerce's and Google Merchant's exports, read with no flags."""

import numpy as np
import pytest

from nextpick.config.rules import CatalogueRules, SiteRules
from nextpick.config.settings import Settings
from nextpick.data.dataset import HIDDEN, HIDDEN_BY
from nextpick_training.ingest.dataset import read_attribute_table, read_dataset
from nextpick_training.ingest.sources import choose_input_sources, choose_source

OLD_SHOPIFY_HEADER = (
    "Handle,Title,Vendor,Tags,Published,Option1 Value,Option2 Value,Variant SKU,"
    "Variant Inventory Tracker,Variant Inventory Qty,Variant Inventory Policy,Variant Price,"
    "Image Src,Status"
)
NEW_SHOPIFY_HEADER = (
    "URL handle,Title,Vendor,Tags,Published on online store,Option1 value,Option2 value,SKU,"
    "Inventory tracker,Inventory quantity,Continue selling when out of stock,Price,"
    "Product image URL,Status"
)
SHOPIFY_ROWS = """
scarf,Wool scarf,Fjell,"Winter, Gift",TRUE,Red,Long,SC-1,shopify,4,deny,30.00,s1.jpg,active
scarf,,,,,Blue,Long,SC-2,shopify,0,deny,32.00,s2.jpg,
scarf,,,,,Green,Short,,shopify,-2,CONTINUE,28.00,,
scarf,,,,,,,,,,,,s3.jpg,
soap,Soap,Nord,Gift,TRUE,Default Title,,,,0,deny,4.00,,active
kettle,Kettle,Nord,,TRUE,Default Title,,'0042,shopify,9,deny,55.00,,active
kettle-copy,Kettle (copy),Nord,,TRUE,Default Title,,'0042,shopify,9,deny,1.00,,draft
sock,Sock,Fjell,,TRUE,S,,SO,shopify,0,deny,5.00,,active
sock,,,,,M,,SO,shopify,3,deny,6.00,,
hat,Hat,Fjell,,TRUE,S,,H-1,,,,12.00,,draft
hat,,,,,M,,H-2,,,,12.00,,
vase,Vase,Nord,,FALSE,Default Title,,V-1,,,,19.00,,active
"""
SHOPIFY_PRODUCTS = OLD_SHOPIFY_HEADER + SHOPIFY_ROWS
SHOPIFY_ORDERS = """\
Name,Email,Financial Status,Created at,Lineitem quantity,Lineitem name,Lineitem sku,\
Shipping Country,Cancelled at,Id
#1,ann@example.com,paid,2024-03-01 10:00:00 -0500,1,Wool scarf - Red / Long,SC-1,NO,,901
#1,,,,2,Soap,,,,
#2,bo@example.com,refunded,2024-03-02 10:00:00 -0500,1,Hat - S,H-1,NO,,902
#2,bo@example.com,,2024-03-02 10:00:00 -0500,1,Hat - M,H-2,,,
#3,bo@example.com,paid,2024-03-03 10:00:00 -0500,1,Vase,V-1,NO,2024-03-03 11:00:00 -0500,903
#3,bo@example.com,,2024-03-03 10:00:00 -0500,1,Soap,,,,
#4,bo@example.com,partially_refunded,2024-03-04 10:00:00 -0500,1,Kettle,OLD-SKU,NO,,904
#4,bo@example.com,,2024-03-04 10:00:00 -0500,1,Wool scarf - Blue / Long,,,,
#5,,paid,2024-03-05 10:00:00 -0500,1,Wool scarf - Green / Short,,SE,,905
#6,,pending,2024-03-06 10:00:00 -0500,1,Kettle,0042,SE,,906
"""

WOO_PRODUCTS = """\
ID,Type,SKU,Name,Published,Visibility in catalog,In stock?,Stock,Regular price,Categories,Parent
21,variation,TEE-S,Tee - S,1,visible,1,5,15,,TEE
20,variable,TEE,Tee,1,visible,1,,,Clothes,
22,variation,,Tee - M,1,visible,backorder,'-3,16,,TEE
23,variation,TEE-L,Tee - L,1,visible,0,0,17,,TEE
30,simple,,Jam,1,catalog,1,,3,Food,
31,simple,20,Tea,1,visible,1,,4,Food,
40,variable,,Cap,1,hidden,1,,,Clothes,
41,variation,CAP-1,Cap - Red,1,visible,1,,9,,id:40
50,variable,BAG,Bag,0,visible,1,,,Clothes,
51,variation,BAG-1,Bag - Big,1,visible,1,,9,,BAG
60,simple,PEN,Pen,'-1,visible,1,,2,Office,
"""
WOO_ORDERS = {
    "analytics tables": """\
order_item_id,order_id,product_id,variation_id,customer_id,date_created,product_qty,status
1,7,20,21,5,2024-03-01 10:00:00,2,wc-completed
2,7,30,0,5,2024-03-01 10:00:00,1,wc-completed
3,8,20,22,0,2024-03-02 10:00:00,1,wc-processing
4,9,31,0,0,2024-03-03 10:00:00,1,wc-completed
5,10,60,0,5,2024-03-04 10:00:00,1,wc-cancelled
""",
    "a row for each line": """\
order_id,order_date,status,customer_id,billing_email,item_id,item_product_id,item_name,item_sku,\
item_quantity
7,2024-03-01 10:00:00,completed,5,a@example.com,1,20,Tee - S,TEE-S,2
7,2024-03-01 10:00:00,completed,5,a@example.com,2,30,Jam,,1
8,2024-03-02 10:00:00,processing,0,b@example.com,3,22,Tee - M,,1
9,2024-03-03 10:00:00,completed,0,c@example.com,4,31,Tea,20,1
10,2024-03-04 10:00:00,failed,5,a@example.com,5,60,Pen,PEN,1
""",
    "a column for each line": """\
order_id,order_date,status,customer_id,billing_email,line_item_1,line_item_2
7,2024-03-01 10:00:00,completed,5,a@example.com,\
name:Tee - S|product_id:20|sku:TEE-S|quantity:2|_variation_id:21,\
name:Jam|product_id:30|sku:|quantity:1
8,2024-03-02 10:00:00,processing,0,b@example.com,\
name:Tee - M|product_id:20|sku:TEE|quantity:1|_variation_id:22,
9,2024-03-03 10:00:00,completed,0,c@example.com,name:Tea|product_id:31|sku:20|quantity:1,
10,2024-03-04 10:00:00,refunded,5,a@example.com,name:Pen|product_id:60|sku:PEN|quantity:1,
""",
    "one column of lines": """\
order_id,order_date,status,customer_id,billing_email,line_items
7,2024-03-01 10:00:00,completed,5,a@example.com,\
id:1|name:Tee &amp; co|product_id:20|sku:TEE-S|quantity:2;id:2|name:Jam|product_id:30|quantity:1
8,2024-03-02 10:00:00,processing,0,b@example.com,id:3|name:Tee - M|product_id:22|quantity:1
9,2024-03-03 10:00:00,completed,0,c@example.com,id:4|name:Tea|product_id:31|sku:20|quantity:1
10,2024-03-04 10:00:00,refunded,5,a@example.com,id:5|name:Pen|product_id:60|quantity:1
""",
    "the orders report": """\
Date,Order #,Status,Customer,Product(s),Items sold
2024-03-01 10:00:00,7,completed,5,"2\xd7 Tee - S, 1\xd7 Jam",3
2024-03-02 10:00:00,8,processing,,1\xd7 Tee - M,1
2024-03-03 10:00:00,9,completed,Guest,1\xd7 Tea,1
2024-03-04 10:00:00,10,refunded,5,1\xd7 Pen,1
""",
}


def column(table, name):
    rows = np.arange(len(table))
    return dict(zip(table.ids.ids(rows), table.values(name, rows), strict=True))


def shown(table):
    return {id_ for id_, hidden in column(table, HIDDEN).items() if not hidden}


@pytest.fixture
def read_items(write):
    def read_items(text, columns=None, **settings):
        settings = Settings(**settings)
        source = choose_source(write(text), settings)
        return read_attribute_table(source, "item", settings, columns or {})

    return read_items


@pytest.mark.parametrize("header", [OLD_SHOPIFY_HEADER, NEW_SHOPIFY_HEADER])
def test_shopify_variants_have_their_product_s_cells_and_only_some_are_shown(read_items, header):
    items = read_items(header + SHOPIFY_ROWS)
    green = "Wool scarf - Green / Short"
    assert column(items, "parent_id") == {
        **dict.fromkeys(["SC-1", "SC-2", green], "scarf"),
        **dict.fromkeys(["H-1", "H-2"], "hat"),
        **{"Soap": "soap", "0042": "kettle", "SO": "sock", "V-1": "vase"},
    }
    assert shown(items) == {"SC-1", green, "Soap", "0042", "SO"}
    price, picture = header.split(",")[-3:-1]
    cells = [column(items, name)["SC-2"] for name in ("Title", "Vendor", price, picture)]
    assert cells == ["Wool scarf", "Fjell", 32, "s1.jpg"]
    assert list(column(items, "Tags")[green]) == ["Winter", "Gift"]
    assert column(items, "Title")["0042"] == "Kettle"


def test_only_an_item_that_is_merely_sold_out_comes_back_with_a_restock(read_items):
    items = read_items(SHOPIFY_PRODUCTS + "old,Old,,,TRUE,,,O,shopify,0,deny,1,,archived\n")
    causes = {id_: list(names) for id_, names in column(items, HIDDEN_BY).items() if names}
    assert causes == {"SC-2": ["Variant Inventory Qty"]}


def test_a_shopify_export_without_quantities_has_nothing_sold_out(read_items):
    text = "Handle,Title,Variant SKU,Variant Inventory Tracker\ncup,Cup,C,shopify\n"
    assert shown(read_items(text)) == {"C"}


def test_hiding_can_be_turned_off_and_a_hidden_column_still_counts(read_items):
    text = "Handle,Title,Variant SKU,Status,hidden\na,A,A,draft,\nb,B,B,active,yes\nc,C,C,active,\n"
    assert shown(read_items(text)) == {"C"}
    assert shown(read_items(text, catalogue={"infer_hidden": False})) == {"A", "C"}


def test_shopify_orders_join_their_products_by_sku_or_name(read, write):
    result = read(SHOPIFY_ORDERS, items=write(SHOPIFY_PRODUCTS))
    assert sorted(result.pairs) == [
        ("ann@example.com", "SC-1"),
        ("ann@example.com", "Soap"),
        ("bo@example.com", "0042"),
        ("bo@example.com", "SC-2"),
        ("session:#5", "Wool scarf - Green / Short"),
        ("session:#6", "0042"),
    ]
    assert result.summary["skipped"] == {"cancelled order": 4}
    columns = result.summary["columns"]
    assert [columns[role] for role in ("user", "item", "value", "time")] == [
        *("Email", "Lineitem sku", "Lineitem quantity", "Created at")
    ]
    assert result.summary["first"] == "2024-03-01T15:00:00Z"
    assert "The events are read as Shopify orders." in result.summary["notes"]


def test_shopify_orders_without_products_name_a_line_without_a_sku_as_the_products_do(read):
    assert ("ann@example.com", "Soap") in read(SHOPIFY_ORDERS).pairs


def test_walk_in_customers_at_one_till_are_not_one_guest(read):
    orders = "Name,Email,Lineitem sku,Device ID\n#1,,A,7\n#2,,B,7\n"
    assert read(orders).pairs == [("session:#1", "A"), ("session:#2", "B")]


def test_a_flag_outranks_the_export_and_sees_an_order_s_shared_cells(read):
    result = read(SHOPIFY_ORDERS, user_col="Id", item_col="Lineitem name")
    assert result.pairs[:2] == [("901", "Wool scarf - Red / Long"), ("901", "Soap")]


def test_a_shop_s_export_is_its_whole_catalogue_unless_the_config_disagrees(write):
    def rules(products, **settings):
        settings = Settings(items=write(products), **settings)
        sources = choose_input_sources([write(SHOPIFY_ORDERS)], settings)
        return read_dataset(sources, settings)[1].rules(settings)

    trained = rules(SHOPIFY_PRODUCTS)
    assert (trained.catalogue.only_listed, trained.catalogue.variants) == (True, True)
    stored = SiteRules.model_validate_json(trained.model_dump_json())
    assert Settings(catalogue={"ignore": ["SO"]}).rules(stored).catalogue.only_listed
    assert not rules(SHOPIFY_PRODUCTS, catalogue={"only_listed": False}).catalogue.only_listed
    assert rules("sku,title\nSC-1,Scarf\n").catalogue == CatalogueRules()


def test_woocommerce_variations_follow_their_parent(read_items):
    items = read_items(WOO_PRODUCTS)
    parents = {id_: parent for id_, parent in column(items, "parent_id").items() if parent}
    assert parents == {"21": 20, "22": 20, "23": 20, "41": 40, "51": 50}
    assert shown(items) == {"21", "22", "30", "31"}
    assert column(items, "Categories")["22"] == column(items, "Categories")["20"]
    assert column(items, "Stock")["22"] == -3


@pytest.mark.parametrize("orders", WOO_ORDERS.values(), ids=WOO_ORDERS)
def test_woocommerce_orders_join_their_products(read, write, orders):
    result = read(orders, items=write(WOO_PRODUCTS))
    assert result.pairs == [("5", "21"), ("5", "30"), ("session:8", "22"), ("session:9", "31")]
    assert result.dataset.events.extra_column("values").tolist() == [2, 1, 1, 1]
    assert result.summary["skipped"] == {"cancelled order": 1}
    assert result.summary["last"] == "2024-03-03T10:00:00Z"


def test_woocommerce_orders_with_only_skus_make_those_the_ids(read, write, read_items):
    orders = """\
Order Number,Order Status,Order Date,Email (Billing),Item #,SKU,Item Name,Quantity (- Refund)
7,Completed,2024-03-01 10:00,a@example.com,1,TEE-S,Tee - S,2
,,,,2,,Jam,1
,,,,3,PEN,Pen,0
8,Processing,2024-03-02 10:00,b@example.com,1,20,Tea,1
"""
    result = read(orders, items=write(WOO_PRODUCTS))
    assert [item for _, item in result.pairs] == ["TEE-S", "id:30", "20"]
    assert [user[0] for user, _ in result.pairs] == ["a", "a", "b"]
    later = read_items(WOO_PRODUCTS, result.summary["columns"])
    assert shown(later) == {"TEE-S", "id:22", "id:30", "20"}
    assert column(later, "parent_id")["id:22"] == "TEE"


def test_a_site_s_own_events_keep_their_ids_beside_a_shop_s_products(read, write):
    result = read("user,sku\nu,TEE-S\n", items=write(WOO_PRODUCTS))
    assert column(result.dataset.items, "Name")["TEE-S"] == "Tee - S"


FEED = [
    ("a-s", "a", "in_stock"),
    ("a-m", "a", "out of stock"),
    ("b", "", "backorder"),
    ("c", "", "preorder"),
    ("d", "", "out_of_stock"),
]
FEED_TSV = "id\ttitle\tprice\titem group id\tavailability\n" + "".join(
    f"{id_}\tThing\t9.50 EUR\t{group}\t{stock}\n" for id_, group, stock in FEED
)
FEED_XML = (
    '<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>'
    + "".join(
        f"<item><g:id>{id_}</g:id><title>Thing</title><g:price>9.50 EUR</g:price>"
        f"<g:item_group_id>{group}</g:item_group_id><g:availability>{stock}</g:availability></item>"
        for id_, group, stock in FEED
    )
    + "</channel></rss>"
)


@pytest.mark.parametrize("feed", [FEED_TSV, FEED_XML], ids=["tsv", "xml"])
def test_a_merchant_feed(read_items, feed):
    items = read_items(feed)
    assert column(items, "parent_id") == {id_: group or None for id_, group, _ in FEED}
    assert shown(items) == {"a-s", "b", "c"}
    assert column(items, "price")["b"] == 9.5


def test_ordinary_files_are_taken_for_no_export(read, write):
    events = "order_id,user_id,item_id,name,timestamp,event\n1,u,a,A,1700000000,view\n"
    result = read(events, items=write("id,name,sku,in_stock,link\na,A,S,true,x\n"))
    assert not [note for note in result.summary["notes"] if "are read as" in note]
