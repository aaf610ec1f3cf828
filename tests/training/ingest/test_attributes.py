import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source


@pytest.fixture
def items(write):
    def items(file, kinds=None):
        path = write(file) if isinstance(file, str) else file
        table = read_attribute_table(
            choose_source(path, Settings()), "item", Settings(), kinds=kinds or {}
        )
        columns = {name: (kind, table.values(name)) for name, kind in table.kinds.items()}
        return list(table.ids), columns

    return items


def test_kinds_follow_the_values(items):
    ids, columns = items(
        "sku;price;zip;ean;tags;title;about;brand;unused\n"
        "007;1.299,50;01234;12345678901234567;a|b;Mug | red;A mug for hot tea;NA;\n"
        "7.0;NA;90210;2;;1984;A book about a man;Acme;\n"
    )
    assert ids == ["007", "7"]
    assert columns == {
        "price": ("number", [1299.5, None]),
        "zip": ("category", ["01234", "90210"]),
        "ean": ("category", ["12345678901234567", "2"]),
        "tags": ("list", [["a", "b"], None]),
        "title": ("text", ["Mug | red", "1984"]),
        "about": ("text", ["A mug for hot tea", "A book about a man"]),
        "brand": ("category", ["NA", "Acme"]),
    }


def test_native_lists_are_lists(items, write_parquet):
    expected = (["1"], {"tags": ("list", [["a|b", "c"]]), "sizes": ("list", [["1", "2"]])})
    assert items('{"id": 1, "tags": ["a|b", "c", null], "sizes": [1, 2]}') == expected
    assert items(write_parquet("SELECT 1 id, ['a|b', 'c', NULL] tags, [1, 2] sizes")) == expected


@pytest.mark.parametrize(
    ("cell", "column"), [("1.200", ("number", [1200.0])), ("5%", ("category", ["5%"]))]
)
def test_a_doubtful_number_is_pointed_out(items, capsys, cell, column):
    assert items(f"id;price\n1;{cell}\n")[1] == {"price": column}
    assert repr(cell) in capsys.readouterr().err


def test_known_kinds_are_kept(items):
    kinds = {"tags": "list", "size": "category", "price": "number", "absent": "text"}
    assert items("id,Tags,size,price\n1,a,38,\n", kinds)[1] == {
        "tags": ("list", [["a"]]),
        "size": ("category", ["38"]),
        "price": ("number", [None]),
    }
    with pytest.raises(InputError, match=r"'price' holds numbers.*'free'"):
        items("id,price\n1,free\n", kinds)


def test_hiding_and_windows_are_read_however_they_are_written(items):
    header = "id,Hidden,Available From,available_until,sale\n"
    _, columns = items(
        f"{header}1,TRUE,2024-01-05,9999-12-31,True\n2,no,1704412800,NULL,false\n3,,,,\n"
    )
    assert columns == {
        "hidden": ("boolean", [True, False, None]),
        "available_from": ("number", [1_704_412_800e6, 1_704_412_800e6, None]),
        "available_until": ("number", [253_402_214_400e6, None, None]),
        "sale": ("boolean", [True, False, None]),
    }


@pytest.mark.parametrize("column", ["hidden", "available_until"])
def test_an_unreadable_availability_is_an_error(items, column):
    with pytest.raises(InputError, match=f"'soon' in {column} is unreadable"):
        items(f"id,{column}\n1,\n2,soon\n")


def test_the_last_row_for_an_id_wins(items, capsys):
    table = items("id,brand\n1,a\n2,b\n1,c\n,d\n")
    assert table == (["1", "2"], {"brand": ("category", ["c", "b"])})
    warnings = capsys.readouterr().err
    for cause in ("repeat an ID, such as '1'", '"no item"'):
        assert cause in warnings


def test_neither_a_title_nor_a_value_is_taken_for_the_header(items):
    assert items("Product\nid,type,note\n1,book,\n2,book,\n3,lamp,\n")[0] == ["1", "2", "3"]
    with pytest.raises(InputError, match=r"no item ID column.*'ref', 'type'"):
        items("ref,type\nA,book\nB,lamp\n")


def test_attributes_join_on_the_events_name_for_the_id(read, write):
    result = read(
        "user,sku\nu,b\nu,c\n",
        items=write("id,sku\n1,a\n2,b\n"),
        users=write("id,age\nv,20\nu,30\n"),
    )
    assert list(result.dataset.items.ids) == ["b", "c", "a"]
    assert result.dataset.items.values("id") == [2, None, 1]
    assert result.dataset.users.values("age") == [30, 20]
    assert (result.summary["users"], result.summary["items"], result.warnings) == (1, 2, "")


def test_an_items_file_with_other_ids_is_pointed_out(read, write):
    warnings = read("user,item\nu,007\n", items=write("id\n7\n")).warnings
    assert "matches only 0 of the 1 items" in warnings


def test_a_spreadsheet_s_day_number_is_not_taken_for_1970(items):
    with pytest.raises(InputError, match=r"'45316' in available_until is unreadable.*ISO 8601"):
        items("id,available_until\na,45316\n")
