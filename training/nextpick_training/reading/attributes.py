"""Items and users files."""

from collections.abc import Mapping
from pathlib import Path

from nextpick.data.attributes import Column, Kind, Table, plain
from nextpick.data.ids import IdMap
from nextpick.errors import InputError
from nextpick.terminal import warn
from nextpick_training.reading import movielens
from nextpick_training.reading.columns import id_candidates, id_column
from nextpick_training.reading.faults import Fault, sift
from nextpick_training.reading.files import load_file
from nextpick_training.reading.ids import id_faults, id_sql
from nextpick_training.reading.kinds import read_column
from nextpick_training.reading.scratch import Scratch
from nextpick_training.reading.source import Source, quoted
from nextpick_training.reading.states import STATE_NAMES, read_state
from nextpick_training.reading.twins import id_essence, warn_of_twins
from nextpick_training.reading.vectors import VectorCells

Cells = list[str | None]


def read_attributes(
    scratch: Scratch,
    path: Path,
    role: str,
    *,
    encoding: str | None,
    id_name: str | None,
    kinds: Mapping[str, Kind],
    time_format: str | None = None,
) -> Table:
    """Read a file of items or users. `id_name` is what the events call their IDs."""
    source = load_file(
        scratch, path, encoding, lambda names: bool(id_candidates(role, id_name, names))
    )
    id_place = id_column(source, role, id_name)
    rows = _rows_by_id(scratch, source, role, id_place)
    found, states = {}, {}
    for place in _attribute_places(source, id_place):
        cells = [row[place] for row in rows.values()]
        if role == "item" and (state := STATE_NAMES.get(plain(source.names[place]))):
            states[state] = read_state(scratch, source, place, cells, time_format)
        else:
            found[source.names[place]] = cells
    found, layout_kinds = movielens.attributes_of(source, found)
    known = {plain(name): name for name in kinds}
    ids = list(rows)
    columns: dict[str, Column] = {}
    for spelling, cells in found.items():
        name = spelling if spelling in kinds else known.get(plain(spelling), spelling)
        kind = kinds.get(name) or layout_kinds.get(name)
        vectors = VectorCells(source, name, role, ids, cells)
        if kind == "vector" or (kind is None and vectors.are_vectors()):
            columns[name] = vectors.column()
        elif name in kinds or any(cells):
            columns[name] = read_column(source, name, cells, kind)
    return Table(IdMap.of(ids), columns | states)


def _rows_by_id(scratch: Scratch, source: Source, role: str, id_place: int) -> dict[str, Cells]:
    id_ = id_sql(scratch, source.table, f"c{id_place}")
    query = f"SELECT rowid AS position, {id_} AS id, * FROM {source.table}"
    faults = [Fault(f"no {role}", "id IS NULL", "Fill in the ID."), *id_faults("id")]
    query, skipped = sift(scratch, source, query, faults)
    for each in source.skipped + skipped:
        warn(f"{source.path}: {each.describe()}")
    rows: dict[str, Cells] = {}
    repeats = []
    for id_, *cells in scratch.run(query):
        if id_ in rows:
            repeats.append(id_)
        rows[id_] = cells
    if not rows:
        raise InputError(f"{source.path} has no usable {role}s. Check the export that made it.")
    if repeats:
        warn(
            f"{source.path}: {len(repeats):,} of its rows repeat an ID, such as "
            f"{quoted(repeats[0])}. The last row for an ID wins; keep one row for each {role}."
        )
    warn_of_twins(f"{role}s in {source.path}", rows, id_essence)
    return rows


def _attribute_places(source: Source, id_place: int) -> list[int]:
    places = []
    for place, name in enumerate(source.names):
        if name and name in source.names[:place]:
            raise InputError(f"{source.path} has two columns called {quoted(name)}. Rename one.")
        if name and place != id_place:
            places.append(place)
    return places
