"""Items and users files."""

from collections.abc import Mapping
from pathlib import Path

from nextpick.data.attributes import AttributeKind, AttributeTable, Column, normalise_name
from nextpick.data.ids import IdMap
from nextpick.errors import InputError
from nextpick.util.console import warn
from nextpick_training.ingest import movielens
from nextpick_training.ingest.availability import (
    AVAILABILITY_COLUMN_NAMES,
    read_availability_column,
)
from nextpick_training.ingest.columns import choose_id_column, find_id_columns
from nextpick_training.ingest.files import load_file
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.type_inference import parse_attribute_column
from nextpick_training.ingest.validation import (
    RowCheck,
    build_id_checks,
    normalise_id_sql,
    reject_rows,
)
from nextpick_training.ingest.vectors import VectorColumnParser
from nextpick_training.ingest.warnings import canonical_id, warn_of_near_duplicates

Cells = list[str | None]


def read_attributes(
    staging: StagingDatabase,
    path: Path,
    role: str,
    *,
    encoding: str | None,
    id_name: str | None,
    kinds: Mapping[str, AttributeKind],
    time_format: str | None = None,
) -> AttributeTable:
    """Read a file of items or users. `id_name` is what the events call their IDs."""
    source = load_file(
        staging, path, encoding, lambda names: bool(find_id_columns(role, id_name, names))
    )
    id_place = choose_id_column(source, role, id_name)
    rows = _rows_by_id(staging, source, role, id_place)
    found, states = {}, {}
    for place in _attribute_places(source, id_place):
        cells = [row[place] for row in rows.values()]
        if role == "item" and (
            state := AVAILABILITY_COLUMN_NAMES.get(normalise_name(source.names[place]))
        ):
            states[state] = read_availability_column(staging, source, place, cells, time_format)
        else:
            found[source.names[place]] = cells
    found, layout_kinds = movielens.convert_attributes(source, found)
    known = {normalise_name(name): name for name in kinds}
    ids = list(rows)
    columns: dict[str, Column] = {}
    for spelling, cells in found.items():
        name = spelling if spelling in kinds else known.get(normalise_name(spelling), spelling)
        kind = kinds.get(name) or layout_kinds.get(name)
        vectors = VectorColumnParser(source, name, role, ids, cells)
        if kind == "vector" or (kind is None and vectors.is_vector_column()):
            columns[name] = vectors.to_column()
        elif name in kinds or any(cells):
            columns[name] = parse_attribute_column(source, name, cells, kind)
    return AttributeTable(IdMap.from_ids(ids), columns | states)


def _rows_by_id(
    staging: StagingDatabase, source: RawTable, role: str, id_place: int
) -> dict[str, Cells]:
    id_ = normalise_id_sql(staging, source.table, f"c{id_place}")
    query = f"SELECT rowid AS position, {id_} AS id, * FROM {source.table}"
    faults = [RowCheck(f"no {role}", "id IS NULL", "Fill in the ID."), *build_id_checks("id")]
    query, skipped = reject_rows(staging, source, query, faults)
    for each in source.skipped + skipped:
        warn(f"{source.path}: {each.describe()}")
    rows: dict[str, Cells] = {}
    repeats = []
    for id_, *cells in staging.fetch_all(query):
        if id_ in rows:
            repeats.append(id_)
        rows[id_] = cells
    if not rows:
        raise InputError(f"{source.path} has no usable {role}s. Check the export that made it.")
    if repeats:
        warn(
            f"{source.path}: {len(repeats):,} of its rows repeat an ID, such as "
            f"{quote_value(repeats[0])}. The last row for an ID wins; keep one row for each {role}."
        )
    warn_of_near_duplicates(f"{role}s in {source.path}", rows, canonical_id)
    return rows


def _attribute_places(source: RawTable, id_place: int) -> list[int]:
    places = []
    for place, name in enumerate(source.names):
        if name and name in source.names[:place]:
            raise InputError(
                f"{source.path} has two columns called {quote_value(name)}. Rename one."
            )
        if name and place != id_place:
            places.append(place)
    return places
