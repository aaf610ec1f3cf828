"""Messages reach logs, so they quote only the cell at fault, and never an email address."""

import json

import pytest

from nextpick.errors import InputError

HEADER = "user,item,time,name\n"
GOOD_ROW = "u,a,2024-01-05,Smith\n"
GOOD_ROWS = GOOD_ROW * 20
LONG_ID = "Doe" * 200


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (",a,2024-01-05,Doe", '"no user", such as data row 21.'),
        ("Doe,,2024-01-05,Doe", '"no item", such as data row 21.'),
        ("Doe,a,,Doe", '"no time", such as data row 21.'),
        ("Doe,a,soon,Doe", "\"unreadable time\", such as data row 21, 'soon'."),
        (f"{LONG_ID},a,2024-01-05,Doe", "such as data row 21. The user's ID"),
        (f"Doe,{LONG_ID},2024-01-05,Doe", "such as data row 21. The item's ID"),
        ("Doe,1.2E+11,2024-01-05,Doe", '"rounded ID", such as data row 21.'),
        ("Doe,a,2024-01-05,Doe,Jane", '"malformed row", such as line 22.'),
        ('u,a,2024-01-05,"x\nDoe,b,2024-01-05,y"', "'name' in data row 21 seems to hold whole"),
        ("Total,5550100,,", '"total row", such as the last row.'),
    ],
    ids=lambda text: text[:20],
)
def test_a_warning_gives_the_place_of_a_row_and_not_its_cells(read, rows, expected):
    result = read(f"{HEADER}{GOOD_ROWS}{rows}\n")
    assert expected in result.warnings
    for cell in ("Doe", "5550100"):
        assert cell not in result.warnings + json.dumps(result.summary)


def test_the_lines_above_the_header_are_not_quoted(read):
    warnings = read(f"Exported by Jane Doe\n{HEADER}{GOOD_ROW}").warnings
    assert "the header is taken to be line 2" in warnings
    assert "Doe" not in warnings


def test_a_skipped_row_of_an_items_file_is_not_quoted(read, write):
    items = write("item,seller\na,Smith\n,Doe\nb,Doe,Jane\n")
    warnings = read(HEADER + GOOD_ROW, items=items).warnings
    assert "data row 2" in warnings
    assert "line 4" in warnings
    assert "Doe" not in warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{HEADER}Doe,,2024-01-05,Doe\n", "no usable events"),
        (f"{HEADER}{GOOD_ROW}Doe,a,,Doe\n", "blank or unreadable time, such as data row 2"),
        ("Doe@example.com,17\nDoe@example.org,18\n", "columns are '<email>', '17'"),
    ],
)
def test_an_error_does_not_quote_them_either(read, text, expected):
    with pytest.raises(InputError, match=expected) as raised:
        read(text)
    assert "Doe" not in str(raised.value)


def test_ids_that_are_email_addresses_are_masked(read, write):
    users = write("user,age\nDoe@example.com,30\nDoe@example.com,31\n")
    warnings = read(HEADER + GOOD_ROW, users=users).warnings
    assert "repeat an ID, such as '<email>'" in warnings
    assert "Its IDs look like '<email>', and the events' like 'u'" in warnings


def test_a_parquet_cell_that_is_not_text_is_not_quoted(read, write_parquet):
    content = write_parquet("SELECT 'u' AS user, 'a' AS item, 'Doe-Jane' AS name").read_bytes()
    with pytest.raises(InputError, match="UTF8") as raised:
        read(content.replace(b"Doe-Jane", b"Doe-J\xffne"))
    assert "Doe" not in str(raised.value)
