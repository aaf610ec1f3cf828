import csv
import gzip
import io
import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from nextpick.errors import InputError

CLEAN = "user,item\nann,café\nbob,007\n"
PAIRS = [("ann", "café"), ("bob", "007")]
FORMS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "padding": CLEAN.replace(",", " , "),
    "mark and mixed line ends": "\ufeffuser,item\r\nann,café\nbob,007\r",
    "single quotes": "'user','item'\n'ann','café'\n'bob','007'",
    "empty rows": "\nuser,item\n\nann,café\n,\n  \nbob,007\n\n",
    "trailing delimiters": "user,item,,\nann,café,,\nbob,007\n",
    "title": f'Sales, "January\n\n{CLEAN}',
    "gzip": gzip.compress(CLEAN.encode()),
    "json lines": '{"user": "ann", "item": "café"}\n\n{"item": "007", "user": "bob"}',
    "wrapped json": json.dumps({"rows": [{"user": u, "item": i} for u, i in PAIRS]}, indent=1),
    "json array": json.dumps([{"user": user, "item": item} for user, item in PAIRS], indent=1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_result(read, form):
    result = read(FORMS[form])
    assert result.pairs == PAIRS
    assert result.summary["rows"] == 2


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_another_encoding_needs_its_flag(read, encoding):
    with pytest.raises(InputError, match="--encoding"):
        read(CLEAN.encode(encoding))
    assert read(CLEAN.encode(encoding), encoding=encoding).pairs == PAIRS


def test_an_unknown_encoding_is_refused(read):
    with pytest.raises(InputError, match="no text encoding called 'klingon'"):
        read(CLEAN, encoding="klingon")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"user,item\n", "no rows"),
        (b",,\n", "no column names"),
        (b"user,item\n,a\n", '"no user"'),
        (bytes(range(256)), "not text at all"),
        (b"PK\x03\x04....", "xlsx"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-9], "truncated gzip"),
        (b"PAR1 and no more", "cut short"),
        (b'[{"user": 1, "item": 2}, {"us', "cut short"),
        (b'{"user": 1,\n"item": 2}', "one JSON object on each line"),
    ],
)
def test_an_unusable_file_is_refused_with_its_cause(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


def test_a_missing_file_is_refused(read, tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv: No such file"):
        read(tmp_path / "absent.csv")


def test_names_are_neither_globs_nor_sql(read, write, write_parquet):
    name = "who\"'); DROP TABLE t1; --"
    escaped = name.replace('"', '""')
    write("user,item\nother,file\n", "a1.csv")
    files = [
        write(f'"{escaped}",item\na,1\n', "a[1]*'.csv"),
        write(json.dumps({name: "b", "item": 2, "$.a/~b": 0}), "item=9/a?.json"),
        write(write_parquet(f"SELECT 'c' AS \"{escaped}\", 3 item").read_bytes(), "item=9/*"),
    ]
    assert read(*files, user_col=name).pairs == [("a", "1"), ("b", "2"), ("c", "3")]


def test_rows_of_another_width_are_counted_and_a_hash_is_no_comment(read):
    result = read("user,item\nshort\n#1,a\n2,b,long\n3,c\n")
    assert result.pairs == [("#1", "a"), ("3", "c")]
    assert result.summary["skipped"] == {"malformed row": 2}
    assert "such as line 2." in result.warnings


@pytest.mark.parametrize("rows", [3, 400_000])
def test_a_stray_quote_costs_only_its_own_row(read, rows):
    start = 'user,item,note\n1,5" nail,\n2,x,"open\n'
    result = read(start + f"3,y,{'z' * 99}\n" * rows + '4,"a,b","two\nlines"\n5,"x"y,')
    assert result.summary["events"] == rows + 2
    assert result.summary["skipped"] == {"malformed row": 2}
    assert list(result.dataset.items.ids) == ['5" nail', "y", "a,b"]
    assert "such as line 3." in result.warnings


def test_rows_between_two_stray_quotes_are_pointed_out(read):
    assert "whole rows" in read('user,item,note\n1,a,"x\n2,b,y\n3,c,z"\n').warnings


def test_a_quoted_cell_may_span_lines(read):
    result = read('user,item,note\n1,a,"two\nlines"\n2,b,\n')
    assert (result.pairs, result.warnings) == ([("1", "a"), ("2", "b")], "")


def test_quotes_may_be_escaped_with_a_backslash(read):
    assert read('user,item\n1,"a \\"b\\" c"\n').pairs == [("1", 'a "b" c')]


def test_the_header_of_a_joined_file_is_no_event(read):
    result = read(CLEAN + CLEAN)
    assert sorted(result.pairs) == sorted(PAIRS * 2)
    assert result.summary["skipped"] == {"repeated header": 1}


def test_broken_json_lines_are_counted_and_a_late_key_is_found(read):
    rows = '{"user": 1, "item": 2}\n' * 30_000
    result = read(f'# export\n{rows}[1]\n{{"user": 1\n{{"user": 1, "item": 2, "type": "buy"}}\n')
    assert result.summary["events"] == 30_001
    assert result.summary["skipped"] == {"malformed row": 3}
    assert result.summary["types"] == {"buy": 1}


IDS = st.text("ab07 ,;|#\"'é", max_size=4).map(str.strip)


@settings(
    derandomize=True,
    max_examples=30,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(
    rows=st.lists(st.tuples(IDS, IDS, st.integers(0, 3)), max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
@pytest.mark.slow
def test_what_a_csv_writer_wrote_is_read_back_in_order(read, rows, delimiter, quoting):
    rows = [("first", "item", 0), *rows]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=quoting)
    writer.writerows([("User ID", "Item ID", "Time"), *rows])
    events = [row for row in rows if row[0] and row[1]]
    users = list(dict.fromkeys(user for user, _, _ in events))
    events.sort(key=lambda row: (users.index(row[0]), row[2]))

    result = read(text.getvalue())

    assert result.pairs == [(user, item) for user, item, _ in events]
    assert result.summary["rows"] == len(rows)
