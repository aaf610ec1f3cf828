"""Files as spreadsheets save them and people type them."""

import pytest

from nextpick.errors import InputError

EVENTS = "user,item\n17850,1\n"


def spreadsheet_export(*rows):
    return "\ufeff" + "\r\n".join(["Shop export, January;;", ";;", *rows, ";;", ""])


def test_all_habits_at_once_give_the_clean_values(read, write):
    result = read(
        spreadsheet_export(
            "USER ID;Item Id;VALUE", "17850.0;1,0;2,5", ";;", "17850;2,00;1.299,5", "Total;3;1302"
        ),
        items=write(
            spreadsheet_export("ID;price;hidden", "1.0;0,75;FALSE", "2.0;12;TRUE", "Total:;12,75;")
        ),
        users=write(spreadsheet_export("User_ID;age;city", "17850,0;30;Köln", "Grand Total;30;")),
    )
    users = result.dataset.users
    items = result.dataset.items
    assert result.pairs == [("17850", "1"), ("17850", "2")]
    assert result.dataset.events.extras["values"].tolist() == [2.5, 1299.5]
    assert result.summary["skipped"] == {"total row": 1}
    assert (items.values("price"), items.values("hidden")) == ([0.75, 12], [False, True])
    assert (users.values("age"), users.values("city")) == ([30], ["Köln"])
    assert result.warnings.count('skipped as "total row"') == 3


@pytest.mark.parametrize("rows", ["Total,5,\nb,6,\n", "b,6,\nTotal,5,Toothpaste\n"])
def test_an_item_may_be_called_total(read, write, rows):
    assert "Total" in list(read(EVENTS, items=write(f"id,price,title\n{rows}")).dataset.items.ids)


@pytest.mark.parametrize("title", ["Products, January", "Product:,All", "{draft}"])
def test_a_title_may_be_as_wide_as_the_header(read, write, title):
    items = read(EVENTS, items=write(f"{title}\nsku,price\n1,5\n")).dataset.items
    assert (list(items.ids), items.values("price")) == (["1"], [5])


def test_a_thousands_comma_in_an_id_is_no_decimal_mark(read):
    assert read("user;item\nu;1\nu;1,000\n").pairs == [("u", "1"), ("u", "1,000")]


def test_unseen_spaces_around_a_cell_are_dropped(read):
    rows = "".join(f"{space}u,a{space}\n" for space in "\xa0\u202f\u3000\u200b\ufeff")
    assert read(f"user\xa0,item\n{rows}\xa0,\u3000\n").pairs == [("u", "a")] * 5


def test_typeset_and_full_width_numbers_are_numbers(read):
    cells = ["1\xa0200,5", "1\u2009200,5", "1\u2019200,5", "\uff0d\uff12\uff0c\uff15", "10²"]
    result = read("user;item;value\n" + "".join(f"u;a;{cell}\n" for cell in cells))
    assert result.dataset.events.extras["values"][:4].tolist() == [1200.5, 1200.5, 1200.5, -2.5]
    assert "not numbers, such as '10²'" in result.warnings


def test_a_full_width_code_keeps_its_leading_zero(read, write):
    items = write("id,price,code\n1,\uff11\uff12\uff0e\uff15,\uff10\uff17\n")
    table = read(EVENTS, items=items).dataset.items
    assert (table.values("price"), table.values("code")) == ([12.5], ["\uff10\uff17"])


def test_prices_with_a_currency_are_pointed_out(read, write):
    items = write("id,price\n1,$12.5\n2,$-4.25\n3,free\n")
    assert "'price' is not read as numbers" in read(EVENTS, items=items).warnings


@pytest.mark.parametrize("time_format", [None, "%m/%d/%Y %I:%M %p"])
def test_a_time_may_have_no_break_spaces(read, time_format):
    result = read("user,item,time\nu,a,1/25/2024\xa09:00\u202fPM\n", time_format=time_format)
    assert result.times == ["2024-01-25T21:00:00Z"]


def test_an_impossible_date_settles_no_order(read):
    with pytest.raises(InputError, match="day-first or month-first"):
        read("user,item,time\n" + "u,a,05/01/2024\n" * 20 + "u,a,99/01/2024\n")


@pytest.mark.parametrize("flag", ["items", "users"])
def test_an_attribute_file_in_another_encoding_needs_the_flag(read, write, flag):
    file = {flag: write("id,city\n1,Köln\n".encode("cp1252"))}
    with pytest.raises(InputError, match="--encoding"):
        read(EVENTS, **file)
    assert "Köln" in getattr(read(EVENTS, encoding="cp1252", **file).dataset, flag).values("city")


def test_an_ambiguous_window_needs_the_flag(read, write):
    items = write("id,available_from\n1,05/01/2024\n")
    with pytest.raises(InputError, match="--time-format '%d/%m/%Y'"):
        read(EVENTS, items=items)
    table = read(EVENTS, items=items, time_format="%d/%m/%Y").dataset.items
    assert table.values("available_from") == [1_704_412_800e6]
