"""The kinds of `TableSource`, and the choice among them from what the user typed."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nextpick.config.settings import Settings
from nextpick.errors import InputError
from nextpick.util.s3 import bucket_url, download, open_bucket
from nextpick_training.ingest.databases.source import QuerySource
from nextpick_training.ingest.databases.url import is_database_url, parse_database_url
from nextpick_training.ingest.files import InputFile, load_files, unpack
from nextpick_training.ingest.formats import movielens
from nextpick_training.ingest.formats.choice import several_tables_error
from nextpick_training.ingest.raw_table import HeaderScorer, RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.table_source import (
    AttributeSources,
    InputSources,
    LoadedEvents,
    TableSource,
    load_all_events,
)


def choose_input_sources(events: Sequence[Path], settings: Settings) -> InputSources:
    """Choose the sources of events, items and users, from a command's files and its queries."""
    items = choose_items_source(settings)
    users = _choose_attribute_source("users", settings.users, settings.users_query, settings)
    if not settings.events_query:
        if settings.database and not (events or items or users):
            raise InputError("--database needs a query. Give one with --events-query.")
        return InputSources([choose_source(path, settings) for path in events], items, users)
    if events:
        raise InputError(
            "There are both event files and an events query, which may hold the same events. "
            'Leave the files out, or read only them with --events-query "".'
        )
    companions = [source for source in (items, users) if isinstance(source, QuerySource)]
    event_source = _query_source("events", settings.events_query, settings, companions)
    return InputSources([event_source], items, users)


def choose_items_source(settings: Settings) -> TableSource | None:
    """Choose the source for `--items` or `--items-query`, if there is one."""
    return _choose_attribute_source("items", settings.items, settings.items_query, settings)


def _choose_attribute_source(
    table: str, location: Path | None, query: str | None, settings: Settings
) -> TableSource | None:
    if location and query:
        raise InputError(f"There are both --{table} and --{table}-query. Leave one out.")
    if query:
        return _query_source(table, query, settings)
    return choose_source(location, settings) if location else None


def _query_source(
    table: str, query: str, settings: Settings, companions: Sequence[QuerySource] = ()
) -> QuerySource:
    if not settings.database:
        raise InputError(f"--{table}-query needs a database. Give its URL with --database.")
    url = parse_database_url(settings.database)
    return QuerySource(f"the {table} query", url, query, companions)


def choose_source(location: Path, settings: Settings) -> TableSource:
    """Choose the source for a path or a URL. Whatever is wrong with it shows when it is loaded."""
    if is_database_url(str(location)):
        # Any later message would quote it as a path, with its password.
        raise InputError(
            "A database's URL stands where a file is expected. Give it with --database, "
            "and add --events-query, --items-query or --users-query."
        )
    url = bucket_url(location)
    if url is not None:
        return BucketSource(url, settings.encoding)
    return _choose_local_source(str(location), location, settings.encoding)


def _choose_local_source(name: str, path: Path, encoding: str | None) -> TableSource:
    # Unlike `Path.is_dir`, this never raises, and leaves it to the load to explain a bad path.
    if os.path.isdir(path):  # noqa: PTH112
        return MovieLensSource(name, path)
    return FileSource(name, path, encoding)


@dataclass
class FileSource(TableSource):
    """A file on this machine. A workbook or a zip archive may hold several tables of events."""

    name: str
    path: Path
    encoding: str | None = None

    def load_table(self, staging: StagingDatabase, score_header: HeaderScorer) -> RawTable:
        files = unpack(staging, InputFile(self.name, self.path))
        tables = load_files(staging, self.name, files, self.encoding, score_header)
        if len(tables) > 1:
            raise several_tables_error(self.name, tables)
        return tables[0]

    def load_events(self, staging: StagingDatabase, score_header: HeaderScorer) -> LoadedEvents:
        files = unpack(staging, InputFile(self.name, self.path))
        folders = {file.path.parent for file in files}
        if len(files) > 1 and len(folders) == 1:
            (folder,) = folders
            bundled = movielens.find_files(folder)
            if bundled and bundled.items:
                return MovieLensSource(self.name, folder).load_events(staging, score_header)
        return LoadedEvents(load_files(staging, self.name, files, self.encoding, score_header))


@dataclass
class MovieLensSource(TableSource):
    """A MovieLens folder, which holds ratings and may bundle movies and users with them.

    The encodings of its files are known, so `--encoding` does not apply to them.
    """

    name: str
    folder: Path

    def load_table(self, staging: StagingDatabase, score_header: HeaderScorer) -> RawTable:
        """Refuse, because the folder holds several tables."""
        raise InputError(f"Cannot read {self.name}: it is a folder. Name one file in it.")

    def load_events(self, staging: StagingDatabase, score_header: HeaderScorer) -> LoadedEvents:
        files = movielens.find_files(self.folder)
        if files is None:
            raise InputError(
                f"{self.name} is a folder, but not a MovieLens one: it has no ratings.csv, "
                "ratings.dat or u.data. Name the event files themselves, "
                "and an items file with --items."
            )
        ratings = self._file_source(files.ratings).load_table(staging, score_header)
        attributes = AttributeSources(
            items=self._file_source(files.items) if files.items else None,
            users=self._file_source(files.users) if files.users else None,
        )
        return LoadedEvents([ratings], attributes)

    def _file_source(self, path: Path) -> FileSource:
        return FileSource(f"{self.name}/{path.name}", path)


@dataclass
class BucketSource(TableSource):
    """The files or MovieLens folders that an `s3://` URL matches. The URL may hold wildcards.

    They are read from copies, which are removed with the staging database.
    """

    name: str
    """The URL. It holds no credentials, since those come from the environment."""
    encoding: str | None = None

    def load_table(self, staging: StagingDatabase, score_header: HeaderScorer) -> RawTable:
        copies = self._download(staging)
        if len(copies) > 1:
            raise InputError(f"{self.name} matches {len(copies)} files. Name one.")
        return copies[0].load_table(staging, score_header)

    def load_events(self, staging: StagingDatabase, score_header: HeaderScorer) -> LoadedEvents:
        return load_all_events(self._download(staging), staging, score_header)

    def _download(self, staging: StagingDatabase) -> list[TableSource]:
        """Copy all that the URL matches, and return a source for each copy, named by its URL."""
        url = self.name
        folder = staging.folder / staging.new_name()
        with open_bucket(url) as bucket, suppress(FileNotFoundError):
            # A key with `..` in it could lead out of the folder.
            keys = [key for key in sorted(bucket.glob(url)) if ".." not in key.split("/")]
            copies = []
            for key in keys:
                download(bucket, key, str(folder / key))
                copies.append(_choose_local_source(f"s3://{key}", folder / key, self.encoding))
            if copies:
                return copies
        raise InputError(f"There is nothing at {url}. Check the path.")
