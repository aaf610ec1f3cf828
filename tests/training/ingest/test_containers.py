"""Workbooks, zip archives and XML feeds."""

import gzip
import io
import zipfile
from datetime import datetime

import openpyxl
import pytest

from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import NESTED_MARKER
from nextpick_training.ingest.sources import FileSource
from nextpick_training.ingest.staging import open_staging_database

EVENTS = "user,item\nann,A\n"
RSS = """<?xml version="1.0" encoding="{encoding}"?>
<rss xmlns:g="http://base.google.com/ns/1.0"><channel><title>Shop</title>
<item><g:id>A</g:id><title>Caf\xe9 &amp; tray</title><g:label>x</g:label><g:label>y</g:label>
<g:shipping><g:price>2 EUR</g:price></g:shipping></item>
<item><g:id>B</g:id><title><![CDATA[<Lamp>]]></title><g:label>z</g:label></item>
</channel></rss>"""


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    content = io.BytesIO()
    book.save(content)
    return content.getvalue()


def archive(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as file:
        for name, member in members.items():
            file.writestr(name, member)
    return content.getvalue()


@pytest.fixture
def load(write):
    """Load one table, and return its rows as dicts without their blank cells."""

    def load(content):
        with open_staging_database() as staging:
            raw = FileSource("items", write(content)).load_table(staging, lambda n: "id" in n)
            rows = staging.fetch_all(f"FROM {raw.sql_name}")
        pairs = [zip(raw.column_names, row, strict=True) for row in rows]
        return [{name: cell for name, cell in row if cell} for row in pairs]

    return load


def test_a_workbook_reads_as_its_csv_does(read):
    rows = [
        ["Sales; January"],
        [],
        ["user", "item", "time", "quantity"],
        [17850, 4006381333931, datetime.fromisoformat("2024-01-05 00:00"), 2],
        [17851.0, "007", datetime.fromisoformat("2024-01-05 09:30:15"), 0.5],
        [17851, 'a\\"b, c', datetime.fromisoformat("2024-02-01 23:59:59"), 1],
    ]
    result = read(workbook(sales=rows))
    expected = read(
        "user,item,time,quantity\n17850,4006381333931,2024-01-05 00:00:00,2\n"
        '17851,007,2024-01-05 09:30:15,0.5\n17851,a\\"b c,2024-02-01 23:59:59,1\n'
    )
    assert result.pairs == [("17850", "4006381333931"), ("17851", "007"), ("17851", 'a\\"b, c')]
    assert result.times == expected.times
    assert result.dataset.events.values.tolist() == [2, 0.5, 1]


def test_sheets_with_the_same_header_are_parts_of_one_table(read):
    header = ["user", "item"]
    result = read(
        workbook(
            notes=[["About this export"]],
            first=[header, ["ann", "A"]],
            hidden=[header, ["cy", "C"]],
            second=[header, ["bob", "B"]],
        )
    )
    assert result.pairs == [("ann", "A"), ("bob", "B")]
    assert "'second'" in result.warnings


def test_an_archive_gives_its_tables_in_order_and_nothing_else(read):
    members = {
        "export/part-10.csv.gz": gzip.compress(b"user,item\ncy,C\n"),
        "export/part-2.xlsx": workbook(sheet=[["user", "item"], ["bob", "B"]]),
        "export/part-1.csv": EVENTS,
        "export/products.csv": "id,title\nA,Tray\n",
        "export/README.txt": b"\xff",
        "export/logo.png": b"\0",
        "__MACOSX/export/._part-1.csv": b"\0",
    }
    assert read(archive(members)).pairs == [("ann", "A"), ("bob", "B"), ("cy", "C")]


def test_a_zipped_movielens_folder_brings_its_movies(read):
    members = {
        "ml/ratings.dat": "1::10::5::978300760\n",
        "ml/movies.dat": "10::Am\xe9lie (2001)::Comedy\n".encode("latin-1"),
        "__MACOSX/ml/._ratings.dat": b"\0",
    }
    result = read(archive(members))
    assert result.pairs == [("1", "10")]
    assert "genres" in str(result.summary)


def test_a_member_cannot_be_written_outside_the_temporary_folder(read, tmp_path):
    target = tmp_path / "outside.csv"
    assert read(archive({f"{'../' * 20}{target}": EVENTS})).pairs == [("ann", "A")]
    assert not target.exists()


@pytest.mark.parametrize("encoding", ["utf-8", "iso-8859-1", "utf-16"])
def test_an_rss_feed(load, encoding):
    content = RSS.format(encoding=encoding).encode(encoding)
    assert load(content) == [
        {
            "id": "A",
            "title": "Caf\xe9 & tray",
            "label": NESTED_MARKER + '["x","y"]',
            "shipping.price": "2 EUR",
        },
        {"id": "B", "title": "<Lamp>", "label": NESTED_MARKER + '["z"]'},
    ]
    assert load(gzip.compress(content)) == load(content)


def test_an_atom_feed(load):
    content = """
    <?xml version="1.0"?><feed xmlns="http://www.w3.org/2005/Atom"><id>shop</id><entry>
    <g:id>A</g:id><id>urn:a</id><link href="/a"/><summary>An <b>oak</b> tray</summary>
    </entry></feed>"""
    assert load(content) == [{"id": "A", "link": "/a", "summary": "An oak tray"}]


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_a_cell_may_start_with_a_quoted_word(load, delimiter):
    content = 'id|name|size\nA|"Big" oak tray|\nB|"Two\nlines"|1\nC|Rug 5" pile|"XL" only\n'
    assert load(content.replace("|", delimiter)) == [
        {"id": "A", "name": '"Big" oak tray'},
        {"id": "B", "name": "Two\nlines", "size": "1"},
        {"id": "C", "name": 'Rug 5" pile', "size": '"XL" only'},
    ]


REFUSED = {
    "could be meant: .*a.csv, .*b.csv": archive({"a.csv": EVENTS, "b.csv": "user,item,note\n"}),
    "holds no table": archive({}),
    "archive within an archive": archive({"a.zip": archive({"a.csv": EVENTS})}),
    "damaged or truncated": archive({"a.csv": EVENTS})[:-30],
    "workbook is damaged": archive({"xl/workbook.xml": "<"}),
    "starts with '<orders>'": "<orders><item><id>A</id></item></orders>",
    "starts with '<html>'": "<!DOCTYPE html><html><body>Log in</body></html>",
    "no <item> or <entry>": "<rss><channel/></rss>",
    "not well-formed XML.*line 1": "<rss><channel><item><id>A & B",
}


@pytest.mark.parametrize("cause", REFUSED)
def test_an_unusable_container_is_refused_with_its_cause(read, cause):
    with pytest.raises(InputError, match=cause):
        read(REFUSED[cause])
