"""All the input of one run, joined into a Dataset."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from types import MappingProxyType

import numpy as np

from nextpick.config.settings import Settings
from nextpick.data.arrays import Array
from nextpick.data.attributes import AttributeKind, AttributeTable, normalise_name
from nextpick.data.dataset import Dataset
from nextpick.data.events import DAY, NO_KEY, NO_TIME, SECOND, EventLog, now_micros, to_iso
from nextpick.data.ids import UNKNOWN, stable_hash
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.common.pretrained import pretrained_column
from nextpick_training.ingest import movielens
from nextpick_training.ingest.attributes import read_attributes
from nextpick_training.ingest.columns import (
    ROLES,
    check_column_flags,
    column_names_from_settings,
    score_event_header,
)
from nextpick_training.ingest.events import EventFile, read_event_file
from nextpick_training.ingest.files import load_file
from nextpick_training.ingest.raw_table import quote_value
from nextpick_training.ingest.remote import open_downloader
from nextpick_training.ingest.report import ReadReport
from nextpick_training.ingest.staging import StagingDatabase, open_staging_database
from nextpick_training.ingest.warnings import (
    canonical_id,
    warn_of_near_duplicates,
    warn_of_unclear_events,
)

GUEST_USER_PREFIX = "session:"
YEAR = 365 * DAY
MAX_CLOCK_DRIFT = 300 * SECOND
"""Two sound clocks may differ by this much."""


def read_dataset(
    paths: Sequence[Path],
    settings: Settings,
    item_kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
) -> tuple[Dataset, ReadReport]:
    """Read event files or MovieLens folders, in the order given, with their attributes."""
    if not paths:
        raise InputError("There is no event file to read. Name at least one.")
    with open_downloader() as downloads:
        files = {"items": settings.items, "users": settings.users}
        copies = {key: downloads.fetch_one(path) for key, path in files.items() if path}
        events = [each for path in paths for each in downloads.fetch_all(path)]
        return _read_dataset(events, settings.model_copy(update=copies), item_kinds)


def _read_dataset(
    paths: Sequence[Path], settings: Settings, item_kinds: Mapping[str, AttributeKind]
) -> tuple[Dataset, ReadReport]:
    # Unlike `Path.is_dir`, this leaves it to `load_file` to say what is wrong with a path.
    folders = {path: movielens.open_folder(path) for path in filter(os.path.isdir, paths)}
    with open_staging_database() as staging:
        files = _read_event_files(staging, paths, folders, settings)
        columns = {role: name for file in files[::-1] for role, name in file.columns.items()}
        user_ids, item_ids, events, stand_in = _join(staging, files, columns)
        brought = next(iter(folders.values()), None)
        item_kinds = {**item_kinds, **settings.rules().catalogue.attributes}
        users, items = (
            _attributes(staging, role, ids, columns.get(role), settings, brought, kinds)
            for role, ids, kinds in (("user", user_ids, {}), ("item", item_ids, item_kinds))
        )
    if settings.eges.start_from is not None:
        # EGES is fitted late, and a wrong name should not cost the minutes before it.
        pretrained_column(items or AttributeTable.empty(), settings.eges.start_from)
    _warn_of_odd_times(events)
    warn_of_unclear_events(events, columns.get("value", ""), settings.rules().events)
    skipped: Counter[str] = Counter()
    for file in files:
        skipped.update({each.reason: each.count for each in file.skipped})
    dataset = Dataset.build(user_ids, item_ids, events, users, items)
    columns = {role: columns[role] for role in ROLES if role in columns}
    return dataset, ReadReport(dataset, columns, dict(skipped), items, stand_in)


def read_table(
    path: Path,
    role: str,
    settings: Settings,
    columns: Mapping[str, str] = MappingProxyType({}),
    kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
) -> AttributeTable:
    """Read an items or users file alone. A column that `kinds` names keeps that kind.

    A file with several likely ID columns is keyed as the events were, whose `columns` are given.
    """
    with open_staging_database() as staging, open_downloader() as downloads:
        return read_attributes(
            staging,
            downloads.fetch_one(path),
            role,
            encoding=settings.encoding,
            id_name=column_names_from_settings(settings).get(role) or columns.get(role),
            kinds=kinds,
            time_format=settings.time_format,
        )


def _read_event_files(
    staging: StagingDatabase,
    paths: Sequence[Path],
    folders: Mapping[Path, movielens.MovieLensFolder],
    settings: Settings,
) -> list[EventFile]:
    flags = column_names_from_settings(settings)
    score = partial(score_event_header, flags)
    sources = [
        load_file(staging, folders[path].ratings, None, score)
        if path in folders
        else load_file(staging, path, settings.encoding, score)
        for path in paths
    ]
    check_column_flags(sources, flags)
    return [read_event_file(staging, source, flags, settings.time_format) for source in sources]


def _join(
    staging: StagingDatabase, files: Sequence[EventFile], columns: Mapping[str, str]
) -> tuple[list[str], list[str], EventLog, str | None]:
    query = " UNION ALL ".join(
        f'SELECT "user", session, item, "time"::BIGINT AS "time", type, id, flags '
        f"FROM ({file.query})"
        for file in files
    )
    table = staging.create_table(query)
    stand_in = _add_stand_ins(staging, table) if "session" in columns else None
    user_ids, users = staging.factorise(table, "user")
    item_ids, items = staging.factorise(table, "item")
    warn_of_near_duplicates("users", user_ids, canonical_id)
    warn_of_near_duplicates("items", item_ids, canonical_id)
    extras: dict[str, Array] = {}
    type_names: list[str] = []
    if "type" in columns:
        type_names, extras["types"] = staging.factorise(table, "type")
        warn_of_near_duplicates("event types", type_names, normalise_name)
    if "id" in columns:
        ids, places = staging.factorise(table, "id")
        extras["keys"] = np.array([*map(stable_hash, ids), NO_KEY], np.int64)[places]
    if "value" in columns:
        extras["values"] = np.concatenate([file.values for file in files])
    if "dwell" in columns:
        extras["dwells"] = np.concatenate([file.dwells for file in files])
    flags = staging.fetch_array(f"SELECT flags FROM {table}")
    if flags.any():
        extras["flags"] = flags
    times = staging.fetch_array(f'SELECT "time" FROM {table}')
    events = EventLog.from_rows(users, items, times, extras, tuple(type_names))
    return user_ids, item_ids, events, stand_in


def _add_stand_ins(staging: StagingDatabase, table: str) -> str:
    """Give each session without a user an ID that no real user has, and say how they begin."""
    prefix = GUEST_USER_PREFIX
    clash = f'SELECT 1 FROM {table} WHERE starts_with("user", $prefix) LIMIT 1'
    while staging.fetch_all(clash, prefix=prefix):
        prefix = f"_{prefix}"
    staging.fetch_all(
        f'UPDATE {table} SET "user" = $prefix || session WHERE "user" IS NULL', prefix=prefix
    )
    return prefix


def _attributes(
    staging: StagingDatabase,
    role: str,
    ids: list[str],
    id_name: str | None,
    settings: Settings,
    folder: movielens.MovieLensFolder | None,
    kinds: Mapping[str, AttributeKind],
) -> AttributeTable | None:
    """The file that a flag names, or else the one that a MovieLens folder brings."""
    given = settings.items if role == "item" else settings.users
    brought = (folder.items if role == "item" else folder.users) if folder else None
    if not (path := given or brought):
        return None
    encoding = settings.encoding if given else None
    table = read_attributes(
        staging,
        path,
        role,
        encoding=encoding,
        id_name=id_name,
        kinds=kinds,
        time_format=settings.time_format,
    )
    _warn_of_few_matches(path, role, table, ids)
    return table


def _warn_of_few_matches(path: Path, role: str, table: AttributeTable, ids: list[str]) -> None:
    missing = np.flatnonzero(table.ids.rows(ids) == UNKNOWN)
    if len(missing) > len(ids) / 2:
        warn(
            f"{path} matches only {len(ids) - len(missing):,} of the {len(ids):,} {role}s with "
            f"events. Its IDs look like {quote_value(table.ids.id(0))}, and the events' like "
            f"{quote_value(ids[missing[0]])}. Check that both files use the same IDs."
        )


def _warn_of_odd_times(events: EventLog) -> None:
    if not events.has_times:
        return
    if (events.times == NO_TIME).any():
        warn("Only some files have times. Events without one count as older than all the others.")
    last = int(events.times.max())
    ahead = int((events.times > now_micros() + MAX_CLOCK_DRIFT).sum())
    if ahead:
        some = "1 event lies" if ahead == 1 else f"{ahead:,} events lie"
        warn(
            f"{some} ahead of this machine's clock, up to {to_iso(last)}. Such events are kept, "
            "since a local time without its zone is read as UTC. "
            "Export times with their zone, or check the clocks."
        )
    elif 0 <= last < YEAR:
        warn(
            f"The times are read as epoch seconds, and end at {to_iso(last)}. Their order holds, "
            "but if they are day numbers from a spreadsheet, export them as ISO 8601 dates."
        )
