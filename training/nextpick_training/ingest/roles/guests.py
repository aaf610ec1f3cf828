"""Gives rows without a user to a guest, or to the one user who is seen with their visitor's ID.

A row's *stand-in* is its visitor's ID, or else its order's ID.
"""

from collections.abc import Mapping, Sequence

from nextpick.data.events import NO_USER
from nextpick_training.ingest.raw_table import RawTable
from nextpick_training.ingest.staging import StagingDatabase
from nextpick_training.ingest.validation import build_id_checks

GUEST_USER_PREFIX = "session:"
ORDER_PREFIX = "order:"
"""Keeps an order's ID apart from a visitor's, in a table that has both."""

MIN_VISITORS_PER_USER = 0.5


def has_visitor_ids(staging: StagingDatabase, raw: RawTable, user: str, visitor: str) -> bool:
    """Say whether a column has enough different values to name visitors.

    A `client_id` may instead name an app or a shop, and would make all guests one person.
    """
    users, visitors = staging.fetch_one(
        f"SELECT approx_count_distinct({user}), approx_count_distinct({visitor}) "
        f"FROM {raw.sql_name} WHERE {visitor} IS NOT NULL"
    )
    return bool(visitors and visitors >= MIN_VISITORS_PER_USER * users)


def stand_in_sql(visitor: str | None, order: str | None) -> str | None:
    """Return SQL for each row's stand-in, given SQL for those of the two IDs that a table has."""
    if visitor is None or order is None:
        return visitor or order
    return f"coalesce({visitor}, '{ORDER_PREFIX}' || {order})"


def build_links_query(all_rows: str) -> str:
    """Build a query for the stand-ins that are seen with a user.

    It includes rows that are no events, since a login has no item.
    """
    checks = build_id_checks('"user"', role="user")
    is_malformed = " OR ".join(f"({check.condition})" for check in checks)
    return (
        f'SELECT session, "user" FROM ({all_rows}) '
        f'WHERE session IS NOT NULL AND "user" IS NOT NULL AND NOT ({is_malformed})'
    )


def fill_in_users(staging: StagingDatabase, table: str, link_queries: Sequence[str]) -> str:
    """Give every row without a user one, flag those rows, and return the prefix of guests' IDs.

    The prefix is lengthened until no real user's ID starts with it.
    """
    staging.execute(f'UPDATE {table} SET flags = flags | {NO_USER} WHERE "user" IS NULL')
    if link_queries:
        _link_to_users(staging, table, link_queries)

    prefix = GUEST_USER_PREFIX
    while staging.has_row(table, 'starts_with("user", $prefix)', prefix=prefix):
        prefix = f"_{prefix}"
    row_count, guest_count = staging.fetch_one(
        f'SELECT count(*), count(DISTINCT session) FROM {table} WHERE "user" IS NULL'
    )
    if row_count:
        staging.notes.append(
            f"Rows without a user that are kept for guests: {row_count:,}. "
            f"The guests, who count as users but get no mailings: {guest_count:,}."
        )
    staging.execute(
        f'UPDATE {table} SET "user" = $prefix || session WHERE "user" IS NULL', prefix=prefix
    )
    return prefix


def describe_stand_ins(column_names: Mapping[str, str]) -> str:
    """Say which columns stand in for a missing user."""
    names = dict.fromkeys(
        column_names[role] for role in ("session", "order") if role in column_names
    )
    return f"Where a row has no user, {' or else '.join(map(repr, names))} stands in."


def _link_to_users(staging: StagingDatabase, table: str, link_queries: Sequence[str]) -> None:
    """Give a row without a user to the only user who is seen with its stand-in, if there is one."""
    owners = staging.create_table(
        f'SELECT session, min("user") AS owner FROM ({" UNION ALL ".join(link_queries)}) '
        f'WHERE session IN (SELECT session FROM {table} WHERE "user" IS NULL) '
        'GROUP BY session HAVING min("user") = max("user")'
    )
    (linked_count,) = staging.fetch_one(
        f'UPDATE {table} SET "user" = owner FROM {owners} '
        f'WHERE "user" IS NULL AND {table}.session = {owners}.session'
    )
    if linked_count:
        staging.notes.append(
            "Rows without a user that go to the only user seen with their visitor or order: "
            f"{linked_count:,}."
        )
