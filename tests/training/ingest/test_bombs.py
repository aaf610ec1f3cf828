"""Small files that would take huge amounts of memory are refused under a cap on it."""

import gzip
import json
import subprocess
import sys
import zipfile

import duckdb
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

pytestmark = pytest.mark.slow

MAX_GROWTH_KILOBYTES = 400_000
READER = """
import json, resource, sys
from functools import partial
from pathlib import Path
from nextpick.errors import InputError
from nextpick_training.ingest.roles.columns import score_event_header
from nextpick_training.ingest.sources import FileSource
from nextpick_training.ingest.staging import open_staging_database

def peak():
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])

resource.setrlimit(resource.RLIMIT_DATA, (2**33, 2**33))
start = peak()
results = {}
for path in sorted(Path(sys.argv[1]).iterdir()):
    message = "It was read."
    try:
        with open_staging_database() as staging:
            FileSource(path.name, path).load_events(staging, partial(score_event_header, {}))
    except InputError as error:
        message = str(error)
    results[path.name] = [message, peak() - start]
print(json.dumps(results))
"""
CAUSES = {
    "deep-array.json": "nested over|not a table",
    "deep-cell.csv": "nested over",
    "deep-lists.jsonl": "nested over",
    "deep-objects.jsonl": "nested over",
    "deep.parquet": "nested over",
    "deep.xml": "nested over",
    "dictionary.parquet": "decompression bomb",
    "entities.xml": "declares XML entities",
    "far-corner.xlsx": "spans far more cells",
    "gzip-in.zip": "decompression bomb",
    "long-list.parquet": "decompression bomb",
    "many-elements.jsonl": "would grow",
    "many-keys.jsonl": "would grow",
    "prefixes.parquet": "decompression bomb",
    "rows.csv.gz": "decompression bomb",
    "rows.parquet": "decompression bomb",
    "rows.xlsx": "decompression bomb",
    "rows.zip": "decompression bomb",
}


def write_deep_files(folder):
    depth = 100_000
    objects = '{"a":' * depth + "1" + "}" * depth
    lists = "[" * depth + "]" * depth
    (folder / "deep-array.json").write_text(lists)
    (folder / "deep-cell.csv").write_text(f"user\titem\textra\nann\tA\t{objects}\n")
    (folder / "deep-lists.jsonl").write_text(f'{{"user": 1, "item": 2, "extra": {lists}}}')
    (folder / "deep-objects.jsonl").write_text(objects)
    (folder / "deep.xml").write_text("<rss>" + "<item>" * depth)
    with duckdb.connect() as connection:
        struct = "{'a': " * 22 + "1" + "}" * 22
        connection.sql(f"SELECT {struct} AS extra").write_parquet(str(folder / "deep.parquet"))


def write_expanding_files(folder):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
    (folder / "entities.xml").write_text(
        f'<!DOCTYPE rss [<!ENTITY e0 "ha">{entities}]><rss><item><id>&e10;</id></item></rss>'
    )
    row = {"user": "u" * 400_000, "items": [{"sku": 1}] * 40_000}
    (folder / "many-elements.jsonl").write_text(json.dumps(row))
    wide = {f"key{number}": 1 for number in range(900)}
    row = {"user": "u", "items": [{"sku": 1, **wide}, *[{}] * 200_000]}
    (folder / "many-keys.jsonl").write_text(json.dumps(row))
    book = openpyxl.Workbook()
    book.active["A1"] = "user"
    book.active["ZZ1000000"] = "stray"
    book.save(folder / "far-corner.xlsx")


def write_compressed_files(folder):
    rows = b"1,2\n" * 6_000_000
    ten_gigabytes = gzip.compress(rows) * 420
    (folder / "rows.csv.gz").write_bytes(ten_gigabytes)
    for name, member, content in [
        ("rows.zip", "rows.csv", rows),
        ("rows.xlsx", "xl/workbook.xml", rows),
        ("gzip-in.zip", "rows.csv.gz", gzip.compress(rows[:1_000_000]) * 10_000),
    ]:
        with zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, content)


def write_parquet_files(folder):
    def write(name, column, **options):
        table = pa.table({"user": column})
        options |= {"compression": "zstd", "store_schema": False, "row_group_size": len(table)}
        parquet.write_table(table, folder / name, **options)

    text = "x" * 100_000
    write("rows.parquet", pa.nulls(60_000_000))
    write("long-list.parquet", pa.ListArray.from_arrays([0, 20_000_000], pa.nulls(20_000_000)))
    write("dictionary.parquet", pa.DictionaryArray.from_arrays([0] * 100_000, [text]))
    # Each value is stored as the length of the prefix that it shares with the one before.
    texts = pa.chunked_array([pa.array([text] * 100)] * 100)
    write("prefixes.parquet", texts, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """Read every bomb in one process. Give each one's message, and the growth of peak memory."""
    if sys.platform != "linux":
        pytest.skip("The peak memory is read from /proc.")
    folder = tmp_path_factory.mktemp("bombs")
    write_deep_files(folder)
    write_expanding_files(folder)
    write_compressed_files(folder)
    write_parquet_files(folder)
    command = [sys.executable, "-c", READER, str(folder)]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize("name", CAUSES)
def test_a_bomb_is_refused_in_little_memory(results, name):
    message, growth = results[name]
    assert any(cause in message for cause in CAUSES[name].split("|")), message
    assert growth < MAX_GROWTH_KILOBYTES
