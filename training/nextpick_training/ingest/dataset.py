"""Reads all the input of one run, and joins it into a `Dataset`."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType

from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeKind, AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.errors import InputError
from nextpick_training.common.pretrained import pretrained_column
from nextpick_training.ingest import movielens
from nextpick_training.ingest.attributes import read_attributes
from nextpick_training.ingest.columns import (
    ROLES,
    check_column_flags,
    column_flags_from_settings,
    score_event_header,
)
from nextpick_training.ingest.event_log import combine_event_tables
from nextpick_training.ingest.events import EventTable, parse_event_table
from nextpick_training.ingest.files import load_file
from nextpick_training.ingest.remote import open_downloader
from nextpick_training.ingest.report import ReadReport
from nextpick_training.ingest.staging import StagingDatabase, open_staging_database
from nextpick_training.ingest.warnings import (
    warn_of_few_matches,
    warn_of_odd_times,
    warn_of_unclear_events,
)


def read_dataset(
    paths: Sequence[Path],
    settings: Settings,
    item_kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
) -> tuple[Dataset, ReadReport]:
    """Read event files or MovieLens folders, in the order given, with their attributes.

    An item column that `item_kinds` names is read as that kind, unless the config gives another.
    """
    if not paths:
        raise InputError("There is no event file to read. Name at least one.")
    with open_downloader() as downloader:
        attribute_files = {"items": settings.items, "users": settings.users}
        copies = {key: downloader.fetch_one(path) for key, path in attribute_files.items() if path}
        local_paths = []
        for path in paths:
            local_paths += downloader.fetch_all(path)
        return _read_local_dataset(local_paths, settings.model_copy(update=copies), item_kinds)


def read_table(
    path: Path,
    role: str,
    settings: Settings,
    columns: Mapping[str, str] = MappingProxyType({}),
    kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
) -> AttributeTable:
    """Read a table of items or users without any events. `role` is "item" or "user".

    `columns` names the column that each role had in the events, which settles the ID column if
    several are likely. A column that `kinds` names is read as that kind.
    """
    id_name = column_flags_from_settings(settings).get(role) or columns.get(role)
    with open_staging_database() as staging, open_downloader() as downloader:
        return read_attributes(
            staging,
            downloader.fetch_one(path),
            role,
            encoding=settings.encoding,
            id_name=id_name,
            kinds=kinds,
            time_format=settings.time_format,
        )


def _read_local_dataset(
    paths: Sequence[Path], settings: Settings, item_kinds: Mapping[str, AttributeKind]
) -> tuple[Dataset, ReadReport]:
    # Unlike `Path.is_dir`, this leaves it to `load_file` to say what is wrong with a path.
    folders = {path: movielens.open_folder(path) for path in filter(os.path.isdir, paths)}
    first_folder = next(iter(folders.values()), None)
    with open_staging_database() as staging:
        event_tables = _read_event_tables(staging, paths, folders, settings)
        columns = _column_names_by_role(event_tables)
        user_ids, item_ids, events, guest_prefix = combine_event_tables(
            staging, event_tables, roles=columns.keys()
        )
        item_kinds = {**item_kinds, **settings.rules().catalogue.attributes}
        users = _read_side_table(staging, "user", user_ids, columns, settings, first_folder, {})
        items = _read_side_table(
            staging, "item", item_ids, columns, settings, first_folder, item_kinds
        )

    if settings.eges.start_from is not None:
        # This raises if the name is wrong. EGES is fitted late, so it would fail minutes from now.
        pretrained_column(items or AttributeTable.empty(), settings.eges.start_from)
    warn_of_odd_times(events)
    warn_of_unclear_events(events, columns.get("value", ""), settings.rules().events)

    dataset = Dataset.build(user_ids, item_ids, events, users, items)
    return dataset, ReadReport(dataset, columns, _count_skipped(event_tables), items, guest_prefix)


def _read_event_tables(
    staging: StagingDatabase,
    paths: Sequence[Path],
    folders: Mapping[Path, movielens.MovieLensFolder],
    settings: Settings,
) -> list[EventTable]:
    column_flags = column_flags_from_settings(settings)
    score_header = partial(score_event_header, column_flags)
    raw_tables = []
    for path in paths:
        if path in folders:
            raw_tables.append(load_file(staging, folders[path].ratings, None, score_header))
        else:
            raw_tables.append(load_file(staging, path, settings.encoding, score_header))
    check_column_flags(raw_tables, column_flags)
    return [
        parse_event_table(staging, raw, column_flags, settings.time_format) for raw in raw_tables
    ]


def _read_side_table(
    staging: StagingDatabase,
    role: str,
    ids_with_events: list[str],
    columns: Mapping[str, str],
    settings: Settings,
    folder: movielens.MovieLensFolder | None,
    kinds: Mapping[str, AttributeKind],
) -> AttributeTable | None:
    """Read the items or users file that a flag names, or else that of a MovieLens folder."""
    path = settings.items if role == "item" else settings.users
    encoding = settings.encoding
    if path is None and folder is not None:
        path = folder.items if role == "item" else folder.users
        encoding = None
    if path is None:
        return None
    table = read_attributes(
        staging,
        path,
        role,
        encoding=encoding,
        id_name=columns.get(role),
        kinds=kinds,
        time_format=settings.time_format,
    )
    warn_of_few_matches(path, role, table, ids_with_events)
    return table


def _column_names_by_role(event_tables: Sequence[EventTable]) -> dict[str, str]:
    """Return, for each role, the name of its column in the first table that has one."""
    names: dict[str, str] = {}
    for role in ROLES:
        for event_table in event_tables:
            if role in event_table.columns:
                names.setdefault(role, event_table.columns[role])
    return names


def _count_skipped(event_tables: Sequence[EventTable]) -> dict[str, int]:
    """Return how many rows were skipped for each reason, over all the tables."""
    counts: Counter[str] = Counter()
    for event_table in event_tables:
        for skipped in event_table.skipped:
            counts[skipped.reason] += skipped.count
    return dict(counts)
