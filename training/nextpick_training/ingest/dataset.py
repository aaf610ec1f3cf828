"""Reads all the input of one run, and joins it into a `Dataset`."""

from collections import ChainMap, Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from types import MappingProxyType

from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeKind, AttributeTable
from nextpick.data.dataset import Dataset
from nextpick.errors import InputError
from nextpick.recall.paths.eges import Eges, EgesSettings
from nextpick_training.common.pretrained import pretrained_column
from nextpick_training.ingest.attribute_columns.id_column import IdColumnHints, choose_id_column
from nextpick_training.ingest.attributes import load_attribute_table, read_attributes
from nextpick_training.ingest.event_log import combine_event_tables
from nextpick_training.ingest.events import EventTable, parse_event_table
from nextpick_training.ingest.exports.events import read_event_exports
from nextpick_training.ingest.exports.items import is_shop_catalogue
from nextpick_training.ingest.exports.matching import find_item_keys, match_items, read_item_ids
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.report import CONTEXT_ROLE_PREFIX, ReadReport
from nextpick_training.ingest.roles.columns import (
    ROLES,
    check_column_flags,
    column_flags_from_settings,
    score_event_header,
)
from nextpick_training.ingest.staging import StagingDatabase, open_staging_database
from nextpick_training.ingest.table_source import (
    AttributeSources,
    InputSources,
    LoadedEvents,
    TableSource,
    load_all_events,
)
from nextpick_training.ingest.warnings import (
    warn_of_few_matches,
    warn_of_odd_times,
    warn_of_unclear_events,
)


def read_dataset(
    sources: InputSources,
    settings: Settings,
    item_kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
) -> tuple[Dataset, ReadReport]:
    """Read the sources of events, in the order given, with the attributes of items and users.

    An item column that `item_kinds` names is read as that kind, unless the config gives another.
    """
    if not sources.events:
        raise InputError(
            "There is no event file to read. Name at least one, "
            "or give --database and --events-query."
        )
    with open_staging_database() as staging:
        loaded = _load_events(staging, sources.events, settings)
        bundled = loaded.bundled_attributes or AttributeSources()
        item_source = sources.items or bundled.items
        raw_events, raw_items = _match_with_items(staging, loaded.tables, item_source, settings)
        event_tables = [parse_event_table(staging, raw, settings) for raw in raw_events]
        columns = _column_names_by_role(event_tables)
        user_ids, item_ids, events, guest_prefix = combine_event_tables(
            staging, event_tables, roles=columns.keys(), context_flags=settings.context_col
        )

        users = None
        user_source = sources.users or bundled.users
        if user_source is not None:
            hints = _id_hints(settings, "user", columns.get("user"), user_ids)
            raw_users = load_attribute_table(staging, user_source, hints, settings)
            users = read_attributes(staging, raw_users, hints, settings, kinds={})
            warn_of_few_matches(user_source.name, "user", users, user_ids)

        items = None
        if item_source is not None:
            hints = _id_hints(settings, "item", columns.get("item"), item_ids)
            raw_items = raw_items or load_attribute_table(staging, item_source, hints, settings)
            kinds = {**item_kinds, **settings.rules().catalogue.attributes}
            items = read_attributes(staging, raw_items, hints, settings, kinds)
            warn_of_few_matches(item_source.name, "item", items, item_ids)

    start_from = settings.path_settings(Eges.name, EgesSettings).start_from
    if start_from is not None:
        # This raises if the name is wrong. EGES is fitted late, so it would fail minutes from now.
        pretrained_column(items or AttributeTable.empty(), start_from)
    warn_of_odd_times(events)
    warn_of_unclear_events(events, columns.get("value", ""), settings.rules().events)

    dataset = Dataset.build(user_ids, item_ids, events, users, items)
    return dataset, ReadReport(
        dataset,
        columns,
        _count_skipped(event_tables),
        items,
        guest_prefix,
        notes=list(dict.fromkeys(staging.notes)),
        has_shop_catalogue=raw_items is not None and is_shop_catalogue(raw_items),
        charge_lines=dict(ChainMap(*(table.charge_lines for table in event_tables))),
    )


def read_attribute_table(
    source: TableSource,
    role: str,
    settings: Settings,
    columns: Mapping[str, str] = MappingProxyType({}),
    kinds: Mapping[str, AttributeKind] = MappingProxyType({}),
    known_ids: Collection[str] = (),
) -> AttributeTable:
    """Read a table of items or users without any events. `role` is "item" or "user".

    `columns` names the column that each role had in the events. That and the `known_ids` settle
    the ID column if several are likely. A column that `kinds` names is read as that kind.
    """
    id_name = column_flags_from_settings(settings).get(role) or columns.get(role)
    hints = _id_hints(settings, role, id_name, known_ids)
    with open_staging_database() as staging:
        raw = load_attribute_table(staging, source, hints, settings)
        return read_attributes(staging, raw, hints, settings, kinds)


def _id_hints(
    settings: Settings, role: str, name_in_events: str | None, known_ids: Collection[str]
) -> IdColumnHints:
    flag = settings.item_id_col if role == "item" else settings.user_id_col
    return IdColumnHints(role, flag, name_in_events, known_ids)


def _load_events(
    staging: StagingDatabase, sources: Sequence[TableSource], settings: Settings
) -> LoadedEvents:
    """Load the event tables, and rewrite those that are known exports."""
    column_flags = column_flags_from_settings(settings)
    loaded = load_all_events(sources, staging, partial(score_event_header, column_flags))
    tables = read_event_exports(staging, loaded.tables, column_flags)
    check_column_flags(tables, column_flags, settings.context_col)
    return replace(loaded, tables=tables)


def _match_with_items(
    staging: StagingDatabase,
    tables: list[RawTable],
    item_source: TableSource | None,
    settings: Settings,
) -> tuple[list[RawTable], RawTable | None]:
    """Give known exports of events the IDs of the items table, unless a flag chooses the item.

    Also return the items table, if it had to be loaded for that.
    """
    exports = [raw for raw in tables if find_item_keys(raw)]
    if item_source is None or settings.item_col or not exports:
        return tables, None
    id_name = exports[0].role_columns["item"]
    hints = _id_hints(settings, "item", id_name, read_item_ids(staging, exports))
    items = load_attribute_table(staging, item_source, hints, settings)
    id_index = choose_id_column(staging, items, hints)
    items = replace(items, role_columns={"item": items.column_names[id_index]})
    return match_items(staging, tables, items), items


def _column_names_by_role(event_tables: Sequence[EventTable]) -> dict[str, str]:
    """Return, for each role and context, its column's name in the first table that has one."""
    names: dict[str, str] = {}
    for role in ROLES:
        for event_table in event_tables:
            if role in event_table.columns:
                names.setdefault(role, event_table.columns[role])
    for event_table in event_tables:
        for flag, column in event_table.context_columns.items():
            names.setdefault(CONTEXT_ROLE_PREFIX + flag.casefold(), column)
    return names


def _count_skipped(event_tables: Sequence[EventTable]) -> dict[str, int]:
    """Return how many rows were skipped for each reason, over all the tables."""
    counts: Counter[str] = Counter()
    for event_table in event_tables:
        for skipped in event_table.skipped:
            counts[skipped.reason] += skipped.count
    return dict(counts)
