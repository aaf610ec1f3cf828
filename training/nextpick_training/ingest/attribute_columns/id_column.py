"""Chooses the ID column of an items or users table."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from nextpick.data.attributes import normalise_name
from nextpick.errors import InputError
from nextpick_training.ingest.raw_table import RawTable, quote_value, sql_column_name
from nextpick_training.ingest.roles.columns import describe_columns, find_by_name, find_id_columns
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.validation import normalise_id_sql

ID_LIKE_NAME = re.compile(
    "(item|product|variant|variation|article|offer|post|user|customer|member|account|client"
    "|visitor|external|internal|legacy|anonymous)?"
    "(id|uid|uuid|guid|key|sku|code|no|number|ref|reference|handle|slug|url|barcode|ean|gtin|upc"
    "|isbn|asin|mpn|email|emailaddress|login|username)"
)
"""The normalised names of columns that may identify a row. `parent_id` and `brand_id` do not."""


@dataclass(frozen=True)
class IdColumnHints:
    """What is known about a table's ID column before the table is read."""

    role: str
    """Either "item" or "user"."""
    flag: str | None = None
    """The name that `--item-id-col` or `--user-id-col` gave."""
    name_in_events: str | None = None
    known_ids: Collection[str] = ()
    """The IDs that the events or the live version have."""

    def fit_header(self, names: Sequence[str]) -> bool:
        """Say whether these names could be the table's header."""
        if self.flag:
            return bool(find_by_name(names, self.flag))
        return bool(find_id_columns(self.role, self.name_in_events, names) or _find_id_like(names))


def choose_id_column(staging: StagingDatabase, raw: RawTable, hints: IdColumnHints) -> int:
    """Return the index of the ID column, or raise an `InputError` that names the flag.

    The flag decides. Without it, a known export's column or a usual name is taken, unless another
    column holds far more of the known IDs.
    """
    names = raw.column_names
    role = hints.role
    if hints.flag:
        flagged = find_by_name(names, hints.flag)
        if not flagged:
            raise InputError(
                f"{raw.source_name} has no column {hints.flag!r}. {describe_columns(raw)} "
                f"Give --{role}-id-col one of them."
            )
        return _only_candidate(raw, role, flagged)

    by_name = find_by_name(names, raw.role_columns.get(role))
    by_name = by_name or find_id_columns(role, hints.name_in_events, names)
    by_values = _find_by_values(staging, raw, by_name, hints.known_ids)
    index = _only_candidate(raw, role, by_values or by_name)
    if [index] != by_name:
        staging.notes.append(
            f"The {role}s' ID column is {quote_value(names[index])}, "
            "because its values match the known IDs."
        )
    return index


def _find_by_values(
    staging: StagingDatabase, raw: RawTable, by_name: list[int], known_ids: Collection[str]
) -> list[int]:
    """Return the columns that hold the most known IDs, or none if the names should decide."""
    id_like = {*by_name, *_find_id_like(raw.column_names)}
    candidates = sorted(id_like) if by_name else range(len(raw.column_names))
    if not known_ids or (by_name and len(candidates) == 1):
        return []

    known = set(known_ids)
    match_counts = {}
    for index in candidates:
        values = _read_ids(staging, raw, index)
        distinct = set(values)
        matches = distinct & known
        if index not in id_like:
            # A price or a count equals a numeric ID by chance.
            matches = {value for value in matches if not value.isdigit()}
        is_convincing = len(matches) > min(len(distinct), len(known)) / 2
        mostly_repeats = len(distinct) < len(values) / 2
        if index in by_name or (is_convincing and not mostly_repeats):
            match_counts[index] = len(matches)

    best_count = max(match_counts.values(), default=0)
    if not best_count:
        return []
    # Row numbers also equal numeric IDs by chance, so a likelier name wins a close contest.
    close = [index for index in by_name if match_counts[index] >= best_count / 2]
    best = close or [index for index, count in match_counts.items() if count >= best_count / 2]
    if len(best) > 1:
        columns = [_read_ids(staging, raw, index) for index in best]
        if all(column == columns[0] for column in columns):
            return best[:1]
    return best


def _read_ids(staging: StagingDatabase, raw: RawTable, index: int) -> list[str]:
    """Return the filled cells of a column, spelled as IDs are."""
    column = sql_column_name(index)
    id_sql = normalise_id_sql(staging, raw.sql_name, column)
    query = f"SELECT {id_sql} FROM {raw.sql_name} WHERE {column} IS NOT NULL ORDER BY rowid"
    ids: list[str] = staging.fetch_array(query).tolist()
    return ids


def _find_id_like(names: Sequence[str]) -> list[int]:
    normalised = map(normalise_name, names)
    return [index for index, name in enumerate(normalised) if ID_LIKE_NAME.fullmatch(name)]


def _only_candidate(raw: RawTable, role: str, indices: list[int]) -> int:
    advice = f"Choose with --{role}-id-col NAME."
    if not indices:
        raise InputError(
            f"{raw.source_name} has no {role} ID column that is recognised. "
            f"{describe_columns(raw)} {advice}"
        )
    if len(indices) > 1:
        names = " and ".join(quote_value(raw.column_names[index]) for index in indices)
        raise InputError(f"{raw.source_name}: {names} could each be the {role} ID column. {advice}")
    return indices[0]
