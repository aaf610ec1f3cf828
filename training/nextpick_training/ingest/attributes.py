"""Turns a table of items or users into an `AttributeTable`."""

from collections.abc import Collection, Mapping

from nextpick.config.settings import Settings
from nextpick.data.attributes import (
    AttributeKind,
    AttributeTable,
    Column,
    make_column,
    normalise_name,
)
from nextpick.data.dataset import (
    DERIVED_COLUMNS,
    HIDDEN,
    HIDDEN_BY,
    HIDING_COLUMNS,
    PUBLISHED,
    SALE_ATTRIBUTES,
)
from nextpick.data.ids import IdMap
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest.attribute_columns.availability import (
    AVAILABILITY_COLUMN_NAMES,
    read_availability_column,
    read_publication_column,
)
from nextpick_training.ingest.attribute_columns.hidden import find_hiding_columns
from nextpick_training.ingest.attribute_columns.id_column import IdColumnHints, choose_id_column
from nextpick_training.ingest.attribute_columns.personal import is_personal_column
from nextpick_training.ingest.attribute_columns.repeated_ids import RowsById, merge_rows
from nextpick_training.ingest.attribute_columns.type_inference import AttributeParser
from nextpick_training.ingest.attribute_columns.vectors import VectorColumnParser
from nextpick_training.ingest.exports.items import find_item_export, read_item_export
from nextpick_training.ingest.formats import movielens
from nextpick_training.ingest.raw_table import Cells, RawTable, quote_value, sql_column_name
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.table_source import TableSource
from nextpick_training.ingest.validation import (
    RowCheck,
    build_id_checks,
    normalise_id_sql,
    reject_rows,
)
from nextpick_training.ingest.warnings import canonical_id, warn_of_near_duplicates


def load_attribute_table(
    staging: StagingDatabase, source: TableSource, hints: IdColumnHints, settings: Settings
) -> RawTable:
    """Load a table of items or users. A known export of items is rewritten to one row for each."""
    raw = source.load_table(staging, hints.fit_header)
    if hints.role != "item":
        return raw
    infer_hidden = settings.rules().catalogue.infer_hidden
    return read_item_export(staging, raw, hints, infer_hidden=infer_hidden)


def read_attributes(
    staging: StagingDatabase,
    raw: RawTable,
    hints: IdColumnHints,
    settings: Settings,
    kinds: Mapping[str, AttributeKind],
) -> AttributeTable:
    """Read a table of items or users, as the role in `hints` says.

    A column that `kinds` names is read as that kind, and the kind of any other is inferred.
    """
    role = hints.role
    time_format = settings.time_format
    staging.notes.extend(raw.notes)
    id_index = choose_id_column(staging, raw, hints)
    rows = _read_rows_by_id(staging, raw, role, id_index)

    attribute_cells: dict[str, Cells] = {}
    availability_columns: dict[str, Column] = {}
    for index in _attribute_indices(raw, id_index):
        name = raw.column_names[index]
        cells = rows.column(index)
        availability_name = AVAILABILITY_COLUMN_NAMES.get(normalise_name(name))
        if role == "item" and availability_name:
            column = read_availability_column(staging, raw, index, cells, time_format)
            availability_columns[availability_name] = column
        else:
            attribute_cells[name] = cells

    if role == "item":
        published = read_publication_column(staging, raw, rows.merged.values(), time_format)
        if published is not None:
            availability_columns[PUBLISHED] = published
        given = availability_columns.get(HIDDEN)
        availability_columns |= _infer_hidden(staging, raw, rows, given, settings, kinds)
    else:
        attribute_cells = _without_personal_columns(staging, raw, attribute_cells, settings)

    ids = list(rows.merged)
    parser = AttributeParser(staging, raw, role, time_format)
    columns = _parse_columns(parser, ids, attribute_cells, kinds)
    return AttributeTable(IdMap.from_ids(ids), columns | availability_columns)


def _read_rows_by_id(staging: StagingDatabase, raw: RawTable, role: str, id_index: int) -> RowsById:
    """Return the usable rows, with those that share an ID merged."""
    id_sql = normalise_id_sql(staging, raw.sql_name, sql_column_name(id_index))
    all_rows = f"SELECT rowid AS position, {id_sql} AS id, * FROM {raw.sql_name}"
    checks = [RowCheck(f"no {role}", "id IS NULL", "Fill in the ID."), *build_id_checks("id", role)]
    usable_rows, rejected = reject_rows(staging, raw, all_rows, checks)
    for skipped in raw.skipped + rejected:
        warn(f"{raw.source_name}: {skipped.describe()}")

    rows = merge_rows(raw.column_names, staging.fetch_all(usable_rows))
    if not rows.merged:
        raise InputError(f"{raw.source_name} has no usable {role}s. Check the export that made it.")
    if rows.repeated:
        repeat_count = sum(len(originals) - 1 for originals in rows.repeated.values())
        warn(
            f"{raw.source_name}: {repeat_count:,} of its rows repeat an ID, such as "
            f"{quote_value(next(iter(rows.repeated)))}. They are merged into one {role}: "
            "a full row replaces an earlier one, and a partial row fills its blanks."
        )
    warn_of_near_duplicates(f"{role}s in {raw.source_name}", rows.merged, canonical_id)
    return rows


def _infer_hidden(
    staging: StagingDatabase,
    raw: RawTable,
    rows: RowsById,
    given: Column | None,
    settings: Settings,
    known_names: Collection[str],
) -> dict[str, Column]:
    """Join the `given` column `hidden` with what columns such as `status` say.

    Return a new HIDDEN and the HIDING_COLUMNS, or none if the table has no such column.
    """
    if given is not None and find_item_export(raw) is not None:
        # A known export's own rules have filled the column, and they know of back orders.
        return {
            name: _to_attribute_names(rows.column(raw.column_names.index(name)), known_names)
            for name in HIDING_COLUMNS
            if name in raw.column_names
        }
    verdicts_by_name = find_hiding_columns(raw.column_names, rows)
    if not verdicts_by_name:
        return {}
    if not settings.rules().catalogue.infer_hidden:
        # The columns are made all the same, or the file would seem to have lost `hidden`.
        verdicts_by_name = {}

    hidden = [given is not None and bool(given.value(row)) for row in range(len(rows.merged))]
    causes: list[list[str]] = [[] for _ in hidden]
    for header, verdicts in verdicts_by_name.items():
        name = _known_spelling(header, known_names)
        for row, hides in enumerate(verdicts):
            if hides and not hidden[row]:
                causes[row].append(name)
        if any(verdicts):
            staging.notes.append(
                f"The column {quote_value(header)} hides {verdicts.count(True):,} of the "
                f"{len(verdicts):,} items."
            )
    if all(causes):
        warn(
            f"{raw.source_name} marks every item as hidden, unpublished or sold out. If its "
            "columns mean something else, set infer_hidden = false under [catalogue]."
        )
    hidden = [is_hidden or bool(names) for is_hidden, names in zip(hidden, causes, strict=True)]
    sale_attributes = [_known_spelling(header, known_names) for header in verdicts_by_name]
    return {
        HIDDEN: make_column("boolean", hidden),
        HIDDEN_BY: make_column("list", causes),
        SALE_ATTRIBUTES: make_column("list", [sale_attributes] * len(hidden)),
    }


def _to_attribute_names(headers: Cells, known_names: Collection[str]) -> Column:
    """Convert cells that each hold a column's header to lists of that attribute's name."""
    names = {header: [_known_spelling(header, known_names)] for header in set(headers) if header}
    return make_column("list", [names[header] if header else [] for header in headers])


def _without_personal_columns(
    staging: StagingDatabase, raw: RawTable, cells_by_name: dict[str, Cells], settings: Settings
) -> dict[str, Cells]:
    """Leave out the users' names and contact details, except those that the settings ask for."""
    spellings = {normalise_name(name) for name in raw.column_names}
    for name in settings.personal_col:
        if normalise_name(name) not in spellings:
            raise InputError(f"{raw.source_name} has no column {name!r}. Check --personal-col.")
    wanted = {normalise_name(name) for name in settings.personal_col}
    personal = [
        name
        for name, cells in cells_by_name.items()
        if normalise_name(name) not in wanted and is_personal_column(name, cells)
    ]
    if personal:
        staging.notes.append(
            "These columns of the users are personal, and are left out unless --personal-col "
            f"names them: {', '.join(map(quote_value, personal))}."
        )
    return {name: cells for name, cells in cells_by_name.items() if name not in personal}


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


def _known_spelling(header: str, known_names: Collection[str]) -> str:
    """Return a column's attribute name: `Tags` is the attribute that is already known as `tags`."""
    if header in known_names:
        return header
    spelling = normalise_name(header)
    names = (name for name in known_names if name not in DERIVED_COLUMNS)
    return next((name for name in names if normalise_name(name) == spelling), header)


def _parse_columns(
    parser: AttributeParser,
    ids: list[str],
    cells_by_name: dict[str, Cells],
    kinds: Mapping[str, AttributeKind],
) -> dict[str, Column]:
    """Convert each column to its kind. A blank column is dropped unless its kind is known."""
    raw = parser.raw
    cells_by_name, movielens_kinds = movielens.convert_attributes(raw, cells_by_name)
    columns: dict[str, Column] = {}
    for header, cells in cells_by_name.items():
        name = _known_spelling(header, kinds)
        kind = kinds.get(name) or movielens_kinds.get(name)
        vector_parser = VectorColumnParser(raw, name, parser.role, ids, cells)
        if kind == "vector" or (kind is None and vector_parser.is_vector_column()):
            columns[name] = vector_parser.to_column()
        elif name in kinds or any(cells):
            columns[name] = parser.parse(name, header, cells, kind)
    return columns
