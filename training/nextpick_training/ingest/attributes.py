"""Turns a table of items or users into an `AttributeTable`."""

from collections.abc import Collection, Mapping

from nextpick.config.settings import Settings
from nextpick.data.attributes import AttributeKind, AttributeTable, Column, normalise_name
from nextpick.data.dataset import PUBLICATION_COLUMNS, PUBLISHED
from nextpick.data.ids import IdMap
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest import movielens
from nextpick_training.ingest.attribute_columns.id_column import IdColumnHints, choose_id_column
from nextpick_training.ingest.availability import (
    AVAILABILITY_COLUMN_NAMES,
    read_availability_column,
    read_publication_column,
)
from nextpick_training.ingest.raw_table import Cells, RawTable, quote_value, sql_column_name
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.table_source import TableSource
from nextpick_training.ingest.type_inference import parse_attribute_column
from nextpick_training.ingest.validation import (
    RowCheck,
    build_id_checks,
    normalise_id_sql,
    reject_rows,
)
from nextpick_training.ingest.vectors import VectorColumnParser
from nextpick_training.ingest.warnings import canonical_id, warn_of_near_duplicates


def read_attributes(
    staging: StagingDatabase,
    source: TableSource,
    role: str,
    settings: Settings,
    *,
    known_ids: Collection[str],
    id_name: str | None,
    kinds: Mapping[str, AttributeKind],
) -> AttributeTable:
    """Read a table of items or users, as `role` says: it is "item" or "user".

    `known_ids` and `id_name`, the name of the events' column for them, help to find the ID column.
    A column that `kinds` names is read as that kind, and the kind of any other is inferred.
    """
    time_format = settings.time_format
    id_flag = settings.item_id_col if role == "item" else settings.user_id_col
    hints = IdColumnHints(role, id_flag, id_name, known_ids)
    raw = source.load_table(staging, hints.fit_header)
    staging.notes.extend(raw.notes)
    id_index = choose_id_column(staging, raw, hints)
    rows_by_id = _read_rows_by_id(staging, raw, role, id_index)

    attribute_cells: dict[str, Cells] = {}
    availability_columns: dict[str, Column] = {}
    for index in _attribute_indices(raw, id_index):
        name = raw.column_names[index]
        cells = [row[index] for row in rows_by_id.values()]
        availability_name = AVAILABILITY_COLUMN_NAMES.get(normalise_name(name))
        if role == "item" and availability_name:
            column = read_availability_column(staging, raw, index, cells, time_format)
            availability_columns[availability_name] = column
        else:
            attribute_cells[name] = cells

    if role == "item":
        published = read_publication_column(staging, raw, rows_by_id.values(), time_format)
        if published is not None:
            availability_columns[PUBLISHED] = published

    ids = list(rows_by_id)
    columns = _parse_columns(raw, role, ids, attribute_cells, kinds)
    return AttributeTable(IdMap.from_ids(ids), columns | availability_columns)


def _read_rows_by_id(
    staging: StagingDatabase, raw: RawTable, role: str, id_index: int
) -> dict[str, Cells]:
    """Return the cells of each usable row by its ID. If an ID repeats, its last row is kept."""
    id_sql = normalise_id_sql(staging, raw.sql_name, sql_column_name(id_index))
    all_rows = f"SELECT rowid AS position, {id_sql} AS id, * FROM {raw.sql_name}"
    checks = [RowCheck(f"no {role}", "id IS NULL", "Fill in the ID."), *build_id_checks("id")]
    usable_rows, rejected = reject_rows(staging, raw, all_rows, checks)
    for skipped in raw.skipped + rejected:
        warn(f"{raw.source_name}: {skipped.describe()}")

    rows_by_id: dict[str, Cells] = {}
    repeated_ids = []
    for id_, *cells in staging.fetch_all(usable_rows):
        if id_ in rows_by_id:
            repeated_ids.append(id_)
        rows_by_id[id_] = cells
    if not rows_by_id:
        raise InputError(f"{raw.source_name} has no usable {role}s. Check the export that made it.")
    if repeated_ids:
        warn(
            f"{raw.source_name}: {len(repeated_ids):,} of its rows repeat an ID, such as "
            f"{quote_value(repeated_ids[0])}. "
            f"The last row for an ID wins; keep one row for each {role}."
        )
    warn_of_near_duplicates(f"{role}s in {raw.source_name}", rows_by_id, canonical_id)
    return rows_by_id


def _attribute_indices(raw: RawTable, id_index: int) -> list[int]:
    """Return the indices of the named columns other than the ID. No two may share a name."""
    indices = []
    for index, name in enumerate(raw.column_names):
        if not name:
            continue
        if name in raw.column_names[:index]:
            raise InputError(
                f"{raw.source_name} has two columns called {quote_value(name)}. Rename one."
            )
        if index != id_index:
            indices.append(index)
    return indices


def _parse_columns(
    raw: RawTable,
    role: str,
    ids: list[str],
    cells_by_name: dict[str, Cells],
    kinds: Mapping[str, AttributeKind],
) -> dict[str, Column]:
    """Convert each column to its kind. A blank column is dropped unless its kind is known."""
    cells_by_name, movielens_kinds = movielens.convert_attributes(raw, cells_by_name)
    known_spellings = {
        normalise_name(name): name for name in kinds if name not in PUBLICATION_COLUMNS
    }
    columns: dict[str, Column] = {}
    for name, cells in cells_by_name.items():
        if name not in kinds:
            # `Tags` in this export is the attribute that is already known as `tags`.
            name = known_spellings.get(normalise_name(name), name)
        kind = kinds.get(name) or movielens_kinds.get(name)
        vector_parser = VectorColumnParser(raw, name, role, ids, cells)
        if kind == "vector" or (kind is None and vector_parser.is_vector_column()):
            columns[name] = vector_parser.to_column()
        elif name in kinds or any(cells):
            columns[name] = parse_attribute_column(raw, name, cells, kind)
    return columns
