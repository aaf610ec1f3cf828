from dataclasses import dataclass
from itertools import count

import duckdb
import pytest

from nextpick.config.settings import Settings
from nextpick.data.dataset import Dataset
from nextpick.data.events import to_iso
from nextpick_training.ingest.dataset import read_dataset
from nextpick_training.ingest.sources import choose_input_sources


@dataclass
class Result:
    """What reading some input gave: the dataset, its summary, and the warnings printed."""

    dataset: Dataset
    summary: dict
    warnings: str

    @property
    def pairs(self):
        events = self.dataset.events
        users = self.dataset.users.ids
        items = self.dataset.items.ids
        return list(zip(users.ids(events.users), items.ids(events.items), strict=True))

    @property
    def times(self):
        return [to_iso(time) for time in self.dataset.events.times]


@pytest.fixture
def write(tmp_path):
    """Write text or bytes to a new file."""
    numbers = count()

    def write(content, name=None):
        path = tmp_path / (name or f"file-{next(numbers)}")
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def write_parquet(write):
    """Write the result of a DuckDB query to a new Parquet file."""

    def write_parquet(query):
        path = write(b"")
        with duckdb.connect() as connection:
            connection.sql(query).write_parquet(str(path))
        return path

    return write_parquet


@pytest.fixture
def read(write, capsys):
    """Read event files, each given as a path or as its content."""

    def read(*files, **settings):
        paths = [write(file) if isinstance(file, str | bytes) else file for file in files]
        settings = Settings(**settings)
        dataset, report = read_dataset(choose_input_sources(paths, settings), settings)
        return Result(dataset, report.summary(), capsys.readouterr().err)

    return read
