"""Everything after loading sees only the `TableSource` interface."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from fsspec.implementations.dirfs import DirFileSystem
from fsspec.implementations.local import LocalFileSystem

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.raw_table import RawTable, sql_column_names
from nextpick_training.ingest.sources import (
    BucketSource,
    FileSource,
    MovieLensSource,
    choose_source,
)
from nextpick_training.ingest.table_source import InputSources, TableSource

EVENTS = [
    ["customer_id", "sku", "timestamp", "event", "quantity"],
    ["ann", "007", "2024-01-05 10:00 CET", "view", None],
    ["bob", "17.0", "25/01/2024 09:00", "buy", "2"],
    [None, "007", "2024-01-06", "view", None],
    ["ann", "17", "1704445200", "buy", "1.5"],
]
ITEMS = [
    ["sku", "price", "tags", "hidden"],
    ["17", "9.5", "a|b", "no"],
    ["007", None, "b", "yes"],
    ["new", "3", None, None],
]
USERS = [["id", "city"], ["bob", "Köln"], ["ann", None]]


@dataclass
class MemorySource(TableSource):
    """Rows in a list, the first of which names the columns."""

    name: str
    rows: list[list[str | None]]

    def load_table(self, staging, score_header):
        header, *rows = self.rows
        columns = sql_column_names(len(header))
        selected = ", ".join(f"unnest(${column}::VARCHAR[]) AS {column}" for column in columns)
        cells = {column: [row[index] for row in rows] for index, column in enumerate(columns)}
        return RawTable(self.name, staging.create_table(f"SELECT {selected}", **cells), header)


class FolderBucket(DirFileSystem):
    """A local folder that answers as S3 does: the bucket `shop` is its subfolder `shop`."""

    def glob(self, url):
        return super().glob(url.removeprefix("s3://"))


def as_csv(rows):
    lines = [",".join(cell or "" for cell in row) for row in rows]
    return "\n".join(lines)


def contents(table):
    return list(table.ids), table.kinds, {name: table.values(name) for name in table.columns}


def test_rows_in_memory_give_the_same_dataset_as_the_equal_csv_files(read, write, capsys):
    from_files = read(as_csv(EVENTS), items=write(as_csv(ITEMS)), users=write(as_csv(USERS)))
    sources = InputSources(
        events=[MemorySource("the events", EVENTS)],
        items=MemorySource("the items", ITEMS),
        users=MemorySource("the users", USERS),
    )

    dataset, report = read_dataset(sources, Settings())

    expected = from_files.dataset
    assert len(dataset.events) == 3
    for name in ("users", "items", "times", "extras", "type_names"):
        np.testing.assert_equal(getattr(dataset.events, name), getattr(expected.events, name))
    assert contents(dataset.items) == contents(expected.items)
    assert contents(dataset.users) == contents(expected.users)
    np.testing.assert_equal(dataset.listed_items, expected.listed_items)
    assert report.summary() == from_files.summary
    assert 'the events: 1 row skipped as "no user"' in capsys.readouterr().err


def test_what_the_user_typed_chooses_the_source(tmp_path):
    settings = Settings(encoding="cp1252")
    file = tmp_path / "absent.csv"
    url = "s3://shop/events/*.csv"
    assert choose_source(file, settings) == FileSource(str(file), file, "cp1252")
    assert choose_source(tmp_path, settings) == MovieLensSource(str(tmp_path), tmp_path)
    assert choose_source(Path(url), settings) == BucketSource(url, "cp1252")


def test_a_bucket_gives_files_and_folders_and_messages_name_their_urls(
    read, write, tmp_path, monkeypatch
):
    bucket = FolderBucket(str(tmp_path), LocalFileSystem(auto_mkdir=True))
    monkeypatch.setattr(
        "nextpick_training.ingest.sources.open_bucket", lambda _: nullcontext(bucket)
    )
    write("user,item\na,1\n", "shop/1.csv")
    write("user,item\nb,2\n,3\n", "shop/2.csv")
    write("userId,movieId\n1,9\n", "shop/ml/ratings.csv")
    write("movieId,title,genres\n9,Heat (1995),Crime\n", "shop/ml/movies.csv")
    pattern = Path("s3://shop/*.csv")

    result = read(pattern, Path("s3://shop/ml"))

    assert result.pairs == [("a", "1"), ("b", "2"), ("1", "9")]
    assert result.dataset.items.values("year") == [None, None, 1995]
    assert "s3://shop/2.csv: 1 row skipped" in result.warnings
    assert "s3://shop/ml/movies.csv matches only 1 of the 3 items" in result.warnings
    with pytest.raises(InputError, match="matches 2 files"):
        read(pattern, items=pattern)
    with pytest.raises(InputError, match="There is nothing at s3://shop/none"):
        read(Path("s3://shop/none"))


def test_a_movielens_folder_is_not_taken_for_an_items_table(read, write, tmp_path):
    ratings = write("userId,movieId\n1,9\n", "ratings.csv")
    with pytest.raises(InputError, match="it is a folder"):
        read(ratings, items=tmp_path)
