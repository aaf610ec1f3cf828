import csv
import io
import json
import random

import pytest

from nextpick_training.ingest.raw_table import MAX_COLUMNS


def lines(*rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def test_objects_become_dotted_columns(read):
    content = lines(
        {"user": "ann", "properties": {"product_id": "A", "page": {"a/b~": "X"}}},
        {"user": "bob", "properties": {"product_id": 7, "page": {"a/b~": "Y"}}},
        {"user": "cy", "properties.product_id": "C"},
    )
    result = read(content)
    assert result.pairs == [("ann", "A"), ("bob", "7"), ("cy", "C")]
    assert result.summary["columns"]["item"] == "properties.product_id"
    assert read(content, item_col="properties.page.a/b~").pairs == [("ann", "X"), ("bob", "Y")]


def test_each_element_of_the_list_with_the_item_is_an_event(read):
    result = read(
        lines(
            {"user": "ann", "taxes": [{"rate": 1}, {"rate": 2}], "lines": [{"sku": "A"}]},
            {"user": "bob", "lines": []},
            {"user": "bob"},
            {"user": "cy", "lines": [{"sku": "C", "quantity": 3}, {"sku": "B"}]},
            {"user": "di", "lines": {"sku": "D"}},
        )
    )
    assert result.pairs == [("ann", "A"), ("cy", "C"), ("cy", "B"), ("di", "D")]
    assert result.summary["skipped"] == {"no item": 2}
    assert result.summary["columns"]["value"] == "lines.quantity"


def test_visits_of_events_of_items_give_the_flat_rows(read):
    generator = random.Random(0)
    visits = []
    expected = []
    for number in range(200):
        events = []
        for _ in range(generator.randrange(4)):
            items = [f"i{generator.randrange(50)}" for _ in range(generator.randrange(4))]
            events.append({"event": "view", "items": [{"item_id": item} for item in items]})
            expected += [(f"u{number}", item) for item in items]
        visits.append({"user_id": f"u{number}", "events": events})
    assert read(lines(*visits)).pairs == expected


def test_a_list_stands_in_where_an_event_has_no_single_item(read):
    products = [{"product_id": "B", "quantity": 2}, {"product_id": "C", "quantity": 3}]
    result = read(
        lines(
            {"user": "ann", "properties": {"product_id": "A", "quantity": 1, "products": products}},
            {"user": "bob", "properties": {"products": products}},
        )
    )
    assert result.pairs == [("ann", "A"), ("bob", "B"), ("bob", "C")]
    assert result.dataset.events.extras["values"].tolist() == [1, 2, 3]


def test_a_list_of_bare_ids_is_a_list_of_items(read):
    content = lines({"user": "ann", "items": ["A", 7], "tags": ["x", "y"]})
    assert read(content).pairs == [("ann", "A"), ("ann", "7")]
    assert read(content, item_col="items").pairs == [("ann", "A"), ("ann", "7")]


def test_a_flag_chooses_between_two_lists(read):
    content = lines({"user": "ann", "seen": [{"sku": "A"}, {"sku": "B"}], "bought": [{"sku": "C"}]})
    assert read(content, item_col="seen.sku").pairs == [("ann", "A"), ("ann", "B")]
    assert read(content, item_col="bought.sku").pairs == [("ann", "C")]


def test_a_list_may_hold_the_users_of_an_item(read):
    content = lines({"item_id": "A", "reviews": [{"user_id": "ann"}, {"user_id": "bob"}]})
    assert read(content).pairs == [("ann", "A"), ("bob", "A")]


def test_parquet_structs_and_key_value_lists(read, write_parquet):
    path = write_parquet(
        """
        SELECT [{'item_id': 'A'}, {'item_id': 'B'}] AS items, [
            {'key': 'page', 'value': {'string_value': '{"home', 'int_value': NULL}},
            {'key': 'ga_session_id', 'value': {'string_value': NULL, 'int_value': 1709287200}}
        ] AS event_params
        """
    )
    result = read(path, user_col="event_params.ga_session_id")
    assert result.pairs == [("1709287200", "A"), ("1709287200", "B")]


def test_json_text_in_a_csv_cell(read):
    text = io.StringIO()
    cart = json.dumps([{"sku": "A"}, {"sku": "B"}], indent=1)
    csv.writer(text).writerows([["user", "cart", "note"], ["ann", cart, "{not json"]])
    assert read(text.getvalue()).pairs == [("ann", "A"), ("ann", "B")]


def test_an_object_with_too_many_keys_is_left_alone(read):
    scores = {f"key{number}": 1 for number in range(MAX_COLUMNS)}
    assert read(lines({"user": "ann", "item": "A", "scores": scores})).pairs == [("ann", "A")]


@pytest.mark.parametrize("is_wrapped", [False, True])
def test_an_items_own_lists_give_it_no_more_rows(read, write, is_wrapped):
    product = {"id": "A", "box": {"width": 3}, "tags": ["x"], "variants": [{"id": 1}, {"id": 2}]}
    content = lines({"products": [product]} if is_wrapped else product)
    result = read("user,item\nann,A\n", items=write(content))
    assert len(result.dataset.items.ids) == 1
    assert "box.width" in json.dumps(result.summary)
    assert "repeat" not in result.warnings


def test_the_drafts_of_wrapped_products_are_hidden(read, write):
    products = [{"id": "A", "status": "active"}, {"id": "B", "status": "draft"}]
    result = read("user,item\nann,A\nann,B\n", items=write(lines({"products": products})))
    assert result.dataset.items.values("status") == ["active", "draft"]
    assert result.dataset.items.values("hidden") == [False, True]


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("list_name", ["line_items", "items"])
def test_a_nested_order_has_its_own_id_and_status(read, list_name, is_wrapped):
    orders = [
        {"id": number, "customer_id": user, "status": status, list_name: [{"sku": "A"}]}
        for number, user, status in [(1, "ann", "paid"), (2, None, "paid"), (3, "bob", "cancelled")]
    ]
    result = read(lines({"orders": orders}) if is_wrapped else lines(*orders))
    assert result.pairs == [("ann", "A"), ("session:2", "A")]
