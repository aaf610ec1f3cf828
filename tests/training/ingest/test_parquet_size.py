"""The limit on a Parquet file's expansion, with a small allowance so that the files stay small."""

import duckdb
import pytest

from nextpick.errors import InputError
from nextpick_training.ingest.formats import parquet_size

LONG_TEXT = "repeat('x', 10000)"


@pytest.fixture
def write_compressed(write, monkeypatch):
    monkeypatch.setattr(parquet_size, "ALWAYS_ALLOWED_BYTES", 0)

    def write_compressed(columns, rows):
        path = write(b"")
        with duckdb.connect() as connection:
            connection.execute(
                f"COPY (SELECT {columns} FROM range({rows}) AS _(n)) TO $path "
                "(FORMAT parquet, COMPRESSION zstd, PARQUET_VERSION v2)",
                {"path": str(path)},
            )
        return path

    return write_compressed


@pytest.mark.parametrize(
    "cell",
    [
        f"{LONG_TEXT}::BLOB",
        f"[[{LONG_TEXT}]]",
        f"{{'a': 1, 'b': [{{'c': {LONG_TEXT}}}]}}",
        f"MAP {{1: {LONG_TEXT}}}",
        f"{{'{'key' * 1000}': 1}}",
    ],
    ids=["bytes", "lists", "structs", "map", "long key"],
)
def test_a_repeated_value_counts_wherever_it_lies(read, write_compressed, cell):
    path = write_compressed(f"1 AS user, 1 AS item, {cell} AS extra", rows=10_000)
    with pytest.raises(InputError, match="decompression bomb"):
        read(path)


@pytest.mark.parametrize(("opening", "closing"), [("[", "]"), ("MAP {1: ", "}"), ("[{'a': ", "}]")])
def test_lists_may_be_nested_only_so_deeply(write_compressed, opening, closing):
    def check(depth):
        path = write_compressed(f"{opening * depth}1{closing * depth} AS extra", rows=1)
        parquet_size.check_parquet_size("events.parquet", path)

    check(parquet_size.MAX_LIST_DEPTH)
    with pytest.raises(InputError, match="lists or maps nested over 6 levels"):
        check(parquet_size.MAX_LIST_DEPTH + 1)


def test_a_sorted_log_with_constant_and_blank_columns_is_read(read, write_compressed):
    blank_columns = ", ".join(f"NULL::VARCHAR AS blank{number}" for number in range(40))
    columns = f"""
        md5((n // 200)::VARCHAR) AS user, 'https://shop.example/' || hash(n) % 20 AS item,
        DATE '2024-01-05' AS date, repeat('Mozilla ', 25) AS agent, {blank_columns}
    """
    path = write_compressed(columns, rows=40_000)
    assert path.stat().st_size < 40_000
    assert read(path).summary["events"] == 40_000
