"""Rows without a user, and placeholders for users and items."""

import pytest


def orders(users):
    """An export with one order of two lines for each of these users."""
    rows = [f"{order},{user},{item}" for order, user in enumerate(users, 70) for item in "ab"]
    return "\n".join(["order_id,customer_id,sku", *rows])


def users_in(result):
    return {user for user, _ in result.pairs}


@pytest.mark.parametrize(
    "blank", ["", "0", "0.0", "NULL", "null", "Guest", "(not set)", "-1", "NA"]
)
def test_each_guest_s_order_is_a_user(read, blank):
    result = read(orders(["1", blank, "2", blank, blank]))
    assert users_in(result) == {"1", "2", "session:71", "session:73", "session:74"}
    assert result.summary["columns"]["session"] == "order_id"


@pytest.mark.parametrize("user", ["0", "NA"])
def test_a_real_user_with_a_placeholder_s_name_stays(read, user):
    result = read(orders([user, "1", "2", user, "1", user]))
    assert users_in(result) == {user, "1", "2"}
    assert "session" not in result.summary["columns"]
    assert result.summary["notes"] == []


def test_a_zero_without_a_one_is_a_placeholder_only_if_nobody_is_busier(read):
    assert users_in(read(orders(["0", "31", "31"]))) == {"0", "31"}
    assert users_in(read(orders(["0", "31", "32"]))) == {"session:70", "31", "32"}


def test_without_a_stand_in_only_a_far_busier_zero_is_no_user(read):
    def log(zero_rows, header="user,item,n"):
        users = ["0"] * zero_rows + ["1"] * 8 + ["2"] * 5
        return "\n".join([header, *(f"{user},i{n},4" for n, user in enumerate(users))])

    assert read(log(24)).summary["skipped"] == {}
    assert read(log(60)).summary["skipped"] == {"no user": 60}
    assert read(log(60, "user,item,rating")).summary["skipped"] == {}


def test_guests_can_be_left_out(read):
    result = read(orders(["1", ""]), guests=False)
    assert (users_in(result), result.summary["skipped"]) == ({"1"}, {"no user": 2})


def test_the_visitor_stands_in_before_the_order(read):
    text = "user,anonymous_id,order_id,item\n,7,1,a\n,,7,b\n,(not set),NULL,c\n"
    result = read(text)
    assert result.pairs == [("session:7", "a"), ("session:order:7", "b")]
    assert result.summary["skipped"] == {"no user": 1}


def test_a_visitor_who_is_seen_with_one_user_is_that_user(read):
    views = "user_id,user_pseudo_id,item\n,own,a\n,shared,b\n,alone,c\n"
    logins = "user_id,user_pseudo_id,item\nann,own,\nann,shared,d\nbob,shared,e\n"
    assert read(views, logins).pairs == [
        ("ann", "a"),
        ("ann", "d"),
        ("session:shared", "b"),
        ("session:alone", "c"),
        ("bob", "e"),
    ]


def test_a_column_that_names_the_app_does_not_make_all_guests_one(read):
    rows = "".join(f"{user},web,a\n" for user in [*"pqrst", "", ""])
    assert read(f"user,client_id,item\n{rows}").summary["skipped"] == {"no user": 2}


@pytest.mark.parametrize("blank", ["(not set)", "undefined", "NULL", "None", "0"])
def test_a_placeholder_is_no_item(read, blank):
    result = read("user,item\n" + f"u,{blank}\n" * 3 + "u,P1\nu,P2\n")
    assert list(result.dataset.items.ids) == ["P1", "P2"]
    assert result.summary["notes"] == [f"In 'item', {blank!r} is read as a blank."]


def test_the_item_0_stays_among_items_that_are_numbered_from_it(read):
    assert read("user,item\n" + "u,0\n" * 30 + "u,1\n").summary["items"] == 2


def test_a_view_is_not_taken_for_a_later_line_of_the_order_above_it(read):
    header = "customer_id,visitor_id,order_id,product_id,variation_id,event_type"
    result = read(f"{header}\nann,v1,1,a,,purchase\n,v2,,b,,view\n")
    assert result.pairs == [("ann", "a"), ("session:v2", "b")]
