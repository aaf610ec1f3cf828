import pytest

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick_training.ingest.dataset import read_attribute_table
from nextpick_training.ingest.sources import choose_source


@pytest.fixture
def table(write):
    def table(text, role="item", kinds=None, known_ids=(), **settings):
        settings = Settings(**settings)
        source = choose_source(write(text), settings)
        return read_attribute_table(source, role, settings, {}, kinds or {}, known_ids)

    return table


@pytest.fixture
def column(table):
    """Read one column of cells, and return its kind and its values."""

    def column(name, cells, **options):
        rows = "".join(f"i{number}\t{cell}\n" for number, cell in enumerate(cells))
        found = table(f"id\t{name}\n{rows}", **options)
        return found.kinds[name], found.values(name)

    return column


@pytest.mark.parametrize(
    ("cells", "numbers"),
    [
        (["7.50 USD", "1300.00 USD", "N/A"], [7.5, 1300, None]),
        (["$1,299.50", "US$4", "5 USD", "6", "-$2"], [1299.5, 4, 5, 6, -2]),
        (["1.299,50 €", "EUR 3,20", "9,- €"], [1299.5, 3.2, 9]),
        (["1.200 kr.", "95 kr."], [1200, 95]),
        (["1.250 KWD", "0.500 KWD"], [1.25, 0.5]),
    ],
)
def test_a_price_loses_its_currency(column, cells, numbers):
    assert column("price", cells) == ("number", numbers)
    assert column("price", cells, kinds={"price": "number"}) == ("number", numbers)


def test_mixed_currencies_are_refused_unless_they_are_text(column):
    cells = ["$5", "6 USD", "7 CAD"]
    with pytest.raises(InputError, match=r"mixes currencies.*'6 USD' and '7 CAD'.*category"):
        column("price", cells)
    assert column("price", cells, kinds={"price": "category"}) == ("category", cells)


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("size", ["EUR 42", "EUR 43"]),
        ("firmware", ["1.2.10", "2.11.13"]),
        ("author", ["Smith, John", "John, Elton", "Smith", "Elton"]),
        ("by", ["Smith, John", "John, Elton", "Elton, Ben"]),
        ("origin", ["Austin, TX", "Dallas, TX", "Paris"]),
        ("category", ["Food, Drink", "Toys"]),
    ],
)
def test_lookalikes_stay_as_they_are(column, name, cells):
    assert column(name, cells) == ("category", cells)


def test_commas_separate_tags(column):
    assert column("Tags", ["a, b", r"c\, d,e", "a"])[1] == [["a", "b"], ["c, d", "e"], ["a"]]
    assert column("tag_ids", ["3,17", "4"])[1] == [["3", "17"], ["4"]]
    assert column("mood", ["calm, warm", "warm", "dark, calm"])[0] == "list"
    assert column("mood", ["a, b"], kinds={"mood": "list"})[1] == [["a", "b"]]
    assert column("tags", ["a, b|c"])[1] == [["a, b", "c"]]
    assert column("title", ["Red, Blue", "Blue", "Blue, Red"])[0] == "text"


def test_dates_are_standardised(column):
    cells = ["28/02/2022", "04/05/2023", "2024-01-05 09:00+01:00", "0000-00-00", "7 Jan 1970"]
    dates = ["2022-02-28", "2023-05-04", "2024-01-05T08:00:00Z", None, "1970-01-07"]
    assert column("launch", cells) == ("date", dates)
    with pytest.raises(InputError, match=r"holds dates.*'soon'"):
        column("launch", ["2024-01-05", "soon"], kinds={"launch": "date"})


def test_ambiguous_dates_need_a_format_which_may_be_that_of_the_events(column):
    with pytest.raises(InputError, match=r"--time-format '%d/%m/%Y'.*'launch'"):
        column("launch", ["04/05/2023"])
    assert column("launch", ["04/05/2023"], time_format="%m/%d/%Y %H:%M")[1] == ["2023-04-05"]


@pytest.mark.parametrize(
    ("name", "hiding", "showing"),
    [
        ("is_hidden", "TRUE", "false"),
        ("Published", "-1", "1"),
        ("Status", "Draft", "active"),
        ("Visibility in catalog", "hidden", "search"),
        ("In stock?", "0", "backorder"),
        ("availability", "out of stock", "preorder"),
        ("sold_out", "yes", "no"),
        ("stock_quantity", "0", "12"),
    ],
)
def test_usual_columns_hide_items_and_stay_attributes(table, name, hiding, showing):
    text = f"id,{name}\na,{hiding}\nb,{showing}\nc,\n"
    found = table(text)
    assert found.values("hidden") == [True, False, False]
    assert name in found.columns
    assert not any(table(text, catalogue={"infer_hidden": False}).values("hidden"))


@pytest.mark.parametrize(
    "text",
    [
        "id,published\na,0\nb,1704067200\n",
        "id,status\na,0\nb,used\n",
        "id,stock\na,0\nb,0\n",
        "id,stock,in_stock\na,0,true\nb,3,true\n",
        "id,title,stock\na,Cap,0\na,,4\nb,Hat,1\n",
    ],
)
def test_columns_that_do_not_say_so_hide_nothing(table, text):
    assert not any(table(text).values("hidden"))


def test_a_partial_row_fills_blanks_and_a_full_row_replaces(table):
    found = table(
        "id,title,price,picture\na,Cap,5,\na,,7,\na,,,a.png\nb,Hat,8,b.png\nb,Top hat,9,\n"
    )
    assert found.values("title") == ["Cap", "Top hat"]
    assert found.values("price") == [5, 9]
    assert found.values("picture") == ["a.png", None]


def test_personal_columns_are_kept_only_on_request(table):
    text = (
        "id,First Name,billing_address_1,Phone,reach,address.city,verified_email,plan_name\n"
        "u,Ann,1 Elm St,5550100,ann@example.com,Leeds,true,gold\n"
    )
    harmless = ["address.city", "verified_email", "plan_name"]
    assert list(table(text, "user").columns) == harmless
    assert list(table(text, "user", personal_col=["phone"]).columns) == ["Phone", *harmless]


def test_the_id_column_is_the_flagged_one_or_the_one_that_matches(table, read, write):
    text = "id,sku,Maker's ref\n1,a,x\n2,b,y\n"
    assert list(table(text, known_ids=["b"]).ids) == ["a", "b"]
    assert list(table(text, known_ids=["b"], item_id_col="Maker's ref").ids) == ["x", "y"]
    with pytest.raises(InputError, match=r"no column 'ean'.*--item-id-col"):
        table(text, item_id_col="ean")
    with pytest.raises(InputError, match=r"'item_id' and 'product_id'.*--item-id-col"):
        table("item_id,product_id\n1,2\n2,1\n", known_ids=["1", "2"])
    users = write("Customer ID,Email,age\n7,u@example.com,30\n")
    assert read("user,item\nu@example.com,a\n", users=users).dataset.users.values("age") == [30]


def test_credentials_and_nested_names_are_personal(table):
    names = ["user_pass", "password_hash", "reset_token", "iban", "last_ip", "name.first"]
    names += ["Default Address Company", "Note", "tier"]
    text = f"id,{','.join(names)}\nu{',x' * len(names)}\n"
    assert list(table(text, "user").columns) == ["tier"]


def test_a_skipped_user_s_row_is_not_quoted(table, capsys):
    table("id,name,age\n1,Ann,30\n2,Doe, Bob,31\n,Doe,32\n4,Di,33\n", "user")
    warnings = capsys.readouterr().err
    assert "line 3" in warnings
    assert "no user" in warnings
    assert "Doe" not in warnings


def test_a_stock_of_zero_hides_however_it_is_written(table):
    assert table("id;stock\na;0,00\nb;3,00\nc;0E+00\n").values("hidden") == [True, False, True]


def test_a_spreadsheet_s_day_numbers_in_a_date_column_give_a_warning(read, write):
    items = write(
        "item,release_date,views,update_count\na,45296,45296,45296\nb,45300,45300,45300\n"
    )
    warnings = read("user,item\nu,a\nv,b\n", items=items).warnings
    assert warnings.count("look like a spreadsheet's dates") == 1
    assert "'release_date' is read as numbers" in warnings
