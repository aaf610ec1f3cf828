"""Which column gets each role, by its name and by its cells."""

import pytest

from nextpick.errors import InputError
from nextpick_training.ingest.roles.columns import find_event_columns


def roles_of(header, flags=None, export=None):
    names = header.split(",")
    found = find_event_columns(names, flags or {}, role_columns=export or {})
    return {role: "|".join(names[index] for index in found[role]) for role in found}


@pytest.mark.parametrize(
    ("header", "role", "expected"),
    [
        ("feedback_type,type", "type", "feedback_type"),
        ("Movie-Rating", "value", "Movie-Rating"),
        ("average_rating,operating,stock_quantity", "value", None),
        ("collector_tstamp,derived_tstamp,derived_tstamp_date", "time", "derived_tstamp"),
        ("viewed_at,signup_date", "time", "viewed_at"),
        ("anonymous_id,email", "user", "email"),
        ("anonymous_id,email", "session", "anonymous_id"),
        ("email,properties.user_id", "user", "properties.user_id"),
        ("properties.product_id", "item", "properties.product_id"),
        ("properties.product_id,sku", "item", "sku"),
        ("a.b.item_id,a.sku", "item", "a.sku"),
        ("data.customer.id,data.id", "user", "data.customer.id"),
        ("context.device.type", "type", None),
        ("customer.created_at", "time", None),
        ("line_items.quantity", "value", "line_items.quantity"),
        ("status", "status", None),
        ("order_id,status", "status", "status"),
    ],
)
def test_usual_names(header, role, expected):
    assert roles_of(header).get(role) == expected


def test_an_export_s_roles_rank_between_flags_and_usual_names():
    header = "user_id,who,cookie,item,type"
    export = {"user": "who", "session": "cookie", "type": "", "time": "absent"}
    assert roles_of(header, export=export) == {"user": "who", "item": "item", "session": "cookie"}
    assert roles_of(header, {"user": "cookie"}, export) == {"user": "cookie", "item": "item"}


def test_visits_and_orders_do_not_hide_an_unrecognised_user_column(read):
    with pytest.raises(InputError, match=r"--user-col.*--session-col"):
        read("who,item,session_id,order_id\nu,a,1,1\n")


def test_the_key_of_an_order_s_line_is_not_the_item(read):
    rows = "".join(f"{line},{line // 2},u,P{line % 3}\n" for line in range(6))
    for other in ("sku", "product_id"):
        result = read(f"item_id,order_id,user,{other}\n{rows}")
        assert (result.summary["columns"]["item"], result.summary["items"]) == (other, 3)
        assert "--item-col" in result.summary["notes"][0]
    assert read(f"item_id,order_id,user,sku\n{rows}", item_col="item_id").summary["items"] == 6
    assert read(f"item_id,shelf,user,sku\n{rows}").summary["items"] == 6


@pytest.mark.parametrize(
    ("created", "expected"),
    [("2024-05-02 07:30", "created_at"), ("2021-01-09 07:30", "date"), ("soon", "date")],
)
def test_a_time_of_day_beats_a_date_if_it_is_on_that_day(read, created, expected):
    text = f"user,item,date,created_at\nu,a,2024-05-02,{created}\n"
    assert read(text).summary["columns"]["time"] == expected
    assert read(text, time_col="date").summary["columns"]["time"] == "date"


STATUSES = ["wc-completed", "Pending", "partially_refunded", "", "wc-cancelled", "FAILED", "voided"]


def test_orders_that_were_no_sale_are_skipped(read):
    rows = "".join(f"{order},u,{order},{status}\n" for order, status in enumerate(STATUSES))
    text = f"order_id,user,item,status\n{rows}"
    result = read(text)
    assert [item for _, item in result.pairs] == ["0", "1", "2", "3"]
    assert result.summary["skipped"] == {"cancelled order": 3}
    assert read(text, events={"infer": False}).summary["events"] == 7
    assert read(f"n,user,item,stage\n{rows}", status_col="stage").summary["events"] == 4


def test_a_refund_line_is_kept_unless_its_sale_is_skipped(read):
    text = (
        "order_id,user,item,qty,order_status\n"
        "1,u,a,1,completed\n1,u,a,-1,refunded\n2,u,b,1,refunded\n2,u,b,-1,refunded\n"
    )
    assert read(text).pairs == [("u", "a"), ("u", "a")]
