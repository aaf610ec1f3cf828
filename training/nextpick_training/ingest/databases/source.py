"""The `TableSource` that runs a query on a database."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib.util import find_spec
from pkgutil import resolve_name

from nextpick.errors import InputError
from nextpick_training.ingest.databases.loading import load_result
from nextpick_training.ingest.databases.reader import DatabaseReader
from nextpick_training.ingest.databases.url import DatabaseKind, DatabaseUrl
from nextpick_training.ingest.nested.flatten import flatten
from nextpick_training.ingest.raw_table import HeaderScorer, RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.table_source import TableSource

READERS: dict[DatabaseKind, tuple[str, tuple[str, ...]]] = {
    "PostgreSQL": ("postgres:PostgresReader", ("pyarrow", "adbc_driver_postgresql")),
    "MySQL": ("mysql:MysqlReader", ("pyarrow", "pymysql")),
    "SQLite": ("sqlite:SqliteReader", ("pyarrow",)),
}
"""Each kind's reader, and the packages of the `database` extra that it imports."""

FINAL_SEMICOLON = re.compile(r";(?:\s|--[^\n']*+)*+\Z")
MAX_CAUSE_LENGTH = 400


class QuerySource(TableSource):
    """The rows of one query. Each load opens a new connection.

    Loading it also runs the queries of its `companions`, in the same transaction. They then see
    the same snapshot, and the database is released before any of the rows are interpreted.
    """

    def __init__(
        self, name: str, url: DatabaseUrl, query: str, companions: Sequence["QuerySource"] = ()
    ) -> None:
        self.name = name
        self._url = url
        self._query = FINAL_SEMICOLON.sub("", query)
        self._companions = companions
        self._preloaded: dict[StagingDatabase, RawTable] = {}

    def load_table(self, staging: StagingDatabase, score_header: HeaderScorer) -> RawTable:
        raw = self._preloaded.pop(staging, None) or self._connect_and_load(staging)
        return flatten(staging, raw, score_header)

    def _connect_and_load(self, staging: StagingDatabase) -> RawTable:
        reader = _create_reader(self._url)
        advice = "Check --database, and that the database is available."
        with _explain_errors(reader, f"Cannot connect to {self._url.kind}", advice):
            reader.connect()
        with closing(reader):
            # These are the smaller tables, so a mistake in their queries shows without a wait.
            for companion in self._companions:
                companion._preloaded = {staging: companion._load(staging, reader)}
            return self._load(staging, reader)

    def _load(self, staging: StagingDatabase, reader: DatabaseReader) -> RawTable:
        kind = self._url.kind
        advice = "It must be one SELECT statement that only reads."
        with _explain_errors(reader, f"{kind} could not run {self.name}", advice):
            result = reader.run(self._query)
        advice = "None of its rows are used."
        with _explain_errors(reader, f"{kind} did not finish {self.name}", advice):
            return load_result(staging, self.name, result)


def _create_reader(url: DatabaseUrl) -> DatabaseReader:
    reader_name, packages = READERS[url.kind]
    missing = [name for name in packages if not find_spec(name)]
    if missing:
        raise InputError(
            f"Reading from {url.kind} needs {' and '.join(missing)}, which a plain install leaves "
            'out. Install nextpick with its `database` extra: pip install ".[database]".'
        )
    reader: DatabaseReader = resolve_name(f"{__package__}.{reader_name}")(url)
    return reader


@contextmanager
def _explain_errors(reader: DatabaseReader, failure: str, advice: str) -> Iterator[None]:
    """Turn a driver's error into an `InputError` on one line, without the password."""
    try:
        yield
    except reader.errors as error:
        # PyMySQL's errors are a code and a message.
        has_code = len(error.args) == 2 and isinstance(error.args[0], int)
        message = reader.url.redact(str(error.args[1] if has_code else error))
        # ADBC starts with a status, and ends with the rewritten query, which the user never saw.
        message = re.sub(r"(?s)^[A-Z_]+: |\[libpq\] |\s*(?:LINE \d+:|Query was:).*", "", message)
        cause = " ".join(message.split())[:MAX_CAUSE_LENGTH].rstrip(".")
        # The driver's own error is left out of any traceback.
        raise InputError(f"{failure}: {cause}. {advice}") from None
