"""The exports of trackers and of other recommenders, read with no flags."""

import json

import numpy as np
import pytest

from nextpick.data.dataset import HIDDEN, PUBLISHED
from nextpick.data.events import SECOND
from nextpick_training.ingest.exports.snowplow import COLUMN_NAMES

TIME = "2024-03-01T10:00:00Z"
EPOCH = 1_709_287_200


def json_lines(*objects):
    return "".join(f"{json.dumps(item)}\n" for item in objects)


def values(result, name):
    items = result.dataset.items
    return list(items.values(name, np.arange(len(items))))


def ga4_event(name, visitor, *items, user=None):
    return {
        "event_date": "20240301",
        "event_timestamp": str(EPOCH * SECOND),
        "event_name": name,
        "event_params": [{"key": "value", "value": {"int_value": "-5"}}],
        "user_id": user,
        "user_pseudo_id": visitor,
        "ecommerce": {"transaction_id": "T1" if name == "purchase" else "(not set)"},
        "items": [{"item_id": item, "quantity": "2"} for item in items],
    }


def test_ga4_s_nested_export(read):
    result = read(
        json_lines(
            ga4_event("page_view", "1.1"),
            ga4_event("view_item_list", "1.1", "A", "(not set)"),
            ga4_event("purchase", "1.1", "A", "B", user="m"),
            ga4_event("view_item", "2.2", "C"),
        )
    )
    assert result.pairs == [("m", "A"), ("m", "A"), ("m", "B"), ("session:2.2", "C")]
    assert result.summary["columns"]["value"] == "items.quantity"
    assert result.summary["columns"]["order"] == "ecommerce.transaction_id"
    assert result.summary["first"] == TIME


def test_ga4_s_visitors_are_the_users_of_a_site_without_accounts(read):
    flat = "event_timestamp,event_name,user_id,user_pseudo_id,items_item_id\n"
    assert read(f"{flat}{EPOCH * SECOND},view_item,,1.5,A\n").pairs == [("1.5", "A")]


def test_a_file_without_items_among_others_is_skipped(read):
    quiet_day = json_lines(ga4_event("page_view", "1.1"), ga4_event("scroll", "1.1"))
    result = read(quiet_day, json_lines(ga4_event("view_item", "1.1", "A")))
    assert (result.pairs, result.summary["skipped"]) == ([("1.1", "A")], {"no item": 2})


def segment_call(event, user="u", **properties):
    common = {"messageId": "m", "anonymousId": f"anon-{user}", "userId": user, "timestamp": TIME}
    return {"type": "track", "event": event, "properties": properties, **common}


SEGMENT = json_lines(
    {"type": "identify", "anonymousId": "anon-u", "userId": "u", "timestamp": TIME},
    segment_call("Product Viewed", product_id="1", sku="S1"),
    segment_call(
        "Order Completed",
        order_id="o",
        value=99,
        products=[
            {"product_id": "1", "sku": "S1", "quantity": 3},
            {"product_id": "2", "sku": "S2"},
        ],
    ),
    segment_call("Product Added", user=None, product_id="2", sku="S2", quantity=1),
)


def test_segment_s_single_products_and_lists(read):
    result = read(SEGMENT)
    assert result.pairs == [("u", "1"), ("u", "1"), ("u", "2"), ("session:anon-None", "2")]
    assert result.summary["types"] == {
        "Order Completed": 2,
        "Product Viewed": 1,
        "Product Added": 1,
    }
    assert np.nanmax(result.dataset.events.extra_column("values")) == 3


def test_segment_s_skus_are_used_if_the_products_have_only_those(read, write):
    products = write("Handle,Title,Variant SKU\na,A,S1\nb,B,S2\n")
    assert {item for _, item in read(SEGMENT, items=products).pairs} == {"S1", "S2"}


def test_segment_s_warehouse_table_of_orders(read):
    result = read(
        "id,received_at,timestamp,anonymous_id,user_id,event,order_id,products\n"
        f'1,2024-03-02,{TIME},a,u,order_completed,o,"[{{""product_id"":""A""}},{{""product_id"":""B""}}]"\n'
    )
    assert (result.pairs, result.times) == ([("u", "A"), ("u", "B")], [TIME, TIME])


def snowplow_event(**cells):
    times = {"collector_tstamp": "2024-03-01 10:00:09.000", "derived_tstamp": TIME}
    return {"app_id": "shop", "domain_userid": "d1", **times, **cells}


def described(name, data):
    return {"schema": f"iglu:com.snowplowanalytics.{name}/jsonschema/1-0-0", "data": data}


def test_snowplow_s_enriched_events_without_a_header(read):
    action = described("snowplow.ecommerce/snowplow_ecommerce_action", {"type": "transaction"})
    entities = [
        described("snowplow/web_page", {"id": "page"}),
        described("snowplow.ecommerce/product", {"id": "A", "quantity": 2}),
        described("snowplow.ecommerce/product", {"id": "B", "quantity": 1}),
        described("snowplow.ecommerce/transaction", {"transaction_id": "T"}),
    ]
    cart = described("snowplow/add_to_cart", {"sku": "C", "quantity": 1})
    events = [
        snowplow_event(event="page_view", event_name="page_view", page_title='"Sale" now'),
        snowplow_event(
            event="unstruct",
            event_name="snowplow_ecommerce_action",
            unstruct_event=json.dumps(described("snowplow/unstruct_event", action)),
            contexts=json.dumps(described("snowplow/contexts", entities)),
        ),
        snowplow_event(
            event="unstruct",
            event_name="add_to_cart",
            unstruct_event=json.dumps(described("snowplow/unstruct_event", cart)),
        ),
        snowplow_event(event="transaction_item", ti_sku="D", ti_quantity="4", ti_orderid="U"),
    ]
    lines = ["\t".join(event.get(name, "") for name in COLUMN_NAMES) for event in events]
    result = read("\n".join(lines))
    assert result.pairs == [("d1", item) for item in "ABCD"]
    assert result.summary["types"] == {"transaction": 2, "add_to_cart": 1, "transaction_item": 1}
    assert result.dataset.events.extra_column("values").tolist() == [2, 1, 1, 4]
    assert (result.summary["last"], result.summary["skipped"]) == (TIME, {"no item": 1})


def test_snowplow_s_warehouse_columns(read):
    ecommerce = "com_snowplowanalytics_snowplow_ecommerce"
    cells = {
        f"contexts_{ecommerce}_product_1_0_0": [{"id": "A"}, {"id": "B"}],
        f"unstruct_event_{ecommerce}_snowplow_ecommerce_action_1_0_2": {"type": "list_view"},
    }
    result = read(json_lines(snowplow_event(event="unstruct", user_id="u", **cells)))
    assert (result.pairs, result.summary["types"]) == ([("u", "A"), ("u", "B")], {"list_view": 2})


def test_snowplow_s_structured_events_need_only_the_item_named(read):
    event = snowplow_event(event="struct", se_action="play", se_label="A")
    result = read(json_lines(event), item_col="se_label")
    assert (result.pairs, result.summary["types"]) == ([("d1", "A")], {"play": 1})


def test_amazon_personalize(read, write):
    result = read(
        f"USER_ID,ITEM_ID,TIMESTAMP,EVENT_TYPE,EVENT_VALUE,IMPRESSION\nu,A,{EPOCH},Watch,0.5,A|B\n",
        items=write(f"ITEM_ID,GENRES,CREATION_TIMESTAMP\nA,Drama|War,{EPOCH}\n"),
    )
    assert (result.pairs, result.times) == ([("u", "A")], [TIME])
    assert values(result, PUBLISHED) == [EPOCH * SECOND]


GORSE_CSV = (
    "feedback_type,user_id,item_id,time_stamp\nstar,u,A,2024-03-01 18:00:00 +0800 CST\n",
    "item_id,is_hidden,categories,time_stamp,labels,description\n"
    'A,false,x|y,2024-03-01 10:00:00 +0000 UTC,"[""go"",""db""]",One\n'
    "B,true,,0001-01-01 00:00:00 +0000 UTC,null,Two\n",
)
GORSE_JSON = (
    json_lines({"FeedbackType": "star", "UserId": "u", "ItemId": "A", "Timestamp": TIME}),
    json_lines(
        {"ItemId": "A", "IsHidden": False, "Timestamp": TIME, "Labels": ["go", "db"]},
        {"ItemId": "B", "IsHidden": True, "Timestamp": "0001-01-01T00:00:00Z", "Labels": None},
    ),
)


@pytest.mark.parametrize(("feedback", "items"), [GORSE_CSV, GORSE_JSON], ids=["csv", "json"])
def test_gorse(read, write, feedback, items):
    result = read(feedback, items=write(items))
    assert (result.times, result.summary["types"]) == ([TIME], {"star": 1})
    assert values(result, HIDDEN) == [False, True]
    assert values(result, PUBLISHED) == [EPOCH * SECOND, None]
    labels, no_labels = values(result, "labels" if "labels" in items else "Labels")
    assert (list(labels), no_labels) == (["go", "db"], None)


def test_gorse_feedback_that_was_given_no_times(read):
    result = read(
        "feedback_type,user_id,item_id,time_stamp\nlike,u,A,0001-01-01 00:00:00 +0000 UTC\n"
    )
    assert (result.pairs, result.summary["first"]) == ([("u", "A")], None)
