import json

import pytest

from nextpick.errors import InputError
from nextpick_training.ingest.formats.csv_dialect import MAX_HEADER_BYTES
from nextpick_training.ingest.formats.line_checks import MAX_LINE_BYTES
from nextpick_training.ingest.raw_table import MAX_COLUMNS

EVENTS = "user,item\na,1\n"


def test_a_line_may_reach_the_limit_and_not_pass_it(read):
    line = "b,2,".ljust(MAX_LINE_BYTES, "x")
    assert read(f"user,item,note\n{line}\n").pairs == [("b", "2")]
    with pytest.raises(InputError, match=r"line 2 is too long.*1,000,000 bytes"):
        read(f"user,item,note\n{line}x\nc,3,\n")
    with pytest.raises(InputError, match="line 2 is too long"):
        read(f'{{"user": 1, "item": 2}}\n{{"user": 1, "item": 2, "note": "{line}"}}')


def test_a_header_is_not_cut_short(read):
    with pytest.raises(InputError, match=r"header is too long.*100,000 bytes"):
        read(f"user,item,{'x' * MAX_HEADER_BYTES},time\na,1,,2024-01-05\n")


def test_too_many_columns_are_refused_in_every_format(read, write, write_parquet):
    row = dict.fromkeys(["user", "item", *(f"a{n}" for n in range(MAX_COLUMNS - 1))], "1")
    files = [
        write(f"{','.join(row)}\n{','.join(row.values())}\n"),
        write(json.dumps(row)),
        write_parquet("SELECT " + ", ".join(f"1 AS {name}" for name in row)),
    ]
    for file in files:
        with pytest.raises(InputError, match="1,001 columns or keys, and may have 1,000"):
            read(file)
    with pytest.raises(InputError, match="1,001 columns"):
        read(EVENTS, users=files[0])


def test_a_message_lists_only_so_many_columns(read):
    with pytest.raises(InputError, match=r"'a49' and 10 more\."):
        read(",".join(f"a{n}" for n in range(60)))


def test_a_row_of_very_many_cells_is_one_malformed_row(read):
    result = read(f"{EVENTS}{'x,' * 100_000}\n{',' * 2_000}\nb,2{',' * 2_000}\n")
    assert result.pairs == [("a", "1"), ("b", "2")]
    assert result.summary["skipped"] == {"malformed row": 1}


def test_long_runs_of_spaces_or_digits_are_read(read, write):
    cell = "1" * 200_000 + "x"
    result = read(f"{' ' * 200_000}\n{EVENTS}", items=write(f"id,code\n1,{cell}\n"))
    assert result.dataset.items.values("code") == [cell]


def test_times_outside_the_years_are_skipped_and_the_years_named(read):
    ends = ["1900-01-01T00:00:00Z", "2199-12-31T23:59:59Z"]
    times = [*ends * 20, "1899-12-31T23:59:59Z", "2200-01-01T00:00:00Z", "9" * 30]
    result = read("user,item,time\n" + "".join(f"u,a,{time}\n" for time in times))
    assert result.summary["first"] == ends[0]
    assert result.summary["skipped"] == {"unreadable time": 3, "future time": 20}
    assert "1900 to 2199" in result.warnings
