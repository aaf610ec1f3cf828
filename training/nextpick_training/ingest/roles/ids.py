"""Builds the SQL that reads an event table's IDs, with placeholders read as blanks."""

from collections.abc import Mapping
from dataclasses import dataclass

from nextpick.data.ids import PLACEHOLDER_IDS
from nextpick.users.ratings import is_rating_column
from nextpick_training.ingest.raw_table import RawTable, quote_value
from nextpick_training.ingest.roles.guests import stand_in_sql
from nextpick_training.ingest.roles.placeholders import (
    blank_sql,
    find_item_placeholders,
    find_stand_in_placeholders,
    find_user_placeholders,
)
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.validation import normalise_id_sql

ID_ROLES = ("user", "item", "id", "session", "order")


@dataclass(frozen=True)
class ChosenColumns:
    """The column of each role that a table has."""

    sql: Mapping[str, str]
    names: Mapping[str, str]
    """The user's name for each column."""


def build_id_sql(
    staging: StagingDatabase, raw: RawTable, columns: ChosenColumns, order_stands_in: bool
) -> dict[str, str]:
    """Return SQL for each kind of ID that a table has. `session` becomes the row's stand-in."""
    table = raw.sql_name
    ids = {
        role: normalise_id_sql(staging, table, column)
        for role, column in columns.sql.items()
        if role in ID_ROLES
    }

    def read_as_blank(role: str, placeholders: list[str]) -> None:
        ids[role] = blank_sql(staging, ids[role], placeholders)
        if placeholders:
            staging.notes.append(
                f"In {quote_value(columns.names[role])}, "
                f"{' or '.join(map(quote_value, placeholders))} is read as a blank."
            )

    read_as_blank("item", find_item_placeholders(staging, table, ids["item"]))
    for role in ("session", "order"):
        if role in ids:
            read_as_blank(role, find_stand_in_placeholders(staging, table, ids[role]))

    has_other_order = order_stands_in and columns.sql.get("order") != columns.sql.get("session")
    stand_in = stand_in_sql(ids.get("session"), ids.get("order") if has_other_order else None)
    if stand_in is not None:
        ids["session"] = stand_in

    if "user" in ids:
        placeholders = find_user_placeholders(staging, table, ids["user"], stand_in)
        if is_rating_column(columns.names.get("value")):
            # Ratings come from accounts, and one keen user may well have far more than any other.
            placeholders = [id_ for id_ in placeholders if id_ in PLACEHOLDER_IDS or id_ == "-1"]
        read_as_blank("user", placeholders)
    return ids
