import numpy as np
import pytest

from nextpick.data.events import NO_KEY, NO_TYPE
from nextpick.data.ids import MAX_ID_LENGTH, stable_hash
from nextpick.errors import InputError


def test_common_names_are_recognised_and_visits_are_not(read):
    result = read("InvoiceNo,Stock Code,QTY,invoice-date,CustomerID,id\n1,a,2,2024-01-05,u,9\n")
    columns = {"user": "CustomerID", "item": "Stock Code", "time": "invoice-date", "value": "QTY"}
    assert result.summary["columns"] == columns | {"order": "InvoiceNo"}


def test_a_missing_column_names_those_found_and_the_flag(read):
    with pytest.raises(InputError, match=r"'who', 'item'.*--user-col"):
        read("who,item\n1,2\n")
    with pytest.raises(InputError, match=r"no column 'whom'.*'who', 'item'.*--user-col"):
        read("who,item\n1,2\n", user_col="whom")


def test_equally_likely_columns_need_the_flag(read):
    text = "user_id,customer_id,item\n1,2,3\n"
    with pytest.raises(InputError, match=r"'user_id' and 'customer_id'.*--user-col"):
        read(text)
    assert read(text, user_col="Customer ID").pairs == [("2", "3")]


def test_files_are_read_in_order_each_in_its_own_way(read):
    result = read("who;sku\nb;2\na;1\n", '{"userId": "b", "productId": 0}', user_col="who")
    assert result.pairs == [("b", "2"), ("b", "0"), ("a", "1")]
    assert list(result.dataset.items.ids) == ["2", "1", "0"]


def test_row_order_survives_parallel_reading(read, write_parquet):
    rows = 140_000
    text = "user,item,value\n" + "".join(f"u,{'x' * 70},{row % 999}\n" for row in range(rows))
    parquet = write_parquet(
        f"SELECT 'u' AS user, range % 999 AS item, item AS value FROM range({rows})"
    )
    events = read(text, parquet).dataset.events
    np.testing.assert_array_equal(events.extras["values"], np.tile(np.arange(rows) % 999, 2))
    np.testing.assert_array_equal(events.items, np.r_[np.zeros(rows), np.arange(rows) % 999 + 1])


def test_ids_stay_text(read):
    ids = ["007", "7", "NA", "null", "1e5", "123456789012345678901234567890"]
    assert read("user,item\n" + "".join(f"{id_},{id_}\n" for id_ in ids)).pairs == [
        (id_, id_) for id_ in ids
    ]


def test_native_numbers_are_their_decimal_text(read, write_parquet):
    big = 2**63 - 1
    parquet = write_parquet(f"FROM (VALUES (17850::DOUBLE, {big}), ('NaN', 1)) AS _(user, item)")
    result = read(parquet, f'{{"user": 17850, "item": {big}{big}}}')
    assert result.pairs == [("17850", f"{big}"), ("17850", f"{big}{big}")]
    assert result.summary["skipped"] == {"no user": 1}


def test_a_spreadsheets_point_zero_is_dropped_unless_dots_are_meant(read):
    assert read("user,item\n17850.0,1.0\n17850,1.5\n").pairs == [("17850", "1.0"), ("17850", "1.5")]


def test_each_unusable_row_is_counted_under_one_reason(read):
    longest = "x" * MAX_ID_LENGTH
    text = f"user,item,n\n,a,1\n,,1\nu,,1\nu,{longest}x,1\nu,{longest},1\n1.2E+11,a,1\n"
    result = read(text, '{"user": {"id": 1}, "item": 1}\n{"user": 1, "item": 1}')
    reasons = {"no user": 2, "no item": 1, "ID too long": 1, "rounded ID": 1, "malformed ID": 1}
    assert result.summary["skipped"] == reasons
    assert (result.summary["rows"], result.summary["events"]) == (8, 2)
    assert '2 rows skipped as "no user", such as data row 1.' in result.warnings
    assert "--session-col" in result.warnings


def test_a_session_without_a_user_becomes_a_guest_with_an_unused_id(read):
    text = "user,item,visit\n5,a,5\n,b,5\nsession:5,c,6\n,d,5\n,e,\n"
    result = read(text, session_col="visit")
    assert result.pairs == [
        ("5", "a"),
        ("_session:5", "b"),
        ("_session:5", "d"),
        ("session:5", "c"),
    ]
    assert result.summary["skipped"] == {"no user": 1}
    assert read("visit,item\n1,a\n", session_col="visit").pairs == [("session:1", "a")]


def test_optional_columns_follow_their_events(read):
    text = "user;item;type;rating;dwell;key\na;1;buy;4,5;;k\nb;1;;NA;7;\na;1;view;1.200,5;2;k\n"
    events = read(text, id_col="key").dataset.events
    assert events.type_names == ("buy", "view")
    assert events.extras["types"].tolist() == [0, 1, NO_TYPE]
    assert events.extras["keys"].tolist() == [stable_hash("k"), stable_hash("k"), NO_KEY]
    np.testing.assert_array_equal(events.extras["values"], [4.5, 1200.5, np.nan])
    np.testing.assert_array_equal(events.extras["dwells"], [np.nan, 2, 7])


def test_doubtful_values_and_types_are_kept_with_a_warning(read):
    result = read("user,item,type,rating,seen_on\na,1,view,good,\na,1,View,3,\n")
    assert result.summary["events"] == 2
    for doubt in ("'good'", "'view' and 'View'", "If 'seen_on' is the time"):
        assert doubt in result.warnings
